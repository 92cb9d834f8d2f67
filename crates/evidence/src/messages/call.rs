//! Drivers and tools often name a volume on one line and give the error on a later one. This
//! remembers the call in progress, and lends its step and names to the lines that belong to it.

use jiff::SignedDuration;
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{Message, Names, VolumeStep, When};

use super::names::lend;
use super::recognise::Reading;
use super::relevance::{Medium, names_a_volume};

/// How many lines may lie between a call and its error.
const REACH: u64 = 12;
/// The kubelet gives up on a call after two minutes.
const TIME_LIMIT: SignedDuration = SignedDuration::from_secs(130);
/// How the further lines of a tool's error start.
const CONTINUATIONS: [&str; 6] =
    ["Output: ", "Mounting ", "Unmounting ", "mount: ", "fsck", "/dev/"];

/// Where a line stands in its source.
#[derive(Clone, Copy)]
pub struct Position {
    pub line: u64,
    pub when: Option<When>,
}

impl Position {
    fn reaches(self, later: Self) -> bool {
        let is_late = match (self.when, later.when) {
            (Some(When::At(from)), Some(When::At(to)))
            | (Some(When::Yearless(from)), Some(When::Yearless(to))) => {
                to.duration_since(from) > TIME_LIMIT
            }
            _ => false,
        };
        later.line.abs_diff(self.line) <= REACH && !is_late
    }
}

pub struct Call {
    position: Position,
    step: Option<VolumeStep>,
    names: Names,
}

impl Call {
    /// Joins a line to the call in progress, or notes that it starts a new one.
    pub fn follow(
        call: &mut Option<Self>,
        reading: &mut Reading<'_>,
        at: Position,
        medium: Medium,
    ) {
        if let Some(call) = call.as_ref().filter(|call| call.position.reaches(at)) {
            call.lend_to(reading, medium);
        }
        let Message { signs, step, names, .. } = &reading.message;
        let announces = step.is_some() || names.device.is_some() && medium == Medium::Log;
        // No call is made by the scheduler, while another node has the volume, or for a Secret or a ConfigMap.
        if announces
            && *step != Some(VolumeStep::Schedule)
            && !signs.any(&[Succeeded, MultiAttach, Diskless])
        {
            *call = Some(Self { position: at, step: *step, names: names.clone() });
        } else if reading.text.contains("GRPC call") {
            *call = None;
        }
    }

    fn lend_to(&self, reading: &mut Reading<'_>, medium: Medium) {
        let (text, has_error) = (reading.text, reading.has_error_phrase());
        // These calls start by looking the machine up.
        let is_lookup = matches!(self.step, Some(VolumeStep::Attach | VolumeStep::Detach))
            && reading.has_exact_error(MachineNotFound);
        let Message { signs, step, names, .. } = &mut reading.message;
        let is_named = names_a_volume(names);
        let is_request = text.contains("request") || text.contains("Request");
        if is_lookup || is_named && is_request && !names_a_volume(&self.names) {
            *step = step.or(self.step);
        }
        let has_other_step = step.is_some() && *step != self.step;
        let has_other_device =
            names.device.as_ref().zip(self.names.device.as_ref()).is_some_and(|(a, b)| a != b);
        if has_other_step || has_other_device {
            return;
        }
        let continues = CONTINUATIONS.iter().any(|start| text.trim_start().starts_with(start));
        let is_answer = text.contains("GRPC ") || text.contains("returned with error");
        let is_about_disk = signs.any(&[Formatting, HasFilesystem, ProbeFailed]);
        let belongs = match medium {
            _ if names.path.is_some() && names.path == self.names.path => true,
            Medium::Text => continues || !is_named && (is_answer || is_about_disk || has_error),
            _ => {
                !is_named
                    && (continues
                        || is_answer
                        || is_about_disk
                        || has_error && names.device.is_some())
            }
        };
        if belongs {
            *step = self.step;
            lend(names, &self.names);
        }
    }
}
