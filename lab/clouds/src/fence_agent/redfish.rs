//! Redfish controllers: the lab's own, and sushy-tools'.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::extract::{Path as Segment, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use unmoor_providers::shared::{Http, Tls, wait_until};

use crate::server::{free_port, lost_reply, to_the_end};
use crate::{Cloud, Fault, PowerAction, Traffic, Verdict};

const SYSTEMS: &str = "/redfish/v1/Systems";
const RESET: &str = "Actions/ComputerSystem.Reset";

/// `fence_redfish`'s options for one system.
pub fn options(port: u16, system: &str) -> Value {
    json!({
        "ip": "127.0.0.1", "ipport": port, "ssl_insecure": true, "systems_uri": format!("{SYSTEMS}/{system}"),
        "username": "lab", "password": "lab-password", "power_timeout": 60,
    })
}

pub struct Controllers {
    pub traffic: Traffic,
    /// Keeps the machines' power state, and switches their hardware.
    machines: Arc<dyn Cloud>,
    down: Mutex<BTreeSet<String>>,
}

impl Controllers {
    pub fn new(machines: Arc<dyn Cloud>) -> Self {
        Self { traffic: Traffic::default(), machines, down: Mutex::default() }
    }

    pub async fn set_down(&self, machine: &str, down: bool) {
        let mut all = self.down.lock().await;
        if down {
            all.insert(machine.into())
        } else {
            all.remove(machine)
        };
    }

    pub fn router(self: Arc<Self>) -> Router {
        let read =
            |State(all): State<Arc<Self>>, Segment(machine)| to_the_end(all.serve(machine, None));
        let reset = |State(all): State<Arc<Self>>, Segment(machine), Json(body)| {
            to_the_end(all.serve(machine, Some(body)))
        };
        let system = format!("{SYSTEMS}/{{machine}}");
        Router::new()
            .route(&system, get(read))
            .route(&format!("{system}/{RESET}"), post(reset))
            .with_state(self)
    }

    async fn serve(self: Arc<Self>, machine: String, reset: Option<Value>) -> Response {
        if self.down.lock().await.contains(&machine) {
            return lost_reply();
        }
        let work = async {
            match reset.as_ref().map(|body| body["ResetType"].as_str()) {
                None => {}
                Some(Some("ForceOff")) => self.machines.power(&machine, PowerAction::Off).await?,
                Some(Some("On")) => self.machines.power(&machine, PowerAction::On).await?,
                Some(other) => anyhow::bail!("no reset type {other:?}"),
            }
            let state = if self.machines.is_running(&machine).await? { "On" } else { "Off" };
            Ok(
                json!({"PowerState": state, "Actions": {"#ComputerSystem.Reset": {"target": format!("{SYSTEMS}/{machine}/{RESET}")}}}),
            )
        };
        match self
            .traffic
            .serve(if reset.is_some() { "Reset" } else { "GetSystem" }, reset.is_some(), work)
            .await
        {
            Verdict::Reply(Ok(system)) => Json(system).into_response(),
            Verdict::Reply(Err(error)) => {
                (StatusCode::BAD_REQUEST, error.to_string()).into_response()
            }
            Verdict::Fault(Fault::LoseReply) => lost_reply(),
            Verdict::Fault(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        }
    }
}

pub struct Sushy {
    pub port: u16,
    http: Http,
    process: Mutex<Child>,
}

impl Sushy {
    /// Its systems are fixed when it starts.
    pub fn system(number: usize) -> String {
        format!("00000000-0000-4000-8000-{number:012}")
    }

    pub async fn start(dir: &Path) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let systems = Value::from_iter((0..8).map(|n| json!({"uuid": Self::system(n), "name": format!("s{n}"), "power_state": "On", "nics": []})));
        let config = format!(
            "SUSHY_EMULATOR_FAKE_SYSTEMS = {systems}\nSUSHY_EMULATOR_STATE_DIR = {}\n",
            json!(dir.join("sushy"))
        );
        let (port, mut command) =
            (free_port()?, Command::new(super::install_sushy()?.join("sushy-emulator")));
        command.args(["--fake", "-i", "127.0.0.1", "-p", &port.to_string()]);
        for (flag, text) in [
            ("config", config),
            ("ssl-certificate", identity.cert.pem()),
            ("ssl-key", identity.signing_key.serialize_pem()),
        ] {
            let file = dir.join(format!("sushy-{flag}"));
            std::fs::write(&file, text)?;
            command.arg(format!("--{flag}")).arg(file);
        }
        let log = std::fs::File::create(dir.join("sushy.log"))?;
        let process =
            command.stdout(log.try_clone()?).stderr(log).kill_on_drop(true).spawn()?.into();
        let http =
            Http::new(&Tls { ca_file: Some(dir.join("sushy-ssl-certificate")), ..Tls::default() })?;
        let sushy = Self { port, http, process };
        sushy.wait_for(&format!("{SYSTEMS}/{}", Self::system(0)), true).await?;
        Ok(sushy)
    }

    fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    pub async fn is_on(&self, system: &str) -> Result<bool> {
        Ok(self
            .http
            .send(self.http.request(Method::GET, self.url(system)))
            .await?
            .json::<Value>()?["PowerState"]
            == "On")
    }

    pub async fn switch(&self, system: &str, on: bool) -> Result<()> {
        let request = self.http.request(Method::POST, self.url(&format!("{system}/{RESET}")));
        let reply = self
            .http
            .send(request.json(&json!({"ResetType": if on { "On" } else { "ForceOff" }})))
            .await?;
        ensure!(reply.is_success(), "sushy refused a reset: {}", reply.body);
        self.wait_for(system, on).await
    }

    async fn wait_for(&self, system: &str, on: bool) -> Result<()> {
        let reached =
            || async { Ok(self.is_on(system).await.ok().filter(|&is_on| is_on == on).map(drop)) };
        Ok(wait_until("sushy's system to switch", Duration::from_secs(180), reached).await?)
    }

    pub async fn stop(&self) {
        let _ = self.process.lock().await.kill().await;
    }
}
