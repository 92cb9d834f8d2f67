//! The leader dies with the failed machine, and then after each write of a whole fencing.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use lab_rig::{Call, Config, Guard, Json, Lab, Spec, Verdict, When, Workload, eventually, secs};
use serde_json::{Value, json};

use super::{GUARD_LEASE, fences_finish, is_force, is_gate};
use crate::scenarios::failover::narrate;
use crate::table::Run;

const FIRST_VICTIM: &str = "node-1";
const FLAGS: [&str; 2] = ["--mode=fence", "--fence-after=15s"];
/// Writes that a fencing cannot do without.
const EXPECTED: [&str; 6] =
    ["open", "PowerOff Unresolved", "gate", "force", "Start Unresolved", "Recovered"];

pub async fn run(run: Run) -> Result<Verdict> {
    // A call that a dead leader stored takes a minute to expire, and there are two.
    Lab::run(Config { patience: secs(420), ..run.config() }, async |lab| {
        let mut first =
            lab.start_guard(&[&FLAGS[..], &["--node-name", FIRST_VICTIM]].concat()).await?;
        eventually("the first guard to lead", lab.config.patience, async || {
            let lease = lab.api.find(GUARD_LEASE).await?.unwrap_or_default();
            Ok(lease.text("/spec/holderIdentity").starts_with(FIRST_VICTIM))
        })
        .await?;
        let mut second = lab.start_guard(&FLAGS).await?;
        let workload = lab.run_workload(Spec::new("db").on(FIRST_VICTIM)).await?;
        narrate(lab, async {
            lab.note("the leader dies with its machine");
            first.process.kill().await?;
            workload.moves_from(FIRST_VICTIM, lab.power_off(FIRST_VICTIM).await?).await?;
            lab.power_on(FIRST_VICTIM).await?;
            first.restart().await?;
            fences_finish(lab).await?;

            let killed_after = RefCell::new(BTreeSet::new());
            tokio::select! {
                fenced = fence(lab, &workload) => fenced?,
                failed = kill_after_each_write(lab, &mut first, &killed_after) => failed?,
                failed = kill_after_each_write(lab, &mut second, &killed_after) => failed?,
            }
            for write in EXPECTED {
                let was_killed = killed_after.borrow().iter().any(|seen| seen.contains(write));
                ensure!(was_killed, "no leader was killed after {write:?}");
            }
            lab.healed().await
        })
        .await
    })
    .await
}

async fn fence(lab: &Lab, workload: &Workload<'_>) -> Result<()> {
    let victim = workload.writes().await?.node;
    lab.node(&victim)?.freeze().await?;
    workload.moves_from(&victim, Instant::now()).await?;
    fences_finish(lab).await?;
    lab.ready(&victim).await
}

/// Each successor gets as far as one write that no leader has made before, and never hears the reply.
async fn kill_after_each_write(
    lab: &Lab,
    guard: &mut Guard,
    killed_after: &RefCell<BTreeSet<String>>,
) -> Result<()> {
    let mut writes = guard.api.trap(When::After, |call| describe(call).is_some());
    loop {
        let caught = writes.next(secs(3600)).await?;
        let mut write = describe(&caught.call).unwrap_or_default();
        // The same taints are written on the way in and on the way out.
        if write.starts_with("taints") && killed_after.borrow().contains("force") {
            write += " after the force";
        }
        if killed_after.borrow_mut().insert(write.clone()) {
            guard.restart().await?;
            caught.lose();
            lab.note(format!("the leader is killed after: {write}"));
            // Spares the wait for the Lease to run out, which the first failover has shown.
            lab.api.patch(GUARD_LEASE, &json!({"spec": {"holderIdentity": null}})).await?;
        }
    }
}

/// What a write does, without what differs when it is repeated.
fn describe(call: &Call) -> Option<String> {
    let body: Value = serde_json::from_str(&call.body).ok()?;
    if is_gate(call) || is_force(call) {
        Some(if is_gate(call) { "gate" } else { "force" }.to_owned())
    } else if call.path.contains("/nodes/") {
        let keys = body.items("/spec/taints").iter().filter(|taint| taint["value"] == "unmoor");
        Some(format!("taints {:?}", Vec::from_iter(keys.map(|taint| taint.text("/key")))))
    } else if call.method == "PUT" {
        let latest = body.items("/status/calls").last().cloned().unwrap_or_default();
        let (phase, reason) = (body.text("/status/phase"), body.text("/status/waiting/reason"));
        Some(format!(
            "status {phase} {reason} {} {}",
            latest.text("/verb"),
            latest.text("/outcome")
        ))
    } else {
        call.path.contains("/fences").then(|| "open".to_owned())
    }
}
