//! A seeded simulation of one node, its volume and up to two leaders, all driving the real planner.
//!
//! Each seed picks a mix of faults: power cuts, hangs, partitions, instant reboots at any step,
//! crashed and frozen guards, stale caches, stale and false answers, lost and late requests and
//! replies, and other controllers that delete the Node or the Machine. Safety is checked as each
//! effect lands. Then the faults stop, and everything must converge with nothing left behind.
//!
//! `UNMOOR_MODEL_SEEDS=100000 cargo test -p unmoor-plan model` runs a longer bound.

mod cluster;
mod faults;
mod guard;
mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use faults::Faults;
use guard::{Flaw, Guard};
use world::{Harm, Power, TICK, World};

const QUICK_BOUND: u64 = 200;
const STORM: Duration = Duration::from_secs(100);
/// Longer than Kubernetes' own last resort, which frees a volume after six minutes.
const CALM: Duration = Duration::from_secs(900);
/// Longer than any request stays in flight.
const QUIET: Duration = Duration::from_secs(35);

fn simulate(seed: u64, flaw: Option<Flaw>) -> World {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut faults = Faults::pick(&mut rng);
    let mut world = World::new(rng, &faults);
    let mut guards: Vec<_> = (0..faults.leaders).map(|_| Guard::start(&world, flaw)).collect();
    let mut settled_for = Duration::ZERO;
    while world.now < STORM + CALM && settled_for < QUIET {
        if world.now == STORM {
            if flaw.is_some() {
                return world;
            }
            faults.stop(&mut world);
        }
        faults.strike(&mut world, &mut guards);
        guards.iter_mut().for_each(|guard| guard.turn(&mut world, &faults));
        let writes = world.writes;
        world.turn();
        let is_settled = world.now > STORM && world.writes == writes && unsettled(&world).is_none();
        settled_for = if is_settled { settled_for + TICK } else { Duration::ZERO };
    }
    if settled_for < QUIET {
        world.harms.insert(unsettled(&world).unwrap_or(Harm::NeverRests));
    }
    world
}

fn unsettled(world: &World) -> Option<Harm> {
    let api = &world.api;
    let is_writing = world.writer.is_some() || world.writes_elsewhere;
    let is_up = world.power == Power::On;
    let has_taints = api.node.as_ref().is_some_and(|node| !node.taints.is_empty());
    let has_fence = api.fences.iter().any(|fence| fence.is_open());
    let is_out_of_service = api.is_out_of_service();
    if !is_writing || api.pod.as_ref().is_none_or(|pod| pod.deleting) || api.deletion.is_some() {
        Some(Harm::Stuck)
    } else if world.held || is_out_of_service || (world.stopped_by_guard && !is_up) {
        Some(Harm::LeftBehind)
    } else {
        ((is_up || api.node.is_none()) && (has_taints || has_fence)).then_some(Harm::LeftBehind)
    }
}

#[test]
fn never_two_writers_no_force_without_proof_and_nothing_left_behind() {
    let bound = std::env::var("UNMOOR_MODEL_SEEDS").map_or(QUICK_BOUND, |n| n.parse().unwrap());
    let mut reached = BTreeSet::new();
    for seed in 0..bound {
        let world = simulate(seed, None);
        assert!(world.harms.is_empty(), "seed {seed}: {:?}\n{}", world.harms, world.log.join("\n"));
        reached.extend(world.effects);
    }
    // A simulation that never got far enough would pass too.
    let steps = "Taint Untaint Gate OutOfService ForcePod DeleteAttachment Unhook \
                 PowerOff ShutDown Hold ReleaseHold Start Detach";
    for step in steps.split_whitespace() {
        assert!(reached.contains(step), "no seed reached {step}");
    }
}

fn finds_two_writers(flaw: Flaw) -> bool {
    (0..5_000).any(|seed| simulate(seed, Some(flaw)).harms.contains(&Harm::TwoWriters))
}

#[test]
fn finds_two_writers_without_the_second_read() {
    assert!(finds_two_writers(Flaw::NoSecondRead));
}

#[test]
fn finds_two_writers_without_the_gate() {
    assert!(finds_two_writers(Flaw::NoGate));
}
