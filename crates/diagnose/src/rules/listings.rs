//! What a pasted list of pods suggests, where no message gives a cause. It goes by names alone.

use unmoor_model::evidence::Sign::{Failed, MountTimeout};
use unmoor_model::evidence::{PASTE_LINES, Seen, VolumeStep};
use unmoor_model::fault::Fault::{self, *};
use unmoor_model::objects::{Meta, Pod, Workload};

use super::nodes::only_dead_node;
use crate::cases::{Cases, blocks_pods};
use crate::states::pod_state;
use crate::words::{deployment_of, is_rollout};
use crate::world::{PodId, World};

/// What the name of a provisioner of volumes has, if not "csi".
const STORAGE: [&str; 7] = ["nfs", "local", "path", "volume", "storage", "rbd", "ceph"];
/// Words in the names of drivers' controllers.
const CONTROLLERS: [&str; 6] =
    ["controller", "provisioner", "attacher", "resizer", "snapshotter", "ctrlplugin"];
/// Drivers' controllers that have neither "csi" nor "provisioner" in their names.
const NAMED_CONTROLLERS: [&str; 3] =
    ["longhorn-driver-deployer", "trident-controller", "linstor-controller"];
/// Names that have a driver's word for another reason.
const OTHERS: [&str; 4] = ["test", "demo", "example", "operator"];
const FAILING: [&str; 5] = [
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "ErrImagePull",
    "CreateContainerError",
    "CreateContainerConfigError",
];

const CONTROLLER_DOWN: &str = "{pod} is {detail}. By its name it is a storage driver's controller, without which no volume is made or attached.";
const PLUGIN_DOWN: &str = "{pod} is {detail}. By its name it is a storage driver's node plugin, without which its node mounts none of that driver's volumes.";
const NONE_READY: &str =
    "{detail}. By its name it is part of a storage driver, whose volumes wait until it runs.";
const ROLLOUT: &str = "a rolling update waits for its new pod while the old one runs ({pod}). If they share a ReadWriteOnce volume, each waits for the other; a `Multi-Attach error` in the new pod's events confirms it.";

const STRANDED: &str = "{node} is not ready, and {pod} is stuck. If the pod's volume is on that node, Kubernetes will not move it; `kubectl get pods,volumeattachments -o wide` shows whether it is.";

/// Runs before the vague failures, which these explain.
pub fn run(cases: &mut Cases<'_, '_>) {
    // JSON on one line passes for a paste, however many pods it has.
    let is_listing = cases.world.is_paste() && cases.world.facts.pods.len() as u64 <= PASTE_LINES;
    if is_listing && !cases.all().any(|case| blocks_pods(case.fault)) {
        failing_drivers(cases);
        drivers_without_pods(cases);
        stalled_rollouts(cases);
        stranded_pods(cases);
    }
}

/// The fault that follows if the pod or the workload of this name is down.
fn fault_of_absence(name: &str) -> Option<(Fault, &'static str)> {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_named_controller = has(&NAMED_CONTROLLERS);
    // Not the "csi" in "iscsi".
    let is_driver = name.split('-').any(|part| part.starts_with("csi"))
        || name.contains("provisioner") && has(&STORAGE)
        || is_named_controller;
    let is_other = has(&OTHERS) && !name.contains("democratic-csi");
    (is_driver && !is_other).then(|| match is_named_controller || has(&CONTROLLERS) {
        true => (ControllerAbsent, CONTROLLER_DOWN),
        false => (DriverAbsent, PLUGIN_DOWN),
    })
}

fn is_old_or_undated(world: &World<'_>, meta: &Meta) -> bool {
    meta.created.is_none() || world.is_old(meta.created)
}

fn is_down(world: &World<'_>, pod: &Pod) -> bool {
    FAILING.contains(&&*pod.waiting_reason)
        || pod.phase == "Pending"
            && pod.waiting_reason.is_empty()
            && pod.claims.is_empty()
            && is_old_or_undated(world, &pod.meta)
}

