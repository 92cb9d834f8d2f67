//! The chain from pod to disk, with a mark where its owners disagree.

use unmoor_model::objects::{Attachment, Meta, Node, OUT_OF_SERVICE_TAINT, Pod};

use crate::Fault::{self, *};
use crate::cases::{Case, brief};
use crate::world::{Place, World};

/// Each level shows this many entries, and counts the rest.
const WIDTH: usize = 3;

/// One line of the tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    pub depth: usize,
    pub kind: &'static str,
    pub name: String,
    /// What its owner says of it.
    pub state: String,
    /// How that is at odds with the rest. Only the level at fault has one.
    pub conflict: Option<&'static str>,
}

/// The level at which a fault sits, and what is wrong there.
fn conflict(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        TwoWriters => ("node", "each node writes as if it were alone"),
        WrongDevice => ("disk", "is not the volume that the path names"),
        RootDiskWrite => ("mount", "is the node's own disk, not the volume"),
        MkfsOnData => ("disk", "held data, and was taken for blank"),
        RmThroughMount => ("mount", "was still mounted when its folder was deleted"),
        WrongFence => ("node", "is marked as off, and is running"),
        DetachLiveWriter => ("disk", "was pulled while mounted"),
        MachineDeletedWithDisks => ("disk", "is bound in Kubernetes, and gone from the storage"),
        DeadMount => ("mount", "is in the mount table, with nothing behind it"),
        FsRefusesMount => ("disk", "its filesystem will not mount"),
        DeadNodeHoldsVolume => ("node", "holds the volume, and does not answer"),
        NodeGoneBeforeUnstage => ("node", "is gone, and still holds the volume"),
        BackendHoldsVolume => ("disk", "has a holder that Kubernetes does not know"),
        PhantomAttachment => ("disk", "is attached in Kubernetes, and not on the node"),
        DriverAbsent => ("node", "has no plugin for the volume's driver"),
        HungCall => ("disk", "a call on it has not returned"),
        DeviceClaimed => ("disk", "is held by another device"),
        AttachLimit => ("node", "has no free slot"),
        TopologyConflict => ("volume", "no eligible node can reach it"),
        StackedMount => ("mount", "has one more mount than the kubelet knows of"),
        UnpublishNotIdempotent => ("mount", "is not mounted, and the kubelet believes that it is"),
        KubeletStateLost => ("mount", "the kubelet's record of it is lost"),
        ForeignMountRef => ("mount", "is pinned from outside the kubelet"),
        SubpathTeardown => ("mount", "a subPath bind will not go"),
        RwoRolloutDeadlock => ("claim", "admits one node, and its pods are on two"),
        DetachTargetGone => ("attachment", "waits to detach from something that is gone"),
        MachineDeleteBlocked => ("node", "is being deleted, and still has the volume"),
        TeardownUnexplained => ("pod", "should be gone"),
        DeleteBlocked => ("claim", "a finalizer holds it"),
        SlowOwnershipWalk => ("mount", "each file's owner is being changed"),
        OrphanPodDir => ("pod", "is gone from the API, and its folder stays"),
    }
}

fn deleting(meta: &Meta, world: &World<'_>) -> Option<String> {
    let age = world.deleting_for(meta).filter(|age| age.is_positive());
    meta.deleted.map(|_| {
        age.map_or("Terminating".to_owned(), |age| format!("Terminating for {}", brief(age)))
    })
}

pub fn pod_state(pod: &Pod, world: &World<'_>) -> String {
    let shown = [&pod.waiting_reason, &pod.phase].into_iter().find(|text| !text.is_empty());
    deleting(&pod.meta, world).or(shown.cloned()).unwrap_or_else(|| "listed".into())
}

pub fn node_state(node: &Node, world: &World<'_>) -> String {
    let since = node
        .ready
        .as_ref()
        .and_then(|ready| ready.since)
        .map(|since| format!(" for {}", brief(world.age(since))));
    let ready = match node.ready.as_ref().map(|ready| ready.status) {
        Some(Some(true)) => "Ready".to_owned(),
        Some(Some(false)) => format!("NotReady{}", since.unwrap_or_default()),
        Some(None) => format!("unreachable{}", since.unwrap_or_default()),
        None => "listed".to_owned(),
    };
    if node.has_taint(OUT_OF_SERVICE_TAINT) {
        format!("{ready} and tainted out-of-service")
    } else {
        ready
    }
}

