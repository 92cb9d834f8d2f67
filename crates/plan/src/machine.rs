//! Holding a machine's deletion until the infrastructure lists no persistent disk on it.
//!
//! The hook goes on long before any deletion, because OpenShift takes none once one has begun. It
//! comes off after the drain, when the disks are gone: by themselves, or because unmoor shut the
//! machine down and moved them under the same proof as in any failover.

use std::ops::ControlFlow::Continue;

use unmoor_api::fence::{Outcome, Verb, WaitReason};
use unmoor_model::objects::Machine;
use unmoor_model::power::{DoubtReason, PowerState};
use unmoor_model::proof::Testimony;

use crate::failover::{
    CALL_LIFETIME, Mode, Planner, Policy, Stage, Step, Work, can_be_stopped, list,
};

/// The hook's name in OpenShift's `spec.lifecycleHooks.preTerminate`.
pub const HOOK_NAME: &str = "unmoor";
/// Cluster API's hook.
pub const HOOK_ANNOTATION: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/unmoor";
/// Left by `unmoor release NODE`, so that the hook does not come back.
pub const RELEASED_ANNOTATION: &str = "unmoor.io/released";

/// A Machine that is being deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deletion {
    pub hooked: bool,
    /// The drain is over or was skipped, so no more pods will leave by themselves.
    pub drained: bool,
    pub control_plane: bool,
}

impl Deletion {
    pub fn of(machine: &Machine) -> Option<Self> {
        machine.meta.deleted?;
        let drained = machine.conditions.iter().any(|condition| {
            matches!(
                (condition.kind.as_str(), condition.status, condition.reason.as_str()),
                // Cluster API v1beta2, then v1beta1, then OpenShift.
                ("Deleting", _, "WaitingForVolumeDetach" | "WaitingForPreTerminateHook")
                    | ("VolumeDetachSucceeded" | "PreTerminateDeleteHookSucceeded", ..)
                    | ("Drained", Some(true), _)
            )
        });
        let labels = &machine.meta.labels;
        let role = labels.get("machine.openshift.io/cluster-api-machine-role");
        let control_plane = labels.get("cluster.x-k8s.io/control-plane").is_some()
            || matches!(role, Some("master" | "control-plane"));
        Some(Self { hooked: hook_owner(machine).is_some(), drained, control_plane })
    }
}

/// Who set unmoor's hook on this Machine, if it has one.
pub fn hook_owner(machine: &Machine) -> Option<&str> {
    let listed = machine.pre_terminate_hooks.iter().find(|hook| hook.name == HOOK_NAME);
    listed.map(|hook| hook.owner.as_str()).or(machine.meta.annotations.get(HOOK_ANNOTATION))
}

/// Whether a Machine of this cluster should have the hook. `guarded` says that the provider knows
/// its machine, and that neither its node nor the whole guard was told to stay out.
pub fn wants_hook(machine: &Machine, guarded: bool, policy: &Policy) -> bool {
    let is_released = machine.meta.annotations.get(RELEASED_ANNOTATION).is_some();
    // During a deletion, the hook is kept and never added: it may just have been taken off.
    let is_in_time = machine.meta.deleted.is_none() || hook_owner(machine).is_some();
    policy.holds_deletions() && guarded && is_in_time && !is_released && !machine.meta.is_ignored()
}

impl<'a> Planner<'a> {
    /// The deletion, while it waits for nothing but unmoor.
    pub(crate) fn held_deletion(&self) -> Option<Deletion> {
        let is_protected = self.policy.holds_deletions();
        self.view.deletion.filter(|deletion| is_protected && deletion.hooked && deletion.drained)
    }

    fn is_overdue(&self) -> bool {
        self.memory.drained_for(self.now.moment) >= self.policy.shutdown_after
    }

    fn disks(&self) -> Result<&'a [String], &'a str> {
        match self.memory.heard.as_ref().and_then(|heard| heard.disks.as_ref()) {
            Some(Ok(disks)) => Ok(disks),
            Some(Err(error)) => Err(error),
            None => Err("it has not been asked"),
        }
    }

