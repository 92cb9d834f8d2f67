use jiff::SignedDuration;
use unmoor_model::evidence::{Kind, Sign, When, ago};
use unmoor_model::objects::VolumeSource;

use crate::{REPORT, VOLUME, read, symptom};

fn minutes(count: i64) -> SignedDuration {
    SignedDuration::from_mins(count)
}

#[test]
fn a_report_gives_every_form_in_it() {
    let facts = read(REPORT);
    let pods = Vec::from_iter(facts.pods.iter().map(|pod| {
        (&*pod.meta.namespace, &*pod.meta.name, &*pod.node, pod.meta.deleted.is_some())
    }));
    assert_eq!(pods, [("shop", "db-0", "w1", true), ("shop", "db-1", "w2", false)]);
    assert_eq!(facts.claims[0].meta.deleted, Some(ago(minutes(120))));
    assert_eq!(Vec::from_iter(facts.claim_users.iter().map(|(.., pod)| &**pod)), ["db-0", "db-1"]);
    assert!(facts.nodes[0].is_ready() && facts.attachments[0].attached);
    assert_eq!(
        (facts.mount_tables[0].mounts.len(), facts.mount_tables[0].node.as_deref()),
        (2, Some("w1"))
    );
    assert_eq!(facts.block_devices[1].parent.as_deref(), Some("sdb"));
    assert_eq!(symptom(&facts, Sign::MultiAttach).0.names.pod.as_deref(), Some("db-1"));
    assert_eq!(symptom(&facts, Sign::UnmountBusy).0.names.volume.as_deref(), Some(VOLUME));
}

#[test]
fn a_pod_row_reads_alike_aligned_collapsed_tabbed_bare_and_joined() {
    for text in [
        "NAMESPACE   NAME   READY   STATUS    RESTARTS     AGE\nshop        db-0   1/1     Running   2 (3d ago)   90m\n",
        "NAMESPACE NAME READY STATUS RESTARTS AGE\nshop db-0 1/1 Running 2 (3d ago) 90m\nand that is all we have\n",
        "NAMESPACE\tNAME\tREADY\tSTATUS\tRESTARTS\tAGE\nshop\tdb-0\t1/1\tRunning\t2 (3d ago)\t90m\n",
        "| NAMESPACE | NAME | READY | STATUS | RESTARTS | AGE |\n| --- | --- | --- | --- | --- | --- |\n| shop | db-0 | 1/1 | Running | 2 | 90m |\n",
        "$ kubectl get po -A | grep db\nshop   db-0   1/1   Running   2 (3d ago)   90m\n",
        "We ran $ kubectl get po -A NAMESPACE NAME READY STATUS RESTARTS AGE shop db-0 1/1 Running 2 (3d ago) 90m and waited",
        "$ kubectl -n shop get all\nNAME       READY   STATUS    RESTARTS   AGE\npod/db-0   1/1     Running   0          90m\n\nNAME         TYPE        AGE\nservice/db   ClusterIP   9d\n",
    ] {
        let pods = read(text).pods;
        let found = Vec::from_iter(
            pods.iter()
                .map(|pod| (&*pod.meta.namespace, &*pod.meta.name, &*pod.phase, pod.meta.created)),
        );
        assert_eq!(found, [("shop", "db-0", "Running", Some(ago(minutes(90))))], "{text}");
    }
}

#[test]
fn empty_cells_do_not_shift_the_rest() {
    let facts = read(
        "NAME   CAPACITY   ACCESS MODES   RECLAIM POLICY   STATUS      CLAIM       STORAGECLASS   REASON   AGE\n\
         free   1Gi        RWO            Retain           Available               slow                    5m\n\
         used   1Gi        RWO,ROX        Delete           Bound       shop/data   slow                    5m\n",
    );
    let volumes = Vec::from_iter(
        facts.volumes.iter().map(|it| (it.claim.is_some(), &*it.storage_class, it.is_shared())),
    );
    assert_eq!(volumes, [(false, "slow", false), (true, "slow", true)]);
}

#[test]
fn custom_columns_are_known_by_their_paths() {
    let facts = read(
        "$ kubectl get pv -o custom-columns=A:.metadata.name,B:.spec.csi.volumeHandle\nA      B\ndata   vol-1\n",
    );
    assert_eq!(
        facts.volumes[0].source,
        VolumeSource::Csi { driver: String::new(), handle: "vol-1".into() }
    );
}

#[test]
fn a_later_listing_replaces_an_earlier_one() {
    let header = "$ kubectl get nodes\nNAME   STATUS     ROLES    AGE   VERSION\n";
    let facts = read(format!(
        "{header}w1     NotReady   <none>   9d    v1.30.1\nw2     Ready      <none>   9d    v1.30.1\n{header}w1     Ready      <none>   9d    v1.30.1\n"
    ));
    assert_eq!(
        Vec::from_iter(facts.nodes.iter().map(|node| (&*node.meta.name, node.is_ready()))),
        [("w1", true)]
    );
    assert!(facts.listed.contains(&(Kind::Node, None)));
}

