//! With our driver and no agent, the kubelet, the driver and the machine are restarted at seeded
//! moments while pods come and go.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab_rig::{Harm, Lab, Node, Spec, Verdict, Workload};

use super::stage::{self, NODE, bare};
use crate::table::Run;

const SEED: u64 = 4;
/// Each round replaces the pods of two workloads.
const ROUNDS: usize = 15;

#[derive(Clone, Copy, Debug)]
enum Restart {
    Kubelet,
    Driver,
    Both,
    Machine,
}

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(stage::one_node(&run)?, async |lab| {
        let node = lab.node(NODE)?;
        let mut random = fastrand::Rng::with_seed(SEED);
        let kinds =
            [Restart::Kubelet, Restart::Driver, Restart::Both, Restart::Driver, Restart::Machine];
        let mut restarts: Vec<_> = kinds.into_iter().cycle().take(ROUNDS).collect();
        random.shuffle(&mut restarts);
        // One is replaced at once, over its staged volume. The other's volume is unstaged first.
        let (mut staying, mut leaving) = tokio::try_join!(
            lab.run_workload(Spec::new("staying")),
            lab.run_workload(bare("leaving"))
        )?;

        for (round, restart) in restarts.into_iter().enumerate() {
            let (changes, delay) = (random.usize(0..5), Duration::from_millis(random.u64(0..200)));
            lab.note(format!(
                "round {round}: {restart:?} restarts {delay:?} after {changes} mount changes"
            ));
            let disturb = async {
                await_mount_changes(&node, changes).await?;
                tokio::time::sleep(delay).await;
                apply(lab, &node, restart).await
            };
            (staying, leaving, ()) =
                tokio::try_join!(replace(staying), recreate(lab, leaving), disturb)?;
            tokio::try_join!(staying.writes(), leaving.writes())?;
            expect_no_stack(lab, &node).await?;
        }
        lab.note(format!("{} pod cycles are done", 2 * ROUNDS));
        tokio::try_join!(staying.retire(), leaving.retire()).map(drop)
    })
    .await
}

async fn replace(workload: Workload<'_>) -> Result<Workload<'_>> {
    let (since, old) = (Instant::now(), stage::Pod::of(&workload).await?.uid);
    workload.delete_pods().await?;
    workload.writes_anew(since).await?;
    ensure!(stage::Pod::of(&workload).await?.uid != old, "a deleted pod was started again");
    Ok(workload)
}

async fn recreate<'a>(lab: &'a Lab, workload: Workload<'a>) -> Result<Workload<'a>> {
    workload.delete().await?;
    workload.gone().await?;
    lab.run_workload(workload.spec).await
}

/// Aims a restart at the moments when the driver is at work. Changes that come close together are
/// seen as one, so it gives up when they stop.
async fn await_mount_changes(node: &Node, wanted: usize) -> Result<()> {
    let (mut last, mut seen, mut changed) = (node.mounts().await?, 0, Instant::now());
    while seen < wanted && changed.elapsed() < Duration::from_secs(10) {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let mounts = node.mounts().await?;
        if mounts != last {
            (last, seen, changed) = (mounts, seen + 1, Instant::now());
        }
    }
    Ok(())
}

async fn apply(lab: &Lab, node: &Node, restart: Restart) -> Result<()> {
    match restart {
        Restart::Kubelet => node.crash("kubelet").await,
        Restart::Driver => node.crash("driver").await,
        Restart::Both => node.crash("driver").await.and(node.crash("kubelet").await),
        Restart::Machine => {
            lab.power_off(NODE).await?;
            lab.power_on(NODE).await
        }
    }
}

async fn expect_no_stack(lab: &Lab, node: &Node) -> Result<()> {
    let mut mounts = node.mounts().await?;
    mounts.sort();
    for pair in mounts.windows(2).filter(|pair| pair[0] == pair[1]) {
        lab.harm(Harm::LeftBehind, format!("{} is mounted twice", pair[0]));
    }
    Ok(())
}
