//! Whether a failure is over: a later try succeeded, the objects leave no room for it, or it stopped.

use jiff::SignedDuration;
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{Cause, Clock, Kind, VolumeStep, When};
use unmoor_model::fault::Fault;
use unmoor_model::kubelet::split_unique_volume_name;

use super::clue::Clue;
use super::course::{LONG_BACKOFF_SECONDS, Patience};
use super::index::World;
use super::names::{PodId, known, same_or_unknown};

/// Kubernetes retries at least every five minutes, so a failure not seen for this long has stopped.
const SILENCE: SignedDuration = SignedDuration::from_mins(15);
/// The kubelet retries a mount at least every two minutes, and often logs no success for a Secret.
const KUBELET_SILENCE: SignedDuration = SignedDuration::from_mins(5);
/// A log with fewer lines after a failure may be an excerpt that leaves the repeats out.
const WHOLE_LOG_LINES: u64 = 50;
/// Rows this near each other are taken to be in one table of events.
pub const TABLE_ROWS: usize = 12;
/// A time without a year has no zone either, and may be this far from UTC.
pub const ANY_ZONE: SignedDuration = SignedDuration::from_hours(14);

/// Whether a success came after a failure. Ages are rounded and events come in any order, so in a
/// tie the success is the later.
fn follows(success: &Clue<'_>, failure: &Clue<'_>) -> bool {
    // The scheduler's events may show no age. Rows that name no pod are one pod's, which is placed once.
    let is_placed = success.at(&[VolumeStep::Schedule])
        && success.last.or(failure.last).is_none()
        && !failure.pod.is_known();
    success.outlasts(failure) || success.shows_age() && success.last == failure.last || is_placed
}

/// Whether a later success, which shares a name with a failure, shows that it is over.
fn cures(success: &Clue<'_>, failure: &Clue<'_>) -> bool {
    let step = failure.step.or(failure.has(OwnershipWalk).then_some(VolumeStep::Publish));
    let same_claim = success
        .claim
        .zip(failure.claim)
        .is_some_and(|(a, b)| a.1 == b.1 && same_or_unknown(a.0, b.0));
    let same_volume = success.volume == failure.volume || failure.volume.is_none();
    let (same_pod, same_node) = (success.pod.may_be(failure.pod), success.may_share_node(failure));
    match (step, success.step) {
        (Some(VolumeStep::Provision | VolumeStep::Bind), _) => {
            same_claim || failure.volume.is_some() && same_volume
        }
        (Some(VolumeStep::Schedule), done) => {
            success.pod.is(failure.pod) && done.is_none_or(|done| !done.is_teardown())
        }
        // Each try to start a container begins with a pull, which succeeds.
        (Some(VolumeStep::Use), None) => success.pod.is(failure.pod) && success.last > failure.last,
        (Some(step), None) if !step.is_teardown() => {
            success.pod.is(failure.pod) && step.is_setup() || success.has(PodRemoved)
        }
        // The kubelet removes `volumes` on every pass, and only then fails on the subPaths beside it.
        (_, None)
            if failure.has(OrphanedPod)
                && failure.path().is_some_and(|path| path.contains("/volume-subpaths/")) =>
        {
            false
        }
        (_, None) => {
            success.signs.any(&[OrphanRemoved, PodRemoved])
                && success.pod.is(failure.pod)
                && step != Some(VolumeStep::Unstage)
        }
        // The timeout lists all of a pod's volumes, and one of them mounting says little.
        (_, Some(done)) if failure.has(MountTimeout) => done == VolumeStep::Unpublish && same_pod,
        (_, Some(_)) if failure.has(OrphanedPod) => false,
        // Many pods have a volume of the same name.
        (_, Some(_)) if failure.has(Diskless) && !same_pod => false,
        (Some(step @ (VolumeStep::Attach | VolumeStep::Stage)), Some(done)) => {
            same_volume && (step..=VolumeStep::Publish).contains(&done)
        }
        (Some(VolumeStep::Publish), Some(done)) => {
            same_volume && same_node && done == VolumeStep::Publish
        }
        (Some(VolumeStep::Use), Some(done)) => {
            failure.volume.is_some() && same_volume && done == VolumeStep::Stage
        }
        (Some(VolumeStep::Unpublish | VolumeStep::Inspect) | None, Some(done)) => {
            same_volume
                && same_node
                && (done == VolumeStep::Unpublish && same_pod || done == VolumeStep::Unstage)
        }
        (Some(step), Some(done)) => (same_volume || same_claim) && same_node && done == step,
    }
}

