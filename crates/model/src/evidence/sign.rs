//! The meanings that messages can have. The wordings are in the evidence crate's catalogue.

macro_rules! signs {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// One thing that a message says, whichever program or version worded it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Sign { $($(#[$doc])* $name,)* }

        impl Sign {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

signs! {
    Failed,
    Succeeded,
    /// An object carries the error now, where a log or an event only says that it happened.
    Ongoing,
    /// Nothing in it proves that it is about a volume, so it counts only in a paste.
    Tentative,
    /// It gives only a status code or a wait, which any other known cause explains.
    Vague,
    /// Its program logged it as a warning, and so went on.
    Warning,
    /// Programs log it and get over it, so it counts only if it repeats or its log ends with it.
    Passing,
    /// It is a heading in a report, and so its author's words.
    Heading,
    /// It is a line of an object's state, which says more where the whole object was read.
    State,
    /// A tool printed it as the state of a volume or its storage. Without `Failed`, that state is good.
    Reported,
    /// It quotes the answer to a gRPC call.
    Answer,
    /// It is also part of normal work, for a short time.
    Waiting,
    /// It is about a Secret, a ConfigMap or another volume with no disk behind it.
    Diskless,
    /// The kubelet could not get such a volume's content from the API server.
    NotFetched,
    /// A provisioner has started on the claim.
    Provisioning,

    /// A disk was taken for blank and mkfs was started.
    Formatting,
    /// A probe, a check or a mount found a filesystem on the disk.
    HasFilesystem,
    ProbeFailed,
    /// mkfs itself saw a filesystem on the disk.
    MkfsSawData,
    /// A driver saw that a device's serial is another volume's.
    WrongSerial,
    /// Someone ran a recursive delete.
    RecursiveDelete,
    /// A recursive delete could not remove a folder, because it is a mount point.
    RemoveHitMount,
    DiskNotFound,
    MachineDeleted,
    /// The Node object was deleted, or is not there.
    NodeRemoved,
    NodeNotReady,
    NodeReady,
    ForcedAfterTimeout,
    ForcedOutOfService,
    PodForceDeleted,
    OutOfServiceSet,
    OutOfServiceLifted,
    /// Someone told the storage to detach a disk, or deleted its VolumeAttachment.
    DetachedByHand,
    /// The kernel could not read or write a block device.
    DiskIoError,
    /// A mounted filesystem gave up: its journal aborted, or it shut down.
    FilesystemAborted,
    /// The kernel left it mounted, for reading only.
    MadeReadOnly,
    /// A mounted filesystem could not read its own structures.
    FilesystemError,
    /// The kernel saw a disk go away.
    DiskUnplugged,
    /// The kernel mounted or unmounted a device's filesystem, which ends the story of its earlier errors.
    Remounted,
    /// A client that has an RBD image open.
    Watcher,
    /// ext4's multiple mount protection saw another node write to a mounted filesystem.
    MountedElsewhere,
    /// It saw that before it mounted the filesystem, and refused.
    ActiveElsewhere,

    VolumeRecordLost,
    NotConnected,
    StaleHandle,
    /// A call on a path gave "input/output error".
    PathIoError,
    NotMounted,
    /// The kubelet will not unstage while other paths mount the volume.
    StillReferenced,
    OrphanedPod,
    OrphanRemoved,
    FolderNotEmpty,
    /// An unmount was refused, because something uses the mount.
    UnmountBusy,
    /// The folder is still a mount point after its unmount.
    MountRemains,
    /// The driver still holds the volume's lock for an earlier call.
    CallPending,
    TaskHung,
    ServerSilent,
    ServerBack,
    DriverMissing,
    DriverRegistered,
    SubPathCleanup,
    /// The kubelet began to stop a pod.
    Stopping,
    KillFailed,
    /// The kubelet keeps a terminated pod until its volumes are unmounted.
    VolumesNotCleaned,
    PodRemoved,

    /// "Multi-Attach error", later worded "Waiting for detach".
    MultiAttach,
    /// A pod, and not just an attachment, has the volume on the other node.
    UsedByPod,
    /// The storage says that another machine has the disk.
    BackendInUse,
    MachineAwaitsDetach,
    /// A machine's deletion got past its wait for volumes.
    MachineFreed,
    MachineNotFound,
    DeviceNotFound,
    /// The storage says that the disk is attached to nothing.
    DiskAvailable,
    NoFreeSlot,

    FilesystemDamaged,
    /// The filesystem was made with features that this kernel lacks.
    FilesystemTooNew,
    BadSuperblock,
    DuplicateUuid,
    /// A volume cannot be deleted while it is attached.
    StillAttached,
    DeviceInUse,
    OwnershipWalk,
    /// The walk has already taken long, or goes on.
    StillWalking,
    AffinityConflict,
    /// The kubelet gave up waiting for a pod's volumes, without saying why.
    MountTimeout,
    ContainerStarted,
    /// The kubelet probed one of the pod's containers, so that runs.
    Probed,
    /// A database that had waited for its lock has started.
    DatabaseReady,
}

const _: () = assert!(Sign::ALL.len() <= 128, "Signs is a 128-bit set");
