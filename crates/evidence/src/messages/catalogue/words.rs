//! Words that tell what a line is about, where no row gives its step.

/// A line with one of these may be about storage, though it names no step and no volume.
#[rustfmt::skip]
pub const STORAGE_WORDS: &[&str] = &[
    "volume", "mount", "pvc", "snapshot", "csi", "nfs", "cifs", "smb", "rbd", "ceph", "disk",
    "storageclass", "provision", "datastore", "replica ", "grpc error", "iscsi", "detach",
    "filesystem", "expandfs", "resize2fs", "growfs", "mkfs", "fsck", "zfs", "drbd", "gluster", "longhorn",
    "multipath", "nvme", "luks", "vmdk", " drive ", "lustre", "s3fs", "gcsfuse", "blockdevice", "thin pool",
];

/// A program's failure with one of these concerns a volume, unless it has one of [`OTHER_WORK`].
pub const VOLUME_WORDS: &[&str] = &["volume", "pvc", " mount", "CnsFault", "No retries permitted"];

/// What controllers and scripts fail at without harm to any volume.
pub const OTHER_WORK: &[&str] =
    &["to watch", "to list", "lease", "metrics", "has been modified", "rmdir: ", "update lock"];

/// How Kubernetes reports an operation on a volume.
pub const OPERATION_WORDS: &[&str] = &[
    " failed for volume",
    " error for volume",
    "failed to provision volume with",
    ".SetUp failed",
    ".MountDevice failed",
    ".Attach failed",
    ".TearDown failed",
];

/// How programs start an error that has no inner one.
pub const FAILURE_OPENERS: &[&str] =
    &["Failed to ", "Unable to ", "Cannot ", "Could not ", "failed to ", "unable to "];

/// What people write, and programs seldom do. A line of text with two of these is prose.
#[rustfmt::skip]
pub const PROSE_WORDS: &[&str] = &[
    "i", "we", "you", "my", "our", "your", "if", "will", "would", "should", "may", "might", "can", "this", "these",
    "which", "once", "also", "but", "so", "when", "seems", "think",
];

/// How the answer to a gRPC call is quoted.
pub const ANSWERS: &[&str] = &["rpc error", "GRPC error"];

/// How loggers mark a warning, near the start of its line.
pub const WARNING_LEVELS: &[&str] = &["WARN", "level=warn", "[warn", "warning:"];

/// A log with one of these is a driver's or a sidecar's.
#[rustfmt::skip]
pub const STORAGE_PROGRAMS: &[&str] = &[
    "csi-", "-csi", "csi.", "/csi", " csi ", "csi_", "csiplugin", "provisioner ", "-provisioner", "GetCapacity", "GetPluginInfo",
    "NodeGet", "ControllerGet", "azure_", "GRPC call", "initialize driver", "Exception calling application", "longhorn", "mayastor", "io_engine",
    "trident", "linstor", "openebs", "heketi", "juicefs", "topolvm", "directpv",
];

/// The kubelet and Karpenter speak of drivers too, and most of their errors are of other things.
pub const OTHER_PROGRAMS: &[&str] =
    &["kubernetes.io/csi", "SyncLoop", " pod=\"", "karpenter", "nodepool"];

/// What else fails on a node, in the same words as storage does.
#[rustfmt::skip]
pub const OTHER_SERVERS: &[&str] = &[
    "container", "sandbox", "image", "runtime", "etcd", "cni", "network", "plugin", "docker", "pull", "probe",
];

/// A pod's other troubles. Their messages name the pod, and its name may hold a word of storage.
pub const OTHER_TROUBLES: &[&str] = &[
    "pod sandbox",
    "NetworkPlugin",
    "to pull image",
    "pulling image",
    "probe failed",
    "get metrics",
    "image filesystem",
    "extraction snapshot",
    "etcd snapshot",
];

/// A scheduler's refusal with one of these is about a volume.
pub const CLAIM_WORDS: &[&str] =
    &["volumes not ", "persistentvolume", " pvc ", " PV ", " for volume "];

/// How MySQL and MariaDB say that they have started. Other databases exit if they cannot have their lock.
pub const DATABASE_READY: &[&str] =
    &["mysqld: ready for connections", "mariadbd: ready for connections"];

/// The files whose lock those two wait for.
pub const AWAITED_LOCKS: &[&str] = &["ibdata", "aria_log_control"];
