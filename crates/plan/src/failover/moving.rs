//! Moving pods and volumes off a silent node.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use jiff::SignedDuration;
use unmoor_api::fence::{Phase, Verb, WaitReason};
use unmoor_model::objects::OUT_OF_SERVICE_TAINT;
use unmoor_model::power::{Doubt, DoubtReason, MachineId, PowerState, Restart};
use unmoor_model::proof::{NoProof, Proof, SLOWEST_ANSWER, Testimony};

use super::work::Stay;
use super::{Force, OwnTaint, Planner, Stage, Step, Work};

const MASS_OUTAGE_WAIT: Duration = Duration::from_secs(300);
const ATTESTATION_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

impl<'a> Planner<'a> {
    pub(super) fn recover(&mut self, testimony: &Testimony) -> Stage {
        let work = Work::of(self.view, &self.status, false);
        if work.is_empty() {
            return self.rest_with_nothing_to_move(&work, testimony);
        }
        let Some(proof) = self.proof(testimony)? else {
            self.consider_power_off(testimony)?;
            return self.wait_for_proof(testimony);
        };
        self.hesitate()?;
        if !self.may_act() {
            return self.observe(&work, testimony);
        }
        self.evacuate(&work, testimony, &proof)?;
        let detaching = format!("Kubernetes is detaching {}.", work.describe());
        self.wait(WaitReason::DisksAttached, detaching)
    }

