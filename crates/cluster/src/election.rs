//! Leader election on a Lease.
//!
//! A Lease is taken over when it has not changed for its duration by the contender's own clock, and
//! every write is conditional on the version just read. That makes two leaders rare, not
//! impossible: a leader can be frozen between checking and acting.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Cluster, Collection, Error, Patch};

pub const LEASE_DURATION: Duration = Duration::from_secs(10);
/// A leader that cannot renew stops this long before anyone may take over.
const MARGIN: Duration = Duration::from_secs(2);

pub struct Election {
    cluster: Cluster,
    leases: Collection,
    name: &'static str,
    identity: String,
    /// The holder and renewal time last read, and when they were first read.
    seen: Option<([Value; 2], Instant)>,
}

pub struct Round {
    /// Set if this process leads, and until when it may act without another round.
    pub leads_until: Option<Instant>,
    pub annotations: Value,
}

impl Election {
    pub fn new(cluster: &Cluster, namespace: &str, name: &'static str, identity: String) -> Self {
        let cluster = cluster.with_timeout(LEASE_DURATION / 3);
        Self { cluster, leases: Collection::LEASES.within(namespace), name, identity, seen: None }
    }

    /// Renews the Lease, or takes it if it is free. `annotate` maps the Lease's annotations to a
    /// merge patch of them, which only a leader applies.
    pub async fn round(
        &mut self,
        annotate: &(dyn Fn(&Value) -> Value + Sync),
    ) -> Result<Round, Error> {
        let began = Instant::now();
        let path = self.leases.object(self.name);
        let mut lease = match self.cluster.get::<Value>(&path).await? {
            Some(lease) => lease,
            None => {
                self.cluster.create(&self.leases, &json!({"metadata": {"name": self.name}})).await?
            }
        };
        let is_ours = self.may_take(&lease["spec"]);
        if is_ours {
            let patch = json!({
                "metadata": {
                    "resourceVersion": lease["metadata"]["resourceVersion"],
                    "annotations": annotate(&lease["metadata"]["annotations"]),
                },
                "spec": self.claim(&lease["spec"]),
            });
            lease = self.cluster.patch(&path, Patch::Merge, &patch).await?;
        }
        Ok(Round {
            leads_until: is_ours.then(|| began + LEASE_DURATION - MARGIN),
            annotations: lease["metadata"]["annotations"].take(),
        })
    }

    /// Frees the Lease, so that a standby need not wait for it to run out.
    pub async fn resign(&self) -> Result<(), Error> {
        let free = |lease: &Value| {
            let is_ours = lease["spec"]["holderIdentity"] == self.identity;
            is_ours.then(|| json!({"spec": {"holderIdentity": null}}))
        };
        self.cluster.update(&self.leases.object(self.name), &free).await.map(drop)
    }

    fn may_take(&mut self, spec: &Value) -> bool {
        let record = [spec["holderIdentity"].clone(), spec["renewTime"].clone()];
        let since = match self.seen.take() {
            Some((seen, since)) if seen == record => since,
            _ => Instant::now(),
        };
        self.seen = Some((record, since));
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        holder.is_empty() || holder == self.identity || since.elapsed() >= LEASE_DURATION
    }

    fn claim(&self, spec: &Value) -> Value {
        let now = format!("{:.6}", Timestamp::now());
        if spec["holderIdentity"] == self.identity {
            return json!({"renewTime": now});
        }
        json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1),
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lease_runs_out_by_the_contenders_own_clock() {
        let config = kube::Config::new(http::Uri::from_static("http://127.0.0.1:0"));
        let cluster = Cluster::new(config, None).unwrap();
        let mut election = Election::new(&cluster, "ns", "lock", "me".into());
        let held = |renewed| json!({"holderIdentity": "other", "renewTime": renewed});

        assert!(!election.may_take(&held("1970-01-01T00:00:00Z")), "its clock may be wrong");
        advance(LEASE_DURATION - MARGIN).await;
        assert!(!election.may_take(&held("2999-01-01T00:00:00Z")));
        advance(LEASE_DURATION - MARGIN).await;
        assert!(!election.may_take(&held("2999-01-01T00:00:00Z")), "it renewed since");
        advance(MARGIN).await;
        assert!(election.may_take(&held("2999-01-01T00:00:00Z")));
        assert!(election.may_take(&json!({})));
        assert!(election.may_take(&json!({"holderIdentity": "me"})));
    }
}
