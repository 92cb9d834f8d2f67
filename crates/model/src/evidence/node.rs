//! A node's mounts and block devices, as far as a command's output shows them.

use super::{Origin, Seen};
use crate::objects::Bytes;

/// The output of one command. Tables stay apart, because a path listed twice in one is a stacked mount.
#[derive(Clone, Debug, PartialEq)]
pub struct MountTable {
    pub origin: Origin,
    pub node: Option<String>,
    /// The pod in which the command ran (`kubectl exec POD -- df`), as `namespace/name` or `name`.
    pub inside_pod: Option<String>,
    /// It lists every mount of the node, so a path that is not here is not mounted.
    pub complete: bool,
    pub mounts: Vec<Seen<MountRow>>,
}

impl MountTable {
    pub fn is_in_container(&self) -> bool {
        self.inside_pod.is_some()
            || self.mounts.iter().any(|row| row.target == "/" && row.source == "overlay")
    }

    /// Whether a row of a container's table is a volume, and not the node's disk or a tmpfs.
    pub fn is_volume(&self, row: &MountRow) -> bool {
        let has_storage = row.source.starts_with("/dev/") && !row.source.starts_with("/dev/loop")
            || row.source.contains(":/")
            || row.source.starts_with("//");
        has_storage
            && !self.mounts.iter().any(|other| other.is_runtimes() && other.source == row.source)
    }
}

/// One line of mountinfo, /proc/mounts, mount, findmnt or df.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MountRow {
    /// `/dev/sdc`, `tmpfs` or `server:/export`, without findmnt's `[/root]`.
    pub source: String,
    pub target: String,
    pub fs_type: Option<String>,
    /// The folder of the filesystem that is mounted: `/` unless it is a bind of a part.
    pub root: Option<String>,
    /// Major and minor number.
    pub device: Option<(u32, u32)>,
    pub read_only: bool,
    /// How much of its space, or of its inodes, df shows as used.
    pub used_percent: Option<u8>,
    /// The filesystem's size, as `df -h` rounds it.
    pub size: Option<Bytes>,
}

impl MountRow {
    /// Whether it is at a place that a container's runtime fills from the node's own disk.
    pub fn is_runtimes(&self) -> bool {
        self.target == "/"
            || ["/etc/", "/dev/", "/usr/"].iter().any(|it| self.target.starts_with(it))
    }
}

/// One line of lsblk or blkid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlockDevice {
    pub node: Option<String>,
    /// Without `/dev/` and tree drawing: `sdb`, `mpathd`.
    pub name: String,
    /// The device above it in lsblk's tree.
    pub parent: Option<String>,
    pub number: Option<(u32, u32)>,
    /// lsblk's TYPE: `disk`, `part`, `mpath`, `lvm`, `crypt`.
    pub kind: Option<String>,
    pub serial: Option<String>,
    pub wwn: Option<String>,
    pub fs_type: Option<String>,
    pub mount_points: Vec<String>,
}

/// Another name for a device, from `ls -l /dev/disk/by-id` or `ls -l /dev/longhorn`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceAlias {
    pub node: Option<String>,
    /// The last part of the path: `nvme-Amazon_Elastic_Block_Store_vol0abc`, `pvc-…`.
    pub name: String,
    /// Where a symlink leads, without folders: `nvme1n1`.
    pub device: Option<String>,
    /// A device file's major and minor number.
    pub number: Option<(u32, u32)>,
}
