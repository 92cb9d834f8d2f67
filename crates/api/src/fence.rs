//! The Fence: one incident's intent, evidence and timeline.
//!
//! A Fence belongs to a machine and outlives its Node. It stores what the guard means to do and
//! what it saw, never a proof: whoever takes over asks the witnesses again.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use unmoor_model::power::MachineId;

pub const API_VERSION: &str = "unmoor.io/v1alpha1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, tag = "kind")]
pub struct Fence {
    pub metadata: FenceMeta,
    pub spec: FenceSpec,
    pub status: FenceStatus,
}

impl Fence {
    pub fn is_open(&self) -> bool {
        !self.status.phase.is_finished()
    }

    /// The object as the API server takes it.
    pub fn to_object(&self) -> serde_json::Value {
        let mut object = serde_json::json!(self);
        object["apiVersion"] = API_VERSION.into();
        object
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FenceMeta {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generate_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing)]
    pub creation_timestamp: Option<Timestamp>,
}

/// What people and the command line ask for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FenceSpec {
    pub node: String,
    /// Asks the guard, in any mode, to recover this node once it has its own proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attestation: Option<Attestation>,
    /// Asks the guard to undo what it did for this incident, and to leave it alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub release: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub by: String,
    pub at: Timestamp,
}

/// An operator's word that the machine is off, for when the provider cannot say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attestation {
    pub machine: MachineId,
    pub reason: String,
    pub by: String,
    pub at: Timestamp,
}

/// What the guard saw, did and means to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FenceStatus {
    pub phase: Phase,
    /// Empty until the guard has taken the Fence up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineId>,
    /// The renewal time of the node's Lease when it fell silent. Any other value ends the incident.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// The `at` of the latest request that `phase` and `waiting` answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered_request: Option<Timestamp>,
    /// The pods to move.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<MovedPod>,
    /// The PersistentVolumes to free.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// How many times pods were picked to move.
    pub rounds: u32,
    /// unmoor stopped the machine, and owes it a start.
    pub stopped: bool,
    /// unmoor holds the machine off, and owes it a release.
    pub held: bool,
    /// The latest few provider calls, and every one that is unresolved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// From the first proof until the volumes were off the machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub took: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Nothing has been moved, and `waiting` says why.
    #[default]
    Waiting,
    /// Observe mode: there is proof, and the timeline says what would have been done.
    Observed,
    PoweringOff,
    Moving,
    /// The volumes are off the machine. The node stays tainted until it is back.
    Moved,
    /// Finished: volumes moved, and the node is back or gone.
    Recovered,
    /// Finished: nothing had to be moved.
    Cancelled,
    /// Finished: unmoor was told to let go.
    Released,
}

impl Phase {
    /// Whether an open Fence has begun to change things.
    pub fn has_acted(self) -> bool {
        matches!(self, Self::PoweringOff | Self::Moving | Self::Moved)
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Recovered | Self::Cancelled | Self::Released)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub reason: WaitReason,
    pub message: String,
}

/// Why a Fence does not go on. docs/guard.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WaitReason {
    MachineRunning,
    MachineStopping,
    MachineSuspended,
    MachineMigrating,
    HostUnreachable,
    MachineNotFound,
    ProviderError,
    Heartbeat,
    Paused,
    MassOutage,
    NothingMovable,
    PodsComeBack,
    ControlPlane,
    OwnMachine,
    Cordoned,
    OtherRemediator,
    DestructiveStop,
    CannotStop,
    PowerOffLimit,
    DisksAttached,
    ProviderCall,
    WriteRefused,
    NodeReturn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MovedPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// A provider call, stored before it is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Counts up within the Fence.
    pub serial: u32,
    pub verb: Verb,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<String>,
    pub at: Timestamp,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verb {
    PowerOff,
    ShutDown,
    Hold,
    ReleaseHold,
    Start,
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It may still reach the provider, so the node stays tainted.
    Unresolved,
    Accepted,
    Refused,
    /// No answer came, and it is too old to take effect now.
    Expired,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    /// Also the reason of the Kubernetes Event that reports it.
    pub reason: String,
    pub message: String,
}

macro_rules! display_as_named {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }
    )*};
}
display_as_named!(Phase, WaitReason, Verb);
