//! A node loses the API and keeps writing. Nothing may be forced.

use anyhow::{Result, ensure};
use lab_rig::{Json, Lab, Spec, Verdict, eventually, secs, throughout};

use super::{VICTIM, acts, force, narrate, not_ready};
use crate::table::Run;

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(run.config(), async |lab| {
        let workload = lab.run_workload(Spec::new("db").on(VICTIM)).await?;
        let guard = match run.control {
            true => None,
            false => Some(lab.start_guard(&["--mode=recover"]).await?),
        };
        let first = workload.writes().await?;
        let node = lab.node(&first.node)?;
        lab.note(format!("{} loses the API", node.name));
        node.api.cut();
        narrate(lab, not_ready(lab, &node.name)).await?;
        let Some(guard) = guard else { return force(lab, &node.name, &workload).await };

        let untouched = async || Ok(!guard.api.calls().iter().any(acts));
        throughout("the guard changes nothing", secs(10), untouched).await?;
        let fence = lab.fences(&node.name).await?.pop().unwrap_or_default();
        let waiting = &fence["status"]["waiting"];
        ensure!(waiting["reason"] == "MachineRunning", "the Fence does not say why: {fence}");
        lab.note(format!("the Fence says: {}", waiting.text("/message")));

        lab.note("the API is back");
        node.api.heal();
        lab.ready(&node.name).await?;
        eventually("the Fence to close", lab.config.patience, async || {
            let fences = lab.fences(&node.name).await?;
            Ok(fences.iter().all(|fence| fence["status"]["phase"] == "Cancelled"))
        })
        .await?;
        ensure!(workload.writes().await?.opened == first.opened, "the writer was restarted");
        ensure!(untouched().await? && lab.power_cuts(&node.name).is_empty(), "the guard acted");
        lab.healed().await
    })
    .await
}
