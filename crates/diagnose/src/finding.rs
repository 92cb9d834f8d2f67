//! A finished finding: a case, with everything that it concerns and what to do about it.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use unmoor_model::evidence::{Sign, VolumeStep};
use unmoor_model::fault::Fault;

use crate::cases::{Case, Evidence, insert};
use crate::page::{Block, Page};
use crate::remedy::Blanks;
use crate::severity::Severity;
use crate::tree::{self, Branch};
use crate::world::{MountKind, PodId, World, known, same_and_known};

/// More lines of evidence than this add nothing.
const MAX_EVIDENCE: usize = 12;
/// A fault of one pod names no more of the pods that wait for the same claim or volume. Each of
/// thousands of such findings would otherwise list them all.
const MAX_WAITING: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The same in every run, for as long as the cause stays.
    pub id: String,
    pub fault: Fault,
    pub severity: Severity,
    pub summary: String,
    pub subjects: Vec<Subject>,
    pub evidence: Vec<Evidence>,
    /// `steps` as plain text, with the commands indented.
    pub remedy: String,
    /// The tempting step that loses data.
    pub avoid: String,
    /// Commands whose output would make it sure.
    pub missing: Vec<String>,
    #[serde(skip)]
    pub steps: Vec<Block>,
    #[serde(skip)]
    pub tree: Vec<Branch>,
}

/// A part that is unknown, or that the kind does not have, is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Subject {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Finding {
    pub(crate) fn of<'w>(mut case: Case<'w>, world: &World<'w>) -> Self {
        // The sentence and the commands name what is at fault; the subjects add all that it affects.
        follow_down(&mut case, world);
        let blanks = Blanks::of(&case, world);
        let summary = unbroken(&blanks.sentence(case.cause));
        follow_up(&mut case, world);
        let blanks = blanks.or(Blanks::of(&case, world));

        let doomed = case
            .claims
            .iter()
            .find(|claim| world.claim(**claim).is_some_and(|claim| claim.meta.deleted.is_some()));
        if let Some((_, claim)) = doomed.filter(|_| case.fault != Fault::DeleteBlocked) {
            case.plans.insert(0, format!("Claim {claim} is being deleted, and its disk may go with its last pod. If the data is wanted, set the volume's reclaim policy to Retain first."));
        }

        let page = Page::of(case.fault);
        let mut steps: Vec<Block> = case
            .plans
            .iter()
            .take(MAX_EVIDENCE)
            .map(|plan| Block::Plan(blanks.text(&unbroken(plan))))
            .collect();
        let on_node =
            page.node_remedy.iter().filter(|_| case.step.is_none_or(VolumeStep::is_on_node));
        for block in page.remedy.iter().chain(on_node).cloned() {
            match block {
                Block::Command(command) => {
                    steps.extend(blanks.commands(&command).into_iter().map(Block::Command))
                }
                Block::Text(text) => steps.push(Block::Text(blanks.text(&text))),
                plan => steps.push(plan),
            }
        }
        let lines = steps.iter().map(|block| match block {
            Block::Text(text) | Block::Plan(text) => text.clone(),
            Block::Command(command) => format!("    {command}"),
        });
        let wanted =
            page.to_be_sure.iter().filter(|command| !is_in_evidence(command, &case, world));
        let missing = wanted.flat_map(|command| blanks.commands(command)).collect();
        let mut cited = HashSet::new();
        case.evidence
            .retain(|item| cited.insert((item.source.clone(), item.line, item.text.clone())));
        case.evidence.truncate(MAX_EVIDENCE);
        Self {
            id: case.id(),
            fault: case.fault,
            severity: Severity::of(&case),
            summary,
            subjects: subjects(&case, world),
            remedy: lines.collect::<Vec<_>>().join("\n"),
            avoid: page.avoid.clone(),
            missing,
            steps,
            tree: tree::grow(&case, world),
            evidence: case.evidence,
        }
    }
}

/// A name or a reason from the evidence must not start a line, which could pass for a command.
fn unbroken(text: &str) -> String {
    text.replace(['\n', '\r'], " ")
}

/// From pods to their claims, volumes and nodes, where the rule named none of those.
fn follow_down<'w>(case: &mut Case<'w>, world: &World<'w>) {
    let mut seen = BTreeSet::new();
    case.pods =
        case.pods.iter().map(|pod| world.complete(*pod)).filter(|pod| seen.insert(*pod)).collect();
    let named_none = case.volumes.is_empty() && case.claims.is_empty();
    for id in case.pods.clone() {
        let pod = world.pod(id);
        if let Some(pod) = pod {
            case.node(&pod.fact.node);
        }
        let claims = pod
            .into_iter()
            .flat_map(|pod| world.claims_of(&pod.fact).map(|claim| (id.namespace, claim)));
        if let Some(only) = only_volume(case)
            && !world.is_persistent_volume(only)
        {
            // A teardown names the handle, and the pod's one volume gives it its name.
            let mounted = world
                .mounts
                .iter()
                .filter(|mount| mount.pod.is(id) && mount.place == MountKind::Publish)
                .filter_map(|mount| mount.volume);
            let own: BTreeSet<&str> =
                mounted.chain(pod.into_iter().flat_map(|pod| world.volumes_of(pod))).collect();
            case.volumes.extend(own.iter().filter(|volume| {
                own.len() == 1 && world.may_be_one_volume(Some(volume), Some(only))
            }));
        }
        if named_none {
            case.claims.extend(claims);
            let mounted = world
                .about_pod(id)
                .filter(|clue| !clue.has_diskless_path() && !clue.has(Sign::Diskless))
                .map(|clue| clue.volume);
            mounted.for_each(|volume| insert(&mut case.volumes, volume));
        } else if let ([claim], Some(volume)) = (&claims.collect::<Vec<_>>()[..], only_volume(case))
            && world.claim_of(volume).is_none()
            && world.volume_of(*claim).is_none()
        {
            case.claims.insert(*claim);
        }
    }
    case.volumes.extend(case.claims.iter().filter_map(|claim| world.volume_of(*claim)));
    for volume in case.volumes.clone() {
        if let Some(claim) = world.claim_of(volume) {
            case.claims.remove(&(None, claim.1));
            case.claims.insert(claim);
        }
        insert(&mut case.drivers, world.driver(volume));
    }
}

