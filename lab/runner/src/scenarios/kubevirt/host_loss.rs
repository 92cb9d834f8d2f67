//! A VM's host dies: first KubeVirt restarts the VM elsewhere, and later it cannot.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lab_clouds::kubevirt::{HOST_DOWN, HOSTS, VMIS};
use lab_rig::{
    Api, Call, Config, Guard, Json, KUBELET_ROOT, Lab, PowerAction, Spec, Verdict, Workload,
    eventually,
};
use serde_json::json;

use crate::scenarios::failover::narrate;
use crate::table::Run;

const VICTIM: &str = "node-1";

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(Config { vendor_name: true, nodes: 2, ..run.config() }, async |lab| {
        let guard = lab.start_guard(&["--mode=recover"]).await?;
        let infra = &lab.infra.as_ref().context("there is no infrastructure cluster")?.api;
        let workload = lab.run_workload(Spec::new("stateful").on(VICTIM)).await?;
        narrate(lab, async {
            restarts_elsewhere(lab, infra, &workload).await?;
            nothing_forced(&guard)?;
            stays_down(lab, infra, &workload, &guard).await
        })
        .await?;
        lab.healed().await?;
        guard.process.check()
    })
    .await
}

async fn host_of(infra: &Api, vm: &str) -> Result<String> {
    Ok(infra.get(&format!("{VMIS}/{vm}")).await?.text("/status/nodeName").to_owned())
}

fn nothing_forced(guard: &Guard) -> Result<()> {
    let forces = |call: &Call| {
        call.is_write()
            && ["/pods/", "/nodes/", "/volumeattachments/"]
                .iter()
                .any(|part| call.path.contains(part))
    };
    let forced = Vec::from_iter(
        guard
            .api
            .calls()
            .into_iter()
            .filter(forces)
            .map(|call| format!("{} {}", call.method, call.path)),
    );
    ensure!(forced.is_empty(), "the guard acted without proof: {forced:?}");
    Ok(())
}

/// The node boots with the folders of three dead pods that had the volume, and nothing mounted.
async fn restarts_elsewhere(lab: &Lab, infra: &Api, workload: &Workload<'_>) -> Result<()> {
    let (node, pods) = (lab.node(VICTIM)?, format!("{KUBELET_ROOT}/pods"));
    let (pod, volume) = (workload.pods().await?.pop().context("no pod")?, workload.volume().await?);
    let dead =
        [pod.uid(), "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"];
    let folder = |uid: &str| format!("{pods}/{uid}/volumes/kubernetes.io~csi/{}", volume.name());
    node.stop("kubelet").await?;
    for uid in &dead[1..] {
        node.sh(&format!(
            "mkdir -p {0}/mount && cp {1}/vol_data.json {0}",
            folder(uid),
            folder(dead[0])
        ))
        .await?;
    }
    workload.delete_pods().await?;

    let (host, lost) = (host_of(infra, VICTIM).await?, Instant::now());
    lab.note(format!("{host} dies"));
    lab.cloud.power(VICTIM, PowerAction::Reboot).await?;
    ensure!(host_of(infra, VICTIM).await? != host, "the VM is still on {host}");
    let left = async || {
        let folders = dead.map(folder).join(" ");
        anyhow::Ok(
            node.sh(&format!("for folder in {folders}; do ! test -d $folder || echo; done"))
                .await?
                .lines()
                .count(),
        )
    };
    ensure!(
        left().await? == 3 && node.mounts().await?.is_empty(),
        "the node did not boot as in the incident"
    );
    node.resume("kubelet").await?;
    eventually("the three dead pods' folders to be cleared", lab.config.patience, async || {
        Ok(left().await? == 0)
    })
    .await?;
    lab.note("the three folders are cleared");
    workload.writes_anew(lost).await.map(drop)
}

/// KubeVirt only presumes that the VM has failed, so its volume waits until the host is fenced.
async fn stays_down(lab: &Lab, infra: &Api, workload: &Workload<'_>, guard: &Guard) -> Result<()> {
    let node = workload.writes().await?.node;
    let host = host_of(infra, &node).await?;
    lab.note(format!("{host} dies under {node}, and no other host has room"));
    lab.cloud.feign(&node, Some(HOST_DOWN)).await?;
    eventually("a Fence that names the host to fence", lab.config.patience, async || {
        Ok(lab.fences(&node).await?.iter().any(|fence| fence["status"].to_string().contains(&host)))
    })
    .await?;
    nothing_forced(guard)?;

    lab.note(format!("{host} is fenced"));
    let (path, fenced) = (format!("{HOSTS}/{host}"), Instant::now());
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"});
    infra.patch(&path, &json!({"spec": {"taints": [taint]}})).await?;
    workload.moves_from(&node, fenced).await?;
    infra.patch(&path, &json!({"spec": {"taints": null}})).await?;
    lab.cloud.feign(&node, None).await?;
    lab.ready(&node).await
}
