//! One failover, told as it happens.

use anyhow::Result;
use lab_rig::{Lab, Spec};

use crate::scenarios::failover::narrate;
use crate::table::Run;

pub async fn run(run: Run) -> Result<bool> {
    let verdict = Lab::run(run.config(), async |lab| {
        let _guard = lab.start_guard(&["--mode=recover"]).await?;
        lab.note("creating a StatefulSet that writes rows to its volume");
        let database = lab.run_workload(Spec::new("db").on("node-1")).await?;
        while database.rows_acknowledged() < 10 {
            database.writes().await?;
        }
        let node = database.writes().await?.node;
        lab.note(format!("cutting the power of {node}"));
        let off = lab.power_off(&node).await?;
        narrate(lab, database.moves_from(&node, off)).await?;
        lab.healed().await?;
        println!("\n$ kubectl get fences\n{}", lab.kubectl(&["get", "fences"]).await?);
        Ok(())
    })
    .await?;
    match verdict.seconds_to_first_write.filter(|_| verdict.passed) {
        Some(seconds) => println!(
            "The pod wrote again on another node {seconds:.1} s after its machine lost power.\n\
             {} acknowledged rows were checked, and {} lost. The cluster has been removed.",
            verdict.rows_acknowledged, verdict.rows_lost
        ),
        None => println!("{}", crate::summary(&verdict)),
    }
    Ok(verdict.passed)
}