impl<'w> World<'w> {
    /// Why a failure is over, if it is.
    pub fn healed(&self, clue: &Clue<'w>, patience: Patience) -> Option<&'static str> {
        if clue.has(Ongoing) {
            return None;
        }
        self.later_success(clue)
            .or_else(|| self.contradicted(clue))
            .or_else(|| self.has_stopped(clue, patience).then_some("it has not been logged since"))
    }

    /// The "Multi-Attach" errors of a volume that have not healed.
    pub fn waits_for(&self, volume: &str) -> impl Iterator<Item = &Clue<'w>> + use<'_, 'w> {
        let waits = self.listed_in(&self.shortlists.waits, Some(volume));
        waits.filter(|clue| self.healed(clue, Patience::Time).is_none())
    }

    fn later_success(&self, failure: &Clue<'w>) -> Option<&'static str> {
        let successes = |name| self.listed_in(&self.shortlists.successes, name);
        let named = failure.subjects().into_iter().flat_map(successes);
        let cured = named
            .chain(self.about_pod(failure.pod))
            .any(|clue| clue.is_success() && cures(clue, failure) && follows(clue, failure))
            || self.is_cured_nearby(failure)
            || self.has_moved_on(failure)
            || self.has_run_since(failure);
        if failure.has(Reported) {
            let ends_it = |it: &Clue<'_>| {
                !it.has(Failed) && it.cause == failure.cause && it.names == failure.names
            };
            let is_ended = self.with(Reported).any(|it| ends_it(it) && it.outlasts(failure));
            return is_ended.then_some("a later report is good");
        }
        let registered = || {
            let mut drivers = self.with(DriverRegistered).filter(|clue| {
                same_or_unknown(known(&clue.names.driver), known(&failure.names.driver))
            });
            drivers.any(|clue| clue.may_share_node(failure) && clue.outlasts(failure))
        };
        if failure.has(DriverMissing) && registered() {
            return Some("the driver registered afterwards");
        }
        cured.then_some("a later try succeeded")
    }

