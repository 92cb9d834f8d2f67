//! `unmoor release --all` in the middle of a failover: with the guard running, and with it gone.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use lab_rig::api::{FENCES, NODES};
use lab_rig::{Harm, Json, Lab, Spec, Verdict, When, eventually, secs, throughout};

use super::machines::{Flavour, Machine};
use super::{GUARD_LEASE, hold_after_gate, is_force};
use crate::scenarios::failover::narrate;
use crate::table::Run;

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(run.config(), async |lab| {
        let mut machines = Vec::new();
        for (node, flavour) in [("node-1", Flavour::ClusterApi), ("node-2", Flavour::OpenShift)] {
            flavour.install(&lab.api).await?;
            machines.push(Machine::create(lab, &lab.api, flavour, node).await?);
        }
        let flags = ["--mode=fence", "--fence-after=15s", "--protect-machines"];
        let guard = lab.start_guard(&flags).await?;
        let workload = lab.run_workload(Spec::new("db").on("node-1")).await?;
        narrate(lab, async {
            try_join_all(machines.iter().map(Machine::gets_hooked)).await?;
            let mut trap = hold_after_gate(&guard);
            let hung = Instant::now();
            lab.node("node-1")?.freeze().await?;
            let held = trap.next(lab.config.patience).await?;
            lab.note("the guard has powered the machine off and gated its pod");
            let lets_go = async {
                eventually("the release to be stored", lab.config.patience, async || {
                    let lease = lab.api.get(GUARD_LEASE).await?;
                    Ok(lease["metadata"]["annotations"]["unmoor.io/released"].is_string())
                })
                .await?;
                // The guard learns of it as it renews its Lease.
                let renewal = async || anyhow::Ok(lab.api.get(GUARD_LEASE).await?["spec"].take());
                let before = renewal().await?;
                let has_renewed = async || Ok(renewal().await? != before);
                eventually("the guard to see it", lab.config.patience, has_renewed).await?;
                drop((trap, held));
                Ok(())
            };
            tokio::try_join!(release_all(lab, &machines), lets_go)?;
            let stays_clean = async || Ok(leftovers(lab, &machines).await?.is_empty());
            throughout("the running guard leaves it so", secs(5), stays_clean).await?;
            let is_running = async || lab.cloud.is_running("node-1").await;
            eventually("the machine to be started again", lab.config.patience, is_running).await?;
            let node = workload.writes_anew(hung).await?.node;
            lab.ready("node-1").await?;

            lab.note("the guard is resumed, and dies in the middle of the next failover");
            lab.unmoor(&["pause", "--end"]).await?.success()?;
            try_join_all(machines.iter().map(Machine::gets_hooked)).await?;
            let mut trap = guard.api.trap(When::Before, is_force);
            let off = lab.power_off(&node).await?;
            let held = trap.next(lab.config.patience).await?;
            guard.process.kill().await?;
            held.lose();
            ensure!(leftovers(lab, &machines).await?.len() >= 4, "there is too little to release");
            release_all(lab, &machines).await?;
            lab.power_on(&node).await?;
            workload.writes_anew(off).await.map(drop)
        })
        .await
    })
    .await
}

/// As the chart's pre-delete hook runs it: under the guard's service account.
async fn release_all(lab: &Lab, machines: &[Machine<'_>]) -> Result<()> {
    let kubeconfig = lab.kubeconfig_for("guard", lab.api.url()).await?;
    let release = lab.unmoor_program().env("KUBECONFIG", kubeconfig.display());
    let printed = release.args(["release", "--all"]).output().await?.success()?;
    lab.note(format!("unmoor release --all\n{printed}"));
    for leftover in leftovers(lab, machines).await? {
        lab.harm(Harm::LeftBehind, leftover);
    }
    Ok(())
}

async fn leftovers(lab: &Lab, machines: &[Machine<'_>]) -> Result<Vec<String>> {
    let mut left = Vec::new();
    for node in lab.api.list(NODES).await? {
        let ours = node.items("/spec/taints").iter().filter(|taint| taint["value"] == "unmoor");
        left.extend(ours.map(|taint| format!("{} has the taint {}", node.name(), taint["key"])));
    }
    for fence in lab.api.list(FENCES).await? {
        if !fence["status"]["finishedAt"].is_string() {
            left.push(format!("the Fence {} is open", fence.name()));
        }
    }
    for machine in machines {
        if machine.is_hooked().await? {
            left.push(format!("the Machine of {} has the hook", machine.node));
        }
    }
    Ok(left)
}