    /// The machine that an operator has recently vouched for, unless it was seen running since.
    pub(crate) fn attested(&self) -> Option<&'a MachineId> {
        let attestation = self.fence?.spec.attestation.as_ref()?;
        let is_recent = self.now.wall.duration_since(attestation.at).abs() < ATTESTATION_LIFETIME;
        let is_refuted = self.memory.refuted == Some(attestation.at);
        (is_recent && !is_refuted).then_some(&attestation.machine)
    }

    /// A proof, or `None` if the first witness does not give its part.
    pub(crate) fn proof(&mut self, testimony: &Testimony) -> Stage<Option<Proof>> {
        match testimony.prove(self.attested(), self.now.moment) {
            Ok(proof) => Continue(Some(proof)),
            Err(NoProof::NotDown) => Continue(None),
            Err(NoProof::Expired) => {
                self.hesitate()?;
                // What has been observed needs no second look.
                if self.status.phase == Phase::Observed && !self.may_act() {
                    self.record()?;
                    return Stage::Break(Step::Rest);
                }
                self.ask(true)
            }
            Err(NoProof::Heartbeat) if self.view.heartbeat.is_late(self.now.moment) => self.ask(true),
            Err(NoProof::Heartbeat) => self.wait(
                WaitReason::Heartbeat,
                "The machine is said to be down, but the node's Lease has not yet missed a renewal.",
            ),
            Err(NoProof::SlowAnswer) => self.wait(
                WaitReason::ProviderError,
                format!("The provider takes over {SLOWEST_ANSWER:?} to answer, too long to trust."),
            ),
        }
    }

    pub(crate) fn waits_out_mass_outage(&self) -> bool {
        let cluster = self.view.cluster;
        let waited = self.view.heartbeat.silence(self.now.moment).min(cluster.in_touch_for);
        cluster.mass_outage && waited < MASS_OUTAGE_WAIT
    }

    /// Holds back a Fence that has not begun to act. One that has begun is better off finishing.
    pub(crate) fn hesitate(&mut self) -> Stage {
        if self.has_acted() {
            Continue(())
        } else if self.view.cluster.paused && !self.is_requested() {
            self.wait(WaitReason::Paused, "The guard is paused. `unmoor pause --end` resumes it.")
        } else if self.waits_out_mass_outage() {
            self.wait(
                WaitReason::MassOutage,
                "Over a third of the nodes are down, as in a cluster that hibernates. Recovery waits \
                 five minutes, and nothing is powered off.",
            )
        } else {
            Continue(())
        }
    }

    fn observe(&mut self, work: &Work, testimony: &Testimony) -> Stage {
        if self.status.phase != Phase::Observed {
            self.status.phase = Phase::Observed;
            let would = format!("In recover mode, unmoor would now move {}.", work.describe());
            self.note("Observed", format!("{} {would}", self.evidence(testimony)));
        }
        self.status.waiting = None;
        self.record()
    }

    /// Gates, proves again and forces. Continues once only detaching is left.
    pub(crate) fn evacuate(&mut self, work: &Work, testimony: &Testimony, proof: &Proof) -> Stage {
        self.declare(work, testimony);
        self.keep_tainted()?;
        let ungated: Vec<_> =
            work.pods.iter().filter(|pod| !pod.deleting).copied().cloned().collect();
        if !ungated.is_empty() {
            return self.act(Step::Gate(ungated, proof.clone()));
        }
        // The gate makes a restart safe; the hold only keeps it from spoiling the move.
        if testimony.status().restart == Restart::Automatic && !self.status.held {
            self.status.held = true;
            return self.call(Verb::Hold, Vec::new(), testimony);
        }
        let mut pending = self
            .status
            .pods
            .iter()
            .filter(|pod| work.staying.iter().all(|(tenant, _)| tenant.uid != pod.uid));
        if !pending.all(|pod| proof.follows_gate_of(&pod.uid)) {
            self.record()?;
            return self.ask(true);
        }
        if let Some(force) = self.next_force(work) {
            return self.act(Step::Force(force, proof.clone()));
        }
        Continue(())
    }

    fn next_force(&self, work: &Work) -> Option<Force> {
        let node = self.view.node.as_ref();
        let in_service = node.is_some_and(|node| !node.has_taint(OUT_OF_SERVICE_TAINT));
        if in_service && !work.attachments.is_empty() {
            return Some(Force::OutOfService);
        }
        if !work.pods.is_empty() {
            return Some(Force::Pods(work.pods.iter().copied().cloned().collect()));
        }
        let stranded =
            work.attachments.iter().filter(|attached| node.is_none() && !attached.deleting);
        let stranded: Vec<_> = stranded.copied().cloned().collect();
        (!stranded.is_empty()).then_some(Force::Attachments(stranded))
    }

    /// Puts into the status whatever is about to be moved.
    fn declare(&mut self, work: &Work, testimony: &Testimony) {
        let status = &mut self.status;
        let known = status.pods.len();
        for pod in work.pods.iter().map(|pod| pod.to_record()) {
            if !status.pods.contains(&pod) {
                status.pods.push(pod);
            }
        }
        for attached in &work.attachments {
            if !status.volumes.contains(&attached.volume) {
                status.volumes.push(attached.volume.clone());
            }
        }
        let has_new_pods = status.pods.len() > known;
        status.rounds += u32::from(has_new_pods);
        if has_new_pods || status.phase != Phase::Moving {
            status.phase = Phase::Moving;
            status.proven_at.get_or_insert(self.now.wall);
            let moving = match work.is_empty() {
                true => String::new(),
                false => format!("Moving {}. {}", work.describe(), work.describe_staying()),
            };
            self.note("Moving", format!("{} {moving}", self.evidence(testimony)).trim_end());
        }
    }

    fn evidence(&self, testimony: &Testimony) -> String {
        let (machine, power) = (testimony.machine(), &testimony.status().power);
        let first = match self.fence.and_then(|fence| fence.spec.attestation.as_ref()) {
            Some(word) if !power.is_down() => {
                format!("{} attests that machine {machine} is off ({:?})", word.by, word.reason)
            }
            _ => format!("Machine {machine} is {power}"),
        };
        let silence = testimony.silence().unwrap_or_default().as_secs();
        format!("{first}, and the node's Lease has been silent for {silence} s.")
    }

    /// Closes the move, once nothing is left of it.
    pub(crate) fn declare_moved(&mut self) {
        if self.status.phase == Phase::Moving {
            let since = self.status.proven_at.unwrap_or(self.now.wall);
            let took =
                format!("{:.1}s", self.now.wall.duration_since(since).as_secs_f64().max(0.0));
            self.note("Moved", format!("The volumes are off the machine, {took} after the proof."));
            self.status.took = Some(took);
            self.status.phase = Phase::Moved;
        }
    }

    fn rest_with_nothing_to_move(&mut self, work: &Work, testimony: &Testimony) -> Stage {
        // A restart must not find the node out of service.
        if self.view.has(OwnTaint::OutOfService) {
            return Stage::Break(Step::Untaint(OwnTaint::OutOfService));
        }
        self.declare_moved();
        if self.view.node.is_none() {
            return self.wind_up(testimony, "The Node is gone.");
        }
        self.give_machine_back(testimony)?;
        if work.staying.iter().any(|(_, stay)| *stay == Stay::ComesBack) {
            self.wait(WaitReason::PodsComeBack, work.describe_staying())
        } else if work.leaves_a_pod_down() {
            self.wait(WaitReason::NothingMovable, work.describe_staying())
        } else if self.has_acted() {
            self.wait(
                WaitReason::NodeReturn,
                "The node stays tainted until it is back, or deleted.",
            )
        } else {
            self.wait(WaitReason::NothingMovable, "The node has no pod or volume to move.")
        }
    }

    pub(crate) fn wait_for_proof<T>(&mut self, testimony: &Testimony) -> Stage<T> {
        let machine = testimony.machine();
        let PowerState::Unproven(Doubt { reason, detail, advice }) = &testimony.status().power
        else {
            return self.wait(
                WaitReason::MachineRunning,
                format!(
                    "Machine {machine} is running, so its pods may still be writing. Its volumes move \
                     once it is powered off."
                ),
            );
        };
        let reason = match reason {
            DoubtReason::Stopping => WaitReason::MachineStopping,
            DoubtReason::Suspended => WaitReason::MachineSuspended,
            DoubtReason::Migrating => WaitReason::MachineMigrating,
            DoubtReason::HostUnreachable => WaitReason::HostUnreachable,
            DoubtReason::NotFound => WaitReason::MachineNotFound,
            DoubtReason::Unknown => WaitReason::ProviderError,
        };
        let fence = self.fence.map_or("", |fence| &fence.metadata.name);
        let advice = if advice.is_empty() { String::new() } else { format!("{advice} ") };
        self.wait(
            reason,
            format!(
                "No proof that machine {machine} is off: {}. {advice}If you have made sure that it \
                 is off and will stay off, run: unmoor attest {fence} --machine {machine} --reason TEXT",
                detail.trim_end_matches('.')
            ),
        )
    }
}
