//! Provider calls: stored first, then made, then resolved.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use unmoor_api::fence::{Call, Outcome, Verb, WaitReason};
use unmoor_model::proof::Testimony;

use super::{Order, Planner, Stage, Step, list};

/// How long the caller may wait for a provider call before it drops it.
pub const CALL_DEADLINE: Duration = Duration::from_secs(30);
/// How long after it was stored a call that nobody saw answered may still take effect.
pub const CALL_LIFETIME: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const KEPT_CALLS: usize = 8;

impl Planner<'_> {
    /// By this process's clock, so never longer than it really was.
    pub(crate) fn since_latest_call(&self) -> Duration {
        self.memory.since_latest_call(self.now.moment)
    }

    pub(crate) fn has_unresolved_call(&self) -> bool {
        self.status.calls.iter().any(|call| call.outcome == Outcome::Unresolved)
    }

    /// Brings replies, and the passing of time, into the status.
    pub(super) fn settle_calls(&mut self) {
        let is_overdue = self.since_latest_call() >= CALL_LIFETIME;
        for index in 0..self.status.calls.len() {
            let Call { serial, verb, outcome: Outcome::Unresolved, .. } = self.status.calls[index]
            else {
                continue;
            };
            let reply = self.memory.reply.as_ref().filter(|reply| reply.serial == serial);
            let outcome = match reply.map(|reply| reply.outcome) {
                None | Some(Outcome::Unresolved) if is_overdue => Outcome::Expired,
                outcome => outcome.unwrap_or(Outcome::Unresolved),
            };
            self.status.calls[index].outcome = outcome;
            match (verb, outcome) {
                (Verb::Start, Outcome::Accepted) => self.status.stopped = false,
                (Verb::ReleaseHold, Outcome::Accepted) => self.status.held = false,
                (Verb::PowerOff, Outcome::Refused) => self.status.stopped = self.may_have_stopped(),
                _ => {}
            }
            if let (Some(reply), Outcome::Refused) = (reply, outcome) {
                self.note("CallRefused", format!("{verb}: {}", reply.error));
            }
        }
    }

    fn may_have_stopped(&self) -> bool {
        let calls = self.status.calls.iter().rev().filter(|call| call.outcome != Outcome::Refused);
        let mut switches = calls.filter(|call| matches!(call.verb, Verb::PowerOff | Verb::Start));
        switches.next().is_some_and(|call| call.verb == Verb::PowerOff)
    }

    /// Keeps a call from being repeated in haste.
    pub(crate) fn pace(&mut self, verb: Verb) -> Stage {
        let Some(latest) = self.status.calls.last() else { return Continue(()) };
        // Calls that nobody saw answered must be left alone for long enough to expire.
        let pause = if self.has_unresolved_call() { CALL_LIFETIME } else { RETRY_AFTER };
        if latest.verb != verb || self.since_latest_call() >= pause {
            return Continue(());
        }
        let message = match self.memory.reply.as_ref().filter(|reply| !reply.error.is_empty()) {
            Some(reply) => {
                format!("The provider call {verb} failed, and is tried again: {}", reply.error)
            }
            None => format!("The provider call {verb} has not taken effect yet."),
        };
        self.wait(WaitReason::ProviderCall, message)
    }

    pub(crate) fn call(&mut self, verb: Verb, disks: Vec<String>, testimony: &Testimony) -> Stage {
        self.require_fresh(testimony)?;
        let machine = testimony.machine().clone();
        let what = match verb {
            Verb::PowerOff => "Powering off".to_owned(),
            Verb::ShutDown => "Shutting down".to_owned(),
            Verb::Hold => "Holding off".to_owned(),
            Verb::ReleaseHold => "Releasing the hold on".to_owned(),
            Verb::Start => "Starting".to_owned(),
            Verb::Detach => {
                format!("Detaching {} from", list("disk", disks.clone()).unwrap_or_default())
            }
        };
        self.note(&verb.to_string(), format!("{what} machine {machine}."));
        let calls = &mut self.status.calls;
        let serial = calls.last().map_or(1, |call| call.serial.wrapping_add(1));
        if calls.len() >= KEPT_CALLS {
            let oldest = |wanted: fn(Outcome) -> bool| calls.iter().position(|c| wanted(c.outcome));
            let dropped =
                oldest(|o| o == Outcome::Refused).or(oldest(|o| o != Outcome::Unresolved));
            dropped.map(|index| calls.remove(index));
        }
        let at = self.now.wall;
        calls.push(Call { serial, verb, disks: disks.clone(), at, outcome: Outcome::Unresolved });
        self.status.waiting = None;
        let order = Order { serial, verb, machine, disks, expires: testimony.expires() };
        self.draft().map_or(Continue(()), |draft| Break(Step::Call(draft, order)))
    }
}
