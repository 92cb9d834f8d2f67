//! Looks at the node, and repairs it one proved step at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use unmoor_api::node_report::{Answer, Request};
use unmoor_model::report::Report;
use unmoor_plan::repair::{Action, Fault, Pace, Place, Repair, Step, plan};

use crate::node::{self, Examiner, KubeletRoot};
use crate::witness::{Attempt, Depth, Witnesses};
use crate::worker::Worker;
use crate::{Mode, history, metrics};

const SCAN_DEADLINE: Duration = Duration::from_secs(30);
const STEP_DEADLINE: Duration = Duration::from_secs(10);
/// An ordinary teardown is over sooner, and is never probed.
const IDLE_AFTER: SignedDuration = SignedDuration::from_secs(4);
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// So that a long list of repairs delays neither the report nor a request.
const STEPS_PER_ROUND: usize = 8;

pub struct Keeper<W> {
    pub witnesses: W,
    root: KubeletRoot,
    node: String,
    boot_id: String,
    report: Report,
    examiner: Arc<Mutex<Examiner>>,
    scanner: Worker,
    /// One for each place, so that an unmount that hangs blocks no other.
    executors: HashMap<Place, Worker>,
    failed: HashMap<Place, Timestamp>,
}

impl<W: Witnesses> Keeper<W> {
    /// `stored` is the last report that was written, if there is one.
    pub fn new(witnesses: W, root: KubeletRoot, node: &str, stored: Option<Report>) -> Self {
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let boot_id = boot_id.unwrap_or_default().trim().to_owned();
        Self {
            witnesses,
            root,
            node: node.to_owned(),
            report: stored.filter(|report| report.boot_id == boot_id).unwrap_or_default(),
            boot_id,
            examiner: Arc::default(),
            scanner: Worker::default(),
            executors: HashMap::new(),
            failed: HashMap::new(),
        }
    }

    /// The node at the last look.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// What the last look calls for.
    pub fn repairs(&self, pace: Pace) -> Vec<Repair> {
        plan(&self.report, self.witnesses.now(), pace)
    }

    /// Looks, and carries out what is due. In `observe` mode that is only taking back a tmpfs.
    pub async fn round(&mut self, mode: Mode) -> anyhow::Result<()> {
        self.look(Depth::Routine).await?;
        for place in self.due(mode).into_iter().take(STEPS_PER_ROUND) {
            self.look(Depth::Proof).await?;
            let still_due = self.repairs(Pace::Patient).into_iter().find(|it| it.place == place);
            if let Some(Repair { fault, next: Ok(action), .. }) = still_due
                && mode.allows(&action)
            {
                self.carry_out(fault, action).await;
                self.look(Depth::Routine).await?;
            }
        }
        Ok(())
    }

    /// The places where `mode` has a step to take now.
    pub(crate) fn due(&self, mode: Mode) -> Vec<Place> {
        let now = self.witnesses.now();
        let is_resting = |place: &Place| {
            self.failed.get(place).is_some_and(|at| now.duration_since(*at) < RETRY_AFTER)
        };
        let repairs = self.repairs(Pace::Patient).into_iter();
        let allowed = repairs.filter(|it| it.next.as_ref().is_ok_and(|action| mode.allows(action)));
        allowed.map(|repair| repair.place).filter(|place| !is_resting(place)).collect()
    }

    /// Does what an operator asked for, in any mode, as far as the proofs reach.
    pub async fn answer(&mut self, request: &Request) -> anyhow::Result<Answer> {
        let mut answer = Answer::default();
        let mut taken: Vec<Action> = Vec::new();
        loop {
            self.look(Depth::Proof).await?;
            let mut repairs = self.repairs(Pace::Asked);
            repairs.retain(|repair| !request.look_only && covers(request, &repair.place));
            let Some((fault, action)) = repairs.iter().find_map(|repair| {
                let action = repair.next.as_ref().ok().filter(|it| may_follow(&taken, it))?;
                Some((repair.fault, action.clone()))
            }) else {
                let waits =
                    repairs.iter().filter_map(|it| Some((&it.place, it.next.as_ref().err()?)));
                let waits = waits.filter(|(_, wait)| !wait.is_progress());
                answer.refused = waits.map(|(place, wait)| format!("{place}: {wait}")).collect();
                answer.pods =
                    request.pods.iter().filter_map(|it| self.report.pod(it).cloned()).collect();
                return Ok(answer);
            };
            match self.carry_out(fault, action.clone()).await {
                None => answer.done.push(action.to_string()),
                Some(error) => answer.failed.push(format!("{action}: {error}")),
            }
            taken.push(action);
        }
    }

