//! What goes wrong in one run.

use std::time::Duration;

use fastrand::Rng;
use unmoor_plan::failover::Mode;
use unmoor_plan::machine::Deletion;

use super::guard::Guard;
use super::world::{Power, World};

/// Each run has only some kinds of fault, so that the frequent ones do not hide the others.
/// A number is the chance in each tick, or for each request.
#[derive(Default)]
pub struct Faults {
    pub mode: Option<Mode>,
    pub leaders: usize,
    pub restarts_itself: bool,
    pub tolerant_pod: bool,
    /// The CSI driver reports disks as detached that are not.
    pub leaky_driver: bool,
    pub reboot_at_step: f64,
    pub stale_cache: f64,
    pub late_request: f64,
    pub lost_request: f64,
    pub lost_reply: f64,
    pub provider_error: f64,
    power_cut: f64,
    boot: f64,
    hang: f64,
    partition: f64,
    false_answer: f64,
    crash: f64,
    freeze: f64,
    delete_node: f64,
    delete_machine: f64,
    release: f64,
}

impl Faults {
    pub fn pick(rng: &mut Rng) -> Self {
        let mode = Some(if rng.bool() { Mode::Fence } else { Mode::Recover });
        let leaders = rng.usize(1..=2);
        let mut maybe =
            |one_in: u32, chance: f64| if rng.u32(..one_in) == 0 { chance } else { 0.0 };
        let delete_machine = maybe(5, 0.01);
        Self {
            mode,
            leaders,
            restarts_itself: maybe(4, 1.0) > 0.0,
            tolerant_pod: maybe(5, 1.0) > 0.0,
            leaky_driver: maybe(2, delete_machine) > 0.0,
            reboot_at_step: maybe(2, 0.2),
            stale_cache: maybe(2, 0.02),
            late_request: maybe(2, 0.2),
            lost_request: maybe(3, 0.15),
            lost_reply: maybe(3, 0.15),
            provider_error: maybe(4, 0.2),
            power_cut: maybe(3, 0.05).max(maybe(2, 0.02)),
            boot: maybe(3, 0.01),
            hang: maybe(3, 0.02),
            partition: maybe(4, 0.01),
            false_answer: maybe(4, 0.01),
            crash: maybe(3, 0.01),
            freeze: maybe(3, 0.01),
            delete_node: maybe(4, 0.02),
            delete_machine,
            release: maybe(10, 0.004),
        }
    }

    pub fn strike(&self, world: &mut World, guards: &mut [Guard]) {
        if world.happens(self.power_cut) && matches!(world.power, Power::On | Power::Hung) {
            world.cut_power("a power cut");
        }
        if world.happens(self.boot) {
            world.boot();
        }
        // One witness may fail at a time. With both wrong at once, nothing could be proven.
        let is_honest = world.now >= world.lies_until;
        if world.happens(self.hang) && world.power == Power::On && is_honest {
            world.note("the machine hangs");
            world.power = Power::Hung;
        }
        if world.happens(self.partition) && is_honest {
            world.partitioned ^= true;
            world.note(format!("partitioned: {}", world.partitioned));
        }
        if world.happens(self.false_answer) && world.is_renewing() {
            world.lies_until = world.now + Duration::from_secs(5);
        }
        let has_fence = world.api.fences.iter().any(|f| f.is_open() && f.status.machine.is_some());
        if world.happens(self.delete_node) && world.power == Power::Off && has_fence {
            world.note("the Node is deleted");
            (world.api.node, world.api.lease) = (None, None);
        }
        if world.happens(self.delete_machine) && world.power != Power::Destroyed {
            world.api.deletion.get_or_insert(Deletion { hooked: true, ..Deletion::default() });
        }
        if world.happens(self.release) && world.api.deletion.is_none() {
            world.note("release --all");
            world.api.released = true;
        }
        for guard in guards {
            if world.happens(self.crash) {
                world.note("a guard crashes");
                *guard = Guard::start(world, guard.flaw);
            } else if world.happens(self.freeze) {
                guard.frozen_until = world.now + world.up_to(40);
            }
        }
    }

    /// Ends every fault. A machine that is off may stay so, and in fence mode one may stay hung.
    pub fn stop(&mut self, world: &mut World) {
        world.note("the faults stop");
        *self = Self::default();
        world.partitioned = false;
        world.api.released = false;
        if world.power == Power::Hung && (world.mode == Mode::Recover || world.rng.bool()) {
            world.power = Power::On;
        }
        // A pod that tolerates every taint may never get off a node that stays down.
        if !world.stopped_by_guard && world.rng.bool() {
            world.boot();
        }
        world.tolerant_pod = false;
    }
}
