//! Undoing everything that a Fence set.

use std::ops::ControlFlow::Continue;

use unmoor_api::fence::{Outcome, Phase, Verb, WaitReason};
use unmoor_model::power::{DoubtReason, PowerState, Restart};
use unmoor_model::proof::Testimony;

use super::{Attached, CALL_LIFETIME, OwnTaint, Planner, Stage, Step, list};

impl Planner<'_> {
    /// Ends an incident that is over.
    pub(crate) fn wind_up(&mut self, testimony: &Testimony, why: &str) -> Stage {
        self.give_machine_back(testimony)?;
        // Only a live kubelet can finish what the move left, so a node that is silent again does
        // not hold up the Fence for that new silence.
        let is_live = self.view.node.is_some() && !self.view.heartbeat.is_late(self.now.moment);
        if let Some(volumes) = self.unfinished_volumes().filter(|_| is_live && !self.is_replaced())
        {
            let message =
                format!("The node is back, and stays tainted until it lets go of {volumes}.");
            return self.wait(WaitReason::NodeReturn, message);
        }
        let has_moved = matches!(self.status.phase, Phase::Moving | Phase::Moved);
        self.finish(if has_moved { Phase::Recovered } else { Phase::Cancelled }, why)
    }

    /// Ends an incident that may not be over.
    pub(super) fn let_go(&mut self, why: &str) -> Stage {
        if self.status.stopped || self.status.held || self.has_unresolved_call() {
            let testimony = self.testimony()?;
            self.give_machine_back(testimony)?;
        }
        self.status.last_heartbeat = self.status.last_heartbeat.or(self.view.heartbeat.renewed());
        self.finish(Phase::Released, why)
    }

    fn unfinished_volumes(&self) -> Option<String> {
        let is_wanted = |attached: &Attached| {
            self.view.tenants.iter().any(|t| !t.deleting && t.volumes.contains(&attached.volume))
        };
        let left = self.view.attachments.iter().filter(|attached| {
            self.status.volumes.contains(&attached.volume) && !is_wanted(attached)
        });
        list("volume", left.map(|attached| attached.volume.clone()).collect())
    }

    /// Releases the hold and starts the machine, as far as this Fence owes either.
    pub(crate) fn give_machine_back(&mut self, testimony: &Testimony) -> Stage {
        if self.has_unresolved_call() {
            return self.wait(
                WaitReason::ProviderCall,
                "A provider call went unanswered. The node stays tainted until it is too old to land.",
            );
        }
        let status = testimony.status();
        let is_gone = match &status.power {
            PowerState::Destroyed => true,
            PowerState::Unproven(doubt) => {
                doubt.reason == DoubtReason::NotFound && self.view.node.is_none()
            }
            PowerState::Running | PowerState::Off => false,
        };
        if is_gone {
            (self.status.stopped, self.status.held) = (false, false);
        }
        // On some platforms, powering off is itself a hold.
        let latest = self.status.calls.last().map(|call| (call.verb, call.outcome));
        let just_released = latest == Some((Verb::ReleaseHold, Outcome::Accepted));
        if self.status.held
            || (self.status.stopped && status.restart == Restart::Held && !just_released)
        {
            self.pace(Verb::ReleaseHold)?;
            return self.call(Verb::ReleaseHold, Vec::new(), testimony);
        }
        // A machine that is being deleted or was replaced is not wanted back.
        if self.view.deletion.is_some() || self.is_replaced() {
            self.status.stopped = false;
        }
        if !self.status.stopped {
            return Continue(());
        }
        // Right after a power-off, "running" may be an old answer.
        let may_yet_stop = latest == Some((Verb::PowerOff, Outcome::Accepted))
            && self.status.proven_at.is_none()
            && self.since_latest_call() < CALL_LIFETIME;
        match status.power {
            PowerState::Off => {
                self.pace(Verb::Start)?;
                self.call(Verb::Start, Vec::new(), testimony)
            }
            PowerState::Running if !may_yet_stop => {
                self.status.stopped = false;
                Continue(())
            }
            ref power => {
                let machine = testimony.machine();
                let message =
                    format!("unmoor starts machine {machine} once it is off. Now: {power}.");
                self.wait(WaitReason::ProviderCall, message)
            }
        }
    }

    pub(crate) fn finish(&mut self, phase: Phase, why: &str) -> Stage {
        if let Some(taint) = OwnTaint::ALL.into_iter().find(|taint| self.view.has(*taint)) {
            return self.act(Step::Untaint(taint));
        }
        // A refused request keeps its reason for whoever made it.
        if !self.is_requested() || phase != Phase::Cancelled {
            self.status.waiting = None;
        }
        self.status.phase = phase;
        self.status.finished_at = Some(self.now.wall);
        self.note(&phase.to_string(), why);
        self.record()
    }
}
