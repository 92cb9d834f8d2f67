//! Turns log lines, events, errors in objects and shell commands into symptoms.

mod catalogue;
mod commands;
mod names;
mod objects;
mod recognise;

use std::sync::Arc;

pub use catalogue::NEEDLES;
use jiff::SignedDuration;
pub(crate) use objects::object;
use recognise::Reading;
use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{Facts, History, Message, Names, Origin, Sighting, Signs, Step, When};

/// A message with its framing taken off.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line<'a> {
    pub text: &'a str,
    pub source: &'a Arc<str>,
    pub number: u64,
    pub when: Option<When>,
    /// The machine that logged it, or on which the command ran.
    pub host: Option<&'a str>,
    /// It came from a log. Any other line may be prose.
    pub logged: bool,
}

impl Line<'_> {
    fn sighting(&self) -> Sighting {
        Sighting {
            origin: Origin { source: self.source.clone(), line: self.number },
            when: self.when,
        }
    }
}

/// Reads one source from top to bottom. It remembers the call or command in progress, because drivers
/// and tools often name a volume on one line and the error on a later one.
#[derive(Default)]
pub(crate) struct Messages {
    call: Option<Call>,
    command: commands::Question,
}

struct Call {
    line: u64,
    when: Option<When>,
    step: Option<Step>,
    names: Names,
}

/// How many lines may lie between a call and its error.
const CALL_REACH: u64 = 12;
/// The kubelet gives up on a call after two minutes.
const CALL_TIME: SignedDuration = SignedDuration::from_secs(130);

impl Call {
    fn reaches(&self, line: &Line<'_>) -> bool {
        let is_late = match (self.when, line.when) {
            (Some(When::At(from)), Some(When::At(to)))
            | (Some(When::Yearless(from)), Some(When::Yearless(to))) => {
                to.duration_since(from) > CALL_TIME
            }
            _ => false,
        };
        line.number.abs_diff(self.line) <= CALL_REACH && !is_late
    }
}

impl Messages {
    pub fn line(&mut self, line: &Line<'_>, facts: &mut Facts) {
        // Markdown would read two tildes as a strike-through, so people escape the one in `kubernetes.io~csi`.
        if line.text.contains("io\\~") {
            return self.line(&Line { text: &line.text.replace("io\\~", "io~"), ..*line }, facts);
        }
        let mut reading = Reading::of(line.text);
        if !line.logged {
            commands::read_output(line.text, &self.command, &mut reading.message);
        }
        if !reading.from_kernel {
            self.join_call(line, &mut reading);
        }
        reading.settle(line.text);
        let message = &mut reading.message;
        if message.signs.is_empty() || !reading.from_kernel && !is_telling(message, line) {
            return;
        }
        if is_on_node(message) || reading.from_kernel {
            names::set(&mut message.names.node, line.host.unwrap_or_default());
        }
        record(reading, line.text, line.sighting(), line.sighting(), 1, facts);
    }

    pub fn command(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.call = None;
        self.command = commands::question(line.text, Reading::of(line.text).message.names);
        for message in commands::effects(line.text, line.host) {
            let mut reading = Reading::of("");
            reading.message = message;
            record(reading, line.text, line.sighting(), line.sighting(), 1, facts);
        }
    }

    /// Lends a line the step and names of the call that it belongs to, or notes a new call.
    fn join_call(&mut self, line: &Line<'_>, reading: &mut Reading) {
        let Message { signs, step, names } = &mut reading.message;
        let named = names_a_volume(names);
        let call = self.call.as_ref().filter(|call| call.reaches(line));
        if let Some(call) = call {
            let same_step = step.is_none() || *step == call.step;
            let same_device = names.device.is_none()
                || call.names.device.is_none()
                || names.device == call.names.device;
            let same_path = names.path.is_some() && names.path == call.names.path;
            let continues = ["Output: ", "Mounting ", "Unmounting ", "mount: ", "fsck", "/dev/"]
                .iter()
                .any(|start| line.text.trim_start().starts_with(start));
            let of_a_driver =
                line.text.contains("GRPC ") || line.text.contains("returned with error");
            if named
                && step.is_none()
                && !names_a_volume(&call.names)
                && line.text.contains("equest")
            {
                *step = call.step;
            }
            let about_the_disk =
                signs.any(&[Formatting, HasFilesystem, ProbeFailed, FilesystemDamaged]);
            if same_step
                && same_device
                && (same_path
                    || !named && (continues || of_a_driver || about_the_disk)
                    || continues && !line.logged)
            {
                *step = call.step;
                lend(names, &call.names);
            }
        }
        let announces = step.is_some() || names.device.is_some() && line.logged;
        if announces && !signs.has(Succeeded) {
            self.call = Some(Call {
                line: line.number,
                when: line.when,
                step: *step,
                names: names.clone(),
            });
        } else if line.text.contains("GRPC call") {
            self.call = None;
        }
    }
}

