//! Half the nodes, or the API itself, go away and return, under a guard that may power off.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use lab_rig::{Config, Lab, Spec, Verdict, secs, throughout};

use super::{ensure_hands_off, fences_finish, waits_for};
use crate::scenarios::failover::narrate;
use crate::table::Run;

const HALF: [&str; 2] = ["node-1", "node-2"];
const FENCE_AFTER_SECONDS: u64 = 25;

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(Config { nodes: 4, ..run.config() }, async |lab| {
        let after = format!("--fence-after={FENCE_AFTER_SECONDS}s");
        let guard = lab.start_guard(&["--mode=fence", &after]).await?;
        let start = |node: &str| lab.run_workload(Spec::new(&format!("db-of-{node}")).on(node));
        let workloads = try_join_all(HALF.map(start)).await?;
        let stays_calm = async |seconds| {
            let is_calm = async || ensure_hands_off(lab, &guard).await.map(|()| true);
            throughout("the guard keeps its hands off", secs(seconds), is_calm).await
        };
        let both_wait =
            async || try_join_all(HALF.map(|node| waits_for(lab, node, "MassOutage"))).await;
        narrate(lab, async {
            lab.note("half the nodes lose the API");
            let half = HALF.map(|node| lab.node(node)).into_iter().collect::<Result<Vec<_>>>()?;
            half.iter().for_each(|node| node.api.cut());
            both_wait().await?;
            stays_calm(FENCE_AFTER_SECONDS - 10).await?;
            lab.note("they return one after the other");
            for node in &half {
                node.api.heal();
                lab.heartbeat(&node.name).await?;
            }
            fences_finish(lab).await?;

            lab.note("the API goes away");
            lab.control_plane.stop_api_server();
            tokio::time::sleep(secs(FENCE_AFTER_SECONDS + 5)).await;
            lab.control_plane.start_api_server().await?;
            try_join_all(HALF.map(|node| lab.heartbeat(node))).await?;
            ensure_hands_off(lab, &guard).await?;
            for node in lab.nodes() {
                ensure!(lab.power_cuts(&node.name).is_empty(), "{} was powered off", node.name);
            }

            lab.note("half the machines are stopped, as for a hibernation");
            try_join_all(HALF.map(|node| lab.heartbeat(node))).await?;
            try_join_all(HALF.map(|node| lab.power_off(node))).await?;
            both_wait().await?;
            stays_calm(10).await?;
            try_join_all(HALF.map(|node| lab.power_on(node))).await?;
            for (node, workload) in HALF.into_iter().zip(&workloads) {
                ensure!(workload.writes().await?.node == node, "{} moved", workload.spec.name);
            }
            fences_finish(lab).await?;
            ensure_hands_off(lab, &guard).await
        })
        .await
    })
    .await
}
