//! Files API objects among the facts, and reads the messages in them.

use jiff::Timestamp;
use unmoor_model::evidence::Sign::{self, *};
use unmoor_model::evidence::{
    Facts, Message, Names, Origin, PASTE_LINES, Progress, Seen, Sighting, Signs, VolumeStep, When,
};
use unmoor_model::objects::{Attachment, Event, Machine, Meta, Object, Pod};

use super::names::{self, set};
use super::recognise::Reading;
use super::record::{is_on_node, record};
use super::relevance::{self, Medium, Relevance};

/// Stores an object, moves the clock to its latest past time, and records its errors as symptoms.
pub fn object(seen: Seen<Object>, facts: &mut Facts) {
    let Seen { fact, origin } = seen;
    facts.recognised = true;
    match fact {
        Object::Event(event) => read_event(&event, &origin, facts),
        Object::Pod(fact) => {
            read_pod(&fact, &origin, facts);
            facts.pods.push(Seen { fact, origin });
        }
        Object::Node(fact) => {
            saw_meta(&fact.meta, facts);
            saw(fact.ready.iter().flat_map(|ready| [ready.since, ready.heartbeat]), facts);
            saw(fact.taints.iter().map(|taint| taint.added), facts);
            facts.nodes.push(Seen { fact, origin });
        }
        Object::Claim(fact) => {
            saw_meta(&fact.meta, facts);
            saw(fact.conditions.iter().map(|condition| condition.since), facts);
            facts.claims.push(Seen { fact, origin });
        }
        Object::Volume(fact) => {
            saw_meta(&fact.meta, facts);
            facts.volumes.push(Seen { fact, origin });
        }
        Object::Attachment(fact) => {
            read_attachment(&fact, &origin, facts);
            facts.attachments.push(Seen { fact, origin });
        }
        Object::Lease(fact) => {
            saw([fact.renewed], facts);
            facts.leases.push(Seen { fact, origin });
        }
        Object::Machine(fact) => {
            read_machine(&fact, &origin, facts);
            facts.machines.push(Seen { fact, origin });
        }
        Object::CsiNode(fact) => facts.csi_nodes.push(Seen { fact, origin }),
        Object::Workload(fact) => facts.workloads.push(Seen { fact, origin }),
        Object::StorageClass(fact) => facts.storage_classes.push(Seen { fact, origin }),
        Object::CsiDriver(fact) => facts.csi_drivers.push(Seen { fact, origin }),
        Object::StorageCapacity(fact) => facts.storage_capacities.push(Seen { fact, origin }),
        Object::Snapshot(fact) => {
            saw_meta(&fact.meta, facts);
            facts.snapshots.push(Seen { fact, origin });
        }
        Object::SnapshotContent(fact) => {
            saw_meta(&fact.meta, facts);
            facts.snapshot_contents.push(Seen { fact, origin });
        }
    }
}

fn saw(times: impl IntoIterator<Item = Option<Timestamp>>, facts: &mut Facts) {
    times.into_iter().flatten().for_each(|time| facts.clock.saw(time.into()));
}

/// A deletion was asked for a grace period before its timestamp, which may still lie ahead.
fn saw_meta(meta: &Meta, facts: &mut Facts) {
    let grace = jiff::SignedDuration::from_secs(meta.deletion_grace_seconds.unwrap_or(0));
    saw([meta.created, meta.deleted.and_then(|end| end.checked_sub(grace).ok())], facts);
}

fn at(origin: &Origin, time: Option<Timestamp>) -> Sighting {
    Sighting { origin: origin.clone(), when: time.map(When::from) }
}

