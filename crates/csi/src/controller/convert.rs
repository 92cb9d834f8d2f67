//! Between CSI's messages and the providers' types.

use tonic::Status;
use unmoor_proto::csi::volume_content_source::{SnapshotSource, Type, VolumeSource};
use unmoor_proto::{Timestamp, csi};
use unmoor_providers::{PageRequest, Snapshot, Source, TopologyRequest, Volume};

use crate::request::{required, signed};

pub(super) fn source(source: csi::VolumeContentSource) -> Result<Source, Status> {
    match source.r#type {
        Some(Type::Snapshot(from)) => {
            Ok(Source::Snapshot(required("snapshot_id", &from.snapshot_id)?.into()))
        }
        Some(Type::Volume(from)) => {
            Ok(Source::Volume(required("the source's volume_id", &from.volume_id)?.into()))
        }
        None => Err(Status::invalid_argument(
            "volume_content_source names neither a snapshot nor a volume",
        )),
    }
}

pub(super) fn topology(requirement: Option<csi::TopologyRequirement>) -> TopologyRequest {
    let requirement = requirement.unwrap_or_default();
    let segments =
        |list: Vec<csi::Topology>| list.into_iter().map(|topology| topology.segments).collect();
    TopologyRequest {
        requisite: segments(requirement.requisite),
        preferred: segments(requirement.preferred),
    }
}

pub(super) fn page(max_entries: i32, token: String) -> Result<PageRequest, Status> {
    let max = max_entries
        .try_into()
        .map_err(|_| Status::invalid_argument("max_entries cannot be negative"))?;
    Ok(PageRequest { max, token: unless_empty(token) })
}

pub(super) fn unless_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub(super) fn volume(volume: Volume) -> (csi::Volume, csi::VolumeStatus) {
    let source = volume.source.map(|source| match source {
        Source::Snapshot(snapshot_id) => Type::Snapshot(SnapshotSource { snapshot_id }),
        Source::Volume(volume_id) => Type::Volume(VolumeSource { volume_id }),
    });
    let message = csi::Volume {
        capacity_bytes: signed(volume.bytes),
        volume_id: volume.id,
        volume_context: volume.context,
        content_source: source.map(|source| csi::VolumeContentSource { r#type: Some(source) }),
        accessible_topology: volume
            .topology
            .into_iter()
            .map(|segments| csi::Topology { segments })
            .collect(),
    };
    let condition = crate::request::condition(volume.problem);
    (
        message,
        csi::VolumeStatus {
            published_node_ids: volume.attached_to,
            volume_condition: Some(condition),
        },
    )
}

pub(super) fn snapshot(snapshot: Snapshot) -> csi::Snapshot {
    let created = Timestamp {
        seconds: snapshot.created.as_second(),
        nanos: snapshot.created.subsec_nanosecond(),
    };
    csi::Snapshot {
        size_bytes: signed(snapshot.bytes),
        snapshot_id: snapshot.id,
        source_volume_id: snapshot.volume,
        creation_time: Some(created),
        ready_to_use: snapshot.ready,
    }
}
