//! What is plainly stuck, and that no other rule has accounted for.

use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{Seen, VolumeStep};
use unmoor_model::fault::Fault::*;
use unmoor_model::objects::Pod;
use unmoor_plan::repair::{ClaimedVolumes, PodIsEmpty};

use super::deletion::{how_long, is_overdue};
use super::nodes::is_dead;
use crate::cases::{Cases, Rule, blocks_pods, by_volume};
use crate::note::NoteKind;
use crate::words::{brief, deployment_of, list, place};
use crate::world::{Clue, Patience, PodId, World, known};

pub const STILL_MOUNTED: &str = "{pod} has ended, but {volume} is not being unmounted on {node}, and the evidence does not show why.";

pub fn run(cases: &mut Cases<'_, '_>) {
    terminating_pods(cases);
    failed_kills(cases);
    volumes_left_behind(cases);
    forced_detaches(cases);
}

/// Whoever pastes a pod that has long been ContainerCreating is not told that all is well. This runs
/// last, as any other fault is a likelier cause.
pub fn pods_not_created(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let is_explained = cases.all().any(|case| blocks_pods(case.fault));
    if !world.is_paste() || is_explained || world.with(ContainerStarted).next().is_some() {
        return;
    }
    let cause = "{pod} has been ContainerCreating{detail}, and the evidence does not show why. Either a volume cannot be mounted, or its network or image is not ready; its events tell which.";
    for pod in world.objects.pods.iter().filter(|pod| pod.waiting_reason == "ContainerCreating") {
        // Only a whole object shows that it has no claims.
        let may_have_claims = !pod.claims.is_empty() || pod.meta.uid.is_empty();
        // A lone description holds no later time than the pod's start, so it shows no age.
        let age = pod.meta.created.map(|created| world.age(created)).filter(|age| !age.is_zero());
        let is_late = age.map_or(pod.meta.uid.is_empty() && world.clues.is_empty(), |age| {
            age >= world.stuck_after
        });
        if is_late && may_have_claims && pod.meta.deleted.is_none() {
            let case = cases.open(MountUnexplained, &PodId::of(pod).to_string(), cause);
            let long = age.map(|age| format!(" for {}", brief(age)));
            case.detail(long.unwrap_or_default()).pod_object(pod, world);
        }
    }
}

fn by_pod_uid<'w>(clue: &Clue<'w>) -> Option<&'w str> {
    clue.pod.uid.or(clue.pod.name).or(by_volume(clue))
}

/// A table does not say since when a pod is Terminating. Its events, or a young successor, may.
fn is_stuck(world: &World<'_>, pod: &Pod) -> bool {
    if world.deleting_for(&pod.meta).is_some() || world.stuck_after.is_zero() {
        return is_overdue(world, &pod.meta);
    }
    if let Some(stopping) = world
        .about(&pod.meta.name)
        .filter(|clue| clue.has(Stopping))
        .filter_map(|clue| clue.first)
        .min()
    {
        return world.now.duration_since(stopping) >= world.stuck_after;
    }
    let has_waited = |other: &Seen<Pod>| {
        other.waiting_reason == "ContainerCreating" && world.has_had_time_to_start(other)
    };
    let is_successor = |other: &Seen<Pod>| {
        other.meta.created.is_some()
            && !world.is_old(other.meta.created)
            && !has_waited(other)
            && deployment_of(&other.meta.name) == deployment_of(&pod.meta.name)
    };
    is_overdue(world, &pod.meta)
        && !(deployment_of(&pod.meta.name).is_some()
            && world.objects.pods.iter().take(1000).any(is_successor))
}