/// Reads an error that an object still carries, so it has stood from `since` until `last`.
fn standing(
    text: &str,
    step: Option<VolumeStep>,
    names: Names,
    times: [Option<Timestamp>; 2],
    origin: &Origin,
    facts: &mut Facts,
) {
    let mut reading = Reading::of(text);
    reading.message.step = step;
    reading.message.signs.add(Failed);
    reading.settle();
    let found = std::mem::replace(&mut reading.message.names, names);
    reading.message.names.holders = found.holders;
    if found.claim.is_some() {
        (reading.message.names.namespace, reading.message.names.claim) =
            (found.namespace, found.claim);
    }
    set(&mut reading.message.names.handle, found.handle.as_deref().unwrap_or_default());
    set(&mut reading.message.names.volume, found.volume.as_deref().unwrap_or_default());
    let is_relevant = match step {
        Some(_) => relevance::of(&reading, Medium::VolumeStatus) == Relevance::Certain,
        None => reading.message.signs.has(MachineAwaitsDetach),
    };
    if is_relevant {
        reading.message.signs.add(Ongoing);
        let sightings = [at(origin, times[0].or(times[1])), at(origin, times[1].or(times[0]))];
        record(reading, sightings, 1, facts);
    }
}

fn some(text: &str) -> Option<Box<str>> {
    (!text.is_empty()).then(|| text.into())
}

fn read_pod(pod: &Pod, origin: &Origin, facts: &mut Facts) {
    saw_meta(&pod.meta, facts);
    let Some(condition) = &pod.unschedulable else { return };
    saw([condition.since], facts);
    let Meta { namespace, name, uid, .. } = &pod.meta;
    let names = Names {
        namespace: some(namespace),
        pod: some(name),
        pod_uid: some(uid),
        ..Names::default()
    };
    let times = [condition.since, None];
    standing(&condition.message, Some(VolumeStep::Schedule), names, times, origin, facts);
}

fn read_attachment(attachment: &Attachment, origin: &Origin, facts: &mut Facts) {
    let Attachment { meta, driver, node, volume, .. } = attachment;
    saw_meta(meta, facts);
    let names = Names {
        attachment: some(&meta.name),
        driver: some(driver),
        node: some(node),
        volume: some(volume),
        ..Names::default()
    };
    let errors = [
        (&attachment.attach_error, VolumeStep::Attach, meta.created),
        (&attachment.detach_error, VolumeStep::Detach, meta.deleted),
    ];
    for (error, step, since) in errors {
        let Some(error) = error else { continue };
        saw([error.time], facts);
        standing(&error.message, Some(step), names.clone(), [since, error.time], origin, facts);
    }
}

fn read_machine(machine: &Machine, origin: &Origin, facts: &mut Facts) {
    saw_meta(&machine.meta, facts);
    for condition in &machine.conditions {
        saw([condition.since], facts);
        // Cluster API's older condition is false while it waits; its newer ones are true.
        if condition.kind != "VolumeDetachSucceeded" || condition.status != Some(true) {
            let names = Names {
                machine: some(&machine.meta.name),
                node: some(&machine.node_name),
                ..Names::default()
            };
            let text = format!("{}: {}", condition.reason, condition.message);
            standing(&text, None, names, [condition.since, None], origin, facts);
        }
    }
}

/// The signs of an event that its reason alone gives.
fn signs_of_reason(event: &Event) -> Option<&'static [Sign]> {
    Some(match (event.reason.as_str(), event.about.kind.to_ascii_lowercase().as_str()) {
        ("Scheduled", _) => &[Succeeded],
        // The kubelet pulls and starts nothing until a pod's volumes are mounted.
        ("Pulling" | "Pulled" | "Created" | "Started" | "FailedCreatePodSandBox", "pod" | "") => {
            &[Succeeded, ContainerStarted]
        }
        ("Killing", _) if event.message.starts_with("Stopping") => &[Stopping],
        ("NodeVolumesDetached", _) => &[MachineFreed],
        ("FailedKillPod", _) => &[KillFailed],
        ("NodeNotReady", _) => &[NodeNotReady],
        ("NodeReady", _) => &[NodeReady],
        ("RemovingNode" | "DeletingNode", _) => &[NodeRemoved],
        ("Deleted" | "SuccessfulDeleteMachine" | "Delete", "machine") => &[MachineDeleted],
        _ => return None,
    })
}

