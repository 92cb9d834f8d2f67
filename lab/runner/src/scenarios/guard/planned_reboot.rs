//! Everyday maintenance, under a guard that may power off.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab_rig::{Lab, PowerAction, Spec, Verdict, eventually, secs, throughout};

use super::machines::has_no_attachment;
use super::{ensure_hands_off, fences_finish};
use crate::scenarios::failover::narrate;
use crate::table::Run;

const FIRST: &str = "node-1";
const FENCE_AFTER_SECONDS: u64 = 25;

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(run.config(), async |lab| {
        let after = format!("--fence-after={FENCE_AFTER_SECONDS}s");
        let mut guard = lab.start_guard(&["--mode=fence", &after]).await?;
        let workload = lab.run_workload(Spec::new("db").on(FIRST)).await?;
        let no_fence_opens = async |node: &str, seconds| {
            let before = lab.fences(node).await?.len();
            let is_same = async || Ok(lab.fences(node).await?.len() == before);
            throughout("no Fence is opened", secs(seconds), is_same).await
        };
        narrate(lab, async {
            lab.note("a quick reboot");
            let rebooted = Instant::now();
            lab.cloud.power(FIRST, PowerAction::Reboot).await?;
            ensure!(workload.writes_anew(rebooted).await?.node == FIRST, "the pod moved");

            lab.note("a node is drained, and stays away for longer than --fence-after");
            let drained = Instant::now();
            lab.drain(FIRST).await?;
            workload.moves_from(FIRST, drained).await?;
            let is_empty = async || has_no_attachment(lab, FIRST).await;
            eventually("the node to be empty", lab.config.patience, is_empty).await?;
            let node = lab.node(FIRST)?;
            node.freeze().await?;
            no_fence_opens(FIRST, FENCE_AFTER_SECONDS + 5).await?;
            ensure!(lab.cloud.is_running(FIRST).await?, "the drained machine was powered off");
            node.thaw().await?;
            lab.cordon(FIRST, false).await?;
            lab.ready(FIRST).await?;

            lab.note("a machine is stopped during a pause, which outlasts the guard's restart");
            let second = workload.writes().await?.node;
            lab.unmoor(&["pause", "--for", "1h"]).await?.success()?;
            guard.process.terminate().await?;
            guard.restart().await?;
            let stopped = lab.power_off(&second).await?;
            no_fence_opens(&second, FENCE_AFTER_SECONDS).await?;
            fences_finish(lab).await?;
            ensure_hands_off(lab, &guard).await?;

            lab.note("the pause ends with the machine still off, which shows that the pause held it back");
            lab.unmoor(&["pause", "--end"]).await?.success()?;
            workload.moves_from(&second, stopped).await?;
            lab.power_on(&second).await?;
            lab.healed().await
        })
        .await
    })
    .await
}
