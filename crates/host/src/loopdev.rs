//! Loop devices: the disks of the `local` provider, and read-only views of raw block volumes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, SeekFrom};

use crate::error::Context;
use crate::{Device, DeviceNumber, Result};

const LOOP_MAJOR: u32 = 7;
const SET_FD: libc::Ioctl = 0x4c00;
const CLR_FD: libc::Ioctl = 0x4c01;
const SET_STATUS64: libc::Ioctl = 0x4c04;
const GET_STATUS64: libc::Ioctl = 0x4c05;
const SET_CAPACITY: libc::Ioctl = 0x4c07;
const CONFIGURE: libc::Ioctl = 0x4c0a;
const CTL_GET_FREE: libc::Ioctl = 0x4c82;
const BLKFLSBUF: libc::Ioctl = 0x1261;
const FLAG_READ_ONLY: u32 = 1;
const LABEL_LEN: usize = 64;

/// The kernel's `loop_info64`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Info {
    device: u64,
    inode: u64,
    backing_device: u64,
    offset: u64,
    _unused: [u32; 5],
    flags: u32,
    label: [u8; LABEL_LEN],
    _encryption: [u64; 14],
}

/// The kernel's `loop_config`.
#[repr(C)]
struct Config {
    fd: u32,
    block_size: u32,
    info: Info,
    _reserved: [u64; 8],
}

impl Info {
    fn new(label: &str, flags: u32) -> Self {
        let mut padded = [0; LABEL_LEN];
        padded.iter_mut().zip(label.bytes().take(LABEL_LEN - 1)).for_each(|(to, from)| *to = from);
        Self {
            device: 0,
            inode: 0,
            backing_device: 0,
            offset: 0,
            _unused: [0; 5],
            flags,
            label: padded,
            _encryption: [0; 14],
        }
    }

