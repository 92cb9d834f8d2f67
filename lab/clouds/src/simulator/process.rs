//! A simulator's process, and waiting for what it does.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

/// Generous, as the lab may share two cores with much else.
const PATIENCE: Duration = Duration::from_secs(600);

/// Ends when it is dropped, or when the lab dies.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program).stdin(Stdio::null());
        command
    }

    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::create(&log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { child: child.with_context(|| format!("starting {command:?}"))?, log })
    }

    /// Whether `sign` has appeared. Fails with the end of the log if the process has ended.
    pub fn has_made(&mut self, sign: &Path) -> Result<bool> {
        if let Some(status) = self.child.try_wait()? {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            bail!(
                "{} ended with {status}:\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
        Ok(sign.exists())
    }

    pub async fn wait_for(&mut self, sign: &Path) -> Result<()> {
        let this = std::sync::Mutex::new(self);
        until(&sign.display().to_string(), || async { super::lock(&this).has_made(sign) }).await
    }

    /// Lets it put its files in order.
    pub fn stop_gently(mut self) -> Result<()> {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM)?;
        anyhow::ensure!(self.child.wait()?.success(), "see {}", self.log.display());
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub async fn until<F: Future<Output = Result<bool>>>(
    what: &str,
    probe: impl Fn() -> F,
) -> Result<()> {
    let start = Instant::now();
    while !probe().await? {
        anyhow::ensure!(start.elapsed() < PATIENCE, "still waiting for {what} after {PATIENCE:?}");
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    Ok(())
}
