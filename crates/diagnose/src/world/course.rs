//! Whether a failure has lasted long enough to matter.

use jiff::{SignedDuration, Timestamp};
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{Clock, VolumeStep};

use super::clue::Clue;
use super::healing::TABLE_ROWS;
use super::index::World;

/// What it takes for failures with no later success to be a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patience {
    /// It cannot pass by itself.
    None,
    /// A retry may cure it, so it takes repetition or age.
    Retries,
    /// As `Retries`, for what is normal in the first seconds of a pod or a node.
    Startup,
    /// It is also part of normal work, and repeats while that goes on, so only time counts.
    Time,
    /// As `Time`, for work that is no longer normal after two minutes.
    Minutes,
}

/// The kubelet's back-off reaches this after six failures in a row.
pub const LONG_BACKOFF_SECONDS: u32 = 16;

impl Patience {
    /// How long a pasted failure is still taken for normal work, if the paste shows its age.
    fn grace_in_paste(self) -> SignedDuration {
        SignedDuration::from_secs(match self {
            Self::None | Self::Retries => 0,
            Self::Startup => 10,
            Self::Minutes | Self::Time => 60,
        })
    }
}

impl<'w> World<'w> {
    pub fn has_lasted(&self, clues: &[&Clue<'w>], patience: Patience) -> bool {
        let first = clues.iter().filter_map(|clue| clue.first).min();
        let last = clues.iter().filter_map(|clue| clue.last).max();
        let count: u64 = clues.iter().fold(0, |sum, clue| sum.saturating_add(clue.history.count));
        let backoff = clues.iter().map(|clue| clue.history.backoff_seconds).max().unwrap_or(0);
        let (Some(first), Some(last)) = (first, last) else {
            // Someone picked these lines out, and nothing in them says that the trouble was brief.
            return self.is_paste()
                || backoff == 0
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
        // A log's last stamp is the only present that a paste has, so it says nothing of the age.
        let is_ongoing = clues.iter().all(|clue| clue.has(Ongoing));
        let shows_age = is_ongoing && first < self.now || clues.iter().all(|clue| clue.shows_age());
        let least = if is_ongoing { Patience::Startup } else { Patience::None };
        let grace = patience.grace_in_paste().max(least.grace_in_paste());
        // A row that was cut out of its table is the trouble, however young it was then.
        let is_cut_out = |clue: &&Clue<'_>| {
            !clue.pod.is_known()
                && clue.claim.is_none()
                && clue.step.is_some()
                && !clue.has(Waiting)
        };
        let is_alone = clues.len() == self.clues.len()
            && !is_ongoing
            && clues.iter().all(is_cut_out)
            && self.facts.pods.iter().all(|pod| pod.meta.deleted.is_none());
        // `kubectl get events --watch` shows each repeat as 0s old.
        let is_watched = first == self.now && clues.iter().any(|clue| clue.history.count >= 5);
        if self.is_paste()
            && (!shows_age || is_alone || is_watched || self.now.duration_since(first) >= grace)
        {
            return true;
        }
        match patience {
            Patience::None => true,
            Patience::Retries | Patience::Startup => {
                is_old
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
        if clue.step.is_some_and(VolumeStep::is_teardown) {
            return pod?.meta.deleted.and_then(place);
        }
        if clue.step.is_some_and(|step| !step.is_setup()) {
            return None;
        }
        // A pasted event may show only its latest repeat. Its claim, or the scheduler's wait, is older.
        if clue.at(&[VolumeStep::Provision]) && self.is_paste() {
            return match clue.claim.and_then(|id| self.claim(id)) {
                Some(claim) => {
                    claim.meta.created.filter(|_| claim.phase == "Pending").and_then(place)
                }
                None => self
                    .with(Waiting)
                    .take(TABLE_ROWS)
                    .filter(|it| it.at(&[VolumeStep::Schedule]))
                    .filter_map(|it| it.first)
                    .min(),
            };
        }
        let placed = self.about_pod(clue.pod).filter(|other| {
            other.has(Succeeded)
                && other.at(&[VolumeStep::Schedule, VolumeStep::Attach])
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
}
