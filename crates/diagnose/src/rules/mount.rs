//! What keeps an attached volume from being mounted, a pod from being placed, or an object from going.

use jiff::SignedDuration;
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{BlockDevice, Seen, Step};
use unmoor_model::objects::Meta;

use super::identity::carries;
use crate::Fault::*;
use crate::NoteKind;
use crate::cases::{Cases, Rule, brief, by_volume, first_known, insert};
use crate::remedy::list;
use crate::world::{Clue, Patience, World, kernel_name};

pub const CLONED: &str = "the filesystem of {volume} has the same UUID as one that is mounted on {node}, as a clone or a restored snapshot does.";
pub const CLAIMED: &str =
    "{volume} cannot be mounted on {node}, because multipath or LVM holds its device{detail}.";

pub fn run(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let of_a_volume = |clue: &&Clue<'_>| {
        clue.step.is_some() || !clue.volume.is_empty() || clue.device().starts_with('/')
    };
    let refuses =
        |cause| Rule { fault: FsRefusesMount, patience: Patience::None, anchor: by_volume, cause };

    cases.judge(refuses(CLONED), world.with(DuplicateUuid).filter(of_a_volume));
    cases.judge(
        refuses("the filesystem of {volume} is damaged, and will not mount until it is repaired."),
        world.with(FilesystemDamaged).filter(of_a_volume),
    );
    let bad = "the kernel will not mount the filesystem of {volume}: it is damaged, of another type, or a clone of one that is mounted.";
    cases.judge(refuses(bad), world.with(BadSuperblock).filter(of_a_volume));

    claimed_devices(cases);
    ownership_walks(cases);

    // Where one node is full and the others are out of reach, the full one is the cause.
    let conflicts = world.with(AffinityConflict).filter(|clue| !clue.has(NoFreeSlot));
    let cause =
        "{pod} cannot be scheduled, because no node that could run it can reach its volume.";
    cases.judge(
        Rule { fault: TopologyConflict, patience: Patience::Retries, anchor: by_pod, cause },
        conflicts,
    );

    finalizers(cases);
}

pub fn by_pod<'w>(clue: &Clue<'w>) -> &'w str {
    first_known([clue.pod.name, clue.pod.uid, by_volume(clue)])
}

/// The volume on a disk that lsblk lists, by its serial or by another name for it.
fn volume_of_disk<'w>(world: &World<'w>, disk: &BlockDevice) -> Option<&'w str> {
    let mut aliases = world.facts.device_aliases.iter().filter(|alias| {
        alias.device.as_ref() == Some(&disk.name)
            || alias.number.is_some() && alias.number == disk.number
    });
    let named =
        aliases.find_map(|alias| alias.fact.name.find("pvc-").map(|at| &alias.fact.name[at..]));
    let by_serial = || {
        world.aliases.disks().find(|(_, known)| {
            [&disk.serial, &disk.wwn]
                .into_iter()
                .flatten()
                .any(|serial| carries(serial, known.handle))
        })
    };
    named.or_else(|| by_serial().map(|(volume, _)| volume))
}

fn claimed_devices<'w>(cases: &mut Cases<'_, 'w>) {
    let world = cases.world;
    let devices = &world.facts.block_devices;
    let is_idle_map = |child: &&Seen<BlockDevice>| {
        child
            .kind
            .as_deref()
            .map_or(child.name.starts_with("mpath"), |kind| ["mpath", "lvm"].contains(&kind))
            && child.mount_points.is_empty()
    };
    let maps: Vec<_> = devices
        .iter()
        .filter(is_idle_map)
        .filter_map(|child| {
            Some((child, devices.iter().find(|disk| child.parent.as_ref() == Some(&disk.name))?))
        })
        .collect();
    let is_on = |clue: &Clue<'w>, disk: &BlockDevice| {
        kernel_name(clue.device()) == disk.name
            || volume_of_disk(world, disk).map_or(maps.len() == 1, |volume| volume == clue.volume)
    };
    let refused = world.with(DeviceInUse).filter(|clue| {
        clue.step.is_some() || !clue.volume.is_empty() || clue.device().starts_with('/')
    });
    let (shown, unshown): (Vec<_>, Vec<_>) =
        refused.partition(|clue| maps.iter().any(|(_, disk)| is_on(clue, disk)));
    let rule =
        Rule { fault: DeviceClaimed, patience: Patience::None, anchor: by_volume, cause: CLAIMED };
    cases.judge_with(rule, shown, |case, clue| {
        for (map, disk) in maps.iter().filter(|(_, disk)| is_on(clue, disk)) {
            case.detail(format!(" as {}", map.name))
                .node(world.aliases.node(map.fact.node.as_deref().unwrap_or_default()));
            case.cite(&map.origin, format!("{} is built on {}", map.name, disk.name));
        }
    });
    cases.judge(Rule { patience: Patience::Retries, ..rule }, unshown);
    // A map with several paths is what multipath is for, and Longhorn's disks never have more than one.
    for (map, disk) in maps
        .iter()
        .filter(|(map, _)| maps.iter().filter(|(other, _)| other.name == map.name).count() == 1)
    {
        let Some(volume) = volume_of_disk(world, disk) else { continue };
        let is_served = world.mounts.iter().any(|mount| mount.volume == volume)
            || world.users(volume).any(|pod| pod.phase == "Running");
        if !is_served
            && disk.mount_points.is_empty()
            && world.about(volume).all(|clue| !clue.has(Succeeded) || clue.at(&[Step::Attach]))
        {
            let case = cases
                .open(DeviceClaimed, volume, CLAIMED)
                .volume(volume)
                .detail(format!(" as {}", map.name));
            case.cite(&map.origin, format!("{} is built on {}", map.name, disk.name))
                .node(world.aliases.node(map.fact.node.as_deref().unwrap_or_default()));
        }
    }
}

