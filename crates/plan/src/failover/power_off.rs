//! The limits on the power switch.

use std::ops::ControlFlow::Continue;

use unmoor_api::fence::{Phase, Verb, WaitReason};
use unmoor_model::objects::{Node, OUT_OF_SERVICE_TAINT};
use unmoor_model::power::{DoubtReason, PowerState, StopEffect};
use unmoor_model::proof::Testimony;

use super::{Mode, OwnTaint, Planner, Stage};

/// Taints that mean another controller is rebooting or removing the machine.
const REMEDIATION_TAINTS: [&str; 6] = [
    OUT_OF_SERVICE_TAINT,
    "medik8s.io/remediation",
    "medik8s.io/fence-agents-remediation",
    "medik8s.io/drain",
    "karpenter.sh/disrupted",
    "ToBeDeletedByClusterAutoscaler",
];

/// What shows that another controller is at work on the node.
fn other_remediator(node: &Node) -> Option<&str> {
    let foreign = node.taints.iter().filter(|taint| !OwnTaint::OutOfService.is(taint));
    let taint = foreign
        .map(|taint| taint.key.as_str())
        .find(|key| REMEDIATION_TAINTS.contains(key) || key.starts_with("remediation.medik8s.io/"));
    let annotation = node.meta.annotations.iter().find(|pair| {
        matches!(
            pair,
            ("weave.works/kured-reboot-in-progress", _)
                | ("machineconfiguration.openshift.io/state", "Working")
        )
    });
    taint.or(annotation.map(|(key, _)| key))
}

/// A suspended or migrating machine is someone's doing, and any other doubt makes a stop a guess.
pub(crate) fn can_be_stopped(power: &PowerState) -> bool {
    match power {
        PowerState::Running => true,
        PowerState::Unproven(doubt) => doubt.reason == DoubtReason::Stopping,
        PowerState::Off | PowerState::Destroyed => false,
    }
}

impl Planner<'_> {
    /// Powers a silent machine off if everything allows it. Continues where it is not in question.
    pub(super) fn consider_power_off(&mut self, testimony: &Testimony) -> Stage {
        let is_in_question = self.policy.mode == Mode::Fence && testimony.silence().is_some();
        if !is_in_question || !can_be_stopped(&testimony.status().power) {
            return Continue(());
        }
        let machine = testimony.machine();
        if self.status.stopped && self.since_latest_call() < self.policy.fence_after {
            return self.wait(
                WaitReason::MachineStopping,
                format!("unmoor waits for its power-off of machine {machine} to take effect."),
            );
        }
        self.respect_stop_limits(testimony)?;
        let node = self.view.node.as_ref();
        if node.is_some_and(|node| node.unschedulable) {
            return self.refuse(WaitReason::Cordoned, "its node is cordoned, as for maintenance");
        }
        let remediator = match node {
            None => Some("its Node was deleted".to_owned()),
            Some(_) if self.view.deletion.is_some() => {
                Some("its Machine is being deleted".to_owned())
            }
            Some(node) => other_remediator(node).map(|mark| format!("the node has {mark}")),
        };
        if let Some(sign) = remediator {
            let why = format!("another controller is at work on it ({sign})");
            return self.refuse(WaitReason::OtherRemediator, &why);
        }
        if !self.is_hung(testimony) {
            let after = self.policy.fence_after.as_secs();
            let plan = format!(
                "Machine {machine} is not off. It is powered off after {after} s of silence."
            );
            return self.wait(WaitReason::MachineRunning, plan);
        }
        if self.view.cluster.powered_off >= self.policy.max_powered_off {
            return self
                .refuse(WaitReason::PowerOffLimit, "--max-powered-off machines are off already");
        }
        self.pace(Verb::PowerOff)?;
        self.prepare_to_stop(testimony)?;
        self.status.stopped = true;
        self.call(Verb::PowerOff, Vec::new(), testimony)
    }

    /// Silence counts only while this guard could have heard the node, the cluster was well, and
    /// the machine was not just booting.
    pub(crate) fn is_hung(&self, testimony: &Testimony) -> bool {
        let silence = testimony.silence().unwrap_or_default().min(self.view.cluster.calm_for);
        let up_for = self.memory.last_down.map_or(silence, |down| self.now.moment.since(down));
        silence.min(up_for) >= self.policy.fence_after
    }

    /// The limits that hold for any stop, graceful or not.
    pub(crate) fn respect_stop_limits(&mut self, testimony: &Testimony) -> Stage {
        let view = self.view;
        let is_control_plane = view.node.as_ref().is_some_and(Node::is_control_plane)
            || view.deletion.as_ref().is_some_and(|deletion| deletion.control_plane);
        if is_control_plane {
            return self.refuse(WaitReason::ControlPlane, "it belongs to the control plane");
        }
        if self.policy.own_node.as_ref() == Some(&view.name) {
            return self.refuse(WaitReason::OwnMachine, "this guard runs on it");
        }
        if view.cluster.paused {
            return self.refuse(WaitReason::Paused, "the guard is paused");
        }
        if view.cluster.mass_outage {
            return self.refuse(WaitReason::MassOutage, "over a third of the nodes are down");
        }
        match &testimony.status().stop_effect {
            StopEffect::Impossible(why) => self.refuse(WaitReason::CannotStop, why),
            StopEffect::Destroys(why) if !self.policy.allow_destructive_stop => {
                let why = format!("{why}, which takes --allow-destructive-stop");
                self.refuse(WaitReason::DestructiveStop, &why)
            }
            StopEffect::Destroys(_) | StopEffect::Harmless => Continue(()),
        }
    }

    /// The node is tainted before the call, so that no new pod is on it when the call lands.
    pub(crate) fn prepare_to_stop(&mut self, testimony: &Testimony) -> Stage {
        self.require_fresh(testimony)?;
        if !self.has_acted() {
            self.status.phase = Phase::PoweringOff;
        }
        self.keep_tainted()
    }

    fn refuse(&mut self, reason: WaitReason, why: &str) -> Stage {
        let machine = self.machine().map_or("", |machine| machine.as_str());
        let message = format!(
            "unmoor does not stop machine {machine}: {why}. Its volumes move once it is powered off."
        );
        self.wait(reason, message)
    }
}
