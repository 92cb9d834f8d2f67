//! Grows a mounted filesystem to the size of its disk.

use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{Getter, Opcode, Setter, ioctl, opcode};

use crate::error::Context;
use crate::{FsType, Mount, Result, Superblock};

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
