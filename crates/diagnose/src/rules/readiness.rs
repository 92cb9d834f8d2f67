//! What would spoil a failover or lose a disk later, noted while all is still well.

use std::collections::{BTreeMap, BTreeSet};

use unmoor_model::evidence::{Kind, Seen};
use unmoor_model::objects::{Lease, Node, Pod};

use crate::NoteKind;
use crate::cases::{Cases, brief};
use crate::remedy::list;
use crate::world::World;

const GUARD_LEASE: &str = "unmoor-guard";
/// A guard renews its Lease every few seconds.
const GUARD_SILENCE: jiff::SignedDuration = jiff::SignedDuration::from_mins(2);

pub fn run(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let guard = world.facts.leases.iter().find(|lease| lease.meta.name == GUARD_LEASE);
    let mut risks = Vec::new();
    if world.facts.whole_cluster && world.objects.attachments.iter().next().is_some() {
        risks.extend(guard_risks(world, guard));
        risks.extend(remediators(world));
        risks.extend(nowhere_to_go(world));
    }
    risks.extend(deleted_with_machine(world, guard));
    for fence in world.facts.fences.iter().filter(|fence| fence.open && !fence.waiting.is_empty()) {
        if cases.get(crate::Fault::DeadNodeHoldsVolume, &fence.node).is_none() {
            cases.note(
                NoteKind::Unclear,
                format!("Fence {} of node {} waits: {}", fence.name, fence.node, fence.waiting),
            );
        }
    }
    for seen in &world.facts.reports {
        for problem in &seen.report.problems {
            cases.note(
                NoteKind::Input,
                format!("The agent on {} could not see everything: {problem}", seen.node),
            );
        }
    }
    risks.into_iter().for_each(|text| cases.note(NoteKind::Risk, text));
}

fn published<'w>(guard: Option<&'w Seen<Lease>>, key: &str) -> Option<&'w str> {
    guard?.fact.meta.annotations.get(key).filter(|value| !value.is_empty())
}

fn guard_risks(world: &World<'_>, guard: Option<&Seen<Lease>>) -> Vec<String> {
    let Some(lease) = guard else {
        return vec!["No unmoor guard was found. If a machine dies, its volumes stay on it until someone steps in.".into()];
    };
    let mut risks = Vec::new();
    match lease.renewed.map(|time| world.age(time)) {
        Some(age) if age > GUARD_SILENCE => risks.push(format!("The guard has not renewed its Lease for {}, so nothing would move volumes off a dead machine.", brief(age))),
        _ if published(guard, "unmoor.io/mode") == Some("observe") => {
            risks.push("The guard only observes. After a machine dies, `unmoor fix --apply` has it move the volumes; `--mode recover` does so unasked.".into());
        }
        _ => {}
    }
    let pause = published(guard, "unmoor.io/paused-until")
        .and_then(|time| time.parse::<jiff::Timestamp>().ok());
    if let Some(until) = pause.filter(|until| *until > world.now) {
        risks.push(format!(
            "The guard is paused, and opens no Fence until {until}. `unmoor pause --end` ends that."
        ));
    }
    if published(guard, "unmoor.io/released").is_some() {
        risks
            .push("The guard was released by `unmoor release --all`, and protects nothing.".into());
    }
    if let Some(trouble) = published(guard, "unmoor.io/provider-trouble") {
        risks.push(format!(
            "The guard cannot get proof from its provider, so a failover would wait: {trouble}"
        ));
    }
    if let Some(nodes) = published(guard, "unmoor.io/unmatched-nodes") {
        risks.push(format!("The guard's provider has no machine for {}. Without one there is no proof and no failover: check spec.providerID.", list("node", nodes.split(','), "")));
    }
    risks
}

fn remediators(world: &World<'_>) -> Vec<String> {
    let describe = |it: &Seen<unmoor_model::evidence::Remediator>| {
        let when =
            it.timeout.map(|timeout| format!(" after {}", brief(timeout))).unwrap_or_default();
        let effect = if it.kind.starts_with("Machine") {
            "deletes an unready node's machine"
        } else {
            "reboots or replaces an unready node"
        };
        format!(
            "{} {} {effect}{when}. A failover must finish by then, and the guard does not power off a machine that another remediator is working on.",
            it.kind, it.name
        )
    };
    world.facts.remediators.iter().map(describe).collect()
}

