//! Turns one message into its signs, its step and its names.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{Message, Signs, Step};

use super::catalogue::{Clue, Hint, PHRASES};
use super::names::{self, Collector, Field, MARKERS};

#[derive(Clone, Copy)]
enum Pattern {
    Clue(Clue),
    Field(Field),
}

/// One automaton for all phrases and markers, so that a message is read once.
static PATTERNS: LazyLock<(AhoCorasick, Vec<Pattern>)> = LazyLock::new(|| {
    let clues = PHRASES.iter().map(|(clue, texts)| (Pattern::Clue(*clue), *texts));
    let fields = MARKERS.iter().map(|(field, texts)| (Pattern::Field(*field), *texts));
    let (meanings, texts): (Vec<Pattern>, Vec<&str>) = clues
        .chain(fields)
        .flat_map(|(meaning, texts)| texts.iter().map(move |text| (meaning, *text)))
        .unzip();
    let automaton = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .kind(Some(AhoCorasickKind::DFA))
        .build(texts);
    (automaton.expect("the catalogue is far below the automaton's limits"), meanings)
});

/// A message before its context is known.
pub struct Reading {
    pub message: Message,
    pub backoff_seconds: u32,
    pub from_kernel: bool,
    /// Where the first telling phrase ends.
    pub crux: usize,
    hints: u16,
}

impl Reading {
    pub fn of(text: &str) -> Self {
        let (automaton, meanings) = &*PATTERNS;
        let (mut signs, mut step, mut hints, mut from_kernel, mut crux) =
            (Signs::default(), None, 0, false, None);
        let mut collector = Collector::default();
        for found in automaton.find_overlapping_iter(text) {
            match meanings[found.pattern()] {
                Pattern::Field(field) => collector.take(field, text, found.start(), found.end()),
                Pattern::Clue(Clue::Step(named)) => step = step.or(Some(named)),
                Pattern::Clue(Clue::Hint(hint)) => hints |= 1 << hint as u16,
                Pattern::Clue(clue @ (Clue::Says(sign) | Clue::Kernel(sign))) => {
                    signs.add(sign);
                    from_kernel |= matches!(clue, Clue::Kernel(_));
                    crux = crux.or((sign != Failed).then_some(found.end()));
                }
            }
        }
        let backoff_seconds = collector.backoff_seconds;
        let mut names = collector.finish(step == Some(Step::Unpublish));
        // A driver may quote the kernel in its own error.
        from_kernel &= step.is_none();
        if from_kernel {
            names::set(&mut names.device, names::kernel_device(text));
        }
        let crux = crux.unwrap_or(text.len());
        Self { message: Message { signs, step, names }, backoff_seconds, from_kernel, crux, hints }
    }

