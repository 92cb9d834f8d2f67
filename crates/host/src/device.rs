//! An open block device.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::{Error, Result};

/// The unit of all reads and writes here: no disk has larger sectors.
pub(crate) const BLOCK: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceNumber(pub(crate) u64);

impl DeviceNumber {
    pub fn new(major: u32, minor: u32) -> Self {
        Self(rustix::fs::makedev(major, minor))
    }

    pub fn major(self) -> u32 {
        rustix::fs::major(self.0)
    }

    pub fn minor(self) -> u32 {
        rustix::fs::minor(self.0)
    }

    /// From `major:minor`, as sysfs and mountinfo write it.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.trim().split_once(':')?;
        Some(Self::new(major.parse().ok()?, minor.parse().ok()?))
    }
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.major(), self.minor())
    }
}

/// Reads and writes bypass the page cache, which may hold what the disk held before another machine wrote to it.
#[derive(Debug)]
pub struct Device {
    pub(crate) file: File,
    path: PathBuf,
    number: DeviceNumber,
    size: u64,
}

/// Memory that is aligned for direct I/O.
pub(crate) struct Buffer(Vec<u8>);

impl Buffer {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(vec![0; capacity + BLOCK])
    }

    fn first(&mut self, length: usize) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % BLOCK;
        &mut self.0[start..start + length]
    }
}

impl Device {
    /// Opens the node at `path` for reading, provided that it names the device `number`.
    pub fn open(path: &Path, number: DeviceNumber) -> Result<Self> {
        Self::open_with(path, number, false, 0)
    }

    fn open_with(path: &Path, number: DeviceNumber, write: bool, flags: i32) -> Result<Self> {
        let opening = || format!("open {path:?}");
        let mut file = match File::options()
            .read(true)
            .write(write)
            .custom_flags(libc::O_DIRECT | flags)
            .open(path)
        {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                return Err(Error::Busy(format!("{path:?}")));
            }
            other => other.doing(opening)?,
        };
        let found = file.metadata().doing(opening)?;
        if !found.file_type().is_block_device() || found.rdev() != number.0 {
            return Err(Error::Refused(format!("{path:?} is not the block device {number}")));
        }
        let size = file.seek(SeekFrom::End(0)).doing(opening)?;
        Ok(Self { file, path: path.to_owned(), number, size })
    }

    /// Opens it again for writing. [`Error::Busy`] if it is mounted anywhere, or claimed by LVM or the like.
    pub(crate) fn claim(&self) -> Result<Self> {
        Self::open_with(&self.path, self.number, true, libc::O_EXCL)
    }

    /// Whether it is mounted, in any namespace, or otherwise claimed.
    pub(crate) fn is_claimed(&self) -> Result<bool> {
        match Self::open_with(&self.path, self.number, false, libc::O_EXCL) {
            Err(Error::Busy(_)) => Ok(true),
            other => other.map(|_| false),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn number(&self) -> DeviceNumber {
        self.number
    }

    /// In bytes, when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads `length` bytes at `offset`, a multiple of [`BLOCK`], or as many as lie before the disk's end.
    pub(crate) fn read<'a>(
        &self,
        offset: u64,
        length: usize,
        buffer: &'a mut Buffer,
    ) -> Result<&'a [u8]> {
        let bytes = buffer.first(self.size.saturating_sub(offset).min(length as u64) as usize);
        self.file
            .read_exact_at(bytes, offset)
            .doing(|| format!("read {:?} at byte {offset}", self.path))?;
        Ok(bytes)
    }

    /// Fills the block at each of `offsets` with `content` and zeros, and returns when all would survive a power cut.
    pub(crate) fn write_durably(&self, offsets: &[u64], content: &[u8]) -> Result<()> {
        let mut buffer = Buffer::new(BLOCK);
        let block = buffer.first(BLOCK);
        block[..content.len()].copy_from_slice(content);
        (offsets.iter().try_for_each(|&offset| self.file.write_all_at(block, offset)))
            .and_then(|()| self.file.sync_all())
            .doing(|| format!("write to {:?}", self.path))
    }
}
