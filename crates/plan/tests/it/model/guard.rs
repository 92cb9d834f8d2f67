//! One leader: the real planner, behind caches that lag and a network that loses things.

use std::time::Duration;

use unmoor_api::fence::Outcome;
use unmoor_model::power::{DoubtReason, MachineStatus, PowerState};
use unmoor_model::proof::{Heartbeat, Moment, Proof};
use unmoor_plan::failover::{
    Ask, Attached, CALL_DEADLINE, ClusterView, Force, Memory, Now, Order, Policy, Step, View, plan,
};

use super::faults::Faults;
use super::world::{Api, Effect, World};
use crate::case;

/// A part of the protocol that this executor leaves out, while telling the planner that it was done.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    NoGate,
    NoSecondRead,
}

/// What a guard is in the middle of. It may crash or freeze at each of these.
enum Doing {
    Planning,
    ReadingLease(Ask, MachineStatus),
    Calling(Order),
}

#[derive(Clone, Copy)]
enum Cache {
    Node,
    Lease,
    Pods,
    Attachments,
    Fences,
    Machine,
}

pub struct Guard {
    pub flaw: Option<Flaw>,
    pub frozen_until: Duration,
    started: Duration,
    memory: Memory,
    heartbeat: Heartbeat,
    /// For each cache, the tick that it shows and until when it is stuck there.
    caches: [(usize, Duration); 6],
    doing: Doing,
    pretends_gated: Vec<String>,
    first_answer: Option<(MachineStatus, Heartbeat)>,
}

impl Guard {
    pub fn start(world: &World, flaw: Option<Flaw>) -> Self {
        Self {
            flaw,
            frozen_until: Duration::ZERO,
            started: world.now,
            memory: Memory::default(),
            heartbeat: Heartbeat::unheard(Moment::default()),
            caches: [(world.history.len() - 1, Duration::ZERO); 6],
            doing: Doing::Planning,
            pretends_gated: Vec::new(),
            first_answer: None,
        }
    }

    fn moment(&self, world: &World) -> Moment {
        Moment::default() + (world.now - self.started)
    }

    pub fn turn(&mut self, world: &mut World, faults: &Faults) {
        if world.now < self.frozen_until {
            return;
        }
        for (tick, stuck_until) in &mut self.caches {
            if world.now >= *stuck_until {
                *tick = world.history.len() - 1;
                if world.happens(faults.stale_cache) {
                    *stuck_until = world.now + world.up_to(15);
                }
            }
        }
        match std::mem::replace(&mut self.doing, Doing::Planning) {
            Doing::Planning => self.take_step(world, faults),
            Doing::ReadingLease(ask, status) => self.read_lease(world, ask, status),
            Doing::Calling(order) => self.call(world, faults, &order),
        }
    }