fn lend(names: &mut Names, from: &Names) {
    for (slot, value) in [
        (&mut names.namespace, &from.namespace),
        (&mut names.pod, &from.pod),
        (&mut names.pod_uid, &from.pod_uid),
        (&mut names.volume, &from.volume),
        (&mut names.driver, &from.driver),
        (&mut names.handle, &from.handle),
        (&mut names.staging_hash, &from.staging_hash),
        (&mut names.device, &from.device),
        (&mut names.path, &from.path),
        (&mut names.node, &from.node),
    ] {
        names::set(slot, value.as_deref().unwrap_or_default());
    }
}

fn names_a_volume(names: &Names) -> bool {
    [&names.volume, &names.handle, &names.staging_hash, &names.attachment]
        .iter()
        .any(|name| name.is_some())
}

/// Whether a message is worth keeping. Prose that mentions an error names nothing, and neither does
/// another program's log line that happens to use the same words.
fn is_telling(message: &Message, line: &Line<'_>) -> bool {
    let Message { signs, step, names } = message;
    let named = names_a_volume(names) || names.pod_uid.is_some() || names.path.is_some();
    if *signs == Signs::of(&[Failed]) || signs.has(Succeeded) {
        return step.is_some_and(|step| step != Step::Inspect) && named;
    }
    let of_another_object = [
        NodeRemoved,
        MachineDeleted,
        MachineFreed,
        MachineNotFound,
        MachineAwaitsDetach,
        PodForceDeleted,
        PodRemoved,
        DriverMissing,
        DriverRegistered,
        MountTimeout,
        VolumesNotCleaned,
    ];
    let names_that = signs.any(&of_another_object)
        && [&names.node, &names.machine, &names.pod, &names.driver]
            .iter()
            .any(|name| name.is_some());
    let of_a_driver = line.logged
        && (step.is_some() && line.text.contains("olume") || signs.has(MachineAwaitsDetach));
    !signs.is_empty()
        && (named
            || names_that
            || of_a_driver
            || *step == Some(Step::Schedule)
            || names.device.is_some()
            || signs.has(Watcher))
}

/// Whether the machine that logged this is the one concerned, as it is not for a controller's lines.
fn is_on_node(message: &Message) -> bool {
    match message.step {
        Some(step) => !matches!(step, Step::Schedule | Step::Attach | Step::Detach | Step::Delete),
        None => !message.signs.any(&[
            MachineDeleted,
            MachineAwaitsDetach,
            NodeRemoved,
            PodForceDeleted,
            StillAttached,
            DiskAvailable,
            DiskNotFound,
            MachineNotFound,
            Watcher,
            AffinityConflict,
            NoFreeSlot,
            MultiAttach,
        ]),
    }
}

fn record(
    reading: Reading,
    text: &str,
    first: Sighting,
    last: Sighting,
    count: u64,
    facts: &mut Facts,
) {
    let Reading { mut message, backoff_seconds, crux, .. } = reading;
    facts.recognised = true;
    if message.signs.has(Succeeded) {
        (message.names.path, message.names.device) = (None, None);
    }
    if let Some(history) = facts.symptoms.get_mut(&message) {
        return history.extend(first, last, count, backoff_seconds);
    }
    let quote = (first.origin.clone(), excerpt(text, crux, message.signs.has(Succeeded)).into());
    facts.symptoms.record(message, History { first, last, count, backoff_seconds, quote });
}

/// The part of a message that is worth showing: the kubelet's own error, around `crux`, in whole words.
fn excerpt(text: &str, crux: usize, routine: bool) -> &str {
    const ERROR: &str = "). Error: ";
    let length = if routine { 260 } else { 900 };
    let error = text.find(ERROR).map(|at| at + ERROR.len());
    // In a pasted report, prose may follow the closing quote.
    let closing = error.filter(|at| text[*at..].starts_with('"')).and_then(|at| {
        let mut quotes = text[at + 1..].match_indices('"').map(|(offset, _)| at + 1 + offset);
        quotes.find(|quote| !text[..*quote].ends_with('\\')).filter(|quote| *quote >= crux)
    });
    let text = &text[..closing.map_or(text.len(), |quote| quote + 1)];
    let skipped = if routine { 0 } else { (crux + 200).min(text.len()).saturating_sub(length) };
    let rest = &text[text.ceil_char_boundary(skipped.max(error.unwrap_or(0)))..];
    let kept = &rest[..rest.floor_char_boundary(length)];
    kept.rsplit_once(' ')
        .filter(|_| kept.len() < rest.len())
        .map_or(kept, |(whole, _)| whole)
        .trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_the_error_alone_in_whole_words() {
        let pasted = r#"Operation failed (durationBeforeRetry 1s). Error: "no \"disk\"" But on 4.10 it works"#;
        assert_eq!(excerpt(pasted, 0, false), r#""no \"disk\"""#);
        assert!(excerpt(&"seven77 ".repeat(99), 0, true).ends_with(" seven77"));
    }

    #[test]
    fn the_needles_fit_a_vectorised_search() {
        assert!(NEEDLES.len() <= 64 && NEEDLES.iter().all(|needle| needle.len() >= 5));
    }
}
