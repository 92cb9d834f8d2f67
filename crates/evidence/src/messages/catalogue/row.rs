//! One message of the catalogue, and the functions that write it down.

use unmoor_model::evidence::{Cause, ErrorClass, Sign, VolumeStep};
use unmoor_model::fault::Fault;

/// What a phrase tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The step that the message reports on. Of several, the outermost counts.
    VolumeStep(VolumeStep),
    /// Something that happened. A message may show several.
    Sign(Sign),
    /// A sign from the kernel, which names a device and no volume.
    Kernel(Sign),
    /// Why a step failed. Of several errors, the innermost counts.
    Cause(Cause),
    /// An error that has a rule of its own, which needs more evidence to tell the fault.
    Error(Sign),
    /// The line tells nothing, but has names that the lines after it need.
    Context,
    /// The message is no trouble, whatever else it says.
    Harmless,
}

/// How much a phrase says by itself. A stronger error wins over a weaker one anywhere in the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// A status code, a wait or a single word, which anything more exact explains.
    Vague,
    /// Words that many programs use. They count only in a failure that concerns storage.
    Common,
    /// One program's own wording. It counts alone, and logs are searched for it.
    Exact,
}

/// A phrase, which matches in any case and anywhere in a message, and when it holds.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub meaning: Meaning,
    pub phrase: &'static str,
    /// The message, or for an error the part after the caller's own words. `{pv}`, `{path}` and
    /// `{staging}` stand for a volume's name and its two mount points.
    pub sample: &'static str,
    pub strength: Strength,
    /// The steps at which it holds, or none for all. An exact phrase implies the first.
    pub steps: &'static [VolumeStep],
    /// One of these must be in the message too.
    pub with: &'static [&'static str],
    /// None of these may be in the message.
    pub unless: &'static [&'static str],
    /// A test of the message, for what no list of words can say.
    pub test: Option<fn(&str) -> bool>,
    /// Further signs that the message then shows.
    pub also: &'static [Sign],
}

/// The program whose messages these are.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub name: &'static str,
    pub rows: &'static [Row],
}

type Text = &'static str;

const fn row(meaning: Meaning, phrase: Text, sample: Text) -> Row {
    let strength = Strength::Exact;
    Row {
        meaning,
        phrase,
        sample,
        strength,
        steps: &[],
        with: &[],
        unless: &[],
        test: None,
        also: &[],
    }
}

pub const fn step(step: VolumeStep, phrase: Text, sample: Text) -> Row {
    row(Meaning::VolumeStep(step), phrase, sample)
}

pub const fn sign(sign: Sign, phrase: Text, sample: Text) -> Row {
    row(Meaning::Sign(sign), phrase, sample)
}

pub const fn kernel(sign: Sign, phrase: Text, sample: Text) -> Row {
    row(Meaning::Kernel(sign), phrase, sample)
}

pub const fn class(class: ErrorClass, phrase: Text, sample: Text) -> Row {
    row(Meaning::Cause(Cause::Class(class)), phrase, sample)
}

pub const fn fault(fault: Fault, phrase: Text, sample: Text) -> Row {
    row(Meaning::Cause(Cause::Fault(fault)), phrase, sample)
}

pub const fn error(sign: Sign, phrase: Text, sample: Text) -> Row {
    row(Meaning::Error(sign), phrase, sample)
}

pub const fn context(phrase: Text, sample: Text) -> Row {
    row(Meaning::Context, phrase, sample)
}

pub const fn harmless(phrase: Text, sample: Text) -> Row {
    row(Meaning::Harmless, phrase, sample).common()
}

impl Row {
    pub const fn common(self) -> Self {
        Self { strength: Strength::Common, ..self }
    }

    pub const fn vague(self) -> Self {
        Self { strength: Strength::Vague, ..self }
    }

    pub const fn at(self, steps: &'static [VolumeStep]) -> Self {
        Self { steps, ..self }
    }

    pub const fn with(self, with: &'static [Text]) -> Self {
        Self { with, ..self }
    }

    pub const fn unless(self, unless: &'static [Text]) -> Self {
        Self { unless, ..self }
    }

    pub const fn when(self, test: fn(&str) -> bool) -> Self {
        Self { test: Some(test), ..self }
    }

    pub const fn also(self, also: &'static [Sign]) -> Self {
        Self { also, ..self }
    }

    pub fn is_error(&self) -> bool {
        matches!(self.meaning, Meaning::Cause(_) | Meaning::Error(_))
    }
}

pub const MOUNTING: &[VolumeStep] = &[VolumeStep::Stage, VolumeStep::Publish];
pub const ATTACHING: &[VolumeStep] = &[VolumeStep::Attach, VolumeStep::Stage, VolumeStep::Publish];
pub const UNMOUNTING: &[VolumeStep] = &[VolumeStep::Unpublish, VolumeStep::Unstage];
/// The steps that need the volume to exist at the storage.
pub const REACHING: &[VolumeStep] = &[
    VolumeStep::Attach,
    VolumeStep::Stage,
    VolumeStep::Publish,
    VolumeStep::Inspect,
    VolumeStep::Detach,
];
/// Parts of the paths in which the kubelet mounts volumes.
pub const KUBELET_PATHS: &[Text] = &[
    "/volumes/kubernetes.io~",
    "/volume-subpaths/",
    "/globalmount",
    "/volumeDevices/",
    "/mounts/",
];
