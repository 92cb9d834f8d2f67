//! What the doctor's readers found: the one input of its rules.

mod failure;
mod node;
mod sign;
mod symptom;
mod time;
pub mod wording;

use std::collections::HashSet;
use std::sync::Arc;

pub use failure::*;
use jiff::Timestamp;
pub use node::*;
pub use sign::*;
pub use symptom::*;
pub use time::*;

use crate::objects::{
    Attachment, Claim, CsiDriver, CsiNode, Lease, Machine, Node, Pod, Snapshot, SnapshotContent,
    StorageCapacity, StorageClass, Volume, Workload,
};
use crate::report::Report;

/// Nobody pastes a longer excerpt. Each line of one is read, and its failures count at first sight.
pub const PASTE_LINES: u64 = 1000;
/// Evidence from more files than this was gathered by a tool.
pub const CHOSEN_FILES: usize = 10;

/// Where something was read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    /// A file, a path inside an archive, or the part of a live cluster that was asked.
    pub source: Arc<str>,
    /// Counted from 1; 0 where the source has no lines.
    pub line: u64,
}

/// A fact and where it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen<T> {
    pub fact: T,
    pub origin: Origin,
}

impl<T> std::ops::Deref for Seen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fact
    }
}

/// The kinds of object whose absence means something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pod,
    Node,
    Claim,
    Volume,
    Attachment,
    CsiNode,
    Workload,
    StorageClass,
    CsiDriver,
    StorageCapacity,
    Snapshot,
    /// The guard's Lease, which is looked for in every namespace.
    Lease,
}

/// How full a claim's filesystem is, by the kubelet's statistics. A count that is not given is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeUsage {
    pub namespace: String,
    pub claim: String,
    pub capacity_bytes: u64,
    pub available_bytes: u64,
    pub inodes: u64,
    pub inodes_free: u64,
}

/// What a node's agent published.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentReport {
    pub node: String,
    pub report: Report,
}

/// What the guard says about an incident.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FenceState {
    pub name: String,
    pub node: String,
    pub phase: String,
    pub open: bool,
    /// Why it waits, in the guard's words. Empty if it does not.
    pub waiting: String,
    /// The node's last renewal of its Lease before the incident.
    pub last_heartbeat: Option<Timestamp>,
    /// A sentence for each pod that it follows and that is still down.
    pub pods_down: Vec<String>,
}

/// Another controller's order to replace or reboot unhealthy nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Remediator {
    /// `MachineHealthCheck` or `NodeHealthCheck`.
    pub kind: String,
    pub name: String,
    /// The shortest time for which a node may be unready before it acts.
    pub timeout: Option<jiff::SignedDuration>,
}

/// Something that a reader could not do, or left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReaderNote {
    pub source: String,
    pub text: String,
}

/// Everything that was read. An object may appear more than once, from a table and from its YAML,
/// say: the rules merge the copies. A time that is known only as an age is written with [`ago`].
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub pods: Vec<Seen<Pod>>,
    pub nodes: Vec<Seen<Node>>,
    pub claims: Vec<Seen<Claim>>,
    pub volumes: Vec<Seen<Volume>>,
    pub attachments: Vec<Seen<Attachment>>,
    pub leases: Vec<Seen<Lease>>,
    pub csi_nodes: Vec<Seen<CsiNode>>,
    pub workloads: Vec<Seen<Workload>>,
    pub machines: Vec<Seen<Machine>>,
    pub storage_classes: Vec<Seen<StorageClass>>,
    pub csi_drivers: Vec<Seen<CsiDriver>>,
    pub storage_capacities: Vec<Seen<StorageCapacity>>,
    pub snapshots: Vec<Seen<Snapshot>>,
    pub snapshot_contents: Vec<Seen<SnapshotContent>>,
    pub volume_usage: Vec<Seen<VolumeUsage>>,
    pub reports: Vec<Seen<AgentReport>>,
    pub fences: Vec<Seen<FenceState>>,
    pub remediators: Vec<Seen<Remediator>>,
    /// Kinds that were listed in full, in one namespace or (`None`) in all. Of these, an object that is
    /// not here is absent; of any other, it is unknown.
    pub listed: HashSet<(Kind, Option<String>)>,
    /// Pods that a claim's description lists under "Used By", as (namespace, claim, pod).
    pub claim_users: Vec<(String, String, String)>,
    /// Volumes that a transcript lists as bound after it has shown that their claims are gone.
    pub outlived_claims: HashSet<String>,
    /// Namespaces that a command named with `-n`, by source. The source's other commands were
    /// probably run in another.
    pub named_namespaces: HashSet<(Arc<str>, String)>,
    /// The states in a paste's descriptions, whose first lines may have been cut off with their names.
    pub progress: Vec<Seen<Progress>>,
    /// What was read of further clusters, whose objects have the same names and other UIDs.
    pub other_clusters: Vec<Facts>,
    pub mount_tables: Vec<MountTable>,
    pub block_devices: Vec<Seen<BlockDevice>>,
    pub device_aliases: Vec<Seen<DeviceAlias>>,
    pub symptoms: Symptoms,
    /// The last line of each log, which shows whether a failure went on to the end.
    pub log_ends: Vec<Sighting>,
    pub clock: Clock,
    pub notes: Vec<ReaderNote>,
    /// It was read from a cluster's API, now or by `collect`, so unmoor's own absence shows too.
    pub whole_cluster: bool,
    /// Some input was of a known form, even if it held nothing about volumes.
    pub recognised: bool,
}

impl Facts {
    /// Whether this line of the source being read may still turn out to be part of a paste.
    pub fn may_be_paste(&self, line: u64) -> bool {
        line <= PASTE_LINES && self.log_ends.len() < CHOSEN_FILES && self.clock.collected.is_none()
    }

    pub fn note(&mut self, source: impl Into<String>, text: impl Into<String>) {
        self.notes.push(ReaderNote { source: source.into(), text: text.into() });
    }
}
