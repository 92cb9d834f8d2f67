//! By default the guard only says what it would do.

use anyhow::{Result, ensure};
use lab_rig::{Json, Lab, Spec, Verdict, eventually, secs, throughout};

use super::{VICTIM, acts, narrate};
use crate::table::Run;

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(run.config(), async |lab| {
        let guard = lab.start_guard(&[]).await?;
        let workload = lab.run_workload(Spec::new("db").on(VICTIM)).await?;
        let before = workload.writes().await?;
        let off = lab.power_off(&before.node).await?;
        let observed = eventually("a Fence with proof", lab.config.patience, async || {
            let fences = lab.fences(&before.node).await?;
            Ok(fences.iter().any(|fence| fence["status"]["phase"] == "Observed"))
        });
        narrate(lab, observed).await?;
        let untouched = async || Ok(!guard.api.calls().iter().any(acts));
        throughout("the guard changes nothing", secs(10), untouched).await?;
        let events = lab.api.list(lab_rig::api::EVENTS).await?;
        let ours = events.iter().any(|event| event.text("/reportingComponent").contains("unmoor"));
        ensure!(ours, "no Event tells of the Fence");

        lab.power_on(&before.node).await?;
        ensure!(workload.writes_anew(off).await?.uid == before.uid, "the pod was replaced");
        lab.healed().await
    })
    .await
}
