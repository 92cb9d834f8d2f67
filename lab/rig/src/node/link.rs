//! The lab's end of the connection to a node's daemon.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};

use crate::inside::daemon::{Order, Report};
use crate::process::{Output, Program, append_to};
use crate::wait::{Task, lock, secs};

type Request = (Order, oneshot::Sender<Result<Output, String>>);

pub(crate) struct Link {
    pub port: u16,
    /// Each with whether it starts at boot.
    pub services: Mutex<BTreeMap<String, (Program, bool)>>,
    node: String,
    logs: PathBuf,
    daemon: watch::Sender<Option<mpsc::UnboundedSender<Request>>>,
}

impl Link {
    pub async fn open(node: &str, logs: &Path) -> Result<(Arc<Self>, Task)> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let link = Arc::new(Self {
            port: listener.local_addr()?.port(),
            services: Mutex::default(),
            node: node.to_owned(),
            logs: logs.to_owned(),
            daemon: watch::Sender::new(None),
        });
        let served = link.clone();
        let server = Task::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = served.attend(stream).await;
                served.forget_daemon();
            }
        });
        Ok((link, server))
    }

    pub fn forget_daemon(&self) {
        self.daemon.send_replace(None);
    }

    pub fn log_path(&self, service: &str) -> PathBuf {
        self.logs.join(format!("{}-{service}.log", self.node))
    }

    pub fn enable(&self, service: &str, enabled: bool) -> Result<Program> {
        let mut services = lock(&self.services);
        let entry = services.get_mut(service);
        let entry = entry.with_context(|| format!("{} has no service {service}", self.node))?;
        entry.1 = enabled;
        Ok(entry.0.clone())
    }

    /// Waits for the machine to boot, if need be.
    pub async fn order(&self, order: Order) -> Result<Output> {
        let exchange = async {
            let daemon = self.daemon.subscribe().wait_for(Option::is_some).await?.clone();
            let (reply, replied) = oneshot::channel();
            let _ = daemon.context("no daemon")?.send((order, reply));
            replied.await.context("it went off")?.map_err(|error| anyhow!(error))
        };
        let result = tokio::time::timeout(secs(300), exchange).await.context("it does not answer");
        result.flatten().with_context(|| format!("on {}", self.node))
    }

    async fn attend(&self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let (input, mut output) = stream.into_split();
        let mut lines = BufReader::new(input).lines();
        let (daemon, mut requests) = mpsc::unbounded_channel::<Request>();
        for (name, (program, _)) in lock(&self.services).iter().filter(|(_, (_, on))| *on) {
            let _ =
                daemon.send((Order::Start(name.clone(), program.clone()), oneshot::channel().0));
        }
        self.daemon.send_replace(Some(daemon));
        let mut waiting = BTreeMap::new();
        for id in 0_u64.. {
            tokio::select! {
                Some((order, reply)) = requests.recv() => {
                    waiting.insert(id, reply);
                    let line = serde_json::to_string(&(id, order))? + "\n";
                    output.write_all(line.as_bytes()).await?;
                }
                line = lines.next_line() => match serde_json::from_str(&line?.context("gone")?)? {
                    Report::Done(id, result) => drop(waiting.remove(&id).map(|to| to.send(result))),
                    Report::Log(service, line) => {
                        append_to(&self.log_path(&service))?.write_all((line + "\n").as_bytes())?;
                    }
                },
            }
        }
        Ok(())
    }
}