fn terminating_pods(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let explained = cases.explained(|fault| blocks_pods(fault) && fault != TeardownUnexplained);
    let by_volume = cases.explained(|fault| {
        matches!(fault, HungCall | DeadMount | ForeignMountRef | StackedMount | DriverAbsent)
    });
    // A table has no UIDs and a log may have nothing else, so one of each in a paste is the same pod.
    let is_lone = world.objects.pods.iter().filter(|pod| pod.meta.deleted.is_some()).count() == 1;
    let mut unnamed = cases.without_pod_names();
    for pod in world.objects.pods.iter().filter(|pod| pod.meta.deleted.is_some()) {
        let id = PodId::of(pod);
        if explained.contains(id.uid)
            || explained.contains(id.name) && (id.uid.is_none() || !cases.names_other_pod(id))
            || world.volumes_of(pod).any(|volume| by_volume.contains(volume))
        {
            continue;
        }
        if id.uid.is_none() && cases.adopt(&mut unnamed, id, known(&pod.node), is_lone) {
            continue;
        }
        if !is_stuck(world, pod) {
            if world.facts.clock.collected.is_none() {
                let text = format!(
                    "Pod {id} is Terminating, but the evidence does not show that it has been for long. `--pod {}` explains it anyway, and `--now` sets the time.",
                    pod.meta.name
                );
                cases.note(NoteKind::Brief, text);
            }
            continue;
        }
        let report =
            world.report(&pod.node).and_then(|seen| Some((seen, seen.report.pod(id.uid?)?)));
        let kill_failed = world.about_pod(id).find(|clue| clue.has(KillFailed));
        let emptiness = report.map(|(seen, state)| {
            PodIsEmpty::check(&seen.report, state, &ClaimedVolumes::of(pod, world.facts))
        });
        let why = if let Some(Err(reason)) = &emptiness {
            format!(": {reason}")
        } else if !pod.meta.finalizers.is_empty() {
            format!(", held by {}", list("finalizer", &pod.meta.finalizers, ""))
        } else if report.is_some() {
            ", although it has no containers and no mounts left: the kubelet has not removed it"
                .into()
        } else if is_dead(world, &pod.node) {
            ": its node does not answer".into()
        } else if kill_failed.is_some() {
            ": the container runtime cannot stop it".into()
        } else if pod.is_terminal() || pod.running_containers == Some(0) {
            ": its containers have ended, so it most likely waits for a volume to be unmounted, and the evidence does not show why".into()
        } else {
            ", and the evidence does not show why".into()
        };
        let case = cases.open(TeardownUnexplained, id.uid.unwrap_or(&id.to_string()), "");
        (case.cause, case.detail) =
            ("{pod} has been Terminating{detail}.", format!("{}{why}", how_long(world, &pod.meta)));
        case.pod_object(pod, world);
        kill_failed.map(|clue| case.quote(clue));
        if let Some((seen, state)) = report {
            let containers = state.containers.map_or("unknown".into(), |count| count.to_string());
            case.cite(
                &seen.origin,
                format!(
                    "the agent on {} sees containers: {containers}, mounts: {}",
                    pod.node, state.mounts
                ),
            );
            if emptiness == Some(Ok(())) {
                case.plans.push("The agent sees no containers and no mounts, so `unmoor fix <finding-id> --apply` can delete the pod safely.".into());
            }
        }
    }
}

/// Pasted events of a pod that cannot be stopped, where the pod itself is not shown.
fn failed_kills(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    if !world.is_paste() || cases.all().any(|case| blocks_pods(case.fault)) {
        return;
    }
    let cause = "the container runtime cannot stop {pod}. Either a process in it waits for a volume that does not answer, or the runtime is at fault; a process in state D in `ps` shows the first.";
    // The sandbox's error comes last. It is of the pod's network, which holds no volume.
    let has = |clue: &Clue<'_>, words| {
        clue.history.quote.1.split("KillPodSandbox").next().is_some_and(|it| it.contains(words))
    };
    let kills = world.with(KillFailed).filter(|it| {
        (has(it, "KillContainer") || has(it, "termination failed")) && world.pod(it.pod).is_none()
    });
    let (hung, refused): (Vec<_>, Vec<_>) = kills.partition(|it| has(it, "deadline exceeded"));
    // It often fails once on a container that has just ended. A timeout has taken two minutes.
    let refused = refused.into_iter().filter(|it| it.history.count >= 5);
    let rule = |fault| Rule { anchor: by_pod_uid, ..Rule::on_repeat(fault, cause) };
    cases.judge(rule(HungCall), hung);
    cases.judge(rule(TeardownUnexplained), refused);
}

/// Pods that the kubelet keeps for their volumes, with no error to say why.
fn volumes_left_behind(cases: &mut Cases<'_, '_>) {
    let explained = cases.explained(|fault| blocks_pods(fault) && fault != TeardownUnexplained);
    let left = cases.world.with(VolumesNotCleaned).filter(|clue| {
        ![clue.volume, clue.pod.uid, clue.pod.name].iter().any(|name| explained.contains(*name))
    });
    let (fault, cause) = (TeardownUnexplained, STILL_MOUNTED);
    cases.judge(Rule { fault, patience: Patience::Retries, anchor: by_pod_uid, cause }, left);
}

fn forced_detaches(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let explained = cases.explained(blocks_pods);
    for clue in world.with(ForcedAfterTimeout).filter(|clue| !explained.contains(clue.volume)) {
        let has_moved = || {
            let mut attaches = world.about(clue.volume).filter(|it| it.at(&[VolumeStep::Attach]));
            attaches.any(|attach| attach.has(Succeeded) && attach.outlasts(clue))
        };
        if world.is_paste() && !has_moved() {
            let cause = "{node} did not report {volume} as unmounted within six minutes, so Kubernetes detaches it by force. Most often that node was removed or is dead; otherwise its unmount fails. `kubectl get nodes` tells which.";
            cases.open(NodeGoneBeforeUnstage, clue.volume, cause).clue(clue);
        }
        let text = format!(
            "{} was detached by force, with no word that {} had unmounted it ({}). Read that node's kernel log for I/O errors.",
            clue.volume.map_or("A volume".into(), |name| format!("Volume {name}")),
            clue.node.unwrap_or("its node"),
            place(&clue.history.last.origin)
        );
        cases.note(NoteKind::Risk, text);
    }
}

/// "No findings" must not pass for "healthy" where a paste shows neither.
pub fn note_silent_paste(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let shows_work = world.with(Succeeded).next().is_some()
        || world.objects.pods.iter().any(|pod| pod.ready == Some(true));
    if world.is_paste() && world.facts.recognised && !shows_work && cases.is_empty() {
        let text = "The input shows no volume that fails, and none at work either. Add `kubectl describe` of the pod and of its claim, and the kubelet's log.";
        cases.note(NoteKind::Unclear, text.into());
    }
}
