//! What the planner is told.

use std::time::Duration;

use jiff::Timestamp;
use unmoor_api::fence::{Fence, MovedPod};
use unmoor_model::objects::{Node, OUT_OF_SERVICE_TAINT, Taint};
use unmoor_model::power::MachineId;
use unmoor_model::proof::{Heartbeat, Moment};

use crate::machine::Deletion;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For the record, and for what people dated. No safety timer runs on it.
    pub wall: Timestamp,
    pub moment: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Observe,
    Recover,
    Fence,
}

/// The guard's flags.
#[derive(Clone, Debug)]
pub struct Policy {
    pub mode: Mode,
    pub fence_after: Duration,
    pub max_powered_off: usize,
    pub allow_destructive_stop: bool,
    pub protect_machines: bool,
    pub shutdown_after: Duration,
    pub keep_fences: Duration,
    /// The node that this guard runs on.
    pub own_node: Option<String>,
}

impl Policy {
    pub(crate) fn holds_deletions(&self) -> bool {
        self.protect_machines && self.mode != Mode::Observe
    }
}

/// One node, as the guard's caches have it.
#[derive(Clone, Debug)]
pub struct View {
    pub name: String,
    /// `None` once the Node is deleted.
    pub node: Option<Node>,
    /// The machine that the Node names, or last named.
    pub machine: Option<MachineId>,
    /// The provider has shown this guard the machine, so the account is the right one.
    pub was_found: bool,
    pub heartbeat: Heartbeat,
    pub tenants: Vec<Tenant>,
    pub attachments: Vec<Attached>,
    /// All the Fences that name this node.
    pub fences: Vec<Fence>,
    /// Set while the node's Machine is being deleted.
    pub deletion: Option<Deletion>,
    pub cluster: ClusterView,
}

impl View {
    /// Fences are worked on one at a time, the oldest first.
    pub fn open_fence(&self) -> Option<&Fence> {
        let open = self.fences.iter().filter(|fence| fence.is_open());
        open.min_by_key(|fence| (fence.metadata.creation_timestamp, &fence.metadata.name))
    }

    pub fn has(&self, taint: OwnTaint) -> bool {
        self.node.as_ref().is_some_and(|node| taint.is_on(node))
    }

    pub fn is_ignored(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.meta.is_ignored())
    }
}

/// A pod on the node that has claims, and that holds them or its own name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenant {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub grace_seconds: u64,
    pub deleting: bool,
    /// The kind of its controller.
    pub controller: Option<String>,
    /// It or its namespace is labelled `unmoor.io/ignore`.
    pub ignored: bool,
    /// Another healthy node could take it and all its volumes.
    pub placeable: bool,
    /// Its PersistentVolumes.
    pub volumes: Vec<String>,
}

impl Tenant {
    pub fn to_record(&self) -> MovedPod {
        MovedPod {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
        }
    }
}

/// A VolumeAttachment on the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attached {
    pub name: String,
    pub uid: String,
    pub volume: String,
    pub deleting: bool,
    /// The volume may be attached to several nodes at once.
    pub shared: bool,
    /// Its claim's namespace is labelled `unmoor.io/ignore`.
    pub ignored: bool,
}

/// The little that a plan needs to know of the other nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterView {
    pub mass_outage: bool,
    /// For how long this guard has been in unbroken touch with the API.
    pub in_touch_for: Duration,
    /// For how long it has also seen no mass outage.
    pub calm_for: Duration,
    pub paused: bool,
    /// `unmoor release --all` was run.
    pub released: bool,
    pub open_fences: usize,
    /// Other nodes' machines that unmoor has stopped and not yet started.
    pub powered_off: usize,
}

/// The taints that unmoor sets. Their value tells them from other controllers'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnTaint {
    /// Keeps replacements away.
    Fenced,
    /// Lets Kubernetes detach volumes that the kubelet never reported unmounted.
    OutOfService,
}

impl OwnTaint {
    pub const ALL: [Self; 2] = [Self::OutOfService, Self::Fenced];
    pub const VALUE: &str = "unmoor";
    /// Never NoExecute, which would evict the pods that are to be left alone.
    pub const EFFECT: &str = "NoSchedule";

    pub fn key(self) -> &'static str {
        match self {
            Self::Fenced => "unmoor.io/fenced",
            Self::OutOfService => OUT_OF_SERVICE_TAINT,
        }
    }

    pub fn is(self, taint: &Taint) -> bool {
        taint.key == self.key() && taint.value == Self::VALUE
    }

    pub fn is_on(self, node: &Node) -> bool {
        node.taints.iter().any(|taint| self.is(taint))
    }
}
