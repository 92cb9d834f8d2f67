//! Failures that need no rule of their own: the step and the class of the error give the fault.
//! Whatever keeps failing and is still unexplained ends up here too, so that none goes unreported.

mod exit_status;
mod explained;
mod undecided;

use std::collections::{BTreeMap, HashSet};

use unmoor_model::evidence::ErrorClass::{self, *};
use unmoor_model::evidence::Sign::{self, *};
use unmoor_model::evidence::{Cause, VolumeStep};
use unmoor_model::fault::Fault::{self, *};

use self::exit_status::{lacks_mounts_reason, shows_only_mounts_status};
use self::explained::Explained;
use self::undecided::{is_stray, left, not_overcome};
use super::kernel::add_victim;
use crate::cases::{Cases, Rule, by_volume};
use crate::page::Page;
use crate::world::{Clue, Patience, World, known};

/// Steps whose failure is one fault, whatever the error.
const BY_STEP: &[(VolumeStep, Fault)] = &[
    (VolumeStep::Bind, ClaimUnbound),
    (VolumeStep::Resize, ResizeStuck),
    (VolumeStep::Snapshot, SnapshotStuck),
    (VolumeStep::Delete, ReclaimFailed),
];

/// The fault for a sign before a pod's start, where no error gives another.
const BY_SIGN: &[(Sign, Fault)] =
    &[(MachineNotFound, MachineUnknown), (NotFetched, SourceUnreadable)];

const ANY_STEP: &[VolumeStep] = &[];

/// The fault for a class of error at some steps. The first row that fits counts.
const BY_CLASS: &[(ErrorClass, &[VolumeStep], Fault)] = &[
    (Denied, &[VolumeStep::Use], VolumePermissions),
    (Denied, ANY_STEP, AccessDenied),
    (Unreachable, ANY_STEP, StorageUnreachable),
    (NotFound, &[VolumeStep::Attach], VolumeMissing),
    (Full, &[VolumeStep::Use], VolumeFull),
    (Full, ANY_STEP, NoCapacity),
    (NotReady, ANY_STEP, BackendNotReady),
    (Rejected, ANY_STEP, SpecRejected),
    (ToolMissing, ANY_STEP, NodeToolMissing),
    (ReadOnly, ANY_STEP, VolumeReadOnly),
    (TimedOut, ANY_STEP, HungCall),
    (
        Disconnected,
        &[VolumeStep::Provision, VolumeStep::Attach, VolumeStep::Detach],
        ControllerAbsent,
    ),
    (Disconnected, ANY_STEP, DriverAbsent),
];

fn known_fault(clue: &Clue<'_>) -> Option<Fault> {
    let by_step = BY_STEP.iter().find(|(step, _)| clue.step == Some(*step)).map(|row| row.1);
    let is_setup = clue.step.is_some_and(VolumeStep::is_setup);
    let by_sign = BY_SIGN.iter().find(|(sign, _)| is_setup && clue.has(*sign)).map(|row| row.1);
    by_step.or_else(|| fault_of_error(clue)).or(by_sign)
}

fn fault_of_error(clue: &Clue<'_>) -> Option<Fault> {
    match clue.cause? {
        Cause::Fault(fault) => Some(fault),
        Cause::Class(class) => BY_CLASS
            .iter()
            .find(|(known, steps, _)| *known == class && (steps.is_empty() || clue.at(steps)))
            .map(|row| row.2),
    }
}

