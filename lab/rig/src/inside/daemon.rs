//! A node's service manager. It calls the lab at boot, and takes orders as lines of JSON.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::process::{Output, Program};
use crate::wait::lock;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Program),
    Write(PathBuf, String),
    /// Keeps the program running, in place of any service of that name.
    Start(String, Program),
    Stop(String),
    /// SIGKILL; the service starts again by itself.
    Crash(String),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Done(u64, Result<Output, String>),
    Log(String, String),
}

#[derive(Default)]
struct Service {
    pid: Option<Pid>,
    stopping: bool,
    keeper: Option<JoinHandle<()>>,
}

struct Daemon {
    lab: Mutex<TcpStream>,
    services: Mutex<BTreeMap<String, Arc<Mutex<Service>>>>,
}

pub fn run(lab: &str) -> Result<()> {
    let stream = TcpStream::connect(lab).context("cannot reach the lab")?;
    stream.set_nodelay(true)?;
    let daemon = Daemon { lab: Mutex::new(stream.try_clone()?), services: Mutex::default() };
    let daemon = Arc::new(daemon);
    for line in BufReader::new(stream).lines() {
        let (id, order) = serde_json::from_str(&line?)?;
        let daemon = daemon.clone();
        spawn(move || {
            let result = daemon.obey(order).map_err(|error| format!("{error:#}"));
            daemon.report(&Report::Done(id, result));
        });
    }
    Ok(())
}

impl Daemon {
    fn report(&self, report: &Report) {
        if let Ok(line) = serde_json::to_string(report) {
            let _ = lock(&self.lab).write_all(format!("{line}\n").as_bytes());
        }
    }

    fn obey(self: &Arc<Self>, order: Order) -> Result<Output> {
        match order {
            Order::Run(program) => return Ok(program.command().output()?.into()),
            Order::Write(path, text) => {
                path.parent().map(std::fs::create_dir_all).transpose()?;
                std::fs::write(&path, text)?;
                rustix::fs::syncfs(std::fs::File::open(path)?)?;
            }
            Order::Start(name, program) => {
                self.stop(&name);
                let service = Arc::<Mutex<Service>>::default();
                lock(&self.services).insert(name.clone(), service.clone());
                let (daemon, kept) = (self.clone(), service.clone());
                lock(&service).keeper = Some(spawn(move || daemon.keep(&name, &program, &kept)));
            }
            Order::Stop(name) => self.stop(&name),
            Order::Crash(name) => {
                let service = lock(&self.services).get(&name).cloned();
                signal(&*service.with_context(|| format!("no service {name}"))?, Signal::KILL);
            }
        }
        Ok(Output { code: Some(0), ..Output::default() })
    }

    fn stop(&self, name: &str) {
        let Some(service) = lock(&self.services).remove(name) else { return };
        lock(&service).stopping = true;
        let Some(keeper) = lock(&service).keeper.take() else { return };
        signal(&service, Signal::TERM);
        for _ in 0..600 {
            if keeper.is_finished() {
                return;
            }
            sleep(Duration::from_millis(50));
        }
        signal(&service, Signal::KILL);
    }

    fn keep(self: &Arc<Self>, name: &str, program: &Program, service: &Mutex<Service>) {
        while !lock(service).stopping {
            let ending = self.run_once(name, program, service).unwrap_or_else(|e| format!("{e:#}"));
            self.report(&Report::Log(name.to_owned(), format!("--- {ending}")));
            if !lock(service).stopping {
                sleep(Duration::from_secs(1));
            }
        }
    }

    fn run_once(
        self: &Arc<Self>,
        name: &str,
        program: &Program,
        service: &Mutex<Service>,
    ) -> Result<String> {
        let (output, input) = std::io::pipe()?;
        let mut child = {
            let mut service = lock(service);
            anyhow::ensure!(!service.stopping, "stopped");
            let child = program.command().stdout(input.try_clone()?).stderr(input).spawn()?;
            service.pid = Some(Pid::from_child(&child));
            child
        };
        // The service's children may keep the pipe open after it has ended.
        let (daemon, name) = (self.clone(), name.to_owned());
        spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                daemon.report(&Report::Log(name.clone(), String::from_utf8_lossy(&line).into()));
            }
        });
        let status = child.wait();
        lock(service).pid = None;
        Ok(status?.to_string())
    }
}

fn signal(service: &Mutex<Service>, signal: Signal) {
    if let Some(pid) = lock(service).pid {
        let _ = kill_process(pid, signal);
    }
}
