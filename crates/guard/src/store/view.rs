//! One node's view, for the planner.

use unmoor_model::objects::Node;
use unmoor_model::proof::{Heartbeat, Moment};
use unmoor_plan::failover::{Attached, ClusterView, Now, OwnTaint, Tenant, View};
use unmoor_plan::machine::Deletion;

use super::{Constraints, Disk, Resident, Store};

impl Store {
    pub fn view(&mut self, name: &str, now: Now) -> View {
        let residents = self.pods.rows(name).map(|(uid, pod)| self.tenant(uid, pod));
        let residents: Vec<_> = residents.collect();
        let tenants = residents.into_iter().map(|(tenant, constraints)| Tenant {
            placeable: constraints.is_some_and(|needs| self.is_placeable(name, needs, now.moment)),
            ..tenant
        });
        View {
            tenants: tenants.collect(),
            name: name.to_owned(),
            node: self.nodes.get(name).cloned(),
            machine: self.machine_id(name).cloned(),
            was_found: self.pulses.get(name).is_some_and(|pulse| pulse.was_found),
            heartbeat: self.heartbeat(name).unwrap_or(Heartbeat::unheard(now.moment)),
            attachments: self.attachments.rows(name).map(|row| self.attached(row)).collect(),
            fences: self.fences.rows(name).map(|(_, fence)| fence.clone()).collect(),
            deletion: self.machine_of(name).and_then(|(_, machine)| Deletion::of(machine)),
            cluster: self.cluster_view(name, now),
        }
    }

    /// The pod, and what a node must meet to take it. `None` if no other node can.
    fn tenant(&self, uid: &str, pod: &Resident) -> (Tenant, Option<Constraints>) {
        let bound = pod.claims.iter().filter_map(|claim| self.volume_of(&pod.namespace, claim));
        let (volumes, disks): (Vec<_>, Vec<_>) = bound.unzip();
        let is_mobile = disks.len() == pod.claims.len() && disks.iter().all(|disk| !disk.local);
        let affinities = disks.iter().filter_map(|disk| disk.affinity.clone()).collect();
        let tenant = Tenant {
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            uid: uid.to_owned(),
            grace_seconds: pod.grace_seconds,
            deleting: pod.deleting,
            controller: pod.controller.as_deref().map(str::to_owned),
            ignored: pod.ignored || self.ignored_namespaces.has(&pod.namespace),
            placeable: false,
            volumes,
        };
        (tenant, is_mobile.then(|| (pod.placement.clone(), affinities)))
    }

    fn volume_of(&self, namespace: &str, claim: &str) -> Option<(String, &Disk)> {
        let claim = format!("{namespace}/{claim}");
        let name = self.claims.get(claim.as_str())?;
        let disk = self.volumes.get(name).filter(|disk| disk.claim.as_deref() == Some(&claim))?;
        Some((name.to_string(), disk))
    }

    fn attached(&self, (uid, attached): (&str, &Attached)) -> Attached {
        let disk = self.volumes.get(&attached.volume);
        let namespace = disk.and_then(|disk| disk.claim.as_ref()?.split('/').next());
        Attached {
            uid: uid.to_owned(),
            shared: disk.is_some_and(|disk| disk.shared),
            ignored: namespace.is_some_and(|namespace| self.ignored_namespaces.has(namespace)),
            ..attached.clone()
        }
    }

    fn is_placeable(&mut self, from: &str, needs: Constraints, now: Moment) -> bool {
        // A late node is no one's destination, so all late nodes can share their answers.
        let is_shared = self.heartbeat(from).is_some_and(|heartbeat| heartbeat.is_late(now));
        if let Some(known) = self.placeable.get(&needs).filter(|_| is_shared) {
            return *known;
        }
        let (placement, affinities) = &needs;
        let found = self.nodes.iter().any(|(name, node)| {
            name != from
                && affinities.iter().all(|affinity| affinity.matches(node))
                && placement.as_ref().is_none_or(|placement| placement.admits(node))
                && self.is_healthy(node, now)
        });
        if is_shared {
            self.placeable.insert(needs, found);
        }
        found
    }

    fn is_healthy(&self, node: &Node, now: Moment) -> bool {
        let pulse = self.pulses.get(&node.meta.name);
        let is_alive = pulse.is_some_and(|pulse| !pulse.seen_down && !pulse.heartbeat.is_late(now));
        is_alive && node.is_ready() && !node.unschedulable && !OwnTaint::Fenced.is_on(node)
    }

    fn cluster_view(&self, name: &str, now: Now) -> ClusterView {
        let stopped = self.census.stopped.iter().filter(|node| !self.stopping.contains(*node));
        ClusterView {
            mass_outage: self.census.mass_outage,
            in_touch_for: self.census.in_touch_for(now.moment),
            calm_for: self.census.calm_for(now.moment),
            paused: self.orders.is_paused(now.wall),
            released: self.orders.released,
            open_fences: self.census.open_fences,
            powered_off: stopped.chain(&self.stopping).filter(|node| *node != name).count(),
        }
    }
}