/// The scheduler's word that it has placed a pod.
pub fn placement(text: &str) -> Option<Message> {
    let (pod, node) = text.strip_prefix("Successfully assigned ")?.split_once(" to ")?;
    let mut names = Names { node: some(node.trim()), ..Names::default() };
    names::object(&mut names, "Pod", pod.split_once('/').unwrap_or(("", pod)));
    let (signs, step) = (Signs::of(&[Succeeded]), Some(VolumeStep::Schedule));
    Some(Message { signs, step, names, cause: None })
}

/// What a line of a description says of its claim or its pod.
pub fn progress(text: &str) -> Option<Progress> {
    let (key, value) = text.split_once([' ', '\t'])?;
    let (step, is_done) = match (key, value.trim()) {
        ("ContainersReady", status) => (VolumeStep::Use, status == "True"),
        ("Status:", "Bound") => (VolumeStep::Bind, true),
        ("Status:", "Pending" | "Lost") => (VolumeStep::Bind, false),
        _ => return None,
    };
    Some(Progress { step, is_done })
}

/// Whether a pasted event shows a running container of a pod that has timed out on its volumes.
fn may_end_a_timeout(event: &Event, origin: &Origin, facts: &Facts) -> bool {
    let is_its_timeout = |(message, _): (&Message, _)| {
        message.signs.has(MountTimeout) && message.names.pod.as_deref() == Some(&*event.about.name)
    };
    event.reason == "Unhealthy"
        && event.message.contains("probe failed")
        && facts.may_be_paste(origin.line)
        && facts.symptoms.iter().take(PASTE_LINES as usize).any(is_its_timeout)
}

fn read_event(event: &Event, origin: &Origin, facts: &mut Facts) {
    saw([event.first, event.last], facts);
    let Event { about, reason, .. } = event;
    let text = format!("{reason}: {}", event.message);
    let mut reading = Reading::of(&text);
    if let Some(signs) = signs_of_reason(event) {
        let names = Names { node: reading.message.names.node.take(), ..Names::default() };
        let message = &mut reading.message;
        *message = Message { signs: Signs::of(signs), names, ..Message::default() };
        if let Some(placed) = placement(&event.message) {
            *message = placed;
        }
    } else {
        let is_of_volume = ["Mount", "Volume", "Provisioning", "Snapshot", "Resize"]
            .iter()
            .any(|word| reason.contains(word));
        if event.warning && is_of_volume {
            reading.message.signs.add(Failed);
        }
        // The resizer starts once for each expansion, and again after each failure.
        if reason == "Resizing" && event.count >= 10 {
            reading.message.step = Some(VolumeStep::Resize);
            reading.message.signs = Signs::of(&[Failed, Waiting]);
        }
        reading.settle();
        if reading.message.signs.has(MachineAwaitsDetach) {
            reading.message.step = None;
        }
        names::object(&mut reading.message.names, &about.kind, (&about.namespace, &about.name));
        let has_step = reading.message.step.is_some();
        let medium = if is_of_volume && has_step { Medium::VolumeStatus } else { Medium::Log };
        match relevance::of(&reading, medium) {
            Relevance::Certain => {}
            Relevance::Tentative => relevance::doubt(&mut reading),
            Relevance::None if may_end_a_timeout(event, origin, facts) => {
                reading.message = Message { signs: Signs::of(&[Probed]), ..Message::default() }
            }
            Relevance::None => return,
        }
    }
    let message = &mut reading.message;
    names::object(&mut message.names, &about.kind, (&about.namespace, &about.name));
    if about.kind.eq_ignore_ascii_case("pod") {
        set(&mut message.names.pod_uid, &about.uid);
    } else if about.kind.eq_ignore_ascii_case("node") {
        message.names.node = some(&about.name);
    }
    if is_on_node(message) {
        set(&mut message.names.node, &event.host);
    }
    let sightings =
        [at(origin, event.first.or(event.last)), at(origin, event.last.or(event.first))];
    record(reading, sightings, event.count.max(1), facts);
}
