//! The faults that the doctor tells apart.

use std::fmt;

macro_rules! faults {
    ($($name:ident = $id:literal,)*) => {
        /// In order of harm, the worst first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Fault { $($name,)* }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn id(self) -> &'static str {
                match self { $(Self::$name => $id,)* }
            }
        }
    };
}

faults! {
    TwoWriters = "two-writers",
    WrongDevice = "wrong-device",
    RootDiskWrite = "root-disk-write",
    MkfsOnData = "mkfs-on-data",
    RmThroughMount = "rm-through-mount",
    WrongFence = "wrong-fence",
    DetachLiveWriter = "detach-live-writer",
    MachineDeletedWithDisks = "machine-deleted-with-disks",
    DeadMount = "dead-mount",
    FsRefusesMount = "fs-refuses-mount",
    DeadNodeHoldsVolume = "dead-node-holds-volume",
    NodeGoneBeforeUnstage = "node-gone-before-unstage",
    BackendHoldsVolume = "backend-holds-volume",
    PhantomAttachment = "phantom-attachment",
    DriverAbsent = "driver-absent",
    HungCall = "hung-call",
    DeviceClaimed = "device-claimed",
    AttachLimit = "attach-limit",
    TopologyConflict = "topology-conflict",
    StackedMount = "stacked-mount",
    UnpublishNotIdempotent = "unpublish-not-idempotent",
    KubeletStateLost = "kubelet-state-lost",
    ForeignMountRef = "foreign-mount-ref",
    SubpathTeardown = "subpath-teardown",
    RwoRolloutDeadlock = "rwo-rollout-deadlock",
    DetachTargetGone = "detach-target-gone",
    MachineDeleteBlocked = "machine-delete-blocked",
    TeardownUnexplained = "teardown-unexplained",
    DeleteBlocked = "delete-blocked",
    SlowOwnershipWalk = "slow-ownership-walk",
    OrphanPodDir = "orphan-pod-dir",
}

impl Fault {
    pub fn from_id(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|fault| fault.id() == id)
    }

    /// Whether data is being lost, or has been.
    pub fn loses_data(self) -> bool {
        self <= Self::MachineDeletedWithDisks
    }

    /// Whether it concerns one pod's folder, and not the volume's other users.
    pub(crate) fn is_local_to_pod(self) -> bool {
        (Self::StackedMount..=Self::SubpathTeardown).contains(&self)
            || matches!(self, Self::TeardownUnexplained | Self::OrphanPodDir | Self::DriverAbsent)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.id())
    }
}

impl serde::Serialize for Fault {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id())
    }
}