    fn of(file: &File) -> io::Result<Self> {
        let mut info = Self::new("", 0);
        // SAFETY: this request fills one `loop_info64`, which `Info` mirrors.
        checked(unsafe { libc::ioctl(file.as_raw_fd(), GET_STATUS64, &raw mut info) })?;
        Ok(info)
    }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes one of the requests that take a number, or nothing.
fn request(file: &File, request: libc::Ioctl, argument: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: the kernel uses no memory of ours for these requests.
    checked(unsafe { libc::ioctl(file.as_raw_fd(), request, libc::c_long::from(argument)) })
}

/// An open loop device. It stays attached when this is dropped.
#[derive(Debug)]
pub struct Loop {
    file: File,
    node: PathBuf,
}

impl Loop {
    /// Puts a free loop device on `backing`, a file or a block device. [`Loop::labelled`] finds it again.
    pub fn attach(backing: &Path, read_only: bool, label: &str) -> Result<Self> {
        let attaching = || format!("put a loop device on {backing:?}");
        let backing =
            File::options().read(true).write(!read_only).open(backing).doing(attaching)?;
        let control = File::open("/dev/loop-control").doing(|| "open /dev/loop-control".into())?;
        let info = Info::new(label, if read_only { FLAG_READ_ONLY } else { 0 });
        let mut tries = 0;
        loop {
            let attached =
                request(&control, CTL_GET_FREE, 0).and_then(Self::open_free).and_then(|free| {
                    free.configure(&backing, info)?;
                    Ok(free)
                });
            tries += 1;
            match attached {
                // Another process took the same free device, or is still letting go of it.
                Err(error)
                    if tries < 200
                        && matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO)) =>
                {
                    std::thread::sleep(std::time::Duration::from_millis(tries / 10));
                }
                other => return other.doing(attaching),
            }
        }
    }

    fn open_free(index: libc::c_int) -> io::Result<Self> {
        let node = PathBuf::from(format!("/dev/loop{index}"));
        if !node.exists() {
            // A container's /dev may be a copy made when it started.
            let shown = std::fs::read_to_string(format!("/sys/block/loop{index}/dev")).ok();
            let number = shown.as_deref().and_then(DeviceNumber::parse);
            let number = number.unwrap_or(DeviceNumber::new(LOOP_MAJOR, index.unsigned_abs()));
            match rustix::fs::mknodat(
                rustix::fs::CWD,
                &node,
                FileType::BlockDevice,
                Mode::from(0o660),
                number.0,
            ) {
                Ok(()) | Err(rustix::io::Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(Self { file: File::options().read(true).write(true).open(&node)?, node })
    }

    fn configure(&self, backing: &File, info: Info) -> io::Result<()> {
        let config = Config {
            fd: backing.as_raw_fd().unsigned_abs(),
            block_size: 0,
            info,
            _reserved: [0; 8],
        };
        // SAFETY: this request reads one `loop_config`, which `Config` mirrors.
        match checked(unsafe { libc::ioctl(self.file.as_raw_fd(), CONFIGURE, &raw const config) }) {
            // Before Linux 5.8 it takes two steps, and the backing file's mode makes the device read-only.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EINVAL | libc::ENOTTY | libc::ENOSYS)
                ) =>
            {
                request(&self.file, SET_FD, backing.as_raw_fd())?;
                // SAFETY: this request reads one `loop_info64`, which `Info` mirrors.
                let labelled = checked(unsafe {
                    libc::ioctl(self.file.as_raw_fd(), SET_STATUS64, &raw const info)
                });
                labelled.map(drop).inspect_err(|_| drop(request(&self.file, CLR_FD, 0)))
            }
            other => other.map(drop),
        }
    }

    pub fn open(node: &Path) -> Result<Self> {
        Ok(Self {
            file: File::open(node).doing(|| format!("open {node:?}"))?,
            node: node.to_owned(),
        })
    }

    /// The attached loop devices that bear `label`.
    pub fn labelled(label: &str) -> Result<Vec<Self>> {
        let wanted = Info::new(label, 0).label;
        let nodes = std::fs::read_dir("/dev").doing(|| "list /dev".into())?.flatten();
        let is_loop = |name: &str| {
            name.strip_prefix("loop").is_some_and(|index| index.parse::<u32>().is_ok())
        };
        let loops = nodes.filter(|node| node.file_name().to_str().is_some_and(is_loop));
        let opened = loops.filter_map(|node| Self::open(&node.path()).ok());
        Ok(opened
            .filter(|found| Info::of(&found.file).is_ok_and(|info| info.label == wanted))
            .collect())
    }

    pub fn node(&self) -> &Path {
        &self.node
    }

    pub fn number(&self) -> Result<DeviceNumber> {
        Ok(DeviceNumber(self.file.metadata().doing(|| format!("look at {:?}", self.node))?.rdev()))
    }

    /// Writes out what the filesystem on it, if one is mounted, still holds in memory.
    pub fn flush(&self) -> Result<()> {
        request(&self.file, BLKFLSBUF, 0).map(drop).doing(|| format!("flush {:?}", self.node))
    }

    /// How many writes and discards it has finished, or `None` while a request is under way.
    pub fn changes(&self) -> Result<Option<u64>> {
        let path = format!("/sys/dev/block/{}/stat", self.number()?);
        let text = std::fs::read_to_string(&path).doing(|| format!("read {path}"))?;
        let field = |index| {
            text.split_whitespace().nth(index).and_then(|field| field.parse().ok()).unwrap_or(0_u64)
        };
        let (writes, in_flight, discards) = (field(4), field(8), field(11));
        Ok((in_flight == 0).then_some(writes + discards))
    }

    /// The block device that this one is a view of.
    pub fn backing_device(&self) -> Result<DeviceNumber> {
        Ok(DeviceNumber(
            Info::of(&self.file).doing(|| format!("look at {:?}", self.node))?.backing_device,
        ))
    }

    /// Takes on the present size of what is behind it.
    pub fn refresh_size(&self) -> Result<()> {
        request(&self.file, SET_CAPACITY, 0).map(drop).doing(|| format!("resize {:?}", self.node))
    }

    /// Detaches it as soon as nobody, this handle included, has it open or mounted.
    pub fn detach(&self) -> Result<()> {
        match request(&self.file, CLR_FD, 0) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(()),
            other => other.map(drop).doing(|| format!("detach {:?}", self.node)),
        }
    }
}

/// The parts of `file` that are not holes.
pub fn data_ranges(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(file, SeekFrom::Data(end)) {
            Err(rustix::io::Errno::NXIO) => return Ok(ranges),
            other => other?,
        };
        end = rustix::fs::seek(file, SeekFrom::Hole(start))?;
        ranges.push(start..end);
    }
}

/// The parts of a loop device that its backing file holds data for. Empty for other devices, or if it is out of reach.
pub(crate) fn written_parts(device: &Device) -> Vec<Range<u64>> {
    let parts = || {
        let info =
            (device.number().major() == LOOP_MAJOR).then(|| Info::of(&device.file).ok())??;
        let path = std::fs::read_to_string(format!(
            "/sys/dev/block/{}/loop/backing_file",
            device.number()
        ))
        .ok()?;
        let file = File::open(path.trim_end_matches('\n')).ok()?;
        let found = file.metadata().ok()?;
        ((found.dev(), found.ino(), 0) == (info.device, info.inode, info.offset))
            .then(|| data_ranges(&file).ok())?
    };
    parts().unwrap_or_default()
}