fn sentence(clue: &Clue<'_>) -> &'static str {
    match clue.step {
        Some(VolumeStep::Provision) => "{volume} cannot be provisioned. {detail}",
        Some(VolumeStep::Bind) => "{volume} cannot be bound. {detail}",
        Some(VolumeStep::Schedule) => "{pod} cannot be scheduled. {detail}",
        Some(VolumeStep::Attach) => "{volume} cannot be attached. {detail}",
        Some(VolumeStep::Stage | VolumeStep::Publish)
            if clue.has(Diskless) || clue.has(MountTimeout) =>
        {
            "{pod} cannot mount its volumes. {detail}"
        }
        Some(VolumeStep::Stage | VolumeStep::Publish) => "{volume} cannot be mounted. {detail}",
        Some(VolumeStep::Use) => "{pod} cannot use {volume}. {detail}",
        Some(VolumeStep::Resize) => "{volume} cannot be resized. {detail}",
        Some(VolumeStep::Snapshot) => "{volume} cannot be snapshotted. {detail}",
        Some(VolumeStep::Unpublish | VolumeStep::Unstage) => {
            "{volume} cannot be unmounted. {detail}"
        }
        Some(VolumeStep::Detach) => "{volume} cannot be detached. {detail}",
        Some(VolumeStep::Delete) => "{volume} cannot be deleted. {detail}",
        None if clue.has(Reported) => {
            "{volume} or its storage is reported in a bad state. {detail}"
        }
        Some(VolumeStep::Inspect) | None => "a call to storage fails. {detail}",
    }
}

/// What the fault means, and the innermost error.
fn detail(fault: Fault, clue: &Clue<'_>) -> String {
    let gist = match fault {
        MountUnexplained | TeardownUnexplained => "The evidence shows no known cause.",
        ControllerAbsent if clue.at(&[VolumeStep::Schedule]) => {
            "No volume was made for its claim in time. Either no provisioner acts, or it keeps failing; `kubectl describe pvc` tells which."
        }
        NodeToolMissing if clue.cause.is_none() => {
            "The reason that `mount` gave is missing. For a share, most often the node lacks its helper, such as nfs-common; otherwise the server refuses or does not answer. The `Output:` line in `kubectl describe pod` tells which."
        }
        // The sentence has said all that the step can tell.
        ResizeStuck | SnapshotStuck | ReclaimFailed if known_fault_is_its_step(clue) => "",
        _ => Page::of(fault).gist(),
    };
    let label = if clue.has(Reported) { "report" } else { "error" };
    let error = clue.history.error.as_deref().map(|error| format!(" The {label} is: {error}"));
    format!("{gist}{}", error.unwrap_or_default()).trim_start().to_owned()
}

fn known_fault_is_its_step(clue: &Clue<'_>) -> bool {
    BY_STEP.iter().any(|(step, _)| clue.step == Some(*step))
}

/// What makes a failure one cause and not another.
fn anchor<'w>(clue: &Clue<'w>) -> Option<&'w str> {
    let (claim, pod) = (clue.claim_name(), clue.pod.uid.or(clue.pod.name));
    match clue.step {
        // All the pods that miss one Secret have the same error.
        _ if clue.has(Diskless) && clue.cause.is_some() => known(&clue.history.error),
        _ if clue.has(Diskless) => pod.or(clue.volume),
        Some(VolumeStep::Unpublish | VolumeStep::Unstage) if clue.cause.is_none() => {
            pod.or(by_volume(clue))
        }
        Some(VolumeStep::Provision | VolumeStep::Bind) => claim.or(clue.volume),
        _ => known(&clue.names.snapshot).or(clue.volume).or(claim).or(by_volume(clue)),
    }
}

/// Opens a case for each of these failures that has lasted, with its fault's words and its error.
pub fn judge<'a, 'w>(
    cases: &mut Cases<'a, 'w>,
    failures: impl IntoIterator<Item = (Fault, &'a Clue<'w>)>,
) {
    let world = cases.world;
    let is_provisioning = world.with(Provisioning).next().is_some();
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (fault, clue) in failures {
        let patience = if !clue.signs.any(&[Waiting, MountTimeout]) {
            Patience::Retries
        } else if world.is_paste() && !clue.has(Waiting) {
            // The kubelet has waited for two minutes before it reports a timeout.
            Patience::Retries
        } else if world.is_paste()
            && !is_provisioning
            && !clue.at(&[VolumeStep::Snapshot, VolumeStep::Resize])
        {
            Patience::Startup
        } else {
            Patience::Time
        };
        groups.entry((fault, patience, sentence(clue))).or_default().push(clue);
    }
    for ((fault, patience, cause), clues) in groups {
        cases.judge_with(Rule { fault, patience, anchor, cause }, clues, |case, clue| {
            if case.detail.is_empty() {
                case.detail(detail(fault, clue));
            }
            if !clue.has_subject() && world.is_paste() && !clue.at(&[VolumeStep::Use]) {
                add_victim(case, world, clue);
            }
        });
    }
}

