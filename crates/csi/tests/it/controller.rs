//! The rules of CSI's controller service, and of requests in general.

use tonic::Code;
use unmoor_proto::csi::volume_content_source::{SnapshotSource, Type, VolumeSource};
use unmoor_proto::csi::*;

use crate::support::{Driver, MIB, Mode, assert_refused, block, filesystem, wait_until};

#[test]
fn a_request_without_its_required_fields_is_invalid() {
    let driver = Driver::start();
    macro_rules! assert_invalid {
        ($($client:ident . $method:ident($request:ident)),* $(,)?) => {$(
            assert_refused(driver.call(driver.$client().$method($request::default())), Code::InvalidArgument, "is required");
        )*};
    }
    assert_invalid!(
        controller.create_volume(CreateVolumeRequest),
        controller.delete_volume(DeleteVolumeRequest),
        controller.controller_publish_volume(ControllerPublishVolumeRequest),
        controller.controller_unpublish_volume(ControllerUnpublishVolumeRequest),
        controller.controller_expand_volume(ControllerExpandVolumeRequest),
        controller.controller_modify_volume(ControllerModifyVolumeRequest),
        controller.controller_get_volume(ControllerGetVolumeRequest),
        controller.validate_volume_capabilities(ValidateVolumeCapabilitiesRequest),
        controller.create_snapshot(CreateSnapshotRequest),
        controller.delete_snapshot(DeleteSnapshotRequest),
        node.node_stage_volume(NodeStageVolumeRequest),
        node.node_unstage_volume(NodeUnstageVolumeRequest),
        node.node_publish_volume(NodePublishVolumeRequest),
        node.node_unpublish_volume(NodeUnpublishVolumeRequest),
        node.node_expand_volume(NodeExpandVolumeRequest),
        node.node_get_volume_stats(NodeGetVolumeStatsRequest),
    );
}

