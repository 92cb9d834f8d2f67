//! One disk stops answering. Its calls end by their deadline, and all else goes on.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use lab_rig::{Json, KUBELET_ROOT, Lab, Node, Program, Spec, Verdict, tools};
use serde_json::Value;

use super::stage::{self, NODE, Pod, bare};
use crate::table::Run;

const DEADLINE_SECONDS: u64 = 5;
const SECOND_STAGING: &str = "/var/lib/lab/second-staging";

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(stage::one_node(&run)?, async |lab| {
        let node = lab.node(NODE)?;
        stage::start_agent(lab, "recover").await?;
        let (victim, neighbour) = tokio::try_join!(
            lab.run_workload(bare("victim")),
            lab.run_workload(Spec::new("neighbour"))
        )?;
        let (disk, handle) = (victim.disk().await?, victim.handle().await?);

        lab.note("the victim's disk stops answering");
        node.set_disk_hung(&disk, true).await?;
        let has_stalled =
            |it: &Value| it.items("/report/devices").iter().any(|it| it["stalled"] == true);
        stage::await_report(lab, "the agent to report the stalled disk", has_stalled).await?;
        let rows = victim.rows_acknowledged();
        for method in ["stage", "unstage"] {
            expect_answer_by_deadline(lab, &node, method, &handle).await?;
        }

        lab.note("another volume is published anew, and a new one is formatted");
        let since = Instant::now();
        neighbour.delete_pods().await?;
        let (newcomer, _) =
            tokio::try_join!(lab.run_workload(bare("newcomer")), neighbour.writes_anew(since))?;
        let uid = Pod::of(&newcomer).await?.uid;
        let is_listed = |it: &Value| has_stalled(it) && stage::reported(it, &uid)["mounts"] == 1;
        stage::await_report(lab, "the agent to report the new pod", is_listed).await?;
        ensure!(victim.rows_acknowledged() == rows, "the disk answered after all");
        ensure!(stage::repairs(lab).await?.is_empty(), "the agent touched a live pod");

        lab.note("the disk answers again");
        node.set_disk_hung(&disk, false).await?;
        victim.writes().await?;
        let answer = call(lab, &node, "unstage", &handle, 60).await?;
        ensure!(answer == "Ok", "the volume stays locked: {answer}");
        stage::await_report(lab, "the agent to see the disk recover", |it| !has_stalled(it)).await
    })
    .await
}

/// The driver answers a quarter of a second early, which an emulated CPU on a busy host can miss.
/// A driver that does not answer at all misses every try.
async fn expect_answer_by_deadline(
    lab: &Lab,
    node: &Node,
    method: &str,
    handle: &str,
) -> Result<()> {
    for _ in 0..3 {
        let answer = call(lab, node, method, handle, DEADLINE_SECONDS).await?;
        lab.note(format!("{method}, with a deadline of {DEADLINE_SECONDS} s: {answer}"));
        match answer.split(':').next() {
            Some("DeadlineExceeded" | "Aborted") => return Ok(()),
            Some("Cancelled") => {}
            _ => bail!("{method} did not wait for the hung disk"),
        }
    }
    bail!("the driver never answered {method} by its deadline")
}

async fn call(lab: &Lab, node: &Node, method: &str, handle: &str, seconds: u64) -> Result<String> {
    let socket = format!("{KUBELET_ROOT}/plugins/{}/csi.sock", lab.driver);
    let program = Program::new(tools::sibling("lab-driver")?);
    let program = program.args(["call", &socket, method, handle, SECOND_STAGING]).arg(seconds);
    Ok(node.run(program).await?.success()?.trim().to_owned())
}
