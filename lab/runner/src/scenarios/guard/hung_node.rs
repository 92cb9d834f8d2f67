//! A machine hangs, and so never turns itself off.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab_rig::{Lab, Spec, Verdict, eventually, free_port};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::fences_finish;
use crate::scenarios::failover::narrate;
use crate::table::Run;

const VICTIM: &str = "node-1";
const FENCE_AFTER_SECONDS: u64 = 15;
const HEARTBEAT_SECONDS: u64 = 11;

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(run.config(), async |lab| {
        if run.control {
            // Evicted early, so that Kubernetes has done all that it ever will in the control's time.
            let edit = |pod: &mut Value| {
                pod["spec"]["tolerations"] = json!([{
                    "key": "node.kubernetes.io/unreachable", "operator": "Exists",
                    "effect": "NoExecute", "tolerationSeconds": 5,
                }]);
            };
            let spec = Spec { edit, ..Spec::new("db").on(VICTIM) };
            let workload = lab.run_workload(spec).await?;
            lab.node(VICTIM)?.freeze().await?;
            return workload.moves_from(VICTIM, Instant::now()).await.map(drop);
        }
        let address = format!("127.0.0.1:{}", free_port());
        let after = format!("--fence-after={FENCE_AFTER_SECONDS}s");
        let flags = ["--mode=fence", &after, "--keep-fences=8s", "--http-address", &address];
        let guard = lab.start_guard(&flags).await?;
        narrate(lab, hang(lab)).await?;

        let table = lab.kubectl(&["get", "fences"]).await?;
        lab.note(format!("kubectl get fences\n{table}"));
        ensure!(
            table.contains("TOOK") && table.contains("Recovered"),
            "the Fence is not Recovered"
        );
        ensure!(fetch(&address, "/readyz").await?.starts_with("HTTP/1.0 200"), "it is not ready");
        let metrics = fetch(&address, "/metrics").await?;
        for line in ["unmoor_guard_leader 1", "unmoor_guard_move_seconds_count 1"] {
            ensure!(metrics.contains(line), "the metrics lack {line:?}:\n{metrics}");
        }
        let is_gone = async || Ok(lab.fences(VICTIM).await?.is_empty());
        eventually("the finished Fence to expire", lab.config.patience, is_gone).await?;
        guard.process.check()
    })
    .await
}

async fn hang(lab: &Lab) -> Result<()> {
    let workload = lab.run_workload(Spec::new("db").on(VICTIM)).await?;
    lab.node(VICTIM)?.freeze().await?;
    let hung = Instant::now();
    workload.moves_from(VICTIM, hung).await?;
    fences_finish(lab).await?;
    ensure!(lab.cloud.is_running(VICTIM).await?, "the machine was not started again");
    let cuts = lab.power_cuts(VICTIM);
    ensure!(cuts.len() == 1, "the machine lost power {} times", cuts.len());
    let waited = (cuts[0] - hung).as_secs() + HEARTBEAT_SECONDS;
    ensure!(waited >= FENCE_AFTER_SECONDS, "it was powered off before --fence-after");
    lab.healed().await
}

async fn fetch(address: &str, path: &str) -> Result<String> {
    let mut stream = tokio::net::TcpStream::connect(address).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}