/// A paste of a few lines is about what fails in it, however little that says. This runs last.
pub fn strays(cases: &mut Cases<'_, '_>) {
    const FEW_LINES: u64 = 60;
    if cases.all().next().is_some() {
        return;
    }
    let world = cases.world;
    let is_short = world.facts.log_ends.iter().all(|end| end.origin.line <= FEW_LINES);
    let last = not_overcome(cases).into_iter().rfind(|clue| {
        is_stray(clue)
            && (clue.volume.is_some() || is_short && clue.history.last.origin.line <= FEW_LINES)
    });
    // A provisioner starts on a claim again only after it has failed.
    let is_retried = |clue: &&Clue<'_>| {
        clue.history.count >= 3 && world.is_paste() && world.with(Succeeded).next().is_none()
    };
    let last = last.or_else(|| world.with(Provisioning).find(is_retried));
    judge(cases, last.map(|clue| (MountUnexplained, clue)));
}

/// Failures whose error gives the cause.
pub fn with_known_cause(cases: &mut Cases<'_, '_>) {
    let known = left(cases).into_iter().filter_map(|clue| {
        let says_little = clue.has(Vague) || clue.cause.is_none();
        let is_vague = clue.has(Waiting) || says_little && !known_fault_is_its_step(clue);
        Some((known_fault(clue).filter(|_| !is_vague)?, clue))
    });
    let (named, unnamed): (Vec<_>, Vec<_>) = known.partition(|(_, clue)| clue.has_subject());
    judge(cases, named);
    // A line that names nothing most likely belongs to a failure that does.
    let found: HashSet<Fault> = cases.all().map(|case| case.fault).collect();
    let is_own_cause = |(fault, clue): &(Fault, &Clue<'_>)| {
        !found.contains(fault)
            && (found.is_empty()
                || !clue.has(Tentative)
                || clue.at(&[VolumeStep::Use])
                || clue.is_of_class(ToolMissing))
    };
    judge(cases, unnamed.into_iter().filter(is_own_cause));
}

/// How little a failure says. One counts only if none that says more explains it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Vagueness {
    StatusCode,
    UnknownError,
    WaitForController,
    WaitForClaim,
    Timeout,
}

/// Failures that give only a status code, a wait or an error of no known kind.
pub fn unexplained(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let may_lack_helper = shows_only_mounts_status(world);
    let mut tiers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for clue in not_overcome(cases).into_iter().filter(|clue| !is_stray(clue)) {
        let known = known_fault(clue);
        let fault = known.filter(|fault| {
            !is_wait_for_provisioner(*fault, clue) || !has_provisioner(world, clue)
        });
        let vagueness = match fault {
            _ if clue.has(MountTimeout) && fault.is_none() => Vagueness::Timeout,
            _ if known == Some(ClaimUnbound) => Vagueness::WaitForClaim,
            _ if clue.has(Waiting) || fault == Some(ControllerAbsent) => {
                Vagueness::WaitForController
            }
            Some(_) => Vagueness::StatusCode,
            None => Vagueness::UnknownError,
        };
        let fault = match fault {
            Some(fault) => fault,
            None if may_lack_helper && lacks_mounts_reason(clue) => NodeToolMissing,
            None if clue.step.is_some_and(VolumeStep::is_teardown) => TeardownUnexplained,
            None => MountUnexplained,
        };
        tiers.entry((vagueness, !clue.has_subject())).or_default().push((fault, clue));
    }
    for failures in tiers.into_values() {
        let explained = Explained::of(cases);
        judge(cases, failures.into_iter().filter(|(fault, clue)| !explained.covers(*fault, clue)));
    }
}

fn is_wait_for_provisioner(fault: Fault, clue: &Clue<'_>) -> bool {
    fault == ControllerAbsent && clue.at(&[VolumeStep::Provision, VolumeStep::Schedule])
        || fault == ClaimUnbound && clue.has(Waiting)
}

/// Whether some provisioner has been seen to work on the claim.
fn has_provisioner(world: &World<'_>, wait: &Clue<'_>) -> bool {
    let acts = |clue: &Clue<'_>| clue.has(Provisioning);
    match wait.claim {
        Some((_, name)) => world.about(name).any(acts),
        // The scheduler names no claim, and a whole cluster always has some provisioner at work.
        None if wait.at(&[VolumeStep::Schedule]) && !world.is_paste() => false,
        None => world.with(Provisioning).next().is_some(),
    }
}
