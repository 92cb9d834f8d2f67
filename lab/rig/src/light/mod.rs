//! A light machine: processes in mount and PID namespaces of their own, with loop devices as disks.

mod loop_device;
mod views;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, bail};
use async_trait::async_trait;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{Pid, Signal, kill_process};

use crate::isolation::{spawn_as_init, within};
use crate::names_in;
use crate::node::{Body, Plugged};
use crate::process::Process;
use crate::wait::{lock, secs, until};
use views::Shown;
pub(crate) use views::mount_views;

pub(crate) struct Light {
    dir: PathBuf,
    log: PathBuf,
    init: Mutex<Option<Process>>,
    disks: Mutex<BTreeMap<String, Shown>>,
}

/// `major:minor`.
pub(crate) fn device_number(device: u64) -> String {
    format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device))
}

impl Light {
    pub fn new(dir: &Path, log: PathBuf) -> Result<Self> {
        views::create(dir)?;
        Ok(Self { dir: dir.to_owned(), log, init: Mutex::default(), disks: Mutex::default() })
    }

    fn init_pid(&self) -> Option<u32> {
        lock(&self.init).as_ref().map(Process::pid)
    }

    /// Signals those of the machine's processes that `chosen` picks by their folder in /proc.
    fn signal(&self, signal: Signal, chosen: impl Fn(&Path) -> bool) {
        let namespace = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
        let Some(ours) = self.init_pid().and_then(|pid| namespace(&pid.to_string())) else {
            return;
        };
        for name in names_in("/proc") {
            if let Some(pid) = name.parse().ok().and_then(Pid::from_raw)
                && namespace(&name).as_ref() == Some(&ours)
                && chosen(&Path::new("/proc").join(&name))
            {
                let _ = kill_process(pid, signal);
            }
        }
    }

    /// Ends the users of the disk's filesystem and unmounts it. Really losing or sharing a mounted
    /// disk could crash the host's kernel.
    async fn vacate(&self, device: u64) -> Result<()> {
        let Some(init) = self.init_pid() else { return Ok(()) };
        let number = device_number(device);
        until("a disk to be unmounted", secs(60), || async {
            let table = fs::read_to_string(format!("/proc/{init}/mountinfo"))?;
            let mounts = table.lines().rev().map(|line| Vec::from_iter(line.split(' ')));
            let points: Vec<_> =
                mounts.filter(|fields| fields[2] == number).map(|f| f[4].to_owned()).collect();
            if points.is_empty() {
                return Ok(Some(()));
            }
            self.signal(Signal::KILL, |process| {
                let open = |fd: &String| process.join("fd").join(fd).metadata();
                names_in(process.join("fd")).iter().flat_map(open).any(|file| file.dev() == device)
            });
            within(&[File::open(format!("/proc/{init}/ns/mnt"))?], move || {
                for point in points {
                    // A restarted container must fail, as on a lost disk, and not write to the node's own.
                    if unmount(&point, UnmountFlags::empty()).is_ok() && point.contains("/pods/") {
                        mount("lost", &point, "tmpfs", MountFlags::RDONLY, None)?;
                    }
                }
                Ok(None)
            })
            .await
        })
        .await
    }
}

#[async_trait]
impl Body for Light {
    fn host(&self) -> &'static str {
        "127.0.0.1"
    }

    async fn boot(&self, port: u16, disks: &[Plugged]) -> Result<()> {
        for disk in disks {
            self.plug(disk).await?;
        }
        let daemon = crate::inside::program("daemon")?
            .args([format!("127.0.0.1:{port}"), format!("--light={}", self.dir.display())]);
        *lock(&self.init) = Some(Process::spawn_with(&daemon, &self.log, spawn_as_init)?);
        Ok(())
    }

    async fn cut_power(&self) -> Result<()> {
        let init = lock(&self.init).take();
        if let Some(init) = init {
            init.kill().await?;
        }
        std::mem::take(&mut *lock(&self.disks)).values().for_each(Shown::hide);
        Ok(())
    }

    async fn plug(&self, disk: &Plugged) -> Result<()> {
        lock(&self.disks).insert(disk.disk.clone(), Shown::new(&self.dir, disk)?);
        Ok(())
    }

    async fn unplug(&self, disk: &Plugged) -> Result<()> {
        let Some(shown) = lock(&self.disks).remove(&disk.disk) else { return Ok(()) };
        shown.hide();
        self.vacate(shown.device.number).await
    }

    async fn share(&self, disk: &Plugged) -> Result<()> {
        let device = lock(&self.disks).get(&disk.disk).map(|shown| shown.device.number);
        match device {
            Some(device) => self.vacate(device).await,
            None => Ok(()),
        }
    }

    async fn grow(&self, disk: &Plugged, bytes: u64) -> Result<()> {
        lock(&self.disks).get(&disk.disk).map_or(Ok(()), |shown| shown.grown(bytes))
    }

    async fn set_frozen(&self, frozen: bool) -> Result<()> {
        // Twice, for a process that was born during the first round.
        for _ in 0..2 {
            self.signal(if frozen { Signal::STOP } else { Signal::CONT }, |_| true);
        }
        Ok(())
    }

    async fn set_hung(&self, _: &Plugged, _: bool) -> Result<()> {
        bail!("a hung disk could hang the host: this needs --vm")
    }
}