    /// Takes back every tmpfs, as no agent may be there to do it later.
    pub async fn withdraw_decoys(&mut self) -> anyhow::Result<()> {
        let root = self.root.path.clone();
        // The usual worker may still be on a scan that the shutdown cut short.
        let report = Worker::default().run(SCAN_DEADLINE, move || node::scan(&root)).await?;
        for Repair { fault, next, .. } in plan(&report, Timestamp::MAX, Pace::Patient) {
            if let Some(action) = next.ok().filter(|it| *it.step() == Step::WithdrawDecoy) {
                self.carry_out(fault, action).await;
            }
        }
        Ok(())
    }

    /// The kernel is read last: what it shows can change at any time, while a pod that has ended
    /// stays so.
    async fn look(&mut self, depth: Depth) -> anyhow::Result<()> {
        let testimony = self.witnesses.testimony(depth).await;
        let (root, started) = (self.root.path.clone(), Instant::now());
        let scan = self.scanner.run(SCAN_DEADLINE, move || node::scan(&root)).await;
        let mut report = scan.with_context(|| format!("cannot read {}", self.root.path))?;
        report.boot_id.clone_from(&self.boot_id);
        testimony.join(&mut report, &self.report);
        self.identify_lost_volumes(&mut report).await;
        let now = self.witnesses.now();
        history::carry_over(&self.report, &mut report, Timestamp::from_second(now.as_second())?);

        let idle_since = if depth == Depth::Proof { Timestamp::MAX } else { now - IDLE_AFTER };
        let examiner = self.examiner.clone();
        let examine = move || {
            let mut examiner = examiner.lock().unwrap_or_else(PoisonError::into_inner);
            examiner.examine(&mut report, idle_since, now);
            Ok(report)
        };
        let examined = self.scanner.run(SCAN_DEADLINE, examine).await;
        self.report = examined.context("cannot read the node's processes and devices")?;
        metrics::scanned(started.elapsed());
        Ok(())
    }

    async fn identify_lost_volumes(&mut self, report: &mut Report) {
        for pod in report.pods.iter_mut().filter(|pod| pod.has_ended()) {
            for volume in pod.volumes.iter_mut().filter(|it| it.record.identity().is_none()) {
                volume.persistent_volume =
                    self.witnesses.persistent_volume(&volume.name, &pod.namespace).await;
            }
        }
    }

    /// Returns the error, if there was one.
    async fn carry_out(&mut self, fault: Fault, action: Action) -> Option<String> {
        let (place, now) = (action.place().clone(), self.witnesses.now());
        let error = self.execute(action.clone(), now).await.err().map(|error| format!("{error:#}"));
        self.failed.retain(|_, at| now.duration_since(*at) < RETRY_AFTER);
        if error.is_some() {
            self.failed.insert(place.clone(), now);
        } else if *action.step() == Step::WithdrawDecoy {
            self.note_withdrawal(&place, now);
        }
        metrics::attempted(fault, error.is_none());
        let pod = place.pod().and_then(|uid| self.report.pod(uid)).cloned();
        self.witnesses.record(&Attempt { fault, action, pod, error: error.clone() }).await;
        error
    }

    async fn execute(&mut self, action: Action, now: Timestamp) -> anyhow::Result<()> {
        anyhow::ensure!(self.root.can_repair, NEEDS_PROPAGATION);
        self.executors.retain(|_, worker| worker.is_busy());
        let (root, node) = (self.root.path.clone(), self.node.clone());
        let worker = self.executors.entry(action.place().clone()).or_default();
        worker.run(STEP_DEADLINE, move || Ok(node::execute(&root, &node, &action, now))).await?
    }

    fn note_withdrawal(&mut self, place: &Place, now: Timestamp) {
        let Place::Volume { pod, name } = place else { return };
        let volumes = self.report.pods.iter_mut().filter(|it| it.uid == *pod);
        for volume in volumes.flat_map(|it| &mut it.volumes).filter(|it| it.name == *name) {
            volume.decoy_withdrawn = Some(now);
        }
    }
}

pub(crate) const NEEDS_PROPAGATION: &str =
    "repairs need the kubelet's folder mounted with mountPropagation: Bidirectional";

fn covers(request: &Request, place: &Place) -> bool {
    match place {
        Place::Volume { pod, .. } | Place::SubPath { pod, .. } => request.pods.contains(pod),
        Place::Staged { folder } => request.staged.contains(folder),
    }
}

/// Within one request no step is repeated. After an unmount or a new record the driver has had no
/// chance to fail, so no tmpfs follows, and the kubelet has had none to go on.
fn may_follow(taken: &[Action], next: &Action) -> bool {
    let mut here = taken.iter().filter(|action| action.place() == next.place());
    match next.step() {
        Step::PlaceDecoy => here.next().is_none(),
        step => !here.any(|it| std::mem::discriminant(it.step()) == std::mem::discriminant(step)),
    }
}
