//! The driver under test: this test binary, run again to do nothing but serve.

use std::cell::RefCell;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use clap::Parser;
use rustix::process::{Pid, Signal};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::Channel;
use tonic::{Response, Status};
use unmoor_proto::csi::{controller_client::ControllerClient, node_client::NodeClient};

use super::{Sandbox, seccomp, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Present,
    Linux4_18,
}

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    args: unmoor_csi::Args,
}

#[test]
#[ignore = "the driver's process, which the other tests start"]
fn serve() {
    let Ok(flags) = std::env::var("DRIVER_FLAGS") else { return };
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    if let Ok(steps) = std::env::var("DRIVER_STEPS") {
        seccomp::die_after(steps.parse().unwrap());
    }
    if std::env::var("DRIVER_KERNEL").unwrap() == "Linux4_18" {
        seccomp::forget_newer_calls();
    }
    let args = CommandLine::parse_from(flags.split(' ')).args;
    if let Err(error) = runtime().block_on(unmoor_csi::run(args)) {
        eprintln!("{error:#}");
        std::process::exit(2);
    }
    std::process::exit(0);
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub struct Driver {
    kernel: Kernel,
    process: RefCell<Option<(Child, Channel)>>,
    pub runtime: Runtime,
    pub sandbox: Sandbox,
}

impl Driver {
    pub fn start() -> Self {
        Self::on(Kernel::Present)
    }

    pub fn on(kernel: Kernel) -> Self {
        let driver = Self {
            kernel,
            process: RefCell::new(None),
            runtime: runtime(),
            sandbox: Sandbox::enter(),
        };
        driver.restart(None);
        driver
    }

    /// Kills the driver and starts another, which dies after `steps` changes to the node.
    pub fn restart(&self, steps: Option<usize>) {
        self.kill();
        let root = self.sandbox.path("");
        let root = root.display();
        let flags = format!(
            "csi --provider local --endpoint unix://{root}csi.sock --data-dir {root}data --node-id node \
             --registration-dir {root}registry"
        );
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.sandbox.path("log"))
            .unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", "support::driver::serve", "--ignored", "--nocapture"])
            .env_remove("NODE_NAME");
        command.env("DRIVER_FLAGS", flags).env("DRIVER_KERNEL", format!("{:?}", self.kernel));
        command.envs(steps.map(|steps| ("DRIVER_STEPS", steps.to_string())));
        let mut child = command.process_group(0).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        wait_until("the driver listens", || {
            assert_eq!(child.try_wait().unwrap(), None, "{}", self.log());
            UnixStream::connect(self.sandbox.path("registry/local.csi.unmoor.io-reg.sock")).is_ok()
        });
        let channel =
            self.runtime.block_on(unmoor_proto::connect(self.sandbox.path("csi.sock"))).unwrap();
        self.process.replace(Some((child, channel)));
    }

    fn kill(&self) {
        if let Some((mut child, _)) = self.process.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.borrow().as_ref().unwrap().0)
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.borrow_mut().as_mut().unwrap().0.try_wait().unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.sandbox.path("log")).unwrap()
    }

    pub fn channel(&self) -> Channel {
        self.process.borrow().as_ref().unwrap().1.clone()
    }

    pub fn node(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel())
    }

    pub fn controller(&self) -> ControllerClient<Channel> {
        ControllerClient::new(self.channel())
    }

    pub fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        self.runtime.block_on(call).map(Response::into_inner)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(12).collect();
            eprintln!(
                "the driver's last lines on {:?}, newest first:\n{}",
                self.kernel,
                last.join("\n")
            );
        }
    }
}
