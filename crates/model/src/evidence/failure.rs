//! A failure is a step in a volume's life and the cause that its innermost error gives.

use crate::fault::Fault;

/// What was being done to a volume, in the order of its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum VolumeStep {
    Provision,
    Bind,
    Schedule,
    Attach,
    Stage,
    Publish,
    /// A container's start on a mounted volume, and its reads and writes.
    Use,
    /// Reading a mounted volume's usage.
    Inspect,
    Resize,
    Snapshot,
    Unpublish,
    Unstage,
    Detach,
    Delete,
}

impl VolumeStep {
    /// Whether a pod cannot start until it is done.
    pub fn is_setup(self) -> bool {
        self <= Self::Publish
    }

    pub fn is_teardown(self) -> bool {
        self >= Self::Unpublish
    }

    /// Whether it is done on the pod's node, and not by a controller.
    pub fn is_on_node(self) -> bool {
        use VolumeStep::*;
        matches!(self, Stage | Publish | Use | Inspect | Unpublish | Unstage)
    }
}

/// The kind of an error, whichever program worded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ErrorClass {
    Denied,
    Unreachable,
    NotFound,
    Full,
    /// The storage is busy, throttles, or has the volume in the wrong state.
    NotReady,
    /// The request is refused as it is written.
    Rejected,
    ToolMissing,
    ReadOnly,
    TimedOut,
    /// The driver went away in the call.
    Disconnected,
}

/// Why a step failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cause {
    /// The fault depends on the step.
    Class(ErrorClass),
    /// The wording belongs to one fault.
    Fault(Fault),
}

/// A line of a description that says whether its claim or its pod has got through a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub step: VolumeStep,
    pub is_done: bool,
}
