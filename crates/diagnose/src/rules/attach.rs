//! What keeps a volume from being attached where it is wanted, or detached where it is not.

use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::VolumeStep;
use unmoor_model::fault::Fault::*;

use crate::cases::{Cases, Rule, by_node, by_pod_name};
use crate::world::{Clue, Patience, known, same_or_unknown};

const PHANTOM: &str =
    "Kubernetes records {volume} as attached to {node}, but the disk is not there.";
const NO_DEVICE: &str = "Kubernetes records {volume} as attached to {node}, but the driver finds no device for it. Either the disk is not attached, or it is there under another name; `lsblk -d -o NAME,SERIAL` on the node tells which.";

pub fn run(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    missing_targets(cases);

    // The holder is no stranger if Kubernetes has the volume on a node that is dead or gone.
    let held =
        cases.explained(|fault| matches!(fault, DeadNodeHoldsVolume | NodeGoneBeforeUnstage));
    let is_known = |clue: &Clue<'_>| {
        held.contains(clue.volume)
            && world.attachments(clue.volume).iter().any(|it| it.attached && !clue.is_on(&it.node))
    };
    let cause =
        "the storage will not give {volume} to {node}, because it has it in use elsewhere{detail}.";
    cases.judge_with(
        Rule::on_repeat(BackendHoldsVolume, cause),
        world.with(BackendInUse).filter(|clue| !is_known(clue)),
        |case, clue| {
            let watchers = world.with(Watcher).take(1).filter(|_| world.with(Watcher).count() == 1);
            for holder in clue.holders().chain(watchers.clone().flat_map(Clue::holders)) {
                case.detail(format!(", by {holder}"));
            }
            watchers.fold(case, |case, watcher| case.quote(watcher));
        },
    );

    phantoms(cases);

    let (unplaced, refused): (Vec<_>, Vec<_>) =
        world.with(NoFreeSlot).partition(|clue| clue.at(&[VolumeStep::Schedule]));
    let cause =
        "{node} has as many disks as it can take, so {volume} cannot be attached for {pod}.";
    cases.judge(Rule { anchor: by_node, ..Rule::on_repeat(AttachLimit, cause) }, refused);
    let cause = "{pod} cannot be scheduled, because each node that could run it has as many disks as it can take.";
    cases.judge(Rule { anchor: by_pod_name, ..Rule::on_repeat(AttachLimit, cause) }, unplaced);
}

/// A detach for which the driver finds no machine or no disk.
fn missing_targets(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let mut gone = world.with_any(&[MachineNotFound, DiskNotFound]);
    let shows_detach = world.with(Failed).any(|clue| clue.at(&[VolumeStep::Detach]))
        || world.with(MultiAttach).next().is_some()
        || world.objects.attachments.iter().any(|it| it.meta.deleted.is_some());
    // Any call of a controller looks the machine up. The remedy for a detach drops a finalizer.
    let is_lookup = |clue: &Clue<'_>| clue.step.is_none() && clue.has(MachineNotFound);
    if !shows_detach {
        let lookups = gone.extract_if(.., |clue| is_lookup(clue));
        super::failures::judge(cases, lookups.map(|clue| (MachineUnknown, clue)));
    }
    gone.retain(|clue| clue.at(&[VolumeStep::Detach]) || is_lookup(clue));
    let (named, bare): (Vec<_>, Vec<_>) =
        gone.into_iter().partition(|clue| clue.volume.is_some() || clue.names.attachment.is_some());
    let is_unnamed = named.is_empty();
    let cause = "{volume} cannot be detached from {node}, because that machine or the disk no longer exists and the driver takes this for an error.";
    cases.judge(Rule::at_once(DetachTargetGone, cause), named);
    cases.judge(Rule::on_repeat(DetachTargetGone, cause), bare.into_iter().filter(|_| is_unnamed));
}

fn phantoms(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let is_recorded = |clue: &&Clue<'_>| {
        let mut here = world
            .attachments(clue.volume)
            .iter()
            .filter(|it| same_or_unknown(known(&it.node), clue.node))
            .peekable();
        here.peek().is_none() || here.any(|it| it.attached)
    };
    cases.judge(
        Rule::on_repeat(PhantomAttachment, NO_DEVICE),
        world.with(DeviceNotFound).filter(is_recorded),
    );
    for answer in world.with(DiskAvailable) {
        // The platform answers by handle, which a paste may never tie to its one failing volume.
        let mut failing = world
            .with(DeviceNotFound)
            .map(|clue| clue.volume)
            .filter(|volume| world.may_be_one_volume(*volume, answer.volume));
        let volume = failing
            .next()
            .filter(|first| failing.all(|other| other == *first))
            .unwrap_or(answer.volume);
        let recorded =
            world.attachments(volume).iter().find(|it| it.attached && it.meta.deleted.is_none());
        let missed = world
            .about(volume)
            .find(|clue| clue.has(DeviceNotFound) && world.healed(clue, Patience::None).is_none());
        if recorded.is_some() || missed.is_some() {
            let case = cases.open(PhantomAttachment, volume, PHANTOM).clue(answer);
            case.cause = PHANTOM;
            missed.map(|clue| case.clue(clue));
        }
    }
    for case in cases.of(PhantomAttachment) {
        for attachment in case
            .volumes
            .clone()
            .into_iter()
            .flat_map(|volume| world.attachments(volume))
            .filter(|it| it.attached)
        {
            case.attachment(attachment);
        }
    }
}
