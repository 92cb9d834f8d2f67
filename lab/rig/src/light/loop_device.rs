//! A loop device that the kernel frees once nothing has it open or mounted.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

const LOOP_SET_CAPACITY: u32 = 0x4C07;
const LOOP_CONFIGURE: u32 = 0x4C0A;
const LOOP_CTL_GET_FREE: u32 = 0x4C82;
const LO_FLAGS_AUTOCLEAR: u32 = 4;

/// `struct loop_config` of linux/loop.h, with the fields that stay zero run together.
#[repr(C)]
struct LoopConfig {
    fd: u32,
    before_flags: [u32; 14],
    flags: u32,
    rest: [u64; 30],
}
const _: () = assert!(size_of::<LoopConfig>() == 304);

pub struct LoopDevice {
    device: File,
    pub number: u64,
}

impl LoopDevice {
    pub fn over(path: &Path) -> Result<Self> {
        let open = |path: &Path| {
            let file = File::options().read(true).write(true).open(path);
            file.with_context(|| format!("cannot open {}", path.display()))
        };
        let (backing, control) = (open(path)?, open(Path::new("/dev/loop-control"))?);
        let config = LoopConfig {
            fd: backing.as_raw_fd() as u32,
            before_flags: [0; 14],
            flags: LO_FLAGS_AUTOCLEAR,
            rest: [0; 30],
        };
        // Somebody else may take the free device first.
        for _ in 0..100 {
            let index = ioctl(&control, LOOP_CTL_GET_FREE, None)?;
            let device = open(Path::new(&format!("/dev/loop{index}")))?;
            match ioctl(&device, LOOP_CONFIGURE, Some(&config)) {
                Ok(_) => return Ok(Self { number: device.metadata()?.rdev(), device }),
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {}
                Err(error) => return Err(error).context("cannot set up a loop device"),
            }
        }
        bail!("no loop device stayed free")
    }

    pub fn reread_size(&self) -> Result<()> {
        Ok(ioctl(&self.device, LOOP_SET_CAPACITY, None).map(drop)?)
    }
}

fn ioctl(file: &File, request: u32, config: Option<&LoopConfig>) -> std::io::Result<i32> {
    let argument = config.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the file is open; LOOP_CONFIGURE reads one loop_config, which outlives the call, and
    // the other two requests ignore their argument.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument) };
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
