//! One sidecar in the controller's pod: under the pod's service account, and one replica at a time.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use unmoor_proto::csi::GetPluginInfoRequest;
use unmoor_proto::csi::identity_client::IdentityClient;

use super::{ATTACHER, PROVISIONER, Sidecars};
use crate::api::{Api, Json, unless};
use crate::wait::{secs, until};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Upstream's defaults.
const LEASE: Duration = secs(15);
const RETRY: Duration = secs(5);

/// Runs until it loses its Lease.
pub async fn sidecar_in_pod(name: &str, socket: &Path, namespace: &str) -> Result<()> {
    let work = match name {
        "attacher" => ATTACHER,
        "provisioner" => PROVISIONER,
        // The lab has no resizer or snapshotter, but their containers must run.
        _ => return std::future::pending().await,
    };
    let (env, file) = (std::env::var, |name| std::fs::read_to_string(format!("{ACCOUNT}/{name}")));
    let (host, port) = (env("KUBERNETES_SERVICE_HOST")?, env("KUBERNETES_SERVICE_PORT")?);
    let api = Api::new(&format!("https://{host}:{port}"), &file("ca.crt")?, &file("token")?)?;
    let connect = || async { Ok(unmoor_proto::connect(socket).await.ok()) };
    let mut driver = IdentityClient::new(until("the driver", secs(300), connect).await?);
    let driver = driver.get_plugin_info(GetPluginInfoRequest {}).await?.into_inner().name;

    let mut election = Election {
        api: api.clone(),
        leases: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
        name: format!("lab-{name}"),
        me: env("NODE_NAME")?,
        seen: (Value::Null, Instant::now()),
    };
    while !election.claim().await? {
        tokio::time::sleep(RETRY).await;
    }
    let sidecars = Sidecars { api, driver, socket: socket.into(), log: "/dev/stderr".into() };
    let _tasks = sidecars.start(&work);
    loop {
        tokio::time::sleep(RETRY).await;
        ensure!(election.claim().await?, "another replica leads");
    }
}

struct Election {
    api: Api,
    leases: String,
    name: String,
    me: String,
    /// The Lease as last read, and since when it has been so.
    seen: (Value, Instant),
}

impl Election {
    /// Takes or renews the Lease, unless another replica keeps it fresh.
    async fn claim(&mut self) -> Result<bool> {
        let path = format!("{}/{}", self.leases, self.name);
        let now = format!("{:.6}", jiff::Timestamp::now());
        let spec = json!({"holderIdentity": self.me, "renewTime": now});
        let written = match self.api.find(&path).await? {
            None => {
                let lease = json!({"metadata": {"name": self.name}, "spec": spec});
                self.api.post(&self.leases, &lease).await
            }
            Some(mut lease) => {
                if lease != self.seen.0 {
                    self.seen = (lease.clone(), Instant::now());
                }
                if lease.text("/spec/holderIdentity") != self.me && self.seen.1.elapsed() < LEASE {
                    return Ok(false);
                }
                lease["spec"] = spec;
                self.api.send(Method::PUT, &path, "json", &lease).await
            }
        };
        Ok(unless(StatusCode::CONFLICT, written)?.is_some())
    }
}
