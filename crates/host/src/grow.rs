//! Grows a mounted filesystem to the size of its disk.

use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{Getter, Opcode, Setter, ioctl, opcode};
use rustix::thread::{CapabilitySet, capabilities};

use crate::error::Context;
use crate::{Error, FsType, Mount, Result, Superblock};

/// The kernel's `xfs_fsop_geom_v1`.
#[repr(C)]
struct XfsGeometry {
    _sizes: [u32; 7],
    inode_percentage: u32,
    data_blocks: u64,
    _rest: [u64; 9],
}

/// The kernel's `xfs_growfs_data`.
#[repr(C)]
struct XfsGrowth {
    data_blocks: u64,
    inode_percentage: u32,
}

const EXT4_IOC_RESIZE_FS: Opcode = opcode::write::<u64>(b'f', 16);
const XFS_IOC_FSGEOMETRY_V1: Opcode = opcode::read::<XfsGeometry>(b'X', 100);
const XFS_IOC_FSGROWFSDATA: Opcode = opcode::write::<XfsGrowth>(b'X', 110);

impl Superblock {
    /// Whether a disk of this size has room to spare. mkfs itself leaves a short tail unused.
    pub fn can_grow_to(&self, device_size: u64) -> bool {
        device_size.saturating_sub(self.size()) >= 1 << 20
    }

    /// Growing a mounted ext filesystem takes CAP_SYS_RESOURCE, which some sandboxes withhold even from root. It can
    /// then grow before it is mounted. That is not journalled, so it is done only where no data would have to move.
    pub(crate) fn must_grow_unmounted(&self, device_size: u64) -> bool {
        self.can_grow_to(device_size)
            && device_size / self.block_size <= self.reserved_up_to
            && !may_grow_mounted_ext()
    }
}

fn may_grow_mounted_ext() -> bool {
    capabilities(None).map_or(true, |sets| sets.effective.contains(CapabilitySet::SYS_RESOURCE))
}

impl Mount {
    /// Grows the filesystem that `superblock` describes to fill `device_size` bytes. Never shrinks it.
    /// The kernel journals the change, so it may be cut off and repeated.
    pub fn grow(&self, superblock: &Superblock, device_size: u64) -> Result<()> {
        if !superblock.can_grow_to(device_size) {
            return Ok(());
        }
        let growing = || format!("grow the filesystem at {:?} to {device_size} bytes", self.path);
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::openat(&self.handle, ".", flags, Mode::empty()).doing(growing)?;
        let data_blocks = device_size / superblock.block_size;
        if superblock.fs_type != FsType::Xfs {
            if !may_grow_mounted_ext() {
                return Err(Error::Refused(format!(
                    "the driver lacks CAP_SYS_RESOURCE, without which the kernel does not grow a mounted {} \
                     filesystem: give it that, or stop the pods that use the volume and start them again",
                    superblock.fs_type
                )));
            }
            // SAFETY: this request reads one u64, the new count of blocks.
            return unsafe { ioctl(&root, Setter::<EXT4_IOC_RESIZE_FS, u64>::new(data_blocks)) }
                .doing(growing);
        }
        // SAFETY: this request fills an `xfs_fsop_geom_v1`, whose size the opcode carries and the kernel matches.
        let geometry = unsafe { ioctl(&root, Getter::<XFS_IOC_FSGEOMETRY_V1, XfsGeometry>::new()) }
            .doing(growing)?;
        if geometry.data_blocks >= data_blocks {
            return Ok(());
        }
        let growth = XfsGrowth { data_blocks, inode_percentage: geometry.inode_percentage };
        // SAFETY: this request reads one `xfs_growfs_data`, which `XfsGrowth` mirrors.
        unsafe { ioctl(&root, Setter::<XFS_IOC_FSGROWFSDATA, XfsGrowth>::new(growth)) }
            .doing(growing)
    }
}
