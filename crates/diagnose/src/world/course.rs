//! Whether a failure has healed, and whether it has lasted long enough to matter.

use jiff::{SignedDuration, Timestamp};
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{Clock, Kind, Step, When};
use unmoor_model::kubelet::split_unique_volume_name;

use super::{Clue, World, agree, is_diskless, text};

/// What it takes for failures with no later success to be a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It cannot pass by itself.
    None,
    /// A retry may cure it, so it takes repetition or age.
    Retries,
    /// It is also part of normal work, and repeats while that goes on, so only time counts.
    Time,
    /// As `Time`, for work that is no longer normal after two minutes.
    Minutes,
}

/// Kubernetes retries at least every five minutes, so a failure not seen for this long has stopped.
const SILENCE: SignedDuration = SignedDuration::from_mins(15);
/// A log with fewer lines after a failure may be an excerpt that leaves the repeats out.
const WHOLE_LOG_LINES: u64 = 50;
/// The kubelet's back-off reaches this after six failures in a row.
const LONG_BACKOFF_SECONDS: u32 = 16;
/// A time without a year has no zone either, and may be this far from UTC.
pub const ANY_ZONE: SignedDuration = SignedDuration::from_hours(14);

impl<'w> World<'w> {
    pub fn has_lasted(&self, clues: &[&Clue<'w>], patience: Patience) -> bool {
        let first = clues.iter().filter_map(|clue| clue.first).min();
        let last = clues.iter().filter_map(|clue| clue.last).max();
        let count: u64 = clues.iter().fold(0, |sum, clue| sum.saturating_add(clue.history.count));
        let backoff = clues.iter().map(|clue| clue.history.backoff_seconds).max().unwrap_or(0);
        let (Some(first), Some(last)) = (first, last) else {
            // Someone picked these lines out, and nothing in them says that the trouble was brief.
            return backoff == 0
                || backoff >= LONG_BACKOFF_SECONDS
                || count >= 3
                || patience == Patience::None
                || self.stuck_after.is_zero();
        };
        let span = last.duration_since(first).as_secs();
        // A list of events shows only each one's last time, but its pod has waited since it was placed.
        let first = clues
            .iter()
            .take(16)
            .filter_map(|clue| self.waiting_since(clue))
            .fold(first, Timestamp::min);
        let is_old =
            self.stuck_after.is_zero() || self.now.duration_since(first) >= self.stuck_after;
        // An object that is pasted alone has no later time to be measured against.
        let is_undated = first == self.now
            && self.facts.clock.collected.is_none()
            && clues.iter().all(|clue| clue.has(Standing) && clue.at(&[Step::Schedule]));
        match patience {
            Patience::None => true,
            Patience::Retries => {
                is_old
                    || is_undated
                    || backoff >= LONG_BACKOFF_SECONDS
                    || span >= 60
                    || count >= 5 && (span >= 10 || span == 0)
            }
            Patience::Time => is_old,
            Patience::Minutes => is_old || self.now.duration_since(first).as_secs() >= 120,
        }
    }

    fn waiting_since(&self, clue: &Clue<'w>) -> Option<Timestamp> {
        let pod = self.pod(clue.pod);
        let place = |time: Timestamp| Clock::place(time.into(), self.now);
        if clue.step.is_some_and(Step::is_teardown) {
            return pod?.meta.deleted.and_then(place);
        }
        let placed = self.about_pod(clue.pod).filter(|other| {
            other.has(Succeeded)
                && other.at(&[Step::Schedule, Step::Attach])
                && clue.outlasts(other)
        });
        let placed = placed
            .filter(|other| other.step < clue.step || clue.step.is_none())
            .filter_map(|other| other.last)
            .max();
        let has_run = placed.is_some_and(|placed| {
            self.about_pod(clue.pod)
                .any(|other| other.has(ContainerStarted) && other.last >= Some(placed))
        });
        placed
            .filter(|_| !has_run)
            .or_else(|| pod.filter(|pod| pod.phase == "Pending")?.meta.created.and_then(place))
    }

    /// Why a failure is over, if it is.
    pub fn healed(&self, clue: &Clue<'w>, patience: Patience) -> Option<&'static str> {
        if clue.has(Standing) {
            return None;
        }
        self.later_success(clue)
            .or_else(|| self.contradicted(clue))
            .or_else(|| self.has_stopped(clue, patience).then_some("it has not been logged since"))
    }

    fn later_success(&self, failure: &Clue<'w>) -> Option<&'static str> {
        let step =
            failure.step.or(if failure.has(OwnershipWalk) { Some(Step::Publish) } else { None });
        let named = self
            .about(failure.volume)
            .chain(self.about(text(&failure.names.attachment)))
            .chain(self.about_pod(failure.pod));
        // Ages are rounded and events come in any order, so in a tie the success is the later.
        let ties = |success: &Clue<'_>| {
            matches!(success.history.last.when, Some(When::FromNow(_)))
                && success.last == failure.last
        };
        let mut later = named.filter(|clue| {
            clue.signs.any(&[Succeeded, OrphanRemoved, PodRemoved])
                && (clue.outlasts(failure) || ties(clue))
        });
        let cured = later.any(|success| {
            let same_volume = success.volume == failure.volume || failure.volume.is_empty();
            let (same_pod, same_node) =
                (success.pod.may_be(failure.pod), success.may_share_node(failure));
            match (step, success.step) {
                (Some(Step::Schedule), done) => {
                    success.pod.is(failure.pod) && done.is_none_or(|done| !done.is_teardown())
                }
                (Some(step), None) if !step.is_teardown() => {
                    success.pod.is(failure.pod) && step != Step::Inspect || success.has(PodRemoved)
                }
                (_, None) => {
                    success.signs.any(&[OrphanRemoved, PodRemoved])
                        && success.pod.is(failure.pod)
                        && step != Some(Step::Unstage)
                }
                // The timeout lists all of a pod's volumes, and one of them mounting says little.
                (_, Some(_)) if failure.has(MountTimeout) || failure.has(OrphanedPod) => false,
                (Some(Step::Attach), Some(done)) => {
                    same_volume && (Step::Attach..=Step::Publish).contains(&done)
                }
                (Some(Step::Stage), Some(done)) => {
                    same_volume && (Step::Stage..=Step::Publish).contains(&done)
                }
                (Some(Step::Publish), Some(done)) => {
                    same_volume && same_node && done == Step::Publish
                }
                (Some(Step::Unpublish | Step::Inspect) | None, Some(done)) => {
                    same_volume
                        && same_node
                        && (done == Step::Unpublish && same_pod || done == Step::Unstage)
                }
                (Some(step), Some(done)) => same_volume && same_node && done == step,
            }
        });
        let registered = || {
            let mut drivers = self
                .with(DriverRegistered)
                .filter(|clue| agree(text(&clue.names.driver), text(&failure.names.driver)));
            drivers.any(|clue| clue.may_share_node(failure) && clue.outlasts(failure))
        };
        if failure.has(DriverMissing) && registered() {
            return Some("the driver registered afterwards");
        }
        cured.then_some("a later try succeeded")
    }

    /// Whether the objects, which show the present, leave no room for the failure.
    fn contradicted(&self, clue: &Clue<'w>) -> Option<&'static str> {
        let setting_up = clue
            .step
            .map_or(clue.signs.any(&[OwnershipWalk, MountTimeout]), |step| step <= Step::Publish);
        if setting_up {
            return self.has_come_up(clue);
        }
        if clue.at(&[Step::Detach]) && self.lists(Kind::Attachment, "") {
            let named = self.objects.attachments.get("", text(&clue.names.attachment));
            let mut left = self.attachments(clue.volume).iter().copied().chain(named);
            return (!left.any(|it| it.meta.deleted.is_some() && agree(&it.node, clue.node)))
                .then_some("the attachment is gone");
        }
        if clue.at(&[Step::Delete])
            && self.lists(Kind::Volume, "")
            && self.volume(clue.volume).is_none()
        {
            return Some("the volume is gone");
        }
        if self.lists(Kind::Node, "")
            && !clue.node.is_empty()
            && self.node(clue.node).is_none()
            && clue.at(&[Step::Unpublish, Step::Unstage])
            && self.facts.whole_cluster
        {
            return Some("the node is gone");
        }
        if let Some(report) =
            self.report(clue.node).map(|seen| &seen.report).filter(|report| report.omitted == 0)
        {
            let in_pod = |pod: &unmoor_model::report::Pod| {
                clue.volume.is_empty()
                    || !pod.sub_paths.is_empty()
                    || pod.volumes.iter().any(|volume| volume.name == clue.volume)
            };
            let is_csi = !is_diskless(clue.path());
            if !clue.pod.uid.is_empty()
                && !report.pod(clue.pod.uid).is_some_and(|pod| !is_csi || in_pod(pod))
            {
                return Some("the node's agent no longer sees the pod's volume");
            }
        }
        let pod_is_gone = self.pod(clue.pod).is_none() && self.lists(Kind::Pod, clue.pod.namespace);
        let handle = self.aliases.disk(clue.volume).handle;
        let node = self.node(clue.node).filter(|_| self.facts.whole_cluster && !handle.is_empty());
        let in_use = |name: &String| {
            split_unique_volume_name(name).is_none_or(|(_, listed)| listed == handle)
        };
        let released = node.is_some_and(|node| !node.volumes_in_use.iter().any(in_use));
        // Only a volume that was attached is ever listed as in use, and the kubelet lists it until it has unstaged it.
        (released
            && (clue.at(&[Step::Unstage])
                || pod_is_gone && clue.at(&[Step::Unpublish]) && self.was_attached(clue.volume)))
        .then_some("the node no longer uses the volume")
    }

    fn was_attached(&self, volume: &str) -> bool {
        !self.attachments(volume).is_empty()
            || self.about(volume).any(|clue| clue.at(&[Step::Attach, Step::Detach]))
    }

    fn has_come_up(&self, clue: &Clue<'w>) -> Option<&'static str> {
        if let Some(pod) = self.pod(clue.pod) {
            // A listing above a fresh failure in one transcript is the older of the two.
            let is_fresh = clue
                .last
                .is_none_or(|last| self.now.duration_since(last) < SignedDuration::from_mins(1));
            let is_stale = clue.is_below(&pod.origin) && is_fresh && pod.meta.uid.is_empty();
            let has_started = !pod.phase.is_empty()
                && (pod.phase != "Pending"
                    || !["", "ContainerCreating", "PodInitializing", "CreateContainerError"]
                        .contains(&pod.waiting_reason.as_str())
                        && !pod.waiting_reason.starts_with("Init:"));
            let is_placed = clue.at(&[Step::Schedule]) && !pod.node.is_empty();
            let broke_later = clue.signs.any(&[NotConnected, StaleHandle, PathIoError]) && is_fresh;
            return ((has_started || is_placed) && !is_stale && !broke_later)
                .then_some("the pod has got past it");
        }
        let replaced = self.objects.pods.get(clue.pod.namespace, clue.pod.name).is_some();
        if clue.pod.is_known() && (replaced || self.lists(Kind::Pod, clue.pod.namespace)) {
            return Some("the pod is gone");
        }
        let mut users = self.users(clue.volume).peekable();
        let settled = users.peek().is_some()
            || self.facts.whole_cluster && self.lists(Kind::Pod, "") && !clue.volume.is_empty();
        (!clue.pod.is_known() && settled && users.all(|pod| pod.phase != "Pending"))
            .then_some("no pod waits for the volume")
    }

    /// Whether the log went on for long without the failure.
    fn has_stopped(&self, clue: &Clue<'w>, patience: Patience) -> bool {
        let Some(last) = clue.last else { return false };
        let waits = |pod: &unmoor_model::objects::Pod| {
            if clue.step.is_some_and(Step::is_teardown) {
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
        let ends = self.facts.log_ends.iter().filter(|end| end.origin.source == sighting.source);
        let ends = ends.filter(|end| {
            end.origin.line >= sighting.line + if retried_soon { 1 } else { WHOLE_LOG_LINES }
        });
        let mut ends = ends.filter_map(|end| Clock::place(end.when?, self.now)).chain(collected);
        ends.any(|end| end.duration_since(last) > SILENCE)
    }
}
