//! Things that were done to a volume's data: a format, a recursive delete, the loss of the disk itself.

use jiff::SignedDuration;
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::Step;

use crate::Fault::*;
use crate::cases::{Cases, Rule, brief, by_volume, insert, place};
use crate::world::{Clue, Place, World, agree, text};

/// Older mount-utils check and mount a new disk just before they format it.
const SAME_CALL: SignedDuration = SignedDuration::from_secs(30);
/// A volume is normally formatted within moments of being made.
const NO_LONGER_NEW: SignedDuration = SignedDuration::from_hours(24);

pub fn run(cases: &mut Cases<'_, '_>) {
    formats(cases);
    recursive_deletes(cases);
    let strays = cases
        .world
        .with(FolderNotEmpty)
        .filter(|clue| clue.step.is_some() && !clue.has(OrphanedPod));
    let cause = "the mount point of {volume} on {node} still holds files after its unmount: they were written to the node's own disk.";
    cases.judge(Rule::on_repeat(RootDiskWrite, cause), strays);
    lost_disks(cases);
}

/// The name under which a disk's messages can be compared. `/dev/sdb` is another disk each time.
fn disk_of<'w>(clue: &Clue<'w>) -> &'w str {
    if clue.volume.is_empty() && has_stable_name(clue) { clue.device() } else { clue.volume }
}

fn has_stable_name(clue: &Clue<'_>) -> bool {
    ["/dev/disk/by-id/", "/dev/longhorn/", "/dev/zvol/"]
        .iter()
        .any(|folder| clue.device().starts_with(folder))
}

fn formats(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let by_device: Vec<_> = world
        .with_any(&[HasFilesystem, ProbeFailed])
        .into_iter()
        .filter(|clue| clue.volume.is_empty())
        .collect();
    for format in world.with(Formatting) {
        let disk = disk_of(format);
        let is_same_device =
            |clue: &&Clue<'_>| !disk.is_empty() && clue.device() == format.device();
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
            let was_mounted =
                clue.has(Succeeded) && clue.at(&[Step::Publish, Step::Unpublish, Step::Unstage]);
            // Some drivers stage nothing, and format when they publish.
            let was_staged = clue.has(Succeeded) && clue.at(&[Step::Stage]);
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
        let anchor =
            if has_stable_name(format) || disk.is_empty() { format.device() } else { disk };
        let case = cases.open(MkfsOnData, anchor, cause);
        if let Some(used) = used {
            case.quote(used);
        } else if let Some((age, origin)) = made {
            case.detail(brief(age))
                .cite(origin, format!("{} was {} old by then", format.volume, brief(age)));
        }
        case.clue(format);
    }
}

/// A volume's age, and where that was read.
fn made<'w>(
    world: &World<'w>,
    volume: &str,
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
    let is_mount_point =
        |path| matches!(world.locate(path).0, Place::Publish | Place::Stage | Place::SubPath);
    for hit in world.with(RemoveHitMount).filter(|clue| is_mount_point(clue.path())) {
        let case = cases.open(RmThroughMount, by_volume(hit), cause);
        if let Some(command) = world
            .with(RecursiveDelete)
            .find(|command| command.pod.may_be(hit.pod) && command.may_share_node(hit))
        {
            case.quote(command);
        }
        case.clue(hit);
    }
    for command in world.with(RecursiveDelete) {
        let folder = command.path().trim_end_matches(['*', '/']);
        let survivors = world
            .mounts
            .iter()
            .filter(|mount| mount.is_volume() && mount.row.target.starts_with(folder));
        let ran = &command.history.last.origin;
        for mount in survivors.filter(|mount| {
            agree(mount.node, command.node)
                && mount.row.origin.source == ran.source
                && mount.row.origin.line > ran.line
        }) {
            cases.open(RmThroughMount, mount.volume, cause).quote(command).mount(mount);
        }
    }
}

fn lost_disks(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let lost = || {
        world.with(DiskNotFound).filter(|clue| {
            clue.at(&[Step::Attach]) || clue.step.is_none() && world.is_bound(clue.volume)
        })
    };
    let deletions = world.with_any(&[MachineDeleted, NodeRemoved]);
    let deleting = world.objects.machines.iter().find(|machine| machine.meta.deleted.is_some());
    let rule = if deletions.is_empty() && deleting.is_none() {
        let cause = "the storage no longer has the disk of {volume}, which is what deleting a machine with its disks attached leaves behind.";
        Rule::on_repeat(MachineDeletedWithDisks, cause)
    } else {
        let cause = "the disk of {volume} is gone from the storage since a machine was deleted: it was still attached, and went with it.";
        Rule::at_once(MachineDeletedWithDisks, cause)
    };
    cases.judge_with(rule, lost(), |case, clue| {
        // The last one before the disk was missed.
        let before = deletions
            .iter()
            .filter(|deletion| !deletion.outlasts(clue))
            .max_by_key(|deletion| (deletion.last, place(&deletion.history.last.origin)));
        for deletion in before.into_iter() {
            insert(&mut case.machines, text(&deletion.names.machine));
            let machine = world.objects.machines.get("", text(&deletion.names.machine));
            let node = machine.map(|machine| machine.fact.node_name.as_str()).or(world
                .node(text(&deletion.names.machine))
                .map(|node| node.fact.meta.name.as_str()));
            case.quote(deletion).node(deletion.node).node(node.unwrap_or_default());
        }
    });
}
