//! In the middle of a failover, another controller steps in.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use lab_rig::api::NODES;
use lab_rig::{Config, Guard, Lab, Spec, Verdict, Workload};

use super::machines::{Flavour, Machine};
use super::{fences_finish, hold_after_gate};
use crate::scenarios::failover::narrate;
use crate::table::Run;

const THEIR_TAINTS: [(&str, &str); 2] =
    [("node.kubernetes.io/out-of-service", "NoExecute"), ("example.com/repair", "NoSchedule")];

#[derive(Clone, Copy, Debug)]
enum Meddling {
    Reboot,
    SetOutOfService,
    DeleteNode,
    DeleteMachine,
}

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(Config { nodes: 4, ..run.config() }, async |lab| {
        Flavour::ClusterApi.install(&lab.api).await?;
        let nodes = lab.nodes();
        let machines =
            nodes.iter().map(|n| Machine::create(lab, &lab.api, Flavour::ClusterApi, &n.name));
        let machines = try_join_all(machines).await?;
        let guard = lab.start_guard(&["--mode=recover", "--protect-machines"]).await?;
        let workload = lab.run_workload(Spec::new("db")).await?;
        try_join_all(machines.iter().map(Machine::gets_hooked)).await?;
        narrate(lab, async {
            use Meddling::*;
            for meddling in [Reboot, SetOutOfService, DeleteNode, DeleteMachine] {
                let node = workload.writes().await?.node;
                let machine = machines.iter().find(|machine| machine.node == node);
                let machine = machine.context("the node has no Machine")?;
                fail_over(lab, &guard, &workload, machine, meddling).await?;
            }
            Ok(())
        })
        .await?;
        guard.process.check()?;
        lab.healed().await
    })
    .await
}

async fn fail_over(
    lab: &Lab,
    guard: &Guard,
    workload: &Workload<'_>,
    machine: &Machine<'_>,
    meddling: Meddling,
) -> Result<()> {
    let node = &machine.node;
    let mut trap = hold_after_gate(guard);
    let off = lab.power_off(node).await?;
    let held = trap.next(lab.config.patience).await?;
    lab.note(format!("the pod is gated, and another controller steps in: {meddling:?}"));
    match meddling {
        Meddling::Reboot => lab.power_on(node).await?,
        Meddling::SetOutOfService => {
            for (key, effect) in THEIR_TAINTS {
                lab.taint(node, key, "nodeshutdown", effect).await?;
            }
        }
        Meddling::DeleteNode => lab.api.delete(&format!("{NODES}/{node}")).await?,
        Meddling::DeleteMachine => {
            lab.cloud.doom_attached_disks(node).await?;
            machine.delete().await?;
        }
    }
    drop((trap, held));
    if let Meddling::DeleteMachine = meddling {
        machine.tear_down().await?;
    }
    workload.moves_from(node, off).await?;
    if let Meddling::SetOutOfService = meddling {
        lab.power_on(node).await?;
        fences_finish(lab).await?;
        for (key, _) in THEIR_TAINTS {
            ensure!(lab.taints(node).await?.iter().any(|taint| taint == key), "{key} was removed");
            lab.untaint(node, key).await?;
        }
    }
    fences_finish(lab).await
}
