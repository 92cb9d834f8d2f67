//! Asks a node's agent for repairs, through its NodeReport.

use std::time::Duration;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use unmoor_api::node_report::{Answer, NodeReport, Request};
use unmoor_cluster::{Cluster, Collection, Patch};
use unmoor_model::report::{Pod, Target};
use unmoor_plan::repair::KUBELET_RETRY;

use super::plan::Job;
use super::{Line, pod};

pub const POLL: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// Bounds how late a request can be carried out if this process is killed, with room for clocks
/// that differ.
const REQUEST_LIFE: SignedDuration = SignedDuration::from_mins(5);
/// A kubelet that works removes a pod within moments of its last mount.
const KUBELETS_TURN: Duration = Duration::from_secs(10);

/// Adds to `lines` as it goes, so that an error loses nothing that was done before it.
pub async fn carry_out(
    cluster: &Cluster,
    job: &Job<'_>,
    lines: &mut Vec<Line>,
) -> anyhow::Result<()> {
    let (pods, staged) = job.places();
    let Some(answer) = ask(cluster, job.node, pods, staged, false).await? else {
        lines.push(silence(job.node));
        return Ok(());
    };
    let is_clear = answer.refused.is_empty() && answer.failed.is_empty();
    let (has_acted, awaits_driver) = (!answer.done.is_empty(), answer.pods.iter().any(has_decoy));
    lines.extend(answer.done.into_iter().map(Line::Done));
    lines.extend(answer.failed.into_iter().map(|why| Line::Pending(format!("could not {why}"))));
    lines.extend(answer.refused.into_iter().map(Line::NoProof));
    if !is_clear {
        return Ok(());
    }
    if awaits_driver {
        eprintln!("  waiting up to {KUBELET_RETRY:#} for the kubelet's next retry");
        lines.push(await_driver(cluster, job.node, &answer.pods).await?);
    }
    let deadline =
        Instant::now() + if has_acted || awaits_driver { KUBELETS_TURN } else { Duration::ZERO };
    for overdue in &job.overdue {
        lines.push(pod::remove(cluster, job.node, overdue, deadline).await?);
    }
    if lines.is_empty() {
        lines.push(Line::Done("the agent found nothing left to repair".into()));
    }
    Ok(())
}

pub fn silence(node: &str) -> Line {
    Line::NoProof(format!(
        "the agent on {node} did not answer within {ANSWER_WITHIN:?}: check that the node is up and \
         its agent runs"
    ))
}

/// `None` if no answer came in time.
pub async fn ask(
    cluster: &Cluster,
    node: &str,
    pods: Vec<String>,
    staged: Vec<String>,
    look_only: bool,
) -> anyhow::Result<Option<Answer>> {
    let path = Collection::NODE_REPORTS.object(node);
    let now = Timestamp::now();
    let key = format!("{}-{}", now.as_nanosecond(), std::process::id());
    let request = Request { pods, staged, look_only, expires: now + REQUEST_LIFE };
    let waiting = read(cluster, node).await?.spec.requests;
    let abandoned = waiting.into_iter().filter(|(_, request)| request.expires < now);
    let mut requests: Value = abandoned.map(|(key, _)| (key, Value::Null)).collect();
    requests[&key] = json!(request);
    let write = async |requests: Value| {
        let patch = json!({"spec": {"requests": requests}});
        cluster.patch::<Value>(&path, Patch::Merge, &patch).await
    };

    write(requests).await?;
    let answer = await_answer(cluster, node, &key).await;
    write(json!({&key: null})).await?;
    answer
}

async fn await_answer(cluster: &Cluster, node: &str, key: &str) -> anyhow::Result<Option<Answer>> {
    let deadline = Instant::now() + ANSWER_WITHIN;
    while Instant::now() < deadline {
        sleep(POLL).await;
        let status = read(cluster, node).await?.status;
        if let Some(answer) = status.and_then(|mut status| status.answers.remove(key)) {
            return Ok(Some(answer));
        }
    }
    Ok(None)
}

async fn await_driver(cluster: &Cluster, node: &str, pods: &[Pod]) -> anyhow::Result<Line> {
    let deadline = Instant::now() + KUBELET_RETRY.unsigned_abs() + KUBELETS_TURN;
    while Instant::now() < deadline {
        let report = read(cluster, node).await?.status.unwrap_or_default().report;
        if !pods.iter().filter_map(|pod| report.pod(&pod.uid)).any(has_decoy) {
            return Ok(Line::Done("the empty tmpfs has been unmounted".into()));
        }
        sleep(4 * POLL).await;
    }
    Ok(Line::Pending("the kubelet has not retried; the agent will take the tmpfs back".into()))
}

async fn read(cluster: &Cluster, node: &str) -> anyhow::Result<NodeReport> {
    let report = cluster.get(&Collection::NODE_REPORTS.object(node)).await?;
    report.with_context(|| format!("the NodeReport of {node} has been deleted"))
}

fn has_decoy(pod: &Pod) -> bool {
    pod.volumes.iter().any(|volume| matches!(volume.target, Target::Decoy { .. }))
}
