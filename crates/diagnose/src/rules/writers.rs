//! Whether one node alone writes to a volume.

use std::collections::{BTreeMap, BTreeSet};

use unmoor_model::evidence::Sign::*;
use unmoor_model::fault::Fault::*;
use unmoor_model::objects::Pod;

use crate::cases::{Cases, Rule};
use crate::world::{Mount, MountKind, World};

const TWO_NODES: &str = "{volume} admits one writer, and {nodes} both have it in use.";
/// Drivers of network filesystems, which several nodes may mount whatever the claim says.
const SHARE_DRIVERS: [&str; 9] =
    ["nfs", "efs", "cephfs", "smb", "file", "fsx", "gluster", "juicefs", "manila"];

pub fn run(cases: &mut Cases<'_, '_>) {
    two_writers(cases);
    mounted_twice(cases);
    two_watchers(cases);
}

pub fn is_share(world: &World<'_>, volume: &str) -> bool {
    world
        .driver(volume)
        .is_some_and(|driver| SHARE_DRIVERS.iter().any(|name| driver.contains(name)))
}

fn two_writers(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let is_up =
        |node: &str| world.node(node).is_none_or(|node| node.ready.is_none() || node.is_ready());
    let attached =
        world.objects.attachments.iter().map(|attachment| attachment.fact.volume.as_str());
    let claimed = world
        .objects
        .volumes
        .iter()
        .map(|volume| volume.fact.meta.name.as_str())
        .filter(|&volume| world.driver(volume).is_some());
    let volumes: BTreeSet<&str> = attached
        .chain(claimed)
        .filter(|&volume| {
            world.attachments(volume).len() > 1 || world.users(volume).nth(1).is_some()
        })
        .collect();
    for volume in volumes
        .into_iter()
        .filter(|&volume| world.is_exclusive(volume) == Some(true) && !is_share(world, volume))
    {
        let holders: Vec<_> =
            world.attachments(volume).iter().filter(|it| it.attached && is_up(&it.node)).collect();
        let is_live = |pod: &Pod| {
            pod.phase == "Running"
                && pod.running_containers.map_or(pod.meta.deleted.is_none(), |count| count > 0)
                && is_up(&pod.node)
        };
        let mut pods: Vec<_> = world.users(volume).collect();
        let writers: BTreeSet<&str> = if pods.is_empty() {
            // A table of pods names no claims, so any running pod on the node may be the writer.
            let runs_there = |node: &str| {
                world.objects.pods.iter().next().is_none()
                    || world
                        .objects
                        .pods
                        .iter()
                        .any(|pod| pod.node == node && is_live(pod) && pod.meta.uid.is_empty())
            };
            holders
                .iter()
                .filter(|it| it.meta.deleted.is_none() && runs_there(&it.node))
                .map(|it| it.node.as_str())
                .collect()
        } else {
            pods.retain(|pod| {
                is_live(pod)
                    && (world.attachments(volume).is_empty()
                        || holders.iter().any(|it| it.node == pod.node))
            });
            pods.iter().map(|pod| pod.fact.node.as_str()).filter(|node| !node.is_empty()).collect()
        };
        if writers.len() > 1 {
            let case = cases.open(TwoWriters, volume, TWO_NODES).volume(volume);
            for attachment in holders {
                case.attachment(attachment);
            }
            for pod in pods {
                case.pod_object(pod, world);
            }
        }
    }
}

/// One disk's filesystem in the mount tables of two nodes, or found so by ext4 itself.
fn mounted_twice(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let mut mounted: BTreeMap<&str, Vec<&Mount<'_>>> = BTreeMap::new();
    for mount in world.mounts.iter().filter(|mount| mount.is_volume() && mount.node.is_some()) {
        let Some(volume) = mount.volume else { continue };
        let is_cluster_aware =
            mount.row.fs_type.as_deref().is_some_and(|name| ["gfs2", "ocfs2"].contains(&name));
        if mount.disk().is_some()
            && mount.may_be_whole()
            && !mount.row.read_only
            && !is_cluster_aware
            && (world.driver(volume).is_some()
                || volume.starts_with("pvc-")
                || mount.place == MountKind::Stage)
        {
            mounted.entry(volume).or_default().push(mount);
        }
    }
    for (volume, mounts) in mounted
        .into_iter()
        .filter(|(_, mounts)| mounts.iter().any(|mount| mount.node != mounts[0].node))
    {
        let case = cases.open(TwoWriters, volume, TWO_NODES);
        for mount in mounts {
            case.mount(mount);
        }
    }
    let seen = "ext4 on {node} has {device} mounted, and has seen another machine write to it.";
    cases.judge(Rule::at_once(TwoWriters, seen), world.with(MountedElsewhere));
    let refused = "ext4 on {node} refused to mount {device}, which another machine has mounted.";
    cases.judge_refusals(Rule::at_once(TwoWriters, refused), world.with(ActiveElsewhere));
}

/// Two clients in one answer of `rbd status`.
fn two_watchers(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let watchers: Vec<_> = world.with(Watcher).collect();
    for pair in watchers.windows(2) {
        let (a, b) = (&pair[0].history.last.origin, &pair[1].history.last.origin);
        let is_one_answer = a.source == b.source
            && a.line.abs_diff(b.line) == 1
            && pair[0].volume == pair[1].volume;
        if !is_one_answer || pair[0].names.holders == pair[1].names.holders {
            continue;
        }
        // The image's name ends in the same UUID as the volume's handle.
        let image = pair[0].volume;
        let id = image.and_then(|image| image.get(image.len().checked_sub(36)?..));
        let named = world.aliases.disks().filter(|(volume, disk)| {
            Some(*volume) != image
                && disk.handle.zip(id).is_some_and(|(handle, id)| handle.ends_with(id))
        });
        let mut volumes = world
            .objects
            .volumes
            .iter()
            .map(|volume| volume.fact.meta.name.as_str())
            .chain(world.objects.claims.iter().map(|claim| claim.fact.volume.as_str()));
        let only = volumes
            .next()
            .filter(|first| !first.is_empty() && volumes.all(|other| other == *first));
        let volume = named.map(|(volume, _)| volume).min().or(only).or(image);
        if world.is_exclusive(volume) != Some(false) {
            let clients =
                pair.iter().flat_map(|clue| clue.holders()).collect::<Vec<_>>().join(" and ");
            let case = cases.open(
                TwoWriters,
                volume,
                "{volume} admits one writer, and two Ceph clients have it open: {detail}.",
            );
            case.detail(clients).volume(volume).quote(pair[0]).quote(pair[1]);
        }
    }
}
