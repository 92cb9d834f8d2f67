//! Things that were done to a volume's data: a format, a recursive delete, the loss of the disk itself.

use std::collections::HashMap;

use jiff::SignedDuration;
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::VolumeStep;
use unmoor_model::fault::Fault::*;

use crate::cases::{Cases, Rule, by_volume, insert};
use crate::note::NoteKind;
use crate::words::{brief, place};
use crate::world::{Clue, MountKind, World, known, same_or_unknown};

/// Older mount-utils check and mount a new disk just before they format it.
const SAME_CALL: SignedDuration = SignedDuration::from_secs(30);
/// A volume is normally formatted within moments of being made.
const NO_LONGER_NEW: SignedDuration = SignedDuration::from_hours(24);

/// A volume's first messages are enough to show where it has been.
const MAX_HISTORY: usize = 256;

pub fn run(cases: &mut Cases<'_, '_>) {
    formats(cases);
    recursive_deletes(cases);
    let strays = cases
        .world
        .with(FolderNotEmpty)
        .filter(|clue| clue.step.is_some() || clue.has(Failed) && clue.path().is_some())
        .filter(|clue| !clue.has(OrphanedPod));
    let cause = "the mount point of {volume} on {node} still holds files after its unmount: they were written to the node's own disk.";
    cases.judge(Rule::on_repeat(RootDiskWrite, cause), strays);
    lost_disks(cases);
}

/// The name under which a disk's messages can be compared. `/dev/sdb` is another disk each time.
fn disk_of<'w>(clue: &Clue<'w>) -> Option<&'w str> {
    clue.volume.or(clue.device().filter(|_| has_stable_name(clue)))
}

fn has_stable_name(clue: &Clue<'_>) -> bool {
    ["/dev/disk/by-id/", "/dev/longhorn/", "/dev/zvol/"]
        .iter()
        .any(|folder| clue.device().is_some_and(|device| device.starts_with(folder)))
}

fn formats(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let by_device: Vec<_> = world
        .with_any(&[HasFilesystem, ProbeFailed])
        .into_iter()
        .filter(|clue| clue.volume.is_none())
        .collect();
    // With one of these errors, mkfs never saw the disk.
    let ran = |clue: &&Clue<'_>| {
        !clue.signs.any(&[DeviceInUse, DeviceNotFound]) && (clue.cause.is_none() || clue.has(Vague))
    };
    for format in world.with(Formatting).filter(ran) {
        let disk = disk_of(format);
        let is_same_device = |clue: &&Clue<'_>| disk.is_some() && clue.device() == format.device();
        let history = || {
            world.about(format.volume).chain(
                by_device
                    .iter()
                    .copied()
                    .take_while(|_| has_stable_name(format))
                    .filter(is_same_device),
            )
        };
        let had_data = |clue: &&Clue<'_>| {
            let was_mounted = clue.has(Succeeded)
                && clue.at(&[VolumeStep::Publish, VolumeStep::Unpublish, VolumeStep::Unstage]);
            // Some drivers stage nothing, and format when they publish.
            let was_staged = clue.has(Succeeded) && clue.at(&[VolumeStep::Stage]);
            let follows_failed_format = || {
                history().any(|other| {
                    other.has(Formatting) && other.has(Failed) && other.precedes(clue, -SAME_CALL)
                })
            };
            was_mounted && clue.precedes(format, SignedDuration::from_secs(2))
                || was_staged && clue.precedes(format, SignedDuration::from_mins(30))
                || clue.has(HasFilesystem)
                    && clue.precedes(format, SAME_CALL)
                    && !follows_failed_format()
                || clue.has(ProbeFailed)
                    && clue.precedes(format, SignedDuration::ZERO)
                    && clue.is_near(format, SAME_CALL)
        };
        let used = history().find(had_data);
        let made = made(world, format.volume).and_then(|(age, origin)| {
            Some((age - world.now.duration_since(format.first.unwrap_or(world.now)), origin))
                .filter(|(age, _)| *age > NO_LONGER_NEW)
        });
        if used.is_none() && made.is_none() && !format.has(MkfsSawData) {
            continue;
        }
        let cause = match (format.has(Failed), used.is_some() || format.has(MkfsSawData)) {
            (true, _) => {
                "the driver takes {volume} for blank although it has been used, and keeps trying to format it."
            }
            (false, true) => {
                "{volume} held a filesystem, and was then taken for blank and formatted."
            }
            (false, false) => {
                "{volume} was taken for blank and formatted {detail} after it was made; if it was ever used, its data is lost."
            }
        };
        // Only some of a format's lines name the volume, and a stable device name ties them together.
        let anchor = if has_stable_name(format) || disk.is_none() { format.device() } else { disk };
        let case = cases.open(MkfsOnData, anchor, cause);
        if let Some(used) = used {
            case.quote(used);
        } else if let Some((age, origin)) = made {
            case.detail(brief(age)).cite(
                origin,
                format!("{} was {} old by then", format.volume.unwrap_or("it"), brief(age)),
            );
        }
        case.clue(format);
    }
}

