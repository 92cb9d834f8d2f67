//! A node of a test's own: a mount namespace, a driver, and volumes whose loop devices clear themselves.

mod driver;
mod seccomp;
mod volume;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use driver::{Driver, Kernel};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use tonic::{Code, Status};
use unmoor_host::loopdev::Loop;
use unmoor_proto::csi::VolumeCapability;
pub use unmoor_proto::csi::volume_capability::access_mode::Mode;
pub use volume::Volume;

pub const MIB: u64 = 1 << 20;
/// mkfs.xfs makes nothing smaller than 300 MiB.
pub const XFS_SIZE: u64 = 320 * MIB;
pub const KERNELS: [Kernel; 2] = [Kernel::Present, Kernel::Linux4_18];

pub fn filesystem(fs_type: &str) -> VolumeCapability {
    VolumeCapability::filesystem(Mode::SingleNodeWriter, fs_type, &[])
}

pub fn block() -> VolumeCapability {
    VolumeCapability::block(Mode::SingleNodeWriter)
}

/// A tmpfs in a mount namespace that only this thread and its children see.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn enter() -> Self {
        // SAFETY: the thread goes on sharing its descriptors; only its view of mounts becomes its own.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }
            .expect("these tests need root");
        rustix::mount::mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )
        .unwrap();
        let root = tempfile::tempdir().unwrap();
        mount_tmpfs(root.path());
        Self(root)
    }

    pub fn path(&self, below: &str) -> PathBuf {
        self.0.path().join(below)
    }

    /// The loop devices on files in here, and the views on top of those.
    pub fn loop_devices(&self) -> Vec<PathBuf> {
        let backing = |entry: std::fs::DirEntry| {
            let file = std::fs::read_to_string(entry.path().join("loop/backing_file")).ok()?;
            Some((Path::new("/dev").join(entry.file_name()), PathBuf::from(file.trim())))
        };
        let all: Vec<_> =
            std::fs::read_dir("/sys/block").unwrap().flatten().filter_map(backing).collect();
        let is_ours = |file: &Path| file.starts_with(self.0.path());
        let is_view = |file: &Path| all.iter().any(|(node, image)| node == file && is_ours(image));
        all.iter()
            .filter(|(_, file)| is_ours(file) || is_view(file))
            .map(|(node, _)| node.clone())
            .collect()
    }

    /// Every mount point in here, as often as it is mounted.
    pub fn mounts(&self) -> Vec<PathBuf> {
        let table = std::fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        let points = table.lines().map(|line| PathBuf::from(line.split(' ').nth(4).unwrap()));
        points.filter(|point| point.starts_with(self.0.path()) && point != self.0.path()).collect()
    }

    pub fn mounts_at(&self, path: &Path) -> usize {
        self.mounts().iter().filter(|point| *point == path).count()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        for node in self.loop_devices() {
            let _ = Loop::open(&node).and_then(|device| device.detach());
        }
        rustix::mount::unmount(self.0.path(), UnmountFlags::DETACH).unwrap();
    }
}

pub fn mount_tmpfs(at: &Path) {
    std::fs::create_dir_all(at).unwrap();
    rustix::mount::mount("tmpfs", at, "tmpfs", MountFlags::empty(), None).unwrap();
}

/// Runs a program that must succeed, and returns what it printed.
pub fn run(command: &str, path: &Path) -> String {
    let output =
        Command::new("sh").args(["-c", &format!("{command} \"$0\"")]).arg(path).output().unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code, words: &str) {
    let status = outcome.unwrap_err();
    assert!(
        status.code() == code && status.message().contains(words),
        "wanted {code:?} with {words:?}, got {status:?}"
    );
}
