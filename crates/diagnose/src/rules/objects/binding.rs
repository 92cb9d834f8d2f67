//! Why a claim is not bound to a PersistentVolume that exists, or has lost the one that it had.

use unmoor_model::evidence::{Kind, Seen};
use unmoor_model::fault::Fault::{ClaimUnbound, VolumeMissing};
use unmoor_model::objects::{Claim, Volume};

use super::verdict::Verdict;
use crate::world::World;

/// A verdict explains this many volumes that nearly fit.
const MOST_CANDIDATES: usize = 3;

/// Why the volume controller will not bind these two, in words that follow the volume's name.
fn obstacle(volume: &Volume, claim: &Claim) -> Option<String> {
    if let Some(owner) = &volume.claim {
        let differs = |a: &str, b: &str| !a.is_empty() && !b.is_empty() && a != b;
        if owner.name != claim.meta.name || differs(&owner.namespace, &claim.meta.namespace) {
            let state = if volume.phase == "Bound" { "bound to" } else { "reserved for" };
            return Some(format!("is {state} claim {}/{}", owner.namespace, owner.name));
        }
        if volume.phase == "Released" || differs(&owner.uid, &claim.meta.uid) {
            return Some("is reserved for an earlier claim of the same name".into());
        }
    }
    if volume.meta.deleted.is_some() {
        return Some("is being deleted".into());
    }
    if let Some((has, wanted)) = volume.capacity.zip(claim.requested).filter(|(a, b)| a < b) {
        return Some(format!("has {has}, and the claim asks for {wanted}"));
    }
    // A table's row or a description of a Pending claim shows neither its size nor its modes.
    claim.requested?;
    if volume.storage_class != claim.storage_class {
        let (has, wanted) = (&volume.storage_class, &claim.storage_class);
        return Some(format!("has class {has:?}, and the claim asks for {wanted:?}"));
    }
    if let Some(mode) = claim.access_modes.iter().find(|it| !volume.access_modes.contains(it)) {
        return Some(format!("does not offer {mode}"));
    }
    (volume.block != claim.block).then(|| "has the other volumeMode".into())
}

/// For a Pending claim that names its volume.
pub fn named_volume<'w>(world: &World<'w>, claim: &'w Seen<Claim>) -> Verdict<'w> {
    let name = &claim.fact.volume;
    let verdict = |why: &str| {
        Verdict::pending(ClaimUnbound, claim, world, format!("it names volume {name}, {why}"))
    };
    match world.volume(name) {
        Some(volume) => match obstacle(volume, claim) {
            Some(obstacle) => verdict(&format!("which {obstacle}"))
                .cite(&volume.origin, format!("volume {name} {obstacle}"))
                .proven(),
            None => verdict("and Kubernetes has not bound the two"),
        },
        None if world.lists(Kind::Volume, None) => verdict("which does not exist").proven(),
        None => verdict("which is missing, belongs to another claim, or does not fit"),
    }
}

/// Adds what keeps the claim from each of some unbound volumes.
pub fn with_candidates<'w>(
    verdict: Verdict<'w>,
    claim: &Claim,
    unbound: &[&'w Seen<Volume>],
) -> Verdict<'w> {
    unbound.iter().take(MOST_CANDIDATES).fold(verdict, |verdict, volume| {
        let why = obstacle(volume, claim).unwrap_or_else(|| {
            "is not bound: compare its labels and node affinity with the claim and its pod".into()
        });
        verdict.cite(&volume.origin, format!("volume {} {why}", volume.meta.name))
    })
}

/// Claims that were bound, and whose PersistentVolume has been deleted or given to another claim.
pub fn lost_claims<'w>(world: &World<'w>) -> Vec<Verdict<'w>> {
    let lost =
        world.objects.claims.iter().filter(|it| it.phase == "Lost" && it.meta.deleted.is_none());
    let verdict = |claim: &'w Seen<Claim>| {
        let (name, volume) = (&claim.meta.name, &claim.volume);
        let verdict = match world.volume(volume).and_then(|volume| obstacle(volume, claim)) {
            Some(obstacle) => Verdict::new(
                ClaimUnbound,
                format!("claim {name} is Lost: its volume {volume} {obstacle}"),
            ),
            None => Verdict::new(
                VolumeMissing,
                format!("claim {name} is Lost: its PersistentVolume {volume} was deleted or rebound"),
            )
            .advise("The disk may still exist. Find it at the backend, and see that no other cluster or volume uses it. Then create the PersistentVolume again with the same name, the disk's handle and the policy Retain."),
        };
        verdict.claim(claim, "Lost").proven()
    };
    lost.map(verdict).collect()
}
