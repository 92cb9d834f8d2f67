//! Objects as the API sends them, into the store's tables.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use unmoor_api::convert::{FromKube, Kube};
use unmoor_api::fence::Fence;
use unmoor_model::objects::{
    Attachment, Labels, Lease, Machine, Meta, Node, Pod, Volume, VolumeSource,
};
use unmoor_model::power::MachineId;
use unmoor_model::proof::Moment;
use unmoor_plan::failover::Attached;
use unmoor_plan::machine::hook_owner;
use unmoor_providers::{NodeIdentity, Result as ProviderResult};

use super::table::Stamp;
use super::{Disk, Resident, Source, Store};
use crate::machines::{Flavour, NAMESPACE_ANNOTATION, node_of};

const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Node,
    Lease,
    Pod,
    Volume,
    Attachment,
    /// Only those labelled `unmoor.io/ignore` are listed.
    IgnoredNamespace,
    Fence,
    Machine(Flavour),
}

/// The provider's way from a node to its machine.
pub type Identify<'a> = &'a dyn Fn(NodeIdentity) -> ProviderResult<MachineId>;

/// Runs the same method on the table of any kind.
macro_rules! on_table {
    ($store:ident, $kind:expr, $($call:tt)*) => {
        match $kind {
            Kind::Node => $store.nodes.$($call)*,
            Kind::Lease => $store.leases.$($call)*,
            Kind::Pod => $store.pods.$($call)*,
            Kind::Volume => $store.volumes.$($call)*,
            Kind::Attachment => $store.attachments.$($call)*,
            Kind::IgnoredNamespace => $store.ignored_namespaces.$($call)*,
            Kind::Fence => $store.fences.$($call)*,
            Kind::Machine(flavour) => $store.machines[flavour as usize].$($call)*,
        }
    };
}

impl Store {
    pub fn begin_list(&mut self, kind: Kind) {
        on_table!(self, kind, begin_list());
    }

    pub fn end_list(&mut self, kind: Kind) {
        on_table!(self, kind, end_list());
    }

    /// Drops one of `node`'s objects that a request found gone.
    pub fn forget(&mut self, kind: Kind, node: &str, uid: &str) {
        on_table!(self, kind, remove(node, uid));
    }

    pub fn take_in(
        &mut self,
        kind: Kind,
        json: &str,
        source: Source,
        identify: Identify,
        now: Moment,
    ) -> serde_json::Result<()> {
        match kind {
            Kind::Node => self.put_node(read(json)?, source, identify, now),
            Kind::Lease => self.put_lease(&read(json)?, source, now),
            Kind::Pod => self.put_pod(read(json)?, source),
            Kind::Volume => self.put_volume(read(json)?, source),
            Kind::Attachment => self.put_attachment(read(json)?, source),
            Kind::Fence => self.put_fence(serde_json::from_str(json)?, source, now),
            Kind::Machine(flavour) => self.put_machine(flavour, read(json)?, source, identify, now),
            Kind::IgnoredNamespace => {
                let meta: Meta = read(json)?;
                self.ignored_namespaces.put(&meta.name, stamp(&meta, source), Some(()));
            }
        }
        Ok(())
    }

    fn put_node(&mut self, mut node: Node, source: Source, identify: Identify, now: Moment) {
        (node.volumes_in_use, node.volumes_attached) = (Vec::new(), Vec::new());
        let (meta, provider_id) = (identity(&node.meta), node.provider_id.clone());
        let machine = machine_behind(&meta.name, &provider_id, &node.meta.annotations, identify);
        let is_known = self.nodes.get(&meta.name).is_some_and(|old| old.provider_id == provider_id);
        if !self.nodes.put(&meta.name, stamp(&meta, source), Some(node)) {
            return;
        }
        if let (Err(error), false) = (&machine, is_known || provider_id.is_empty()) {
            tracing::error!(node = meta.name, %error, "this node's volumes cannot be moved");
        }
        let pulse = self.pulse(&meta.name, now);
        pulse.was_found &= pulse.provider_id == provider_id;
        (pulse.machine, pulse.provider_id) = (machine.ok(), provider_id);
    }

    fn put_lease(&mut self, lease: &Lease, source: Source, now: Moment) {
        if self.leases.put(&lease.meta.name, stamp(&lease.meta, source), Some(())) {
            self.hear(lease, now);
        }
    }

    /// Takes in a Lease that was read live. Whatever the watch has said, this is what counts.
    pub fn hear_live(&mut self, lease: &Lease, now: Moment) {
        self.leases.put(&lease.meta.name, stamp(&lease.meta, Source::Reply), Some(()));
        self.hear(lease, now);
    }

    fn hear(&mut self, lease: &Lease, now: Moment) {
        let pulse = self.pulse(&lease.meta.name, now);
        pulse.seen_down &= pulse.heartbeat.renewed() == lease.renewed;
        pulse.heartbeat.observe(lease.renewed, lease.duration_seconds, now);
    }