#[test]
fn a_volume_that_cannot_be_made_is_refused_with_the_reason() {
    let driver = Driver::start();
    let refused = |code, words: &str, change: &dyn Fn(&mut CreateVolumeRequest)| {
        let mut request = driver.request("a", MIB, filesystem("ext4"));
        change(&mut request);
        assert_refused(driver.create(request), code, words);
    };
    let shared = Mode::MultiNodeMultiWriter;
    for (capability, words) in [
        (VolumeCapability::default(), "access_mode"),
        (VolumeCapability::filesystem(shared, "", &[]), "use ReadWriteOnce"),
        (VolumeCapability::block(shared), "one node at a time"),
        (filesystem("ntfs"), "use ext4"),
        (VolumeCapability::filesystem(Mode::SingleNodeWriter, "", &["bind"]), "mount option"),
    ] {
        refused(Code::InvalidArgument, words, &|request| {
            request.volume_capabilities.push(capability.clone())
        });
    }
    for (key, value) in [("tpye", "gp3"), ("blockSize", "big")] {
        refused(Code::InvalidArgument, key, &|request| {
            request.parameters.extend([(key.into(), value.into())])
        });
    }
    for (required_bytes, limit_bytes, code) in [
        (-1, 0, Code::InvalidArgument),
        (9, 8, Code::InvalidArgument),
        (1, 2, Code::OutOfRange),
        (i64::MAX, 0, Code::OutOfRange),
    ] {
        refused(code, "", &|request| {
            request.capacity_range = Some(CapacityRange { required_bytes, limit_bytes })
        });
    }
    for source in [
        Type::Snapshot(SnapshotSource { snapshot_id: "x".into() }),
        Type::Volume(VolumeSource { volume_id: "../x".into() }),
    ] {
        let source = Some(VolumeContentSource { r#type: Some(source) });
        refused(Code::NotFound, "x", &|request| request.volume_content_source.clone_from(&source));
    }
    let elsewhere =
        Topology { segments: [("local.csi.unmoor.io/node".into(), "other".into())].into() };
    refused(Code::ResourceExhausted, "only from node", &|request| {
        request.accessibility_requirements =
            Some(TopologyRequirement { requisite: vec![elsewhere.clone()], preferred: vec![] });
    });
    assert_eq!(std::fs::read_dir(driver.sandbox.path("data/volumes")).unwrap().count(), 0);
}

#[test]
fn paths_that_could_lead_anywhere_are_invalid() {
    let driver = Driver::start();
    let volume = driver.volume("a", MIB, block());
    for path in [
        "relative".into(),
        "/".into(),
        volume.target("../x"),
        volume.target("a\0b"),
        volume.target(&"x/".repeat(3000)),
    ] {
        assert_refused(volume.publish(&path, false), Code::InvalidArgument, "");
        assert_refused(volume.unpublish(&path), Code::InvalidArgument, "");
    }
}

#[test]
fn a_name_gives_the_same_volume_or_snapshot_after_a_restart() {
    let driver = Driver::start();
    let create = |name: &str, bytes| driver.create(driver.request(name, bytes, block()));
    let (first, other) = (create("../a name", MIB).unwrap(), create("other", MIB).unwrap());
    let snapshot = driver.snapshot("s", &first.volume_id).unwrap();
    driver.restart(None);
    assert_eq!(create("../a name", MIB).unwrap(), first);
    assert_eq!(driver.snapshot("s", &first.volume_id).unwrap(), snapshot);
    assert_refused(create("../a name", 2 * MIB), Code::AlreadyExists, "size");
    assert_refused(driver.snapshot("s", &other.volume_id), Code::AlreadyExists, "another volume");
    for id in [&first.volume_id[..], &first.volume_id, "../snapshots/x", &snapshot.snapshot_id] {
        driver.delete(id).unwrap();
    }
    assert_refused(driver.snapshot("t", &first.volume_id), Code::NotFound, "no volume");
    let listed =
        driver.call(driver.controller().list_snapshots(ListSnapshotsRequest::default())).unwrap();
    assert_eq!(listed.entries[0].snapshot, Some(snapshot));
}

#[test]
fn an_attached_volume_is_listed_with_its_node_and_cannot_be_deleted() {
    let driver = Driver::start();
    let mut volume = driver.volume("a", MIB, block());
    assert_refused(volume.attach("stranger"), Code::NotFound, "stranger");
    assert_refused(driver.delete(&volume.id), Code::FailedPrecondition, "attached");
    let nodes = |volume_id: String| {
        let found = driver.call(
            driver.controller().controller_get_volume(ControllerGetVolumeRequest { volume_id }),
        );
        found.unwrap().status.unwrap().published_node_ids
    };
    assert_eq!(nodes(volume.id.clone()), ["node"]);
    volume.detach().and_then(|()| volume.detach()).unwrap();
    assert!(nodes(volume.id.clone()).is_empty());
    driver.delete(&volume.id).and_then(|()| volume.detach()).unwrap();
    assert_refused(volume.attach("node"), Code::NotFound, "no volume");
}

#[test]
fn a_local_volume_needs_no_attacher() {
    let driver = Driver::start();
    let volume = driver.unattached(driver.request("a", 16 * MIB, filesystem("")));
    let target = volume.mounted();
    assert_refused(driver.delete(&volume.id), Code::FailedPrecondition, "in use");
    volume.unpublish(&target).and_then(|()| volume.unstage()).unwrap();
    wait_until("the loop device is gone", || driver.sandbox.loop_devices().is_empty());
    driver.delete(&volume.id).unwrap();
}

#[test]
fn pages_miss_nothing_though_volumes_go_in_between() {
    let driver = Driver::start();
    let mut ids: Vec<_> = (0..5)
        .map(|n| driver.create(driver.request(&n.to_string(), MIB, block())).unwrap().volume_id)
        .collect();
    let list = |starting_token| {
        driver.call(
            driver.controller().list_volumes(ListVolumesRequest { max_entries: 2, starting_token }),
        )
    };
    let mut token = String::new();
    for expected in [2, 2, 1] {
        let page = list(token).unwrap();
        assert_eq!(page.entries.len(), expected);
        for id in page.entries.into_iter().map(|entry| entry.volume.unwrap().volume_id) {
            driver.delete(&id).unwrap();
            ids.retain(|other| *other != id);
        }
        token = page.next_token;
    }
    assert!(ids.is_empty() && token.is_empty());
    assert_refused(list("nonsense".into()), Code::Aborted, "token");
}

#[test]
fn only_capabilities_that_the_provider_has_are_confirmed() {
    let driver = Driver::start();
    let id = driver.create(driver.request("a", MIB, block())).unwrap().volume_id;
    let validate = |id: &str, capability| {
        let request = ValidateVolumeCapabilitiesRequest {
            volume_id: id.into(),
            volume_capabilities: vec![capability],
            ..Default::default()
        };
        driver.call(driver.controller().validate_volume_capabilities(request))
    };
    assert_eq!(validate(&id, block()).unwrap().confirmed.unwrap().volume_capabilities, [block()]);
    assert_eq!(
        validate(&id, VolumeCapability::block(Mode::MultiNodeMultiWriter)).unwrap().confirmed,
        None
    );
    assert_refused(validate("gone", block()), Code::NotFound, "gone");
}
