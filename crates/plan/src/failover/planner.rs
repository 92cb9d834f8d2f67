//! The order of the stages for an open Fence, and what they share.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use unmoor_api::fence::{Entry, Fence, FenceStatus, Phase, WaitReason, Waiting};
use unmoor_model::power::MachineId;
use unmoor_model::proof::{Inquiry, Testimony};

use super::{Ask, Memory, Mode, Now, OwnTaint, Policy, Stage, Step, View};

const TIMELINE_LENGTH: usize = 40;
/// How often the provider is asked about a machine that is about to change, and about the rest.
const CLOSE_WATCH: Duration = Duration::from_millis(500);
const LOOSE_WATCH: Duration = Duration::from_secs(15);
const FRESH_SILENCE: Duration = Duration::from_secs(180);

pub(crate) struct Planner<'a> {
    pub view: &'a View,
    pub memory: &'a Memory,
    pub policy: &'a Policy,
    pub now: Now,
    pub fence: Option<&'a Fence>,
    /// The status as it should be. [`Planner::act`] stores it before anything else is done.
    pub status: FenceStatus,
}

impl<'a> Planner<'a> {
    pub fn new(view: &'a View, memory: &'a Memory, policy: &'a Policy, now: Now) -> Self {
        let fence = view.open_fence();
        let status = fence.map(|fence| fence.status.clone()).unwrap_or_default();
        Self { view, memory, policy, now, fence, status }
    }

    pub fn advance(mut self) -> Stage {
        self.settle_calls();
        self.status.answered_request = self.fence.and_then(|f| Some(f.spec.request.as_ref()?.at));
        self.lift_out_of_service()?;
        if self.machine().is_none() {
            let why = "The provider has no machine for this node: check its providerID.";
            self.status.waiting = waiting(WaitReason::MachineNotFound, why);
            return self.finish(Phase::Cancelled, why);
        }
        if let Some(why) = self.told_to_let_go() {
            return self.let_go(why);
        }
        let testimony = self.testimony()?;
        if self.status.machine.is_none() {
            self.status.machine = Some(testimony.machine().clone());
            self.status.last_heartbeat = testimony.renewed();
        }
        if self.is_replaced() {
            return self.wind_up(testimony, "The node now names another machine.");
        }
        if self.held_deletion().is_some() {
            return self.empty_machine(testimony);
        }
        if testimony.renewed().is_some_and(|renewed| Some(renewed) != self.status.last_heartbeat) {
            return self.wind_up(testimony, "The node renews its Lease.");
        }
        self.recover(testimony)
    }

    pub fn machine(&self) -> Option<&MachineId> {
        self.status.machine.as_ref().or(self.view.machine.as_ref())
    }

    pub fn is_replaced(&self) -> bool {
        self.view.machine.is_some() && self.view.machine.as_ref() != self.machine()
    }

    pub fn is_requested(&self) -> bool {
        self.fence.is_some_and(|fence| fence.spec.request.is_some())
    }

    pub fn may_act(&self) -> bool {
        self.policy.mode != Mode::Observe || self.is_requested()
    }

    /// Whether this Fence has begun to change things, and so keeps the node tainted.
    pub fn has_acted(&self) -> bool {
        self.status.phase.has_acted()
    }