/// A volume's age, and where that was read.
fn made<'w>(
    world: &World<'w>,
    volume: Option<&str>,
) -> Option<(SignedDuration, &'w unmoor_model::evidence::Origin)> {
    let own = world.volume(volume).and_then(|volume| Some((volume.meta.created?, &volume.origin)));
    let claims = || {
        world
            .claim(world.claim_of(volume)?)
            .and_then(|claim| Some((claim.meta.created?, &claim.origin)))
    };
    own.or_else(claims).map(|(created, origin)| (world.age(created), origin))
}

fn recursive_deletes(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let cause = "a recursive delete entered {volume} while it was mounted on {node}, and removed its files.";
    let is_mount_point = |path| {
        matches!(world.locate(path).0, MountKind::Publish | MountKind::Stage | MountKind::SubPath)
    };
    for hit in world.with(RemoveHitMount).filter(|clue| clue.path().is_some_and(is_mount_point)) {
        let case = cases.open(RmThroughMount, by_volume(hit), cause);
        if let Some(command) = world
            .with(RecursiveDelete)
            .find(|command| command.pod.may_be(hit.pod) && command.may_share_node(hit))
        {
            case.quote(command);
        }
        case.clue(hit);
    }
    if let Some(hit) = world.with(RemoveHitMount).find(|hit| hit.has_diskless_path()) {
        let text = format!(
            "A recursive delete met a pod's volume that is still mounted ({}). That one holds no lasting data, but the delete empties any other that it reaches.",
            place(&hit.history.last.origin)
        );
        cases.note(NoteKind::Risk, text);
    }
    for command in world.with(RecursiveDelete) {
        let Some(folder) = command.path().map(|path| path.trim_end_matches(['*', '/'])) else {
            continue;
        };
        let survivors = world
            .mounts
            .iter()
            .filter(|mount| mount.is_volume() && mount.row.target.starts_with(folder));
        let ran = &command.history.last.origin;
        for mount in survivors.filter(|mount| {
            same_or_unknown(mount.node, command.node)
                && mount.row.origin.source == ran.source
                && mount.row.origin.line > ran.line
        }) {
            cases.open(RmThroughMount, mount.volume, cause).quote(command).mount(mount);
        }
    }
}

/// A missing disk is called destroyed only if a machine that may have had it was deleted just before.
fn lost_disks<'a, 'w>(cases: &mut Cases<'a, 'w>) {
    let world = cases.world;
    let mut deletions = world.with_any(&[MachineDeleted, NodeRemoved]);
    deletions.retain(|deletion| !deletion.has(Tentative));
    let node_of = |deletion: &Clue<'w>| {
        let name = known(&deletion.names.machine);
        let machine = world.objects.machines.named(name).and_then(|it| known(&it.fact.node_name));
        let namesake = world.node(name).map(|node| node.fact.meta.name.as_str());
        machine.or(namesake).or(deletion.node)
    };
    let by_node: HashMap<&str, &Clue<'w>> =
        deletions.iter().filter_map(|it| Some((node_of(it)?, *it))).collect();
    let deletion_before = |missed: &Clue<'w>| {
        let seen_on = world.about(missed.volume).take(MAX_HISTORY).filter_map(|clue| clue.node);
        let seen_on = seen_on.chain(world.attachments(missed.volume).iter().map(|it| &*it.node));
        let own = seen_on.filter_map(|node| by_node.get(node));
        // Whoever pastes a deletion beside the error has seen the link.
        own.chain(deletions.iter().take_while(|_| world.is_paste()))
            .filter(|deletion| missed.at(&[VolumeStep::Attach]) && !deletion.outlasts(missed))
            .filter(|deletion| deletion.is_near(missed, SignedDuration::from_hours(6)))
            .max_by_key(|deletion| (deletion.last, deletion.index))
            .copied()
    };
    let missed = world
        .with(DiskNotFound)
        .filter(|clue| clue.at(&[VolumeStep::Attach, VolumeStep::Stage, VolumeStep::Publish]));
    let (destroyed, missing): (Vec<_>, Vec<_>) =
        missed.partition(|clue| deletion_before(clue).is_some());
    let cause = "the storage has not shown the disk of {volume} since a machine was deleted: most likely it was still attached, and went with it.";
    cases.judge_with(Rule::at_once(MachineDeletedWithDisks, cause), destroyed, |case, clue| {
        if let Some(deletion) = deletion_before(clue) {
            insert(&mut case.machines, &deletion.names.machine);
            case.quote(deletion).node(node_of(deletion));
        }
    });
    let explained = cases.explained(|fault| fault == MachineDeletedWithDisks);
    let missing = missing.into_iter().filter(|clue| !explained.contains(clue.volume));
    super::failures::judge(cases, missing.map(|clue| (VolumeMissing, clue)));
}
