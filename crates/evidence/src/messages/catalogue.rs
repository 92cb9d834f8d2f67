//! The wordings of the kubelet, the controllers, the sidecars, the drivers, util-linux and the kernel.
//!
//! Phrases match in any case, anywhere in a message. A phrase of a log line is only ever seen if the
//! line also holds one of [`NEEDLES`].

use unmoor_model::evidence::Sign::{self, *};
use unmoor_model::evidence::Step;

/// A logged line without any of these says nothing about volumes. They are case-sensitive, and few
/// enough for a vectorised search.
pub const NEEDLES: &[&str] = &[
    // The kubelet and the controller manager.
    "failed for volume",
    "succeeded for volume",
    "error for volume",
    "detach for volume",
    "Volume detached for",
    "subPath",
    "rphaned pod",
    "force detaching",
    "force deleting",
    "Register new plugin",
    "volume data file",
    "volume ownership",
    "unmounted volumes=",
    "not been cleaned up",
    "removed from etcd",
    "Removing Node",
    "eleting node",
    "max volume count",
    "node affinity",
    "still attached",
    "out-of-service",
    // Machine controllers.
    "be detached",
    "olumeDetach",
    "attached volumes",
    "eleting machine",
    "achine deletion",
    // Drivers and sidecars.
    "rpc error",
    "GRPC error",
    "tageVolume",
    "ublishVolume",
    "target_path",
    "Error processing",
    "Marking as ",
    "n operation with the given",
    "node wasn't found",
    "still being used",
    "Refusing to mount",
    "successfully unbound",
    // mount-utils and util-linux.
    "formatted",
    "Attempting to mount disk",
    "with fsck",
    "'fsck' found",
    "Output: ",
    "umount: ",
    "format of disk",
    "cannot remove",
    "resource busy",
    "not connected",
    "file handle",
    "nput/output error",
    // The kernel.
    "EXT4-fs",
    "XFS (",
    "BTRFS ",
    "I/O error",
    "Aborting journal",
    "blocked for more than",
    "nfs: server ",
    "Card not present",
    "Synchronizing SCSI cache",
    "Can't open blockdev",
];

/// What a phrase tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    Says(Sign),
    /// A sign from the kernel, which names a device and no volume.
    Kernel(Sign),
    Step(Step),
    Hint(Hint),
}

/// A phrase that means something only beside others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    NotFound,
    /// The thing not found is no disk and no machine.
    OtherObject,
    /// A Secret, a ConfigMap or another volume with no disk behind it.
    Ephemeral,
    Throttled,
    Exhausted,
    Busy,
    Removing,
    /// mount's "bad superblock" is then about a missing program.
    NeedsHelper,
    /// A Unix socket that nobody listens on, which may be the container runtime's.
    Socket,
    /// The code that CSI gives a volume which is published to another node.
    Precondition,
    /// Go's MkdirAll says this of a mount point that it cannot stat.
    Unstattable,
    Started,
    Ignored,
}

