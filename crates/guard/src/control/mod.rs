//! What operators ask of the guard. All of it goes through API objects, so none of it needs the
//! provider's credentials, and the guard checks every proof itself.

mod release;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
pub use release::{Leftover, Released, Scope, release};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use unmoor_api::convert::Kube;
use unmoor_api::fence::{Attestation, Fence, FenceSpec, Request, WaitReason};
use unmoor_cluster::{Cluster, Collection, LEASE_DURATION, Patch};
use unmoor_model::objects::Lease;
use unmoor_model::power::MachineId;

use crate::lease;

const POLL: Duration = Duration::from_millis(250);
/// Long enough for a standby to take over.
const GUARD_SILENCE: Duration = LEASE_DURATION.saturating_add(Duration::from_secs(3));
const LONGEST_MOVE: Duration = Duration::from_secs(120);

/// The guard's Lease, through which it is paused and seen to be alive.
pub struct GuardLease {
    cluster: Cluster,
    path: String,
    renewed: Option<Timestamp>,
}

impl GuardLease {
    /// Looks in `namespace`, or with none in the likely ones and then everywhere.
    pub async fn find(cluster: &Cluster, namespace: Option<&str>) -> anyhow::Result<Option<Self>> {
        let at = |lease: Lease| Self {
            cluster: cluster.clone(),
            path: Collection::LEASES.within(&lease.meta.namespace).object(lease::NAME),
            renewed: lease.renewed,
        };
        let likely =
            [namespace.or(cluster.namespace()), namespace.or(Some(lease::DEFAULT_NAMESPACE))];
        for candidate in likely.into_iter().flatten() {
            match cluster.get(&Collection::LEASES.within(candidate).object(lease::NAME)).await {
                Ok(Some(Kube(found))) => return Ok(Some(at(found))),
                Err(error) if namespace.is_some() || !error.is_forbidden() => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
        if namespace.is_some() {
            return Ok(None);
        }
        let named = Collection::LEASES.with_fields(format!("metadata.name={}", lease::NAME));
        match cluster.list::<Kube<Lease>>(&named).await {
            Ok(all) => Ok(all.into_iter().map(|Kube(l)| l).max_by_key(|l| l.renewed).map(at)),
            Err(error) if error.is_forbidden() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Stops new Fences until then. Returns whether a running guard has taken note.
    pub async fn pause(&mut self, until: Timestamp) -> anyhow::Result<bool> {
        self.tell(json!({lease::PAUSED_UNTIL: until})).await
    }

    /// Ends a pause, and a `release --all`.
    pub async fn resume(&mut self) -> anyhow::Result<bool> {
        self.tell(json!({lease::PAUSED_UNTIL: null, lease::RELEASED: null})).await
    }

    /// A leader renews only the version that it has read, so its next renewal is its receipt.
    async fn tell(&mut self, annotations: Value) -> anyhow::Result<bool> {
        let patch = json!({"metadata": {"annotations": annotations}});
        let Kube::<Lease>(lease) = self.cluster.patch(&self.path, Patch::Merge, &patch).await?;
        self.renewed = lease.renewed;
        self.is_renewed().await
    }

    /// Waits for the next renewal, and returns whether one came.
    async fn is_renewed(&mut self) -> anyhow::Result<bool> {
        let began = Instant::now();
        while began.elapsed() < GUARD_SILENCE {
            let Some(Kube::<Lease>(lease)) = self.cluster.get(&self.path).await? else { break };
            if lease.renewed != self.renewed {
                self.renewed = lease.renewed;
                return Ok(true);
            }
            // A guard that resigned leaves no holder, and a standby would be quick to step in.
            if lease.holder.is_empty() && began.elapsed() > LEASE_DURATION / 3 {
                break;
            }
            sleep(POLL).await;
        }
        Ok(false)
    }
}

/// Records an operator's word that a waiting Fence's machine is off.
pub async fn attest(
    cluster: &Cluster,
    name: &str,
    machine: &str,
    reason: &str,
) -> anyhow::Result<Attestation> {
    ensure!(!reason.trim().is_empty(), "--reason must say how you know that the machine is off");
    let path = Collection::FENCES.object(name);
    let fence: Option<Fence> = cluster.get(&path).await?;
    let fence =
        fence.with_context(|| format!("there is no Fence {name:?}: see `kubectl get fences`"))?;
    ensure!(fence.is_open(), "Fence {name} is finished ({})", fence.status.phase);
    let Some(known) = &fence.status.machine else {
        bail!("no guard has taken up Fence {name} yet")
    };
    ensure!(known.as_str() == machine, "Fence {name} is about machine {known}, not {machine:?}");
    ensure!(
        fence.status.waiting.as_ref().is_none_or(|w| w.reason != WaitReason::MachineRunning),
        "the provider says that machine {known} is running, and no attestation overrules that"
    );
    let attestation = Attestation {
        machine: MachineId::new(machine),
        reason: reason.trim().to_owned(),
        by: cluster.whoami().await?.username,
        at: Timestamp::now(),
    };
    let patch =
        json!({"metadata": {"uid": fence.metadata.uid}, "spec": {"attestation": attestation}});
    cluster.patch::<Fence>(&path, Patch::Merge, &patch).await?;
    Ok(attestation)
}

/// Asks the guard, in whatever mode, to recover `node`. Returns its Fence once the volumes have
/// moved or the guard has said why not, and `None` if no guard is running.
pub async fn request_recovery(cluster: &Cluster, node: &str) -> anyhow::Result<Option<Fence>> {
    let Some(mut guard) = GuardLease::find(cluster, None).await? else { return Ok(None) };
    if !guard.is_renewed().await? {
        return Ok(None);
    }
    let request = Request { by: cluster.whoami().await?.username, at: Timestamp::now() };
    let asked_at = request.at;
    let mut fences =
        open_fences(cluster).await?.into_iter().filter(|fence| fence.spec.node == node);
    let mut fence: Fence = match fences.next() {
        Some(Fence { metadata, .. }) => {
            let patch = json!({"metadata": {"uid": metadata.uid}, "spec": {"request": request}});
            cluster.patch(&Collection::FENCES.object(&metadata.name), Patch::Merge, &patch).await?
        }
        None => {
            let spec =
                FenceSpec { node: node.to_owned(), request: Some(request), ..Default::default() };
            let mut fence = Fence { spec, ..Fence::default() };
            fence.metadata.generate_name =
                format!("{}-", node.get(..50).unwrap_or(node).replace('.', "-"));
            cluster.create(&Collection::FENCES, &fence.to_object()).await?
        }
    };
    let (path, began) = (Collection::FENCES.object(&fence.metadata.name), Instant::now());
    while !is_answer(&fence, asked_at) && began.elapsed() < LONGEST_MOVE {
        sleep(POLL).await;
        fence = cluster.get(&path).await?.context("the Fence was deleted")?;
    }
    let live = cluster.update(&path, &|live| withdraw(live, asked_at)).await?;
    Ok(Some(live.map_or(Ok(fence), Fence::deserialize)?))
}

/// A refused request must not stay behind, and let an observing guard act some other day. One that
/// it has begun to act on must stay, or it would let go in the middle of the move.
fn withdraw(live: &Value, asked_at: Timestamp) -> Option<Value> {
    let fence = Fence::deserialize(live).ok()?;
    let is_ours = fence.spec.request.as_ref().is_some_and(|request| request.at == asked_at);
    let is_refused = fence.is_open() && !fence.status.phase.has_acted();
    (is_ours && is_refused).then(|| json!({"spec": {"request": null}}))
}

fn is_answer(fence: &Fence, asked_at: Timestamp) -> bool {
    let passes = |reason| matches!(reason, WaitReason::DisksAttached | WaitReason::Heartbeat);
    let is_held_up = fence.status.waiting.as_ref().is_some_and(|waiting| !passes(waiting.reason));
    !fence.is_open() || (fence.status.answered_request == Some(asked_at) && is_held_up)
}

/// The oldest first, as the guard takes them.
async fn open_fences(cluster: &Cluster) -> anyhow::Result<Vec<Fence>> {
    let mut fences: Vec<Fence> = match cluster.list(&Collection::FENCES).await {
        Err(error) if error.is_not_found() => Vec::new(),
        listed => listed?,
    };
    fences.retain(Fence::is_open);
    fences.sort_by_key(|fence| (fence.metadata.creation_timestamp, fence.metadata.name.clone()));
    Ok(fences)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_refused_request_is_withdrawn() {
        let (ours, theirs) = ("2026-01-01T00:00:00.123456789Z", "2026-01-01T00:00:01Z");
        for (phase, at, expected) in [
            ("Waiting", ours, true),
            ("Observed", ours, true),
            ("Waiting", theirs, false),
            ("Moving", ours, false),
            ("Cancelled", ours, false),
        ] {
            let live = json!({
                "kind": "Fence",
                "spec": {"request": {"by": "ann", "at": at}}, "status": {"phase": phase},
            });
            assert_eq!(withdraw(&live, ours.parse().unwrap()).is_some(), expected, "{phase} {at}");
        }
    }
}