    fn put_pod(&mut self, pod: Pod, source: Source) {
        let deleting = pod.meta.deleted.is_some();
        // A finished pod holds no volume, but one that waits for its kubelet still holds its name.
        let waits_for_kubelet = deleting && pod.meta.deletion_grace_seconds != Some(0);
        let matters = !pod.claims.is_empty() && (!pod.is_terminal() || waits_for_kubelet);
        let resident = matters.then(|| Resident {
            namespace: pod.meta.namespace.as_str().into(),
            name: pod.meta.name.as_str().into(),
            controller: pod.meta.controller.as_ref().map(|owner| owner.kind.as_str().into()),
            claims: pod.claims.iter().map(|claim| claim.as_str().into()).collect(),
            placement: pod.placement.map(|placement| intern(&mut self.placements, *placement)),
            // With no grace the API server would remove the pod at once, which is the force.
            grace_seconds: pod.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).max(1).unsigned_abs(),
            deleting,
            ignored: pod.meta.is_ignored(),
        });
        self.pods.put(&pod.node, stamp(&pod.meta, source), resident);
    }

    fn put_volume(&mut self, volume: Volume, source: Source) {
        // A retained volume still names its old claim, whose name may have been taken again.
        let is_free = matches!(volume.phase.as_str(), "Available" | "Released" | "Failed");
        let bound = volume.claim.as_ref().filter(|_| !is_free);
        let claim: Option<Box<str>> = bound.map(|c| format!("{}/{}", c.namespace, c.name).into());
        if let (Some(claim), true) = (&claim, source != Source::Deletion) {
            self.claims.insert(claim.clone(), volume.meta.name.as_str().into());
        }
        let disk = Disk {
            handle: match &volume.source {
                VolumeSource::Csi { handle, .. } => handle.as_str().into(),
                VolumeSource::Local | VolumeSource::Other => Box::default(),
            },
            claim,
            local: volume.source == VolumeSource::Local,
            shared: volume.is_shared(),
            affinity: volume.node_affinity.map(|affinity| intern(&mut self.affinities, affinity)),
        };
        self.volumes.put(&volume.meta.name, stamp(&volume.meta, source), Some(disk));
    }

    fn put_attachment(&mut self, attachment: Attachment, source: Source) {
        let Attachment { meta, node, volume, .. } = attachment;
        // An inline volume cannot be matched with its pod, so it is never taken for an orphan.
        let attached = (!volume.is_empty()).then(|| Attached {
            name: meta.name.clone(),
            volume,
            deleting: meta.deleted.is_some(),
            ..Attached::default()
        });
        self.attachments.put(&node, stamp(&meta, source), attached);
    }

    pub fn put_fence(&mut self, fence: Fence, source: Source, now: Moment) {
        let (node, meta) = (fence.spec.node.clone(), fence.metadata.clone());
        self.pulse(&node, now);
        let stamp = Stamp { uid: &meta.uid, version: &meta.resource_version, source };
        self.fences.put(&node, stamp, Some(fence));
    }

    fn put_machine(
        &mut self,
        flavour: Flavour,
        mut machine: Machine,
        source: Source,
        identify: Identify,
        now: Moment,
    ) {
        machine.conditions.iter_mut().for_each(|condition| condition.message = String::new());
        let meta = identity(&machine.meta);
        let node = node_of(&machine).to_owned();
        if node != meta.name {
            self.machines[flavour as usize].remove(&meta.name, &meta.uid);
        }
        if hook_owner(&machine) == Some(&self.owner) && !self.nodes.has(&node) {
            let annotations =
                [(NAMESPACE_ANNOTATION, &machine.meta.namespace)].into_iter().collect();
            let id = machine_behind(&node, &machine.provider_id, &annotations, identify).ok();
            let pulse = self.pulse(&node, now);
            if pulse.machine.is_none() && id.is_some() {
                (pulse.machine, pulse.provider_id) = (id, machine.provider_id.clone());
            }
        }
        self.machines[flavour as usize].put(&node, stamp(&meta, source), Some(machine));
    }
}

fn read<T: FromKube>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).map(|Kube(fact)| fact)
}

fn stamp(meta: &Meta, source: Source) -> Stamp<'_> {
    Stamp { uid: &meta.uid, version: &meta.resource_version, source }
}

/// Just enough of `meta` to file an object that is about to be moved.
fn identity(meta: &Meta) -> Meta {
    let (name, uid) = (meta.name.clone(), meta.uid.clone());
    Meta { name, uid, resource_version: meta.resource_version.clone(), ..Meta::default() }
}

fn machine_behind(
    name: &str,
    provider_id: &str,
    annotations: &Labels,
    identify: Identify,
) -> ProviderResult<MachineId> {
    let annotations = annotations.0.iter().cloned().collect();
    let provider_id = Some(provider_id).filter(|id| !id.is_empty());
    identify(NodeIdentity { name, provider_id, annotations: &annotations })
}

/// Thousands of pods and volumes have the same few constraints.
fn intern<T: Eq + Hash>(known: &mut HashSet<Arc<T>>, value: T) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let value = Arc::new(value);
        known.insert(value.clone());
        value
    })
}