fn only_volume<'w>(case: &Case<'w>) -> Option<&'w str> {
    case.volumes.first().copied().filter(|_| case.volumes.len() == 1)
}

/// From volumes to the pods that use or wait for them, and the nodes that have them.
fn follow_up<'w>(case: &mut Case<'w>, world: &World<'w>) {
    let is_local = case.fault.is_local_to_pod() && !case.pods.is_empty();
    let most = if is_local { MAX_WAITING } else { usize::MAX };
    for claim in case.claims.clone() {
        let users = if is_local {
            world.pending_users_of_claim(claim)
        } else {
            world.users_of_claim(claim)
        };
        for &id in users.iter().take(most) {
            case.pod(id);
        }
    }
    for volume in case.volumes.clone() {
        for clue in world.waits_for(volume).take(most) {
            case.pod(clue.pod).node(clue.node);
        }
        if case.pods.is_empty() {
            let latest =
                world.about(volume).filter(|clue| clue.pod.is_known()).max_by_key(|clue| clue.last);
            let mounted = world
                .mounts
                .iter()
                .filter(|mount| mount.volume == Some(volume))
                .map(|mount| (mount.pod, mount.node));
            for (pod, node) in latest.map(|clue| (clue.pod, clue.node)).into_iter().chain(mounted) {
                case.pod(pod).node(node);
            }
        }
        for attachment in world.attachments(volume) {
            if !is_local || case.nodes.is_empty() || case.nodes.contains(&attachment.node.as_str())
            {
                case.attachments.insert(&attachment.fact.meta.name);
                case.node(&attachment.fact.node);
            }
        }
    }
    for pod in case.pods.clone().into_iter().filter_map(|id| world.pod(id)) {
        case.node(&pod.fact.node);
    }
}

fn subjects<'w>(case: &Case<'w>, world: &World<'w>) -> Vec<Subject> {
    let subject = |kind: &str, namespace: Option<&str>, name: &str, uid: Option<&String>| Subject {
        kind: kind.into(),
        namespace: namespace.unwrap_or_default().into(),
        name: name.into(),
        uid: uid.cloned().unwrap_or_default(),
    };
    let pods: BTreeSet<PodId<'_>> = case.pods.iter().copied().collect();
    let mut subjects: Vec<Subject> = pods
        .iter()
        .map(|pod| {
            subject(
                "Pod",
                pod.namespace,
                pod.name.unwrap_or_default(),
                pod.uid.map(String::from).as_ref(),
            )
        })
        .collect();
    for &claim in &case.claims {
        subjects.push(subject(
            "PersistentVolumeClaim",
            claim.0,
            claim.1,
            world.claim(claim).map(|claim| &claim.meta.uid),
        ));
    }
    for &volume in &case.volumes {
        let handle = world.aliases.disk(volume).handle;
        if world.is_persistent_volume(volume) {
            subjects.push(subject(
                "PersistentVolume",
                None,
                volume,
                world.volume(volume).map(|volume| &volume.meta.uid),
            ));
        }
        if let Some(handle) = handle
            && (handle != volume || !world.is_persistent_volume(volume))
        {
            subjects.push(subject("Disk", None, handle, None));
        }
    }
    let objects = world.objects;
    subjects.extend(case.attachments.iter().map(|name| {
        subject(
            "VolumeAttachment",
            None,
            name,
            objects.attachments.named(*name).map(|it| &it.meta.uid),
        )
    }));
    subjects.extend(
        case.nodes
            .iter()
            .map(|name| subject("Node", None, name, world.node(*name).map(|node| &node.meta.uid))),
    );
    for name in &case.machines {
        let meta = objects.machines.named(*name).map(|machine| &machine.meta);
        subjects.push(subject(
            "Machine",
            meta.and_then(|meta| known(&meta.namespace)),
            name,
            meta.map(|meta| &meta.uid),
        ));
    }
    subjects
}

/// Whether the evidence already holds what a command would show.
fn is_in_evidence(command: &str, case: &Case<'_>, world: &World<'_>) -> bool {
    let node = case.first_node();
    if command.starts_with("kubectl get") && !command.contains("--raw") {
        return world.facts.whole_cluster;
    }
    let has_mounts =
        || {
            world.facts.mount_tables.iter().any(|table| {
                table.complete && same_and_known(world.aliases.node(&table.node), node)
            })
        };
    command.starts_with("findmnt") && (world.report(node).is_some() || has_mounts())
}