    /// Whether the program that waited for its volume, or for its lock, has run since.
    fn has_run_since(&self, failure: &Clue<'w>) -> bool {
        if failure.has(MountTimeout) {
            let mut probes = self.about_pod(failure.pod).filter(|it| it.has(Probed));
            return probes.any(|probe| probe.first > failure.last);
        }
        // The lock's holder logs the same words, but at an earlier time.
        let is_its_start = |start: &Clue<'_>| {
            start.cause == failure.cause
                && start.names == failure.names
                && start.last > failure.last
        };
        failure.at(&[VolumeStep::Use])
            && failure.last.is_some()
            && self.with(DatabaseReady).any(is_its_start)
    }

    /// The clues that may be in one table of events with this one.
    fn around(&self, clue: &Clue<'w>) -> impl Iterator<Item = &Clue<'w>> {
        self.clues.iter().skip(clue.index.saturating_sub(TABLE_ROWS)).take(2 * TABLE_ROWS)
    }

    /// Events that are pasted without their object's heading name no pod or claim, so the rows
    /// around a failure are taken to be about the same one.
    fn is_cured_nearby(&self, failure: &Clue<'w>) -> bool {
        let is_of_no_claim = |step: &_| failure.claim.is_none() || *step == VolumeStep::Schedule;
        let Some(step) = failure.step.filter(is_of_no_claim) else { return false };
        let own = &failure.history.last.origin;
        self.around(failure).any(|success| {
            let other = &success.history.last.origin;
            let ends_it = match success.step {
                None => step.is_setup() && success.has(ContainerStarted) && !success.pod.is_known(),
                // The kubelet's timeout was a wait for that attach. A later one would be a new failure.
                Some(VolumeStep::Attach) if failure.has(MountTimeout) => {
                    self.is_paste()
                        && success.pod.may_be(failure.pod)
                        && success.last > failure.last
                        && !self.is_old(success.last)
                }
                // An older kubelet names the pod in its timeout, and in none of the other rows.
                Some(_) if failure.pod.is_known() => false,
                Some(VolumeStep::Provision) => {
                    step <= VolumeStep::Bind && same_or_unknown(success.volume, failure.volume)
                }
                Some(done) => {
                    done == step && failure.volume.is_none() && !failure.has(MountTimeout)
                }
            };
            // A StatefulSet's claims end in their pod's name.
            let is_own = |claim: &str| success.pod.name.is_some_and(|pod| claim.ends_with(pod));
            // Only one pod's description goes on from a placement to rows that name no pod.
            let has_started = || {
                success.pod.is_known()
                    && self
                        .around(success)
                        .any(|it| it.has(ContainerStarted) && it.names.pod.is_none())
            };
            success.has(Succeeded)
                && ends_it
                && (failure.claim_name().is_none_or(is_own) || has_started())
                && other.source == own.source
                && other.line.abs_diff(own.line) <= TABLE_ROWS as u64
                && follows(success, failure)
        })
    }

    /// Whether a later step was tried below a pasted failure, which shows that its own step was passed.
    fn has_moved_on(&self, failure: &Clue<'w>) -> bool {
        let is_about_claim = failure.cause == Some(Cause::Fault(Fault::ClaimUnbound))
            || failure.at(&[VolumeStep::Schedule]) && failure.claim.is_some();
        if !self.is_paste() || !is_about_claim {
            return false;
        }
        self.around(failure).any(|later| {
            let is_further = match failure.step {
                // No provisioner is asked without its class.
                Some(VolumeStep::Provision) | None => {
                    later.has(Provisioning)
                        || later.cause == Some(Cause::Fault(Fault::ControllerAbsent))
                            && later.history.count > 1
                }
                _ => later.at(&[VolumeStep::Attach, VolumeStep::Stage, VolumeStep::Publish]),
            };
            is_further
                && later.pod.may_be(failure.pod)
                && same_or_unknown(later.claim_name(), failure.claim_name())
                && later.is_below(&failure.history.last.origin)
                && follows(later, failure)
        })
    }

    /// Whether the claim that was to be provisioned or bound no longer waits.
    fn is_settled(&self, clue: &Clue<'w>) -> Option<&'static str> {
        let Some(id) = clue.claim else {
            if self.is_below_bound_claim(clue) {
                return Some("the claim is bound");
            }
            let is_moot = self.facts.whole_cluster
                && self.lists(Kind::Claim, None)
                && (self.unbound_claims.is_empty()
                    || clue.volume.is_some_and(|name| name.starts_with("pvc-")));
            let is_made = clue.at(&[VolumeStep::Provision]) && self.volume(clue.volume).is_some();
            return (is_moot || is_made).then_some("no claim waits for it");
        };
        match self.claim(id) {
            Some(claim) => (claim.phase == "Bound").then_some("the claim is bound"),
            None => self.lists(Kind::Claim, id.0).then_some("the claim is gone"),
        }
    }

    /// Whether the resize or the snapshot that failed is done, or no longer wanted.
    fn is_finished(&self, clue: &Clue<'w>) -> Option<&'static str> {
        if clue.at(&[VolumeStep::Resize]) {
            let claim = self.claim(clue.claim.or_else(|| self.claim_of(clue.volume))?)?;
            return (claim.capacity? >= claim.requested?).then_some("the claim has its size");
        }
        let is_whole = self.facts.whole_cluster && self.lists(Kind::Snapshot, None);
        let name = clue.names.snapshot.as_deref().filter(|name| !name.starts_with("snapcontent-"));
        let is_over = match name.map(|name| self.is_snapshot_ready.get(name)) {
            Some(Some(is_ready)) => *is_ready,
            Some(None) => is_whole,
            None => is_whole && !self.has_unready_snapshots,
        };
        is_over.then_some("no snapshot waits for it")
    }

    /// Whether the objects, which show the present, leave no room for the failure.
    fn contradicted(&self, clue: &Clue<'w>) -> Option<&'static str> {
        if clue.at(&[VolumeStep::Provision, VolumeStep::Bind]) {
            return self.is_settled(clue);
        }
        if clue.at(&[VolumeStep::Resize, VolumeStep::Snapshot]) {
            return self.is_finished(clue);
        }
        // The scheduler often sees a StatefulSet's new pod a moment before its claim.
        if clue.at(&[VolumeStep::Schedule])
            && clue.cause == Some(Cause::Fault(Fault::SourceMissing))
            && clue.claim.is_some_and(|id| {
                self.claim(id).is_some_and(|claim| {
                    id.0.is_some() || claim.phase == "Bound" && self.shortlists.has_placement
                })
            })
        {
            return Some("the claim exists now");
        }
        let starts_container =
            clue.at(&[VolumeStep::Use]) && clue.pod.is_known() && !clue.has(Tentative);
        if starts_container || clue.step.map_or(clue.has(OwnershipWalk), VolumeStep::is_setup) {
            return self.has_come_up(clue);
        }
        if clue.at(&[VolumeStep::Detach]) && self.lists(Kind::Attachment, None) {
            let named = self.objects.attachments.named(&clue.names.attachment);
            let mut left = self.attachments(clue.volume).iter().copied().chain(named);
            return (!left.any(|it| {
                it.meta.deleted.is_some() && same_or_unknown(known(&it.node), clue.node)
            }))
            .then_some("the attachment is gone");
        }
        if clue.at(&[VolumeStep::Delete])
            && self.lists(Kind::Volume, None)
            && self.volume(clue.volume).is_none()
        {
            return Some("the volume is gone");
        }
        if self.lists(Kind::Node, None)
            && clue.node.is_some()
            && self.node(clue.node).is_none()
            && clue.at(&[VolumeStep::Unpublish, VolumeStep::Unstage])
            && self.facts.whole_cluster
        {
            return Some("the node is gone");
        }
        if let Some(report) =
            self.report(clue.node).map(|seen| &seen.report).filter(|report| report.omitted == 0)
        {
            let in_pod = |pod: &unmoor_model::report::Pod| {
                clue.volume.is_none()
                    || !pod.sub_paths.is_empty()
                    || pod.volumes.iter().any(|volume| known(&volume.name) == clue.volume)
            };
            let is_csi = !clue.has_diskless_path();
            if let Some(uid) = clue.pod.uid
                && !report.pod(uid).is_some_and(|pod| !is_csi || in_pod(pod))
            {
                return Some("the node's agent no longer sees the pod's volume");
            }
        }
        let pod_is_gone = self.pod(clue.pod).is_none() && self.lists(Kind::Pod, clue.pod.namespace);
        let handle = self.aliases.disk(clue.volume).handle;
        let node = self.node(clue.node).filter(|_| self.facts.whole_cluster && handle.is_some());
        let in_use = |name: &String| {
            split_unique_volume_name(name).is_none_or(|(_, listed)| Some(listed) == handle)
        };
        let released = node.is_some_and(|node| !node.volumes_in_use.iter().any(in_use));
        // Only a volume that was attached is ever listed as in use, and the kubelet lists it until it has unstaged it.
        (released
            && (clue.at(&[VolumeStep::Unstage])
                || pod_is_gone
                    && clue.at(&[VolumeStep::Unpublish])
                    && self.was_attached(clue.volume)))
        .then_some("the node no longer uses the volume")
    }

    fn was_attached(&self, volume: Option<&str>) -> bool {
        !self.attachments(volume).is_empty()
            || self.about(volume).any(|clue| clue.at(&[VolumeStep::Attach, VolumeStep::Detach]))
    }

    fn has_come_up(&self, clue: &Clue<'w>) -> Option<&'static str> {
        if let Some(pod) = self.pod(clue.pod) {
            // A listing above a fresh failure in one transcript is the older of the two.
            let is_fresh = clue
                .last
                .is_none_or(|last| self.now.duration_since(last) < SignedDuration::from_mins(1));
            let is_stale = clue.is_below(&pod.origin) && is_fresh && pod.meta.uid.is_empty();
            const WAITS: [&str; 6] = [
                "",
                "ContainerCreating",
                "PodInitializing",
                "CreateContainerError",
                "CreateContainerConfigError",
                "RunContainerError",
            ];
            let has_started = if clue.at(&[VolumeStep::Use]) {
                pod.phase == "Running" && pod.waiting_reason.is_empty()
            } else {
                !pod.phase.is_empty()
                    && (pod.phase != "Pending"
                        || !WAITS.contains(&pod.waiting_reason.as_str())
                            && !pod.waiting_reason.starts_with("Init:"))
            };
            let is_placed = clue.at(&[VolumeStep::Schedule]) && !pod.node.is_empty();
            // The kubelet mounts a running pod's Secrets and ConfigMaps again, to refresh them.
            let goes_on = clue.has(Diskless)
                && pod.meta.deleted.is_none()
                && clue.first.zip(clue.last).is_some_and(|(first, last)| {
                    last.duration_since(first) > KUBELET_SILENCE
                        && self.now.duration_since(last) < KUBELET_SILENCE
                });
            let broke_later =
                goes_on || clue.signs.any(&[NotConnected, StaleHandle, PathIoError]) && is_fresh;
            return ((has_started || is_placed) && !is_stale && !broke_later)
                .then_some("the pod has got past it");
        }
        if self.is_below_ready_pod(clue) {
            return Some("the pod has got past it");
        }
        let replaced = self.pod(PodId { uid: None, ..clue.pod }).is_some();
        if clue.pod.is_known() && (replaced || self.lists(Kind::Pod, clue.pod.namespace)) {
            return Some("the pod is gone");
        }
        let mut users = clue.volume.into_iter().flat_map(|volume| self.users(volume)).peekable();
        let settled = users.peek().is_some()
            || self.facts.whole_cluster
                && self.lists(Kind::Pod, None)
                && (clue.volume.is_some() || !self.has_pending_pods);
        (!clue.pod.is_known() && settled && users.all(|pod| pod.phase != "Pending"))
            .then_some("no pod waits for the volume")
    }

    /// Whether it is an old event at the end of a ready pod's description, which lacks its first lines.
    fn is_below_ready_pod(&self, clue: &Clue<'w>) -> bool {
        self.facts.pods.is_empty()
            && clue.names.pod.is_none()
            && clue.last.is_some_and(|last| self.now.duration_since(last) > KUBELET_SILENCE)
            && self.is_below_success_of(VolumeStep::Use, clue)
    }

    /// The same for a bound claim's description. While a claim waits, its events repeat within a minute.
    fn is_below_bound_claim(&self, clue: &Clue<'w>) -> bool {
        self.unbound_claims.is_empty()
            && clue.at(&[VolumeStep::Provision])
            && clue.shows_age()
            && clue.last.is_some_and(|last| self.now.duration_since(last).as_secs() > 60)
            && self.is_below_success_of(VolumeStep::Bind, clue)
    }

    /// Whether a description above the clue has got through a step, as has each other in the paste.
    fn is_below_success_of(&self, step: VolumeStep, clue: &Clue<'w>) -> bool {
        let states = || self.facts.progress.iter().filter(|state| state.step == step);
        self.is_paste()
            && states().all(|state| state.is_done)
            && states().any(|state| clue.is_below(&state.origin))
    }

    /// Whether the log went on for long without the failure.
    fn has_stopped(&self, clue: &Clue<'w>, patience: Patience) -> bool {
        let Some(last) = clue.last else { return false };
        let waits = |pod: &unmoor_model::objects::Pod| {
            if clue.step.is_some_and(VolumeStep::is_teardown) {
                pod.meta.deleted.is_some()
            } else {
                pod.phase == "Pending"
            }
        };
        if self.pod(clue.pod).is_some_and(|pod| waits(pod))
            || clue.has(MultiAttach) && !self.facts.whole_cluster
        {
            return false;
        }
        // The controller says again within seconds that a claim still waits for its provisioner.
        if clue.shows_age()
            && clue.history.count == 1
            && clue.has(Waiting)
            && clue.at(&[VolumeStep::Provision])
        {
            return self.now.duration_since(last) > SILENCE;
        }
        if clue.has(OwnershipWalk)
            && self.timeouts_after(clue).any(|timeout| !self.has_stopped(timeout, patience))
        {
            return false;
        }
        let slack = if matches!(clue.history.last.when, Some(When::Yearless(_))) {
            ANY_ZONE
        } else {
            SignedDuration::ZERO
        };
        let collected = self.facts.clock.collected.and_then(|time| time.checked_sub(slack).ok());
        let sighting = &clue.history.last.origin;
        let retried_soon = (1..LONG_BACKOFF_SECONDS).contains(&clue.history.backoff_seconds)
            && patience != Patience::None;
        let ends = self.shortlists.log_ends.get(&*sighting.source).into_iter().flatten();
        let ends = ends.filter(|end| {
            end.origin.line >= sighting.line + if retried_soon { 1 } else { WHOLE_LOG_LINES }
        });
        let mut ends = ends.filter_map(|end| Clock::place(end.when?, self.now)).chain(collected);
        let silence = if clue.has(Diskless) { KUBELET_SILENCE } else { SILENCE };
        ends.any(|end| end.duration_since(last) > silence)
    }
}