#[test]
fn a_row_is_forgotten_once_its_object_is_not_found() {
    let row = "$ kubectl -n shop get pods\ndb-0   0/1   Terminating   0   9d\n";
    for (after, pods) in [
        ("$ kubectl -n shop get pods\nNo resources found in shop namespace.", 0),
        (
            "$ kubectl -n shop get pod db-0\nError from server (NotFound): pods \"db-0\" not found",
            0,
        ),
        ("$ kubectl -n other get pods\nNo resources found in other namespace.", 1),
    ] {
        assert_eq!(read(format!("{row}{after}")).pods.len(), pods, "{after}");
    }
}

#[test]
fn a_filtered_or_shortened_listing_shows_no_absence() {
    let rows = "NAME   STATUS   ROLES    AGE   VERSION\nw1     Ready    <none>   9d    v1.30.1\n";
    for text in [
        rows.to_owned(),
        format!("$ kubectl get nodes -l a=b\n{rows}"),
        format!("$ kubectl get nodes\n{rows}...\n"),
    ] {
        let facts = read(&text);
        assert!(facts.nodes.len() == 1 && facts.listed.is_empty(), "{text}");
    }
}

#[test]
fn an_event_reads_alike_in_every_form() {
    let message = format!(
        "MountVolume.MountDevice failed for volume \"{VOLUME}\" : driver name disk.example.com not found in the list of registered CSI drivers"
    );
    for text in [
        format!(
            "LAST SEEN           TYPE      REASON        OBJECT     MESSAGE\n1m (x7 over 20m)    Warning   FailedMount   Pod/db-0   {message}"
        ),
        format!("shop 1m (x7 over 20m) Warning FailedMount pod/db-0 {message}"),
        format!(
            "LAST SEEN   TYPE      REASON        OBJECT     SUBOBJECT   SOURCE        MESSAGE{0:1$}   FIRST SEEN   COUNT   NAME\n1m          Warning   FailedMount   pod/db-0               kubelet, w1   {message}   20m          7       db-0.17",
            "",
            message.len() - 7
        ),
        format!(
            "Name:  db-0\nNode:  w1/10.0.0.1\nEvents:\n  Type     Reason       Age                From     Message\n  ----     ------       ----               ----     -------\n  Warning  FailedMount  1m (x7 over 20m)   kubelet  {message}"
        ),
        format!(
            "$ oc describe pod db-0 | tail -1\n  20m\t1m\t7\t{{kubelet w1}}\t\tWarning\tFailedMount\t{message}"
        ),
        format!(
            "Name: db-0 Namespace: shop Node: w1/10.0.0.1 Status: Pending Events: Type Reason Age From Message ---- ------ Warning FailedMount 1m (x7 over 20m) kubelet {message}"
        ),
    ] {
        let facts = read(&text);
        let (message, seen) = symptom(&facts, Sign::DriverMissing);
        assert_eq!(message.names.pod.as_deref(), Some("db-0"), "{text}");
        assert_eq!(
            (seen.count, seen.first.when, seen.last.when),
            (7, Some(When::FromNow(-minutes(20))), Some(When::FromNow(-minutes(1)))),
            "{text}"
        );
    }
}

#[test]
fn descriptions_give_their_objects() {
    let facts = read(include_str!("descriptions.txt"));
    let node = &facts.nodes[0];
    let ready = node.ready.as_ref().unwrap();
    assert_eq!(
        (ready.status, ready.since.unwrap().to_string()),
        (None, "2025-06-03T12:05:00Z".into())
    );
    assert_eq!(
        Vec::from_iter(node.taints.iter().map(|taint| (&*taint.value, &*taint.effect))),
        [("nodeshutdown", "NoExecute"), ("", "NoSchedule")]
    );
    assert_eq!(facts.leases[0].renewed.unwrap().to_string(), "2025-06-03T12:04:10Z");

    let volume = &facts.volumes[0];
    assert_eq!(
        volume.source,
        VolumeSource::Csi { driver: "disk.example.com".into(), handle: "vol-1".into() }
    );
    assert!(
        volume.reachable_from(node)
            && volume.node_affinity.is_some()
            && volume.meta.deleted.is_some()
    );

    let attachment = &facts.attachments[0];
    assert_eq!(
        (&*attachment.meta.name, &*attachment.node, &*attachment.volume),
        ("csi-1", "w1", "data")
    );
    assert!(
        attachment.meta.deleted.is_some()
            && attachment.detach_error.as_ref().unwrap().message.ends_with("wasn't found")
    );

    let machine = &facts.machines[0];
    assert_eq!(
        (&*machine.meta.name, &*machine.node_name, &*machine.phase),
        ("m1", "w1", "Deleting")
    );
    assert_eq!(
        Vec::from_iter(machine.conditions.iter().map(|it| (&*it.reason, it.status))),
        [("", Some(true)), ("WaitingForVolumeDetach", Some(false))]
    );

    assert_eq!(
        (&*facts.csi_nodes[0].drivers[0].name, facts.csi_nodes[0].drivers[0].attach_limit),
        ("disk.example.com", Some(8))
    );
    assert_eq!(
        (&*facts.workloads[0].strategy, &*facts.workloads[0].claims[0]),
        ("RollingUpdate", "data")
    );
}

#[test]
fn a_deletion_that_has_just_come_due_has_a_known_age() {
    let facts = read("Name:    db-0\nNode:    w1/10.0.0.1\nStatus:  Terminating (lasts 0s)\n");
    assert_eq!(facts.pods[0].meta.deleted, Some(ago(SignedDuration::from_secs(1))));
}
