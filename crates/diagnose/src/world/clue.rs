//! A symptom with its names resolved and its times placed.

use std::cmp::Ordering;

use jiff::{SignedDuration, Timestamp};
use unmoor_model::evidence::{
    Cause, ErrorClass, History, Names, Origin, Sighting, Sign, Signs, VolumeStep, When,
};

use super::mounts::is_diskless;
use super::names::{ClaimId, PodId, known, same_or_unknown};

pub struct Clue<'w> {
    /// Its place among the world's clues.
    pub index: usize,
    pub signs: Signs,
    pub step: Option<VolumeStep>,
    pub cause: Option<Cause>,
    pub claim: Option<ClaimId<'w>>,
    pub names: &'w Names,
    pub history: &'w History,
    pub volume: Option<&'w str>,
    pub pod: PodId<'w>,
    pub node: Option<&'w str>,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
}

impl<'w> Clue<'w> {
    pub fn has(&self, sign: Sign) -> bool {
        self.signs.has(sign)
    }

    pub fn is_of_class(&self, class: ErrorClass) -> bool {
        self.cause == Some(Cause::Class(class))
    }

    /// Whether it says that something failed, and not why.
    pub fn is_bare(&self) -> bool {
        use Sign::*;
        self.has(Failed)
            && (self.cause.is_none() || self.has(Vague))
            && self
                .signs
                .is_only(&[Failed, Tentative, Vague, Ongoing, Warning, Passing, Heading, Answer])
    }

    /// Whether it names a volume, a claim, a snapshot or a pod.
    pub fn has_subject(&self) -> bool {
        self.volume.is_some()
            || self.claim.is_some()
            || self.pod.is_known()
            || self.names.snapshot.is_some()
            || self.names.attachment.is_some()
    }

    pub fn at(&self, steps: &[VolumeStep]) -> bool {
        self.step.is_some_and(|step| steps.contains(&step))
    }

    /// Whether it may show that an earlier failure is over.
    pub fn is_success(&self) -> bool {
        self.signs.any(&[Sign::Succeeded, Sign::OrphanRemoved, Sign::PodRemoved])
    }

    /// The names of its volume, claim, attachment and snapshot.
    pub fn subjects(&self) -> [Option<&'w str>; 4] {
        [self.volume, self.claim_name(), known(&self.names.attachment), known(&self.names.snapshot)]
    }

    pub fn claim_name(&self) -> Option<&'w str> {
        self.claim.map(|(_, name)| name)
    }

    pub fn path(&self) -> Option<&'w str> {
        known(&self.names.path)
    }

    /// Whether its path lies in a volume that holds no lasting data.
    pub fn has_diskless_path(&self) -> bool {
        self.path().is_some_and(is_diskless)
    }

    pub fn device(&self) -> Option<&'w str> {
        known(&self.names.device)
    }

    /// Whether it names its device as programs do, and not as the kernel does.
    pub fn has_device_path(&self) -> bool {
        self.device().is_some_and(|device| device.starts_with('/'))
    }

    /// Whether its last sighting has an age, as a listed event does, and not a time.
    pub fn shows_age(&self) -> bool {
        matches!(self.history.last.when, Some(When::FromNow(_)))
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.node == Some(node)
    }

    pub fn holders(&self) -> impl Iterator<Item = &'w str> + use<'w> {
        self.names.holders.iter().map(|holder| &**holder)
    }

    pub fn may_share_node(&self, other: &Clue<'_>) -> bool {
        same_or_unknown(self.node, other.node)
    }

    /// Whether its last sighting came after the other's last.
    pub fn outlasts(&self, other: &Clue<'_>) -> bool {
        order((self.last, &self.history.last), (other.last, &other.history.last))
            == Some(Ordering::Greater)
    }

    /// Whether its first sighting came more than `margin` before the other's last.
    pub fn precedes(&self, other: &Clue<'_>, margin: SignedDuration) -> bool {
        let first = self.first.and_then(|time| time.checked_add(margin).ok());
        order((first, &self.history.first), (other.last, &other.history.last))
            == Some(Ordering::Less)
    }

    /// Whether the two were seen within `reach` of each other, or their times do not say.
    pub fn is_near(&self, other: &Clue<'_>, reach: SignedDuration) -> bool {
        let gap = |from: Option<Timestamp>, to: Option<Timestamp>| Some(to?.duration_since(from?));
        [gap(self.last, other.first), gap(other.last, self.first)]
            .into_iter()
            .flatten()
            .all(|gap| gap <= reach)
    }

    /// Whether it stands further down the same file than `origin`.
    pub fn is_below(&self, origin: &Origin) -> bool {
        let own = &self.history.last.origin;
        own.source == origin.source && own.line > origin.line
    }
}

/// By time where both have one, and else by their places in one file.
fn order(a: (Option<Timestamp>, &Sighting), b: (Option<Timestamp>, &Sighting)) -> Option<Ordering> {
    let by_line =
        (a.1.origin.source == b.1.origin.source).then(|| a.1.origin.line.cmp(&b.1.origin.line));
    match (a.0.zip(b.0), a.1.when.zip(b.1.when)) {
        (Some((a, b)), _) if a != b => Some(a.cmp(&b)),
        (_, Some((When::Uptime(a), When::Uptime(b)))) if by_line.is_none() => Some(a.cmp(&b)),
        // Ages are rounded, and an event's time has whole seconds: a tie goes to the one that was asked about.
        (Some(_), _) => by_line.or(Some(Ordering::Greater)),
        (None, _) => by_line,
    }
}