    /// Drops the signs that the rest of the message contradicts, and adds those that need two phrases.
    /// Call it once the step is known.
    pub fn settle(&mut self, text: &str) {
        let hints = self.hints;
        let hinted = |hint: Hint| hints & (1 << hint as u16) != 0;
        let Message { signs, step, names } = &mut self.message;
        let path = names.path.as_deref().unwrap_or_default();
        let was_called = step.is_some();
        let unmounts = signs.any(&[UnmountBusy, MountRemains])
            || signs.has(NotMounted) && text.contains("mount: ");
        if step.is_none() && unmounts && !path.is_empty() {
            *step = Some(if names.pod_uid.is_some() { Step::Unpublish } else { Step::Unstage });
        }
        let step = *step;
        let at = |steps: &[Step]| step.is_some_and(|step| steps.contains(&step));
        let setting_up = at(&[Step::Stage, Step::Publish]);
        let tearing_down = at(&[Step::Unpublish, Step::Unstage]);
        let started =
            hinted(Hint::Started) && !signs.any(&[ForcedAfterTimeout, ForcedOutOfService]);
        let no_disk = hinted(Hint::Ephemeral) && (!tearing_down || signs.has(Succeeded));
        // An operator's own umount may well find nothing mounted.
        let by_hand = !was_called && signs.has(NotMounted) && text.starts_with("umount: ");
        if hinted(Hint::Ignored) || started || no_disk || by_hand {
            *signs = Signs::default();
            return;
        }
        if signs.has(Succeeded) {
            *signs = Signs::of(&[Succeeded]);
            return;
        }
        let missing =
            hinted(Hint::NotFound) && !hinted(Hint::OtherObject) && !signs.has(DriverMissing);
        let busy = hinted(Hint::Busy);
        if hinted(Hint::Socket) && (setting_up || tearing_down) {
            signs.add(DriverMissing);
        }
        let missing = missing && !hinted(Hint::Socket);
        let was = *signs;
        for (sign, holds) in [
            (Failed, !self.from_kernel && !was.any(&[ForcedAfterTimeout, ForcedOutOfService])),
            (
                MachineNotFound,
                missing
                    && (step.is_none() && text.contains("wasn't found")
                        || at(&[Step::Attach, Step::Detach])),
            ),
            (
                BackendInUse,
                !was.any(&[MultiAttach, NoFreeSlot])
                    && (setting_up && !was.has(DeviceInUse)
                        || at(&[Step::Attach])
                        || text.contains("rbd image")),
            ),
            (DeviceNotFound, setting_up && !was.has(WrongSerial)),
            (
                DeviceInUse,
                self.from_kernel || setting_up || step.is_none() && names.device.is_some(),
            ),
            (
                NotMounted,
                tearing_down && was.has(Failed) && !was.any(&[VolumeRecordLost, DriverMissing]),
            ),
            (BadSuperblock, !hinted(Hint::NeedsHelper)),
            (VolumeRecordLost, !was.has(DriverMissing)),
            (OrphanedPod, text.contains("rphaned pod")),
            (
                FolderNotEmpty,
                was.has(OrphanedPod) || tearing_down && text.contains("mount: directory not empty"),
            ),
            (StillWalking, was.has(OwnershipWalk)),
            (ServerBack, text.trim_end().ends_with(" OK")),
            // Network interfaces have a limit too, in the same words.
            (
                NoFreeSlot,
                at(&[Step::Schedule])
                    || (at(&[Step::Attach]) || step.is_none()) && !text.contains("Interface count"),
            ),
            (DeadlineExceeded, step.is_some() && !was.has(MountTimeout)),
            (CallPending, step.is_some() || names.handle.is_some()),
            (
                PathIoError,
                !path.is_empty()
                    && !was.any(&[Formatting, ProbeFailed, FilesystemDamaged, BadSuperblock]),
            ),
            // From mount itself, this is a server that cannot be reached.
            (NotConnected, (!path.is_empty() || step.is_some()) && !text.contains("mount error(")),
            (StaleHandle, !path.is_empty() || step.is_some()),
            (Formatting, !was.has(DeviceInUse) && !was.has(DeviceNotFound)),
        ] {
            if !holds {
                signs.remove(sign);
            }
        }
        let gone = missing && !signs.has(MachineNotFound) && signs.has(Failed);
        let rm = busy
            && hinted(Hint::Removing)
            && names.pod_uid.is_some() | names.staging_hash.is_some() | names.volume.is_some();
        for (sign, holds) in [
            (
                DiskNotFound,
                gone && (at(&[Step::Detach])
                    || at(&[Step::Attach, Step::Inspect]) && names_a_lost_disk(text)),
            ),
            (
                NoFreeSlot,
                at(&[Step::Attach]) && hinted(Hint::Exhausted) && !hinted(Hint::Throttled),
            ),
            (
                BackendInUse,
                at(&[Step::Attach])
                    && hinted(Hint::Precondition)
                    && !was.has(NoFreeSlot)
                    && text.contains("attached"),
            ),
            (PathIoError, hinted(Hint::Unstattable) && !path.is_empty()),
            (RemoveHitMount, rm && !path.is_empty()),
            (MountRemains, busy && tearing_down && !was.has(UnmountBusy) && !path.is_empty()),
            (UnmountBusy, busy && tearing_down && path.is_empty()),
            (DeviceInUse, busy && at(&[Step::Stage]) && names.device.is_some()),
        ] {
            if holds {
                signs.add(sign);
            }
        }
    }
}

/// Whether the driver's own words, after the kubelet's, say that a volume or disk is what is missing.
fn names_a_lost_disk(text: &str) -> bool {
    let reason = text.rsplit("desc = ").next().unwrap_or(text).to_ascii_lowercase();
    let Some(at) = ["not found", "notfound", "not be found", "not exist"]
        .iter()
        .find_map(|words| reason.rfind(words))
    else {
        return false;
    };
    let clause = reason[..at].trim_end_matches([':', ' ']).rsplit(": ").next().unwrap_or_default();
    ["volume", "disk", "image"].iter().any(|noun| clause.contains(noun))
        && !["path", "volumeattachment", "node", "instance", "server"]
            .iter()
            .any(|noun| clause.contains(noun))
}
