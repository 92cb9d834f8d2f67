//! The names of CSI calls, and the messages of the sidecars that make them.

use unmoor_model::evidence::ErrorClass::*;
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::VolumeStep::*;
use unmoor_model::fault::Fault;

use super::row::*;

/// An empty field, a managed field's name, or a whole object as Go prints it.
const NO_ERROR: &[&str] = &["nil", "<none>", "null", "{}", "f:attach", "f:detach", "ObjectMeta"];

#[rustfmt::skip]
pub const SOURCES: &[Source] = &[
    Source { name: "the CSI specification", rows: &[
        step(Provision, "CreateVolume", "CreateVolume failed for {pv}: no").unless(&["CreateVolumeGroup"]),
        step(Attach, "ControllerPublishVolume", "ControllerPublishVolume failed for {pv}: no"),
        step(Stage, "NodeStageVolume", "NodeStageVolume failed for {pv}: no"),
        step(Publish, "NodePublishVolume", "NodePublishVolume failed for {pv}: no"),
        step(Inspect, "NodeGetVolumeStats", "NodeGetVolumeStats failed: stat {path}: stale file handle"),
        // The kubelet does not register a plugin that cannot describe its node.
        fault(Fault::DriverAbsent, "NodeGetInfo", "NodeGetInfo failed: no zone").vague(),
        fault(Fault::DriverAbsent, "to initialize driver", "Failed to initialize driver: no").common(),
        step(Resize, "ControllerExpandVolume", "ControllerExpandVolume failed for {pv}: no"),
        step(Snapshot, "CreateSnapshot", "CreateSnapshot failed for {pv}: no"),
        step(Unpublish, "NodeUnpublishVolume", "NodeUnpublishVolume failed for {pv}: no"),
        step(Unstage, "NodeUnstageVolume", "NodeUnstageVolume failed for {pv}: no"),
        step(Detach, "ControllerUnpublishVolume", "ControllerUnpublishVolume failed for {pv}: no"),
        step(Delete, "DeleteVolume", "DeleteVolume failed for {pv}: no"),
        context("target_path", r#"GRPC request: {"target_path":"{path}"}"#),
        context("GRPC error", "GRPC error: no"),
        context("rpc error: code", "rpc error: code = Internal desc = no"),
        // A frame in the trace of a driver that has crashed.
        fault(Fault::ControllerAbsent, "spec/lib/go/csi._Controller_", "github.com/container-storage-interface/spec/lib/go/csi._Controller_GetCapacity_Handler(0x1)").with(&["_Handler("]).also(&[Tentative]),
        fault(Fault::DriverAbsent, "spec/lib/go/csi._Node_", "github.com/container-storage-interface/spec/lib/go/csi._Node_NodeGetInfo_Handler(0x1)").with(&["_Handler("]).also(&[Tentative]),
    ] },
    Source { name: "gRPC", rows: &[
        class(Denied, "code = PermissionDenied", "rpc error: code = PermissionDenied desc = no").common(),
        class(Denied, "code = Unauthenticated", "rpc error: code = Unauthenticated desc = no").common(),
        class(Rejected, "code = InvalidArgument", "rpc error: code = InvalidArgument desc = no").vague(),
        class(Rejected, "code = OutOfRange", "rpc error: code = OutOfRange desc = no").vague(),
        class(Rejected, "code = Unimplemented", "rpc error: code = Unimplemented desc = no").vague(),
        class(Rejected, "code = AlreadyExists", "rpc error: code = AlreadyExists desc = no").at(&[Provision]).vague(),
        class(NotReady, "code = Unavailable", "rpc error: code = Unavailable desc = no").vague(),
        class(NotReady, "code = Aborted", "rpc error: code = Aborted desc = no").vague(),
        class(NotFound, "code = NotFound", "rpc error: code = NotFound desc = no").unless(&["TearDown", "Unpublish", "UnmountDevice"]).vague(),
        class(Full, "code = ResourceExhausted", "rpc error: code = ResourceExhausted desc = no").at(&[Provision]).vague(),
        class(TimedOut, "DeadlineExceeded", "rpc error: code = DeadlineExceeded desc = no").vague(),
        error(NoFreeSlot, "code = ResourceExhausted", "rpc error: code = ResourceExhausted desc = no").at(&[Attach]).vague(),
        error(NotMounted, "code = NotFound", "rpc error: code = NotFound desc = no").at(UNMOUNTING).vague(),
        error(DiskNotFound, "code = NotFound", "rpc error: code = NotFound desc = no").at(&[Detach]).common(),
        error(DriverMissing, ".sock: connect: ", "dial unix /var/lib/kubelet/plugins/a/csi.sock: connect: connection refused").with(&["csi.sock", "/plugins/"]).unless(&["iscsi"]),
        error(DriverMissing, "_sock: connect: ", "dial unix /var/lib/kubelet/plugins/a/csi_sock: connect: connection refused").with(&["csi_sock", "/plugins/"]),
        class(Disconnected, "transport is closing", "rpc error: code = Unavailable desc = transport is closing").common(),
        class(Disconnected, "all SubConns are in TransientFailure", "rpc error: code = Unavailable desc = all SubConns are in TransientFailure").unless(&["tcp"]).common(),
        error(DriverMissing, "reading server preface", "error reading server preface: read unix @->/csi/csi.sock: use of closed network connection").with(&[".sock"]),
        fault(Fault::DriverAbsent, "Lost connection to unix://", "Lost connection to unix:///csi/csi.sock.").also(&[Tentative, Passing]),
        class(Disconnected, "reading from server: EOF", "rpc error: code = Unavailable desc = error reading from server: EOF").common(),
    ] },
    Source { name: "csi-lib-utils", rows: &[
        error(DriverMissing, "connection to CSI driver", "Failed to establish connection to CSI driver").common(),
        error(DriverMissing, "connecting to CSI driver", "Error connecting to CSI driver").common(),
        sign(Failed, "Still connecting", "CreateVolume of {pv}: Still connecting to unix:///csi/csi.sock").with(&["unix://"]).common(),
        fault(Fault::DriverAbsent, "Still connecting", "Still connecting to unix:///csi/csi.sock").with(&["unix://"]).also(&[Waiting]).common(),
    ] },
    Source { name: "external-provisioner", rows: &[
        step(Provision, "is provisioning volume for claim", r#"External provisioner is provisioning volume for claim "shop/data""#).also(&[Provisioning]),
        step(Provision, "error syncing claim", r#"error syncing claim "{uid}": no"#),
        step(Provision, "Unable to populate volume", "Unable to populate volume: no {pv}"),
        fault(Fault::SourceMissing, "\" not found", r#"Unable to populate volume: Backup.example.com "a" not found"#).with(&["to populate volume"]).at(&[Provision]).common(),
        step(Delete, "volume deletion failed", r#"delete "{pv}": volume deletion failed: no"#),
        step(Delete, "error syncing volume", r#"error syncing volume "{pv}": no"#),
        step(Delete, "persistentvolume deleted", r#"delete "{pv}": persistentvolume deleted"#).also(&[Succeeded]),
        step(Delete, ": volume deleted", r#"delete "{pv}": volume deleted"#).also(&[Succeeded]),
        harmless("failed to delete persistentvolume: ", r#"delete "{pv}": failed to delete persistentvolume: persistentvolumes "{pv}" not found"#).with(&["persistentvolume: persistentvolumes \""]).unless(&["forbidden"]),
        error(StillAttached, "is still attached to", "persistentvolume {pv} is still attached to node w1").at(&[Delete]),
        fault(Fault::DriverAbsent, "no topology key found", "error generating accessibility requirements: no topology key found on CSINode w1").at(&[Provision]),
        fault(Fault::DriverAbsent, "no available topology found", "error generating accessibility requirements: no available topology found").at(&[Provision]),
        fault(Fault::DriverAbsent, "No topology keys found on any node", "No topology keys found on any node").also(&[Tentative, Passing]),
        step(Delete, "identity annotation on PV does not match", r#"deletion of volume "{pv}" ignored: ignored because identity annotation on PV does not match ours"#).also(&[Failed, Tentative]),
        fault(Fault::TopologyConflict, "is not in requisite", r#"topology map[zone:a] from selected node "w1" is not in requisite: [map[zone:b]]"#).at(&[Provision]),
        fault(Fault::TopologyConflict, "is not in allowed topologies", "selected node 'w1' topology 'a' is not in allowed topologies: b").at(&[Provision]),
        fault(Fault::TopologyConflict, "to pick zones", "failed to pick zones from topology: need 2 zones").at(&[Provision]).common(),
        fault(Fault::SnapshotStuck, " is not Ready", "error getting handle for DataSource Type VolumeSnapshot by Name a: snapshot a is not Ready").with(&["snapshot"]).at(&[Provision]).common(),
        fault(Fault::SnapshotStuck, " not bound", "error getting handle for DataSource Type VolumeSnapshot by Name a: snapshot a not bound").with(&["Type VolumeSnapshot"]).at(&[Provision]).common(),
        fault(Fault::SnapshotStuck, "DataSource Type VolumeSnapshot", "error getting handle for DataSource Type VolumeSnapshot by Name a: no").at(&[Provision]).vague(),
        fault(Fault::SnapshotStuck, "PV from snapshot", "failed to create a PV from snapshot a: no").at(&[Provision]).vague(),
        class(Rejected, "is less than the size", "requested volume size 1 is less than the size 2 for the source snapshot a").at(&[Provision]),
        class(Rejected, "less than requested capacity", "created volume capacity 1000 less than requested capacity 2000").at(&[Provision]),
        class(Rejected, "must be greater than or equal in size", "new PVC request must be greater than or equal in size to the specified PVC data source").at(&[Provision]),
        class(Rejected, "claim Selector is not supported", "claim Selector is not supported").at(&[Provision]),
        fault(Fault::ControllerAbsent, "selfLink was empty", "unexpected error getting claim reference: selfLink was empty, can't make reference").at(&[Provision]),
        // A sidecar that is too old or too new for the API server.
        fault(Fault::ControllerAbsent, "could not find the requested resource", "Failed to list *v1beta1.VolumeAttachment: the server could not find the requested resource").with(&[".VolumeAttachment: ", ".CSINode: "]).also(&[Tentative]),
    ] },
    Source { name: "external-attacher", rows: &[
        step(Attach, ": failed to attach: ", r#"Error processing "{attachment}": failed to attach: no"#),
        step(Attach, "\"failed to attach: ", r#""Error processing" VolumeAttachment="{attachment}" err="failed to attach: no""#),
        step(Detach, ": failed to detach: ", r#"Error processing "{attachment}": failed to detach: no"#),
        step(Detach, "\"failed to detach: ", r#""Error processing" VolumeAttachment="{attachment}" err="failed to detach: no""#),
        step(Attach, "Marking as attached", r#"Marking as attached "{attachment}""#).also(&[Succeeded]),
        step(Detach, "Marking as detached", r#"Marking as detached "{attachment}""#).also(&[Succeeded]),
        // At the usual verbosity it logs only these.
        step(Attach, "Attached \"csi-", r#"Attached "{attachment}""#).unless(&["with error"]).also(&[Succeeded]),
        step(Attach, "\"Attached\" ", r#""Attached" VolumeAttachment="{attachment}""#).with(&["VolumeAttachment="]).also(&[Succeeded]),
        step(Detach, "Detached \"csi-", r#"Detached "{attachment}""#).unless(&["with error"]).also(&[Succeeded]),
        step(Detach, "\"Detached\" ", r#""Detached" VolumeAttachment="{attachment}""#).with(&["VolumeAttachment="]).also(&[Succeeded]),
        error(DriverMissing, "does not contain driver", "CSINode w1 does not contain driver ebs.csi.aws.com"),
        fault(Fault::DriverAbsent, "has no NodeID annotation", r#"node "w1" has no NodeID annotation"#),
        fault(Fault::DeleteBlocked, "is marked for deletion", r#"PersistentVolume "{pv}" is marked for deletion"#).with(&["PersistentVolume"]),
        step(Attach, " attach error to ", r#"Saved attach error to "{attachment}""#),
        step(Detach, " detach error to ", r#"Saved detach error to "{attachment}""#),
        // A VolumeAttachment's status, cut out of its description or its YAML.
        step(Attach, "Attach Error:", "Attach Error: no volume {pv}").unless(NO_ERROR),
        step(Attach, "attachError:", "attachError: no volume {pv}").unless(NO_ERROR),
        step(Detach, "Detach Error:", "Detach Error: no volume {pv}").unless(NO_ERROR),
        step(Detach, "detachError:", "detachError: no volume {pv}").unless(NO_ERROR),
    ] },
    Source { name: "external-resizer", rows: &[
        step(Resize, " by resizer ", r#"resize volume "{pv}" by resizer "ebs.csi.aws.com" failed: no"#),
    ] },
    Source { name: "external-snapshotter", rows: &[
        step(Snapshot, "to take snapshot", "failed to take snapshot of the volume {pv}: no"),
        step(Snapshot, "to create snapshot", "Failed to create snapshot content with error no"),
        step(Snapshot, "check and update snapshot", "Failed to check and update snapshot content: no"),
        step(Snapshot, "default snapshot class", "Failed to set default snapshot class with error no"),
        step(Snapshot, "to get snapshot class", "Failed to get snapshot class with error no"),
        step(Snapshot, "SnapshotContentMissing", "reason: 'SnapshotContentMissing' VolumeSnapshotContent is missing").also(&[Failed]),
        step(Snapshot, "SnapshotDeleteError", "reason: 'SnapshotDeleteError' Failed to delete snapshot"),
        step(Snapshot, "Waiting for a snapshot", "Waiting for a snapshot shop/a to be created by the CSI driver.").also(&[Failed, Waiting]),
        step(Snapshot, " to be created by the CSI driver", "Waiting for a snapshot shop/a to be created by the CSI driver.").with(&["snapshot"]).also(&[Failed, Waiting]),
        step(Snapshot, "SnapshotReady", "reason: 'SnapshotReady' Snapshot of {pv} is ready to use.").with(&["is ready to use"]).also(&[Succeeded]),
        step(Snapshot, "Ready To Use:", "Ready To Use:  false").with(&[" false"]).also(&[Failed, Tentative, State]),
        step(Snapshot, "readyToUse: false", "readyToUse: false").also(&[Failed, Tentative, State]),
        step(Snapshot, "validation-webhook.snapshot.storage", r#"admission webhook "validation-webhook.snapshot.storage.k8s.io" denied the request: no"#).also(&[Failed]),
    ] },
    Source { name: "Velero", rows: &[
        // It logs this for every snapshot, and no success.
        step(Snapshot, "CSI driver to reconcile volumesnapshot", "Waiting for CSI driver to reconcile volumesnapshot shop/a. Retrying in 5s").also(&[Failed, Waiting, Tentative]),
        step(Snapshot, "error getting volume info", "error getting volume info: no {pv}"),
        step(Snapshot, "to have snapshot handle", "Waiting for volumesnapshotcontents snapcontent-a to have snapshot handle. Retrying in 5s").also(&[Failed, Waiting, Tentative, Passing]),
        fault(Fault::DeleteBlocked, "PV found, but marked for deletion", "PV found, but marked for deletion, waiting").also(&[Waiting, Tentative]),
    ] },
];
