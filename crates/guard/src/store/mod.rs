//! The guard's picture of the cluster: only the fields that plans use, indexed by node.

mod census;
mod intake;
mod table;
mod view;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use census::Census;
pub use intake::Kind;
pub use table::Source;
use table::Table;
use unmoor_api::fence::Fence;
use unmoor_model::objects::{Machine, Node, NodeSelector, Placement};
use unmoor_model::power::MachineId;
use unmoor_model::proof::{Heartbeat, Moment};
use unmoor_plan::failover::Attached;

use crate::lease::{Audit, Orders};
use crate::machines::Flavour;

#[derive(Default)]
pub struct Store {
    nodes: Table<Node>,
    /// Only the Leases' versions: what they say goes into `pulses`.
    leases: Table<()>,
    /// By node. It outlives the Node for as long as anything still names it.
    pulses: HashMap<String, Pulse>,
    /// By node, and only those with claims.
    pods: Table<Resident>,
    attachments: Table<Attached>,
    fences: Table<Fence>,
    /// By node, for each [`Flavour`]. In a management cluster, other clusters' are among them.
    machines: [Table<Machine>; 2],
    volumes: Table<Disk>,
    /// `namespace/claim` to the name of its volume.
    claims: HashMap<Box<str>, Box<str>>,
    ignored_namespaces: Table<()>,
    placements: HashSet<Arc<Placement>>,
    affinities: HashSet<Arc<NodeSelector>>,
    /// Whether a healthy node takes such a pod and such volumes, as of the latest census.
    placeable: HashMap<Constraints, bool>,
    census: Census,
    /// Nodes whose power-off is being stored, which count toward the limit already.
    pub stopping: HashSet<String>,
    /// The value of this cluster's hooks.
    pub owner: String,
    pub orders: Orders,
    pub audit: Audit,
    pub leads_until: Option<Moment>,
}

type Constraints = (Option<Arc<Placement>>, Vec<Arc<NodeSelector>>);

struct Pulse {
    heartbeat: Heartbeat,
    /// `None` where the provider knows no machine for the node.
    machine: Option<MachineId>,
    provider_id: String,
    /// The provider has called the machine down, or on its way, since the last heartbeat.
    seen_down: bool,
    /// The provider has shown this machine at some time.
    was_found: bool,
}

/// A pod, cut down further: at 150,000 of them every field counts.
struct Resident {
    namespace: Box<str>,
    name: Box<str>,
    controller: Option<Box<str>>,
    claims: Box<[Box<str>]>,
    placement: Option<Arc<Placement>>,
    grace_seconds: u64,
    deleting: bool,
    ignored: bool,
}

/// A PersistentVolume.
struct Disk {
    handle: Box<str>,
    /// `namespace/claim`, while it is bound.
    claim: Option<Box<str>>,
    affinity: Option<Arc<NodeSelector>>,
    local: bool,
    shared: bool,
}

impl Store {
    fn pulse(&mut self, node: &str, now: Moment) -> &mut Pulse {
        self.pulses.entry(node.to_owned()).or_insert_with(|| Pulse {
            heartbeat: Heartbeat::unheard(now),
            machine: None,
            provider_id: String::new(),
            seen_down: false,
            was_found: false,
        })
    }

    pub fn heartbeat(&self, node: &str) -> Option<Heartbeat> {
        self.pulses.get(node).map(|pulse| pulse.heartbeat)
    }

    pub fn leads(&self, now: Moment) -> bool {
        self.leads_until.is_some_and(|until| now < until)
    }

    pub fn fences(&self) -> impl Iterator<Item = &Fence> {
        self.fences.iter().map(|(_, fence)| fence)
    }

    /// Each Node, and its machine if the provider knows one.
    pub fn nodes(&self) -> impl Iterator<Item = (&Node, Option<&MachineId>)> {
        self.nodes.iter().map(|(name, node)| (node, self.machine_id(name)))
    }

    pub fn machine_id(&self, node: &str) -> Option<&MachineId> {
        self.pulses.get(node)?.machine.as_ref()
    }

    pub fn is_ignored(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.meta.is_ignored())
    }

    /// This cluster's Machines, with their nodes' names.
    pub fn machines(&self) -> impl Iterator<Item = (&str, Flavour, &Machine)> {
        let all = Flavour::ALL.into_iter().flat_map(|flavour| {
            self.machines[flavour as usize].iter().map(move |(node, found)| (node, flavour, found))
        });
        all.filter(|(node, _, machine)| self.is_ours(node, machine))
    }

    /// The Machine behind the node.
    pub fn machine_of(&self, node: &str) -> Option<(Flavour, &Machine)> {
        Flavour::ALL.into_iter().find_map(|flavour| {
            let rows = self.machines[flavour as usize].rows(node).map(|(_, machine)| machine);
            let ours = rows.filter(|machine| self.is_behind(node, machine));
            ours.max_by_key(|machine| machine.meta.deleted.is_some()).map(|found| (flavour, found))
        })
    }

    /// An old Machine may still name a node that its replacement has taken over. Its deletion
    /// must neither stop the new machine nor be judged by the new machine's disks.
    fn is_behind(&self, node: &str, machine: &Machine) -> bool {
        let current = self.pulses.get(node).map_or("", |pulse| &pulse.provider_id);
        let are_known = !current.is_empty() && !machine.provider_id.is_empty();
        let is_replaced = are_known && !current.eq_ignore_ascii_case(&machine.provider_id);
        self.is_ours(node, machine) && !is_replaced
    }

    fn is_ours(&self, node: &str, machine: &Machine) -> bool {
        let annotations = self.nodes.get(node).map(|node| &node.meta.annotations);
        let namespace = annotations.and_then(|all| all.get(crate::machines::NAMESPACE_ANNOTATION));
        let is_our_node = !machine.provider_id.is_empty()
            && namespace.is_none_or(|namespace| namespace == machine.meta.namespace)
            && self
                .pulses
                .get(node)
                .is_some_and(|pulse| pulse.provider_id.eq_ignore_ascii_case(&machine.provider_id));
        is_our_node || unmoor_plan::machine::hook_owner(machine) == Some(&self.owner)
    }

    /// Every volume's name and handle.
    pub fn handles(&self) -> impl Iterator<Item = (&str, &str)> {
        self.volumes.iter().map(|(name, disk)| (name, &*disk.handle))
    }

    /// The name and handle of each volume that is attached to `node`.
    pub fn handles_on(&self, node: &str) -> impl Iterator<Item = (&str, &str)> + use<'_> {
        self.attachments.rows(node).filter_map(|(_, attached)| {
            Some((attached.volume.as_str(), &*self.volumes.get(&attached.volume)?.handle))
        })
    }

    /// Drops what nothing refers to any more.
    pub fn tidy(&mut self) {
        self.placeable.clear();
        self.placements.retain(|placement| Arc::strong_count(placement) > 1);
        self.affinities.retain(|affinity| Arc::strong_count(affinity) > 1);
        self.claims.retain(|_, volume| self.volumes.has(volume));
        self.pulses.retain(|node, _| {
            self.nodes.has(node)
                || self.leases.has(node)
                || self.pods.has(node)
                || self.attachments.has(node)
                || self.fences.has(node)
                || self.machines.iter().any(|machines| machines.has(node))
        });
    }
}

#[cfg(test)]
mod tests;
