//! The leader's slow chores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use unmoor_cluster::Collection;
use unmoor_model::power::{DoubtReason, MachineId, PowerState};
use unmoor_plan::failover::is_expired;
use unmoor_providers as providers;

use crate::Guard;
use crate::witness::in_time;

const EXPIRY_EVERY: Duration = Duration::from_secs(10);
const AUDIT_EVERY: Duration = Duration::from_secs(900);
/// The least time between audits, when volumes come and go or the last one failed.
const AUDIT_AT_MOST_EVERY: Duration = Duration::from_secs(60);
const AUDIT_DEADLINE: Duration = Duration::from_secs(300);

pub async fn expire_fences(guard: Arc<Guard>) {
    loop {
        let expired: Vec<_> = {
            let (store, now) = (guard.store(), guard.now());
            let expired = store.fences().filter(|fence| {
                let renewed = store.heartbeat(&fence.spec.node).and_then(|beat| beat.renewed());
                is_expired(fence, renewed, &guard.policy, now.wall)
            });
            expired.map(|fence| fence.metadata.clone()).collect()
        };
        for fence in expired {
            let path = Collection::FENCES.object(&fence.name);
            if let Err(error) = guard.cluster.delete(&path, &fence.uid, None).await {
                tracing::warn!(%error, "cannot delete an expired Fence");
            }
        }
        sleep(EXPIRY_EVERY).await;
    }
}

/// Finds out, before a failover depends on it, whether the provider answers and knows the machines
/// that have volumes. The doctor reads the result from the guard's Lease.
pub async fn audit(guard: Arc<Guard>) {
    let mut last_clean: Option<Instant> = None;
    loop {
        if last_clean.is_none_or(|last| last.elapsed() >= AUDIT_EVERY) {
            let result = in_time(AUDIT_DEADLINE, audit_once(&guard)).await;
            last_clean = result.as_ref().is_ok_and(|checked| *checked > 0).then(Instant::now);
            let trouble = result.err().map(|error| error.to_string());
            trouble.iter().for_each(|error| tracing::error!(error, "no failover can be proven"));
            guard.store().audit.provider_trouble = trouble;
        }
        sleep(AUDIT_AT_MOST_EVERY).await;
    }
}

/// Returns how many machines it asked about.
async fn audit_once(guard: &Guard) -> providers::Result<usize> {
    let mut unmatched = Vec::new();
    let mut nodes = BTreeMap::<MachineId, String>::new();
    {
        let store = guard.store();
        for (node, machine) in store.nodes().filter(|(node, _)| !node.meta.is_ignored()) {
            let name = node.meta.name.clone();
            match machine {
                None => unmatched.push(name),
                Some(id) if store.handles_on(&name).next().is_some() => {
                    drop(nodes.insert(id.clone(), name))
                }
                Some(_) => {}
            }
        }
    }
    let machines: Vec<_> = nodes.keys().cloned().collect();
    let (mut states, mut doomed) = (BTreeMap::new(), BTreeMap::new());
    if !machines.is_empty() {
        states = guard.power.states(&machines).await?;
        doomed = guard.power.disks_deleted_with(&machines).await?;
    }
    let mut store = guard.store();
    let mut deleted_with_machine = Vec::new();
    for (machine, node) in nodes {
        let power = states.get(&machine).map(|status| &status.power);
        if matches!(power, Some(PowerState::Unproven(doubt)) if doubt.reason == DoubtReason::NotFound)
        {
            unmatched.push(node);
            continue;
        }
        let disks = doomed.remove(&machine).unwrap_or_default();
        let lost =
            store.handles_on(&node).filter(|(_, id)| disks.iter().any(|disk| disk.is_named_by(id)));
        deleted_with_machine.extend(lost.map(|(volume, _)| format!("{node}/{volume}")));
    }
    unmatched.sort();
    deleted_with_machine.sort();
    store.audit.unmatched_nodes = unmatched;
    store.audit.deleted_with_machine = deleted_with_machine;
    Ok(machines.len())
}