    fn told_to_let_go(&self) -> Option<&'static str> {
        if self.view.cluster.released || self.fence.is_some_and(|fence| fence.spec.release) {
            Some("Released by `unmoor release`.")
        } else if self.view.is_ignored() {
            Some("The node is labelled unmoor.io/ignore.")
        } else {
            (self.has_acted() && !self.may_act()).then_some("The guard now only observes.")
        }
    }

    /// Takes `out-of-service` off at the first sign that it is not needed or not safe, without
    /// waiting for any write or answer.
    fn lift_out_of_service(&self) -> Stage {
        let renewed = self.view.heartbeat.renewed();
        let is_silent = renewed.is_none() || renewed == self.status.last_heartbeat;
        let is_doubted = self.memory.heard.as_ref().is_some_and(|heard| {
            let then = heard.at.min(self.now.moment);
            heard.testimony.prove(self.attested(), then).is_err()
        });
        let is_needed = self.status.phase == Phase::Moving && !self.view.attachments.is_empty();
        let stays = is_needed && is_silent && !is_doubted && self.told_to_let_go().is_none();
        if self.view.has(OwnTaint::OutOfService) && !stays {
            return Break(Step::Untaint(OwnTaint::OutOfService));
        }
        Continue(())
    }

    /// What the witnesses said, if that is recent enough for the situation.
    pub fn testimony(&self) -> Stage<&'a Testimony> {
        let heard = self.memory.heard.as_ref().filter(|heard| {
            Some(heard.testimony.machine()) == self.machine()
                && heard.testimony.renewed() == self.view.heartbeat.renewed()
                && (heard.disks.is_some() || self.held_deletion().is_none())
        });
        match heard {
            Some(heard) if self.now.moment.since(heard.at) < self.patience() => {
                Continue(&heard.testimony)
            }
            stale => self.ask(stale.is_none() || self.is_about_to_force()),
        }
    }

    fn is_about_to_force(&self) -> bool {
        let is_unhindered = self.status.phase == Phase::Moving && self.status.waiting.is_none();
        is_unhindered && !self.view.tenants.is_empty()
    }

    fn patience(&self) -> Duration {
        let is_fresh = self.view.heartbeat.silence(self.now.moment) < FRESH_SILENCE;
        let is_settled = matches!(self.status.phase, Phase::Observed | Phase::Moved);
        match self.status.phase {
            // Listing disks takes a request for each machine.
            _ if self.held_deletion().is_some() => CLOSE_WATCH * 6,
            Phase::PoweringOff | Phase::Moving => CLOSE_WATCH * 2,
            _ if self.status.stopped || self.status.held => CLOSE_WATCH * 2,
            _ if is_fresh && !is_settled && !self.view.cluster.mass_outage => CLOSE_WATCH,
            _ => LOOSE_WATCH,
        }
    }

    pub fn ask<T>(&self, urgent: bool) -> Stage<T> {
        let Some(machine) = self.machine() else { return Break(Step::Rest) };
        let runnable =
            |uid: &String| self.view.tenants.iter().any(|t| t.uid == *uid && !t.deleting);
        let gated = self.status.pods.iter().map(|pod| pod.uid.clone()).filter(|uid| !runnable(uid));
        let inquiry = Inquiry::open(machine.clone(), gated.collect(), self.now.moment);
        Break(Step::Ask(Ask { inquiry, urgent, disks: self.held_deletion().is_some() }))
    }

    /// The same testimony, unless it is too old to act on.
    pub fn require_fresh(&self, testimony: &Testimony) -> Stage {
        if self.now.moment >= testimony.expires() { self.ask(true) } else { Continue(()) }
    }

    /// The Fence with the planned status.
    pub fn draft(&self) -> Option<Box<Fence>> {
        self.fence.map(|fence| Box::new(Fence { status: self.status.clone(), ..fence.clone() }))
    }

    /// Stores the planned status if it differs from the Fence's.
    pub fn record(&self) -> Stage {
        match self.fence {
            Some(fence) if fence.status != self.status => {
                self.draft().map_or(Continue(()), |draft| Break(Step::Record(draft)))
            }
            _ => Continue(()),
        }
    }

    /// Takes a step that writes to the API, once the Fence explains it.
    pub fn act<T>(&mut self, step: Step) -> Stage<T> {
        match &self.memory.refusal {
            Some(refusal) => self.explain(WaitReason::WriteRefused, refusal),
            None => self.status.waiting = None,
        }
        self.record()?;
        Break(step)
    }

    pub fn keep_tainted(&mut self) -> Stage {
        let is_ours = self.view.node.is_some() && !self.is_replaced();
        // A release that is still owed a start has swept the taint, which must not come back.
        let is_wanted = self.told_to_let_go().is_none() || self.has_unresolved_call();
        if self.has_acted() && is_ours && is_wanted && !self.view.has(OwnTaint::Fenced) {
            return self.act(Step::Taint);
        }
        Continue(())
    }

    pub fn wait<T>(&mut self, reason: WaitReason, message: impl Into<String>) -> Stage<T> {
        self.keep_tainted()?;
        self.explain(reason, message);
        self.record()?;
        Break(Step::Rest)
    }

    fn explain(&mut self, reason: WaitReason, message: impl Into<String>) {
        let message = message.into();
        let is_new = self.status.waiting.as_ref().is_none_or(|waiting| waiting.reason != reason);
        // These pass in moments during every ordinary move.
        let is_routine = matches!(reason, WaitReason::DisksAttached | WaitReason::NodeReturn);
        if is_new && !(is_routine && self.has_acted()) {
            self.note(&reason.to_string(), message.clone());
        }
        // A provider's errors differ in request ids and the like, which are not worth a write each.
        if is_new || reason != WaitReason::ProviderError {
            self.status.waiting = waiting(reason, message);
        }
    }

    pub fn note(&mut self, reason: &str, message: impl Into<String>) {
        let timeline = &mut self.status.timeline;
        if timeline.len() >= TIMELINE_LENGTH {
            timeline.remove(TIMELINE_LENGTH / 2);
        }
        timeline.push(Entry { at: self.now.wall, reason: reason.into(), message: message.into() });
    }
}

fn waiting(reason: WaitReason, message: impl Into<String>) -> Option<Waiting> {
    Some(Waiting { reason, message: message.into() })
}