/// Attached volumes whose pod no other node could take.
fn nowhere_to_go(world: &World<'_>) -> Option<String> {
    let spare: Vec<&Seen<Node>> =
        world.objects.nodes.iter().filter(|node| node.is_ready() && !node.unschedulable).collect();
    let fits = |pod: &Pod, node: &Node| {
        node.meta.name != pod.node
            && world
                .volumes_of(pod)
                .filter_map(|name| world.volume(name))
                .all(|volume| volume.reachable_from(node))
            && pod.placement.as_ref().is_none_or(|placement| placement.admits(node))
    };
    let movable = world.objects.pods.iter().filter(|pod| {
        pod.phase == "Running" && pod.meta.controller.is_some() && world.lists(Kind::Node, "")
    });
    let stranded = movable.filter(|pod| {
        world.volumes_of(pod).any(|volume| !world.attachments(volume).is_empty())
            && !spare.iter().any(|node| fits(pod, node))
    });
    let volumes: BTreeSet<&str> = stranded.flat_map(|pod| world.volumes_of(pod)).collect();
    (!volumes.is_empty()).then(|| format!("No second node could take {}: zone, taints or node selectors leave only the present one.", list("volume", volumes, "")))
}

/// The autoscaler that may delete a node's machine at any time, with no hook to hold it.
fn autoscaler(
    world: &World<'_>,
    node: &Node,
    has_cluster_autoscaler: bool,
) -> Option<&'static str> {
    let keys = node.meta.labels.iter().chain(node.meta.annotations.iter()).map(|(key, _)| key);
    if keys
        .chain(node.meta.finalizers.iter().map(String::as_str))
        .any(|key| key.starts_with("karpenter.sh/"))
    {
        return Some("Karpenter");
    }
    // Through a Machine, the cluster autoscaler does meet the hooks.
    let has_machine =
        world.objects.machines.iter().any(|machine| machine.node_name == node.meta.name);
    let is_exempt =
        node.meta.annotations.get("cluster-autoscaler.kubernetes.io/scale-down-disabled")
            == Some("true");
    let is_marked = node.taints.iter().any(|taint| taint.key.ends_with("ClusterAutoscaler"));
    ((has_cluster_autoscaler || is_marked) && !has_machine && !is_exempt)
        .then_some("the cluster autoscaler")
}

fn deleted_with_machine(world: &World<'_>, guard: Option<&Seen<Lease>>) -> Vec<String> {
    let mut doomed: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (node, volume) in published(guard, "unmoor.io/deleted-with-machine")
        .into_iter()
        .flat_map(|pairs| pairs.split(','))
        .filter_map(|pair| pair.split_once('/'))
    {
        doomed.entry(node).or_default().insert(volume);
    }
    // vSphere destroys a plain VMDK with its VM, and that much shows without asking the provider.
    for attachment in world
        .objects
        .attachments
        .iter()
        .filter(|it| it.attached && world.aliases.disk(&it.volume).handle.ends_with(".vmdk"))
    {
        doomed.entry(&attachment.node).or_default().insert(&attachment.volume);
    }
    let has_cluster_autoscaler = !doomed.is_empty()
        && world.objects.pods.iter().any(|pod| {
            pod.meta.name.contains("cluster-autoscaler") && !pod.meta.name.contains("operator")
        });
    let warn = |(node, volumes): (&str, BTreeSet<&str>)| {
        let autoscaler = autoscaler(world, world.node(node)?, has_cluster_autoscaler)?;
        let volumes = list("volume", volumes, "");
        Some(format!(
            "The platform deletes the disk of {volumes} along with the machine of node {node}, which {autoscaler} may delete with no hook to hold it. Set the disk to outlive its machine (on AWS, DeleteOnTermination=false)."
        ))
    };
    doomed.into_iter().filter_map(warn).collect()
}