    pub(crate) fn unhook_if_empty(&mut self, testimony: &Testimony) -> Stage {
        let power = &testimony.status().power;
        // A VolumeAttachment with no disk may be an attach that is still on its way.
        let is_quiet = self.view.attachments.is_empty() || (power.is_down() && self.is_overdue());
        let is_empty = match power {
            PowerState::Destroyed => true,
            // A machine that is not found lists no disks, but neither does one in another account.
            PowerState::Unproven(doubt) if doubt.reason == DoubtReason::NotFound => {
                let is_known = self.view.was_found || self.attested() == Some(testimony.machine());
                is_known && testimony.silence().is_some() && self.disks() == Ok(&[])
            }
            PowerState::Unproven(doubt) if doubt.reason == DoubtReason::Unknown => false,
            _ => self.disks() == Ok(&[]) && is_quiet,
        };
        if is_empty {
            self.require_fresh(testimony)?;
            if self.status.timeline.iter().all(|entry| entry.reason != "Unhook") {
                self.declare_moved();
                self.note(
                    "Unhook",
                    "The machine has no persistent disk left, so its deletion may go on.",
                );
            }
            return self.act(Step::Unhook);
        }
        Continue(())
    }

    pub(crate) fn empty_machine(&mut self, testimony: &Testimony) -> Stage {
        self.unhook_if_empty(testimony)?;
        if testimony.silence().is_some() {
            self.status.last_heartbeat = testimony.renewed();
        }
        let work = Work::of(self.view, &self.status, true);
        let disks = self.disks();
        if let Some(proof) = self.proof(testimony)? {
            self.hesitate()?;
            self.evacuate(&work, testimony, &proof)?;
            self.wait_for_pods_that_stay(&work)?;
            // The CSI driver has the first go at what it knows about.
            let is_our_turn = work.attachments.is_empty() || self.is_overdue();
            if let (Ok(disks @ [_, ..]), true) = (disks, is_our_turn) {
                self.pace(Verb::Detach)?;
                return self.call(Verb::Detach, disks.to_vec(), testimony);
            }
        } else if self.is_overdue() && disks.is_ok() {
            self.wait_for_pods_that_stay(&work)?;
            self.shut_down(testimony)?;
        } else if disks.is_ok() && !can_be_stopped(&testimony.status().power) {
            return self.wait_for_proof(testimony);
        }
        self.wait_for_disks(disks)
    }

    fn wait_for_pods_that_stay(&mut self, work: &Work) -> Stage {
        let kept = work.attachments.len() < self.view.attachments.len();
        if !kept {
            return Continue(());
        }
        let message = format!(
            "The Machine's deletion waits for a volume that unmoor leaves alone. {}",
            work.describe_staying()
        );
        self.wait(WaitReason::NothingMovable, message.trim_end())
    }

    fn shut_down(&mut self, testimony: &Testimony) -> Stage {
        if !can_be_stopped(&testimony.status().power) {
            return self.wait_for_proof(testimony);
        }
        self.respect_stop_limits(testimony)?;
        let latest = self.status.calls.iter().rfind(|call| call.verb == Verb::ShutDown);
        let (was_tried, was_asked) =
            (latest.is_some(), latest.is_some_and(|call| call.outcome != Outcome::Refused));
        if was_asked && self.since_latest_call() < CALL_LIFETIME.min(self.policy.fence_after) {
            return self.wait(
                WaitReason::MachineStopping,
                "The machine was asked to shut down. If it is hung, power it off: unmoor does so only \
                 in fence mode.",
            );
        }
        let is_deaf = was_tried && self.policy.mode == Mode::Fence && self.is_hung(testimony);
        let verb = if is_deaf { Verb::PowerOff } else { Verb::ShutDown };
        self.pace(verb)?;
        self.prepare_to_stop(testimony)?;
        self.call(verb, Vec::new(), testimony)
    }

    fn wait_for_disks(&mut self, disks: Result<&[String], &str>) -> Stage {
        match disks {
            Ok(disks) => {
                let what = list("disk", disks.to_vec()).unwrap_or("its VolumeAttachments".into());
                let after = self.policy.shutdown_after.as_secs();
                let message = format!(
                    "The Machine's deletion waits for {what}. {after} s after the drain, unmoor shuts \
                     the machine down and detaches what remains."
                );
                self.wait(WaitReason::DisksAttached, message)
            }
            Err(error) => {
                let message = format!(
                    "The Machine's deletion waits, as the provider does not list its disks: {error}. If \
                     you have made sure that it has none, run: unmoor release {}",
                    self.view.name
                );
                self.wait(WaitReason::ProviderError, message)
            }
        }
    }
}
