//! Claims and volumes whose deletion does not finish.

use unmoor_model::evidence::Sign::*;
use unmoor_model::fault::Fault::*;
use unmoor_model::objects::Meta;

use crate::cases::{Cases, Rule, by_volume, insert};
use crate::note::NoteKind;
use crate::words::{brief, list};
use crate::world::{Patience, World, claim_id};

/// Whether an object has been deleting for too long. A table does not say since when, so in a
/// paste, which someone made because it stays, it counts if the object itself is old enough.
pub fn is_overdue(world: &World<'_>, meta: &Meta) -> bool {
    match world.deleting_for(meta) {
        Some(age) => age >= world.stuck_after || world.stuck_after.is_zero(),
        None => {
            meta.deleted.is_some()
                && (world.stuck_after.is_zero()
                    || world.facts.clock.collected.is_none() && world.is_old(meta.created)
                    || world.is_paste() && meta.created.is_none())
        }
    }
}

/// Whoever pastes a claim or a volume a minute after its deletion, or with no later time, has seen it stay.
fn stays(world: &World<'_>, meta: &Meta) -> bool {
    let is_last_word = world.is_paste() && meta.deleted == Some(world.now);
    // A row shows only the object's own age.
    let age = world
        .deleting_for(meta)
        .or(meta.deleted.and(meta.created).map(|created| world.age(created)));
    is_overdue(world, meta)
        || world.is_late_in_paste(age)
        || is_last_word && !meta.finalizers.is_empty()
}

pub fn how_long(world: &World<'_>, meta: &Meta) -> String {
    world
        .deleting_for(meta)
        .filter(|age| age.is_positive())
        .map(|age| format!(" for {}", brief(age)))
        .unwrap_or_default()
}

/// What a claim's finalizer waits for. It is printed above the step that saves the data, so it asks for nothing.
fn awaited_by(finalizer: &str) -> String {
    match finalizer {
        "kubernetes.io/pvc-protection" => {
            "A pod still names the claim. A finished one counts too.".into()
        }
        "snapshot.storage.kubernetes.io/pvc-as-source-protection" => {
            "A VolumeSnapshot of the claim is not ready, or the snapshot controller does not run."
                .into()
        }
        "provisioner.storage.kubernetes.io/cloning-protection" => {
            "The claim is being cloned, and the new claim is not bound yet.".into()
        }
        other => format!("Finalizer {other} waits for the controller that set it: read its log."),
    }
}

pub fn run(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let held_by = |meta: &Meta| list("finalizer", &meta.finalizers, "a finalizer");
    for claim in world.objects.claims.iter().filter(|claim| stays(world, &claim.meta)) {
        let id = claim_id(&claim.fact.meta);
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
        case.plans.extend(claim.meta.finalizers.iter().map(|it| awaited_by(it)));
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
        meta.deleted.is_some() && world.facts.clock.collected.is_none() && !stays(world, meta)
    }) {
        cases.note(NoteKind::Brief, format!("{} is being deleted, but the evidence does not show that it has been for long. `--now` sets the time.", meta.name));
    }
    for volume in world.objects.volumes.iter().filter(|volume| stays(world, &volume.meta)) {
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