/// Older kubelets log this as each walk starts, however short, so something must show that it goes on.
fn ownership_walks<'w>(cases: &mut Cases<'_, 'w>) {
    let world = cases.world;
    let goes_on = |walk: &&Clue<'w>| {
        let since = walk.first.zip(walk.last).map(|(first, last)| last.duration_since(first));
        walk.history.count > 1 && since.is_none_or(|since| since >= SignedDuration::from_mins(1))
            || world.timeouts_after(walk).next().is_some()
            || walk.has(StillWalking)
            || walk.first.is_none()
            || world.pod(walk.pod).is_some_and(|pod| pod.phase == "Pending")
            || world
                .about_pod(walk.pod)
                .any(|clue| clue.has(DeadlineExceeded) && clue.outlasts(walk))
    };
    let (long, unknown): (Vec<_>, Vec<_>) =
        world.with(OwnershipWalk).filter(|clue| !world.is_diskless(clue.path())).partition(goes_on);
    let cause = "{pod} waits while the owner or label of every file on {volume} is changed.";
    let rule =
        Rule { fault: SlowOwnershipWalk, patience: Patience::Minutes, anchor: by_volume, cause };
    cases.judge_with(rule, long, |case, walk| {
        if let [timeout] = world.timeouts_after(walk).collect::<Vec<_>>()[..] {
            case.pods
                .iter_mut()
                .filter(|pod| pod.may_be(timeout.pod))
                .for_each(|pod| pod.fill_from(timeout.pod));
            case.quote(timeout);
        }
    });
    for walk in unknown.into_iter().filter(|walk| world.healed(walk, Patience::Time).is_none()) {
        cases.note_lesser(
            SlowOwnershipWalk,
            by_volume(walk),
            NoteKind::Brief,
            "started, and the evidence does not show how long it took",
            walk,
        );
    }
}

/// Whether an object has been deleting for too long. A table does not say since when, so in a
/// paste, which someone made because it stays, it counts if the object itself is old enough.
pub fn is_overdue(world: &World<'_>, meta: &Meta) -> bool {
    match world.deleting_for(meta) {
        Some(age) => age >= world.stuck_after || world.stuck_after.is_zero(),
        None => {
            meta.deleted.is_some()
                && (world.stuck_after.is_zero()
                    || world.facts.clock.collected.is_none() && world.is_old(meta.created))
        }
    }
}

pub fn how_long(world: &World<'_>, meta: &Meta) -> String {
    world
        .deleting_for(meta)
        .filter(|age| age.is_positive())
        .map(|age| format!(" for {}", brief(age)))
        .unwrap_or_default()
}

fn finalizers(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let held_by = |meta: &Meta| list("finalizer", &meta.finalizers, "a finalizer");
    for claim in world.objects.claims.iter().filter(|claim| is_overdue(world, &claim.meta)) {
        let id = (claim.fact.meta.namespace.as_str(), claim.fact.meta.name.as_str());
        let users = world.users_of_claim(id);
        let used = if users.is_empty() {
            String::new()
        } else {
            format!(" for {}", list("pod", users, ""))
        };
        let long = how_long(world, &claim.meta);
        let case =
            cases.open(DeleteBlocked, world.volume_of(id).unwrap_or(id.1), "claim {detail}.");
        case.detail(format!(
            "{} has been deleting{long}, held by {}{used}",
            id.1,
            held_by(&claim.meta)
        ));
        case.cite(&claim.origin, format!("claim {} is Terminating{long}", id.1)).claims.insert(id);
        for pod in users.iter().filter_map(|pod| world.pod(*pod)) {
            case.pod_object(pod, world);
        }
    }
    let undated = world
        .objects
        .claims
        .iter()
        .map(|claim| &claim.meta)
        .chain(world.objects.volumes.iter().map(|volume| &volume.meta));
    for meta in undated.filter(|meta| {
        meta.deleted.is_some() && world.facts.clock.collected.is_none() && !is_overdue(world, meta)
    }) {
        cases.note(NoteKind::Brief, format!("{} is being deleted, but the evidence does not show that it has been for long. `--now` sets the time.", meta.name));
    }
    for volume in world.objects.volumes.iter().filter(|volume| is_overdue(world, &volume.meta)) {
        let (name, long) = (&volume.fact.meta.name, how_long(world, &volume.meta));
        let case = cases.open(DeleteBlocked, name, "{volume} has been deleting{detail}.");
        case.detail(format!("{long}, held by {}", held_by(&volume.meta)))
            .volume(name)
            .cite(&volume.origin, format!("volume {name} is Terminating{long}"));
        for attachment in world.attachments(name) {
            insert(&mut case.attachments, &attachment.fact.meta.name);
        }
    }
    let cause = "{volume} cannot be deleted, because it is still attached to {node}.";
    cases.judge(
        Rule { fault: DeleteBlocked, patience: Patience::Time, anchor: by_volume, cause },
        world.with(StillAttached),
    );
}