#[rustfmt::skip]
pub const PHRASES: &[(Clue, &[&str])] = &[
    (Clue::Step(Step::Schedule), &["nodes are available", "Unable to schedule pod", "didn't trigger scale-up"]),
    (Clue::Step(Step::Attach), &[
        "AttachVolume.", "ControllerPublishVolume", "failed to attach", "Could not attach volume",
        "Multi-Attach error", "Waiting for detach for", "Marking as attached",
    ]),
    (Clue::Step(Step::Stage), &[
        "MountVolume.MountDevice", "Volume.WaitForAttach", "NodeStageVolume", "MapVolume.SetUpDevice",
    ]),
    (Clue::Step(Step::Publish), &[
        "MountVolume.SetUp", "MountVolume.NewMounter", "NodePublishVolume", "MapVolume.Map", "prepare subPath",
    ]),
    (Clue::Step(Step::Inspect), &["NodeGetVolumeStats", "calculate volume metrics"]),
    (Clue::Step(Step::Unpublish), &[
        "UnmountVolume.TearDown", "UnmountVolume.NewUnmounter", "UnmountVolume failed", "UnmapVolume",
        "NodeUnpublishVolume", "cleaning subPath mounts", "Unmounter.TearDownAt", "successfully unbound",
    ]),
    (Clue::Step(Step::Unstage), &["UnmountDevice", "UnmapDevice", "GetDeviceMountRefs", "NodeUnstageVolume", "Volume detached for"]),
    (Clue::Step(Step::Detach), &[
        "DetachVolume", "ControllerUnpublishVolume", "failed to detach", "Could not detach", "Marking as detached",
    ]),
    (Clue::Step(Step::Delete), &["VolumeFailedDelete", "DeleteVolume", "volume deletion failed"]),

    (Clue::Says(Failed), &[
        "failed", "error", "err:", "unable to", "could not", "cannot ", "can't ", "umount: ", "mount: ",
    ]),
    (Clue::Says(Succeeded), &[
        "succeeded for volume", "Volume detached for", "Marking as attached", "Marking as detached", "successfully unbound",
    ]),

    (Clue::Says(Formatting), &["appears to be unformatted", "Disk successfully formatted", "format of disk"]),
    (Clue::Says(HasFilesystem), &[
        "Attempting to mount disk", "Checking for issues with fsck", "Disk successfully formatted", "unpublishing volume",
        "\\nTYPE=", "\"TYPE=",
    ]),
    (Clue::Says(ProbeFailed), &["Could not determine if disk", "failed to get disk format", "blkid returns invalid"]),
    (Clue::Says(MkfsSawData), &["appears to contain an existing filesystem", " file system\\n\\tlast mounted", "last mounted on"]),
    (Clue::Says(WrongSerial), &["because it claims to be", "serial mismatch", "serial does not match", "does not match expected serial"]),
    (Clue::Says(DiskNotFound), &[
        "InvalidVolume.NotFound", ".vmdk was not found", ".vmdk' was not found", "volume not found", "disk not found",
        "The object or item referred to could not be found", "Could not find disk",
    ]),
    (Clue::Says(MachineDeleted), &["deleting machine", "machine deletion successful", "Deleted machine"]),
    (Clue::Says(NodeRemoved), &["Removing Node ", "Deleting node ", "\"Deleting node\"", "(NotFound): nodes \""]),
    (Clue::Says(ForcedAfterTimeout), &["maxWaitForUnmountDuration", "this volume is not safe to detach"]),
    (Clue::Says(ForcedOutOfService), &["has out-of-service taint"]),
    (Clue::Says(PodForceDeleted), &["force deleting pod", "\" force deleted"]),
    (Clue::Says(Watcher), &["watcher="]),

    (Clue::Kernel(DiskIoError), &["I/O error, dev ", "Buffer I/O error on dev", "rejecting I/O to offline device"]),
    (Clue::Kernel(FilesystemAborted), &[
        "Aborting journal on device", "Detected aborted journal", "Remounting filesystem read-only", "log I/O error",
        "Filesystem has been shut down", "Shutting down filesystem", "shut down requested", "forced readonly",
        "I/O error while writing superblock", "Journal has aborted",
    ]),
    (Clue::Kernel(FilesystemError), &[
        "reading directory lblock", "reading directory block", "metadata I/O error", "unable to read itable block",
        "xfs_log_force: error", "I/O error 10 writing to inode",
    ]),
    (Clue::Kernel(DiskUnplugged), &["Card not present", "Synchronizing SCSI cache"]),
    (Clue::Kernel(Remounted), &["): mounted filesystem", "): unmounting filesystem", "): Ending clean mount", "): Ending recovery"]),
    (Clue::Kernel(ServerBack), &["nfs: server "]),
    (Clue::Kernel(MountedElsewhere), &["Device is already active on another node", "seems to have been multiply mounted"]),
    (Clue::Kernel(TaskHung), &["blocked for more than"]),
    (Clue::Kernel(ServerSilent), &["not responding, still trying", "not responding, timed out"]),
    (Clue::Kernel(DuplicateUuid), &["has duplicate UUID", "duplicate device fsid"]),
    (Clue::Kernel(FilesystemDamaged), &[
        "Metadata corruption detected", "Metadata CRC error", "log mount/recovery failed", "log mount failed",
        "error loading journal", "Unmount and run xfs_repair", "group descriptors corrupted", "open_ctree failed",
        "Corruption of in-memory data", "bad geometry: block count", "no journal found", "invalid superblock checksum",
    ]),
    (Clue::Kernel(DeviceInUse), &["Can't open blockdev"]),

    (Clue::Says(VolumeRecordLost), &[
        "failed to open volume data file", "failed to parse volume data file", "failed to load volume data",
        "vol_data.json: no such file", "vol_data.json': No such file", "NewUnmounter failed",
    ]),
    (Clue::Says(NotConnected), &["transport endpoint is not connected", "socket not connected", "host is down"]),
    (Clue::Says(StaleHandle), &["stale NFS file handle", "stale file handle"]),
    (Clue::Says(PathIoError), &["input/output error"]),
    (Clue::Says(NotMounted), &[
        "not mounted", "not currently mounted", "not a mount point", "not a mountpoint", "no mount point specified",
        "mountpoint not found", "already unmounted", "invalid argument", "code = NotFound",
    ]),
    (Clue::Says(StillReferenced), &["still mounted by other references"]),
    (Clue::Says(OrphanedPod), &[" found, but "]),
    (Clue::Says(OrphanRemoved), &["Cleaned up orphaned pod volumes dir", "Orphaned pod found, removing", "\" found, removing"]),
    (Clue::Says(FolderNotEmpty), &["directory not empty", "not a directory"]),
    (Clue::Says(UnmountBusy), &["target is busy", "device is busy"]),
    (Clue::Says(MountRemains), &["failed to cleanup mount point", "Failed to unmount path"]),
    (Clue::Says(DeadlineExceeded), &["DeadlineExceeded", "context deadline exceeded"]),
    (Clue::Says(CallPending), &[
        "operation with the given", "is already in progress", "operation already exists", "operation pending", "an earlier call for",
        "code = Aborted desc = pending", "operation is already in progress", "operation locked due to in progress",
    ]),
    (Clue::Says(DriverMissing), &[
        "not found in the list of registered CSI drivers", "does not contain driver",
    ]),
    (Clue::Says(DriverRegistered), &["Register new plugin with name"]),
    (Clue::Says(SubPathCleanup), &["error cleaning subPath mount"]),
    (Clue::Says(VolumesNotCleaned), &["some volumes have not been cleaned up"]),
    (Clue::Says(PodRemoved), &["terminated and removed from etcd"]),

    (Clue::Says(MultiAttach), &[
        "Multi-Attach error", "Waiting for detach for", "already exclusively attached", "already used by pod(s)",
    ]),
    (Clue::Says(BackendInUse), &[
        "VolumeInUse", "is already being used by", "is still being used", "RESOURCE_IN_USE", "ResourceInUse",
        "already attached to", "attached to a different", "attached to different", "attached to another",
        "attached on another", "attached to the wrong", "volume is attached", "is already attached",
        "published to another node", "status must be available", "status must be 'available'", "' is in use",
        "Failed to lock the file", "because it is locked", "is currently attached to", "in use by another",
        "is already in use", "locked by other nodes",
        " is attached to ", "resource is in use", "status is in-use",
    ]),
    (Clue::Says(MachineAwaitsDetach), &[
        "WaitingForVolumeDetach", "node volumes to be detached", "AwaitingVolumeDetachment", "has attached volumes",
    ]),
    (Clue::Says(MachineFreed), &["NodeVolumesDetached", "machine deletion successful"]),
    (Clue::Says(MachineNotFound), &[
        "node wasn't found", "InvalidInstanceID.NotFound", "instance not found", "failed to find VirtualMachine",
        "virtual machine wasn't found", "VM not found", "server not found", "node not found", "droplet not found",
        "has already been deleted or has not been completely created", "Could not find instance", "Instance \"",
        "Instance \\\"", "/instances/", "virtualmachineinstance", "/virtualMachines/", "= Instance ",
    ]),
    (Clue::Says(DeviceNotFound), &[
        "find device path", "no device path", "device not found", "find device by", "unable to find device", "DeviceNotFound",
        "is not attached", "no disk on this node", "no such device",
        "couldn't find device", "could not find device", "when getting device path", "failed to find disk on lun",
        "not attached to node", "hasn't been attached yet", "special device /dev/", "does not exist and no size was specified",
        "waiting for device", "Could not find attached", "device path not found", "failed to find device",
    ]),
    (Clue::Says(NoFreeSlot), &[
        "exceed max volume count", "AttachmentLimitExceeded", "Attachment limit exceeded", "max number of volumes",
        "maximum number of data disks", "maximum number of volumes", "maximum_persistent_disks", "no names available",
        "maximum allowed number", "cannot attach more", "too many disks", "Too many EBS volumes", "too many volumes", "volume limit",
        "no free slot", "Controller Limit", "max volumes", "maximum number of attach", "volume attachment limit",
    ]),

    (Clue::Says(FilesystemDamaged), &[
        "UNEXPECTED INCONSISTENCY", "but could not correct them", "Structure needs cleaning", "can't read superblock",
        "Bad magic number in super-block", "RUN fsck MANUALLY", "mount(2) system call failed: Bad message",
    ]),
    (Clue::Says(BadSuperblock), &["bad superblock"]),
    (Clue::Says(StillAttached), &["is still attached to"]),
    (Clue::Says(DeviceInUse), &[
        "already mounted or", "apparently in use by the system", "mpath_member", "LVM2_member", " is in use.",
    ]),
    (Clue::Says(OwnershipWalk), &[
        "Setting volume ownership for", "VolumePermissionChangeInProgress", "at stage container volume configuration",
    ]),
    (Clue::Says(StillWalking), &["is taking longer than expected", ", processed ", "container volume configuration"]),
    (Clue::Says(AffinityConflict), &["volume node affinity conflict", "match PersistentVolume's node affinity", "no available volume zone"]),
    (Clue::Says(MountTimeout), &["unmounted volumes="]),

    (Clue::Hint(Hint::NotFound), &[
        "NotFound", "not found", "not be found", "does not exist", "doesn't exist", "wasn't found", "not_found",
        "can't find", "cannot find", "could not find", "failed to find", "no such ", "has already been deleted",
    ]),
    (Clue::Hint(Hint::OtherObject), &["secret \"", "secrets \"", "secret \\\"", "secrets \\\"", "no such host", "persistentvolume \""]),
    (Clue::Hint(Hint::Ephemeral), &[
        "kubernetes.io/secret/", "kubernetes.io/configmap/", "kubernetes.io/projected/", "kubernetes.io/downward-api/",
        "kubernetes.io/empty-dir/", "kubernetes.io/host-path/", "configmap \"", "volume \"kube-api-access-",
        "failed to sync secret cache", "failed to sync configmap cache", "failed to fetch token", "\" not registered",
    ]),
    (Clue::Hint(Hint::Throttled), &["RateLimit", "rate limit", "Throttl", "TooManyRequests", "RequestLimitExceeded", "quota"]),
    (Clue::Hint(Hint::Exhausted), &["ResourceExhausted"]),
    (Clue::Hint(Hint::Busy), &["resource busy"]),
    (Clue::Hint(Hint::Removing), &["rm: cannot remove", "rm: can't remove", "unlinkat ", "find: cannot delete", "[Errno 16]"]),
    (Clue::Hint(Hint::NeedsHelper), &["/sbin/mount.<type> helper"]),
    (Clue::Hint(Hint::Socket), &[".sock: connect: "]),
    (Clue::Hint(Hint::Precondition), &["code = FailedPrecondition"]),
    (Clue::Hint(Hint::Unstattable), &["mount: file exists"]),
    (Clue::Hint(Hint::Started), &["started for volume"]),
    (Clue::Hint(Hint::Ignored), &[
        "ignoring 'not mounted' error", "Detected umount with", "kubelet-detect-safe-umount", "is not a mountpoint, deleting",
        "WaitForAttach succeeded", "NodeExpandVolume", "skipping unmount", "ignored error", "Cleaned up orphaned pod volume subpath",
        "dry run)",
    ]),
];