fn has_ready_pod(world: &World<'_>, owner: Option<&str>) -> bool {
    let mut ready = world.objects.pods.iter().filter(|pod| pod.ready == Some(true));
    ready.any(|pod| owner_by_name(&pod.meta.name) == owner)
}

fn owner_by_name(pod: &str) -> Option<&str> {
    deployment_of(pod).or(pod.rsplit_once('-').map(|it| it.0))
}

fn failing_drivers(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    for pod in world.objects.pods.iter().filter(|pod| is_down(world, pod)) {
        let name = &pod.meta.name;
        // One replica of a controller does all the work.
        if let Some((fault, cause)) = fault_of_absence(name)
            && (fault == DriverAbsent || !has_ready_pod(world, owner_by_name(name)))
        {
            cases.open(fault, "", cause).detail(pod_state(pod, world)).pod_object(pod, world);
        }
    }
}

fn drivers_without_pods(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    for workload in world.objects.workloads.iter() {
        let Workload { meta, kind, replicas, ready, .. } = &workload.fact;
        if let (Some(wanted @ 1..), Some(0)) = (replicas, ready)
            && let Some((fault, _)) = fault_of_absence(&meta.name)
            && (fault == DriverAbsent) == (kind == "DaemonSet")
            && is_old_or_undated(world, meta)
            && !has_ready_pod(world, Some(&meta.name))
            && cases.get(fault, "").is_none()
        {
            let state = format!("{kind} {} has 0 of {wanted} pods ready", meta.name);
            cases.open(fault, "", NONE_READY).detail(state.clone()).cite(&workload.origin, state);
        }
    }
}

/// A new pod that waits for a volume beside the one that it is to replace. Any known error says more.
fn stalled_rollouts(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let waits_for_volume =
        world.with(Failed).any(|clue| clue.at(&[VolumeStep::Attach]) || clue.has(MountTimeout));
    if !waits_for_volume || world.clues.iter().any(|clue| clue.cause.is_some()) {
        return;
    }
    for new in world.objects.pods.iter().filter(|pod| has_long_waited(world, pod)) {
        let is_replaced = |old: &&Seen<Pod>| {
            old.phase == "Running"
                && old.meta.deleted.is_none()
                && (old.node.is_empty() || old.node != new.node)
                && is_rollout(PodId::of(old), PodId::of(new))
        };
        if let Some(old) = world.objects.pods.iter().find(is_replaced) {
            let case = cases.open(RwoRolloutDeadlock, &new.fact.meta.name, ROLLOUT);
            case.pod_object(new, world).pod_object(old, world);
        }
    }
}

/// A pod that neither ends nor reports, in a list without nodes, beside the one node that is down.
/// A claim, or a replacement that waits, must suggest that it has a volume.
fn stranded_pods(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let Some(node) = only_dead_node(world) else { return };
    let mut pods = world.objects.pods.iter();
    if world.facts.claims.is_empty() && !pods.any(|pod| has_long_waited(world, pod)) {
        return;
    }
    // The row of a pod that is Terminating or Unknown gives no phase.
    let is_lost = |pod: &&Seen<Pod>| {
        pod.node.is_empty()
            && pod.phase.is_empty()
            && pod.ready.is_some()
            && pod.meta.uid.is_empty()
    };
    for pod in world.objects.pods.iter().filter(is_lost) {
        let case = cases.open(DeadNodeHoldsVolume, &node.fact.meta.name, STRANDED);
        case.node_object(node, world).pod_object(pod, world);
    }
}

/// Only a table's row counts, as a whole object shows its claims and has rules of its own.
fn has_long_waited(world: &World<'_>, pod: &Pod) -> bool {
    matches!(&*pod.waiting_reason, "ContainerCreating" | "PodInitializing")
        && pod.meta.uid.is_empty()
        && pod.meta.deleted.is_none()
        && world.has_had_time_to_start(pod)
}