    fn cached<'a>(&self, world: &'a World, cache: Cache) -> &'a Api {
        &world.history[self.caches[cache as usize].0].0
    }

    fn view(&mut self, world: &World, now: Moment) -> View {
        let lease = self.cached(world, Cache::Lease).lease;
        if lease > self.heartbeat.renewed() {
            self.heartbeat.observe(lease, None, now);
        }
        let pod = self.cached(world, Cache::Pods).pod.iter().filter(|pod| pod.here);
        let tenants = pod.map(|pod| {
            let mut tenant = case::tenant("db");
            tenant.uid = pod.uid.to_string();
            tenant.deleting = pod.deleting || self.pretends_gated.contains(&tenant.uid);
            tenant
        });
        let attachment = self.cached(world, Cache::Attachments).attachment;
        let attachment = attachment.map(|(uid, deleting)| Attached {
            uid: uid.to_string(),
            deleting,
            ..case::attached("db")
        });
        let age = now.since(Moment::default());
        let released = world.api.released;
        View {
            name: "node".into(),
            node: self.cached(world, Cache::Node).node.clone(),
            machine: Some(case::machine()),
            was_found: false,
            heartbeat: self.heartbeat,
            tenants: tenants.collect(),
            attachments: attachment.into_iter().collect(),
            fences: self
                .cached(world, Cache::Fences)
                .fences
                .iter()
                .map(|f| (**f).clone())
                .collect(),
            deletion: self.cached(world, Cache::Machine).deletion,
            cluster: ClusterView {
                in_touch_for: age,
                calm_for: age,
                released,
                ..Default::default()
            },
        }
    }

    fn take_step(&mut self, world: &mut World, faults: &Faults) {
        let now = Now { wall: world.wall(), moment: self.moment(world) };
        let view = self.view(world, now.moment);
        let short = Duration::from_secs(20);
        let policy =
            Policy { fence_after: short, shutdown_after: short, ..case::policy(world.mode) };
        self.memory.notice(&view, now.moment);
        let step = plan(&view, &self.memory, &policy, now);
        if step != Step::Rest && world.happens(faults.reboot_at_step) {
            world.boot();
        }
        let node = view.node.map(|node| node.meta.uid).unwrap_or_default();
        let (effects, proof) = match step {
            Step::Rest => return,
            Step::Ask(ask) => return self.ask_provider(world, faults, ask),
            Step::Call(fence, order) => {
                if self.send(world, faults, Effect::Record(fence), None) == Some(true) {
                    self.doing = Doing::Calling(order);
                }
                return;
            }
            Step::Gate(pods, _) if self.flaw == Some(Flaw::NoGate) => {
                return self.pretends_gated.extend(pods.into_iter().map(|pod| pod.uid));
            }
            Step::Open(name) => (vec![Effect::Open(name)], None),
            Step::Record(fence) => (vec![Effect::Record(fence)], None),
            Step::Taint => (vec![Effect::Taint(node)], None),
            Step::Untaint(taint) => (vec![Effect::Untaint(node, taint)], None),
            Step::Unhook => (vec![Effect::Unhook], None),
            Step::Gate(pods, proof) => {
                (pods.into_iter().map(|pod| Effect::Gate(pod.uid)).collect(), Some(proof))
            }
            Step::Force(force, proof) => (effects_of(force, node), Some(proof)),
        };
        for effect in effects {
            self.send(world, faults, effect, proof.as_ref());
        }
    }

    /// Returns the reply, if one came.
    fn send(
        &self,
        world: &mut World,
        faults: &Faults,
        effect: Effect,
        proof: Option<&Proof>,
    ) -> Option<bool> {
        if world.happens(faults.lost_request) {
            return None;
        }
        if world.happens(faults.late_request) {
            // The API server drops a request that outlives its timeout, which a proof shortens.
            let left =
                proof.map_or(CALL_DEADLINE, |proof| proof.expires().since(self.moment(world)));
            let delay = world.up_to(CALL_DEADLINE.as_secs() as u32).min(left);
            world.in_flight.push((world.now + delay, effect));
            return None;
        }
        Some(world.apply(&effect)).filter(|_| !world.happens(faults.lost_reply))
    }

    fn ask_provider(&mut self, world: &mut World, faults: &Faults, ask: Ask) {
        let now = self.moment(world);
        if let (Some(Flaw::NoSecondRead), Some((status, heartbeat))) =
            (self.flaw, &self.first_answer)
            && status.power.is_down()
            && heartbeat.renewed() == self.heartbeat.renewed()
        {
            return self.memory.heard(
                ask.inquiry.close(status.clone(), *heartbeat, now),
                None,
                now,
            );
        }
        let status = match world.happens(faults.provider_error) {
            true => PowerState::unproven(DoubtReason::Unknown, "an error", "").into(),
            false => world.status(),
        };
        self.doing = Doing::ReadingLease(ask, status);
    }

    fn read_lease(&mut self, world: &World, ask: Ask, status: MachineStatus) {
        let now = self.moment(world);
        self.heartbeat.observe(world.api.lease, None, now);
        self.first_answer = Some((status.clone(), self.heartbeat));
        let disks = Vec::from_iter(world.disk_is_here.then(|| "disk".to_owned()));
        let disks = ask.disks.then_some(Ok(disks));
        self.memory.heard(ask.inquiry.close(status, self.heartbeat, now), disks, now);
    }

    fn call(&mut self, world: &mut World, faults: &Faults, order: &Order) {
        let outcome = if self.moment(world) >= order.expires || world.happens(faults.provider_error)
        {
            Outcome::Refused
        } else {
            let reply = self.send(world, faults, Effect::Call(order.verb), None);
            reply.map_or(Outcome::Unresolved, |_| Outcome::Accepted)
        };
        self.memory.called(order.serial, outcome, String::new());
    }
}

fn effects_of(force: Force, node_uid: String) -> Vec<Effect> {
    match force {
        Force::OutOfService => vec![Effect::OutOfService(node_uid)],
        Force::Pods(pods) => pods.into_iter().map(|pod| Effect::ForcePod(pod.uid)).collect(),
        Force::Attachments(all) => {
            all.into_iter().map(|a| Effect::DeleteAttachment(a.uid)).collect()
        }
    }
}
