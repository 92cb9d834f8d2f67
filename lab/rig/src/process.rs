//! Programs that the lab starts, and what they print.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::wait::{lock, until};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A command line. It inherits nothing from the user's environment but `PATH` and `RUST_LOG`,
/// so it cannot pick up a real cluster or real credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Program {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), args: Vec::new(), env: BTreeMap::new() }
    }

    pub fn shell(script: &str) -> Self {
        Self::new("/bin/sh").args(["-ec", script])
    }

    pub fn arg(self, arg: impl ToString) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(self, name: &str, value: impl ToString) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(mut self, env: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Self {
        self.env.extend(env.into_iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self
    }

    pub(crate) fn command(&self) -> Command {
        let path = std::env::var("PATH")
            .map_or(SYSTEM_PATH.to_owned(), |path| format!("{path}:{SYSTEM_PATH}"));
        let mut command = Command::new(&self.path);
        command.args(&self.args).env_clear().env("PATH", path).env("HOME", "/run");
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("KUBECONFIG", "/dev/null");
        command.envs(std::env::var("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
        // A group of its own keeps Ctrl-C from reaching it before the lab has ended its guests.
        command.envs(&self.env).stdin(Stdio::null()).process_group(0);
        command
    }

    /// Runs it to its end, in the lab's namespaces.
    pub async fn output(&self) -> Result<Output> {
        let output = tokio::process::Command::from(self.command()).kill_on_drop(true).output();
        Ok(output.await.with_context(|| format!("cannot run {}", self.path.display()))?.into())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Output {
    /// None when a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Output {
    /// The standard output of a program that exited with 0.
    pub fn success(self) -> Result<String> {
        ensure!(self.code == Some(0), "exit status {:?}: {}", self.code, self.stderr.trim());
        Ok(self.stdout)
    }
}

/// A running program whose output goes to a log. Dropping it kills it.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub fn spawn(program: &Program, log: &Path) -> Result<Self> {
        Self::spawn_with(program, log, |mut command| Ok(command.spawn()?))
    }

    pub(crate) fn spawn_with(
        program: &Program,
        log: &Path,
        spawn: impl FnOnce(Command) -> Result<Child>,
    ) -> Result<Self> {
        let file = append_to(log)?;
        let mut command = program.command();
        command.stdout(file.try_clone()?).stderr(file);
        let child =
            spawn(command).with_context(|| format!("cannot start {}", program.path.display()))?;
        Ok(Self { child: Mutex::new(child), log: log.to_owned() })
    }

    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    pub fn is_running(&self) -> bool {
        matches!(lock(&self.child).try_wait(), Ok(None))
    }

    /// Fails, with the end of the log, if the process has ended.
    pub fn check(&self) -> Result<()> {
        if self.is_running() {
            return Ok(());
        }
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(8)..].join("\n");
        anyhow::bail!("the process that wrote {} has ended:\n{tail}", self.log.display())
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = lock(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }

    /// Waits for the end, and gives the exit code (None after a signal).
    pub async fn wait(&self, within: Duration) -> Result<Option<i32>> {
        let what = format!("the end of the process that writes {}", self.log.display());
        let ended = || std::future::ready(lock(&self.child).try_wait().map_err(Into::into));
        Ok(until(&what, within, ended).await?.code())
    }

    /// SIGKILL, as in a crash.
    pub async fn kill(&self) -> Result<()> {
        self.signal(Signal::KILL);
        self.wait(Duration::from_secs(60)).await.map(drop)
    }

    /// SIGTERM, as when its pod is deleted.
    pub async fn terminate(&self) -> Result<Option<i32>> {
        self.signal(Signal::TERM);
        self.wait(Duration::from_secs(60)).await
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// A line of /proc/PID/status in MiB: `VmRSS` now, or `VmHWM` at the peak.
    pub fn memory_mib(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        let kib = line.and_then(|line| line.split_whitespace().nth(1));
        Ok(kib.with_context(|| format!("the process has no {field}"))?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }
}

pub(crate) fn append_to(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}