pub fn attachment_state(attachment: &Attachment) -> &'static str {
    match (attachment.meta.deleted, attachment.attached) {
        (Some(_), _) => "detaching",
        (None, true) => "attached",
        (None, false) => "not attached yet",
    }
}

pub fn grow<'w>(case: &Case<'w>, world: &World<'w>) -> Vec<Branch> {
    let named = |name: &str, state: Option<String>| (name.to_owned(), state.unwrap_or_default());
    let pods = case.pods.iter().map(|id| {
        let name = if id.name.is_empty() || id.uid.is_empty() {
            id.to_string()
        } else {
            format!("{id} ({})", id.uid)
        };
        named(&name, world.pod(*id).map(|pod| pod_state(pod, world)))
    });
    let claims = case.claims.iter().map(|id| {
        named(
            id.1,
            world
                .claim(*id)
                .map(|claim| deleting(&claim.meta, world).unwrap_or(claim.phase.clone())),
        )
    });
    let volumes = case.volumes.iter().filter(|name| world.is_persistent_volume(name));
    let volumes = volumes.map(|name| {
        named(
            name,
            world
                .volume(name)
                .map(|volume| deleting(&volume.meta, world).unwrap_or(volume.phase.clone())),
        )
    });
    let attachments =
        case.attachments.iter().map(|name| match world.objects.attachments.get("", name) {
            Some(attachment) => {
                (format!("to {}", attachment.node), attachment_state(attachment).to_owned())
            }
            None => named(name, None),
        });
    let nodes = case
        .nodes
        .iter()
        .map(|name| named(name, world.node(name).map(|node| node_state(node, world))));
    let mounts = case.paths.iter().map(|path| {
        let rows = world
            .mounts
            .iter()
            .filter(|mount| mount.place != Place::Kubelet && mount.row.target == *path);
        named(path, rows.map(|mount| format!("from {}", mount.row.source)).next())
    });
    let handles = case
        .volumes
        .iter()
        .map(|volume| world.aliases.disk(volume))
        .filter(|disk| !disk.handle.is_empty());
    let disks = handles
        .map(|disk| named(disk.handle, Some(disk.driver.into())))
        .chain(case.devices.iter().map(|device| named(device, None)));
    let levels: [(_, Vec<_>, _); 7] = [
        ("pod", pods.take(WIDTH).collect(), case.pods.len()),
        ("claim", claims.take(WIDTH).collect(), case.claims.len()),
        ("volume", volumes.take(WIDTH).collect(), case.volumes.len()),
        ("attachment", attachments.take(WIDTH).collect(), case.attachments.len()),
        ("node", nodes.take(WIDTH).collect(), case.nodes.len()),
        ("mount", mounts.take(WIDTH).collect(), case.paths.len()),
        ("disk", disks.take(WIDTH).collect(), 0),
    ];
    let (mut level, remark) = conflict(case.fault);
    if matches!(level, "claim" | "pod")
        && levels.iter().any(|(kind, entries, _)| *kind == level && entries.is_empty())
        && !levels[2].1.is_empty()
    {
        level = "volume";
    }
    let (mut tree, mut depth) = (Vec::new(), 0);
    for (kind, mut entries, total) in levels {
        if entries.is_empty() && kind == level {
            entries.push(named("(not named in the evidence)", None));
        }
        if total > WIDTH {
            entries.push((format!("and {} more", total - WIDTH), String::new()));
        }
        let next = depth + usize::from(!entries.is_empty());
        for (at, (name, state)) in entries.into_iter().enumerate() {
            tree.push(Branch {
                depth,
                kind,
                name,
                state,
                conflict: (kind == level && at == 0).then_some(remark),
            });
        }
        depth = next;
    }
    tree
}
