//! Turns log lines, events, errors in objects and shell commands into symptoms.

mod call;
pub mod catalogue;
mod commands;
mod innermost;
mod locks;
mod names;
mod objects;
mod prefilter;
mod recognise;
mod record;
mod relevance;
mod reports;

use std::sync::Arc;

use unmoor_model::evidence::{Facts, Message, Origin, Seen, Sighting, Sign, VolumeStep, When};

use self::call::{Call, Position};
use self::catalogue::words::{OTHER_PROGRAMS, STORAGE_PROGRAMS};
pub(crate) use self::objects::object;
pub(crate) use self::prefilter::PREFILTER;
use self::recognise::Reading;
pub(crate) use self::recognise::{gives_a_cause, has_phrase};
use self::record::{is_on_node, record};
pub(crate) use self::relevance::is_written_by_a_person;
use self::relevance::{Medium, Relevance};

/// A message with its framing taken off.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line<'a> {
    pub text: &'a str,
    pub source: &'a Arc<str>,
    pub number: u64,
    /// Counts the lines of its log, which a log store's JSON spreads over many of the file's.
    pub ordinal: u64,
    pub when: Option<When>,
    /// The machine that logged it, or on which the command ran.
    pub host: Option<&'a str>,
    /// The pod whose log it is from, where the line itself says so.
    pub pod: Option<&'a str>,
    /// It came from a log. Any other line may be prose.
    pub logged: bool,
    /// Its log's header calls it an error, which its words may not.
    pub is_error: bool,
    /// Another program copied it into an object, where it may have gone stale.
    pub is_secondhand: bool,
}

impl Line<'_> {
    fn origin(&self) -> Origin {
        Origin { source: self.source.clone(), line: self.number }
    }

    fn sightings(&self) -> [Sighting; 2] {
        let sighting = Sighting { origin: self.origin(), when: self.when };
        [sighting.clone(), sighting]
    }

    /// Records messages that the line's form gives, and not its phrases.
    fn record_all(&self, messages: Vec<Message>, facts: &mut Facts) {
        for message in messages {
            let mut reading = Reading::of(self.text);
            reading.message = message;
            record(reading, self.sightings(), 1, facts);
        }
    }
}

/// Reads one source from top to bottom, and remembers the call or command in progress.
#[derive(Default)]
pub(crate) struct Messages {
    call: Option<Call>,
    command: commands::Question,
    reports: reports::Reports,
    /// An earlier line, or the command, has shown that this is a storage program's log.
    in_storage_log: bool,
    locks: locks::Locks,
}

impl Messages {
    pub fn line(&mut self, line: &Line<'_>, facts: &mut Facts) {
        // Markdown would read two tildes as a strike-through, so people escape the one in `kubernetes.io~csi`.
        if line.text.contains("io\\~") {
            return self.line(&Line { text: &line.text.replace("io\\~", "io~"), ..*line }, facts);
        }
        let medium = if line.logged { Medium::Log } else { Medium::Text };
        // Consoles show events without their reasons.
        if let Some(placed) = objects::placement(line.text).filter(|_| !line.logged) {
            return line.record_all(vec![placed], facts);
        }
        if facts.may_be_paste(line.number)
            && let Some(fact) = objects::progress(line.text)
        {
            facts.progress.push(Seen { fact, origin: line.origin() });
        }
        let mut reading = Reading::of(line.text);
        let starts = self.locks.ended_by(line.pod, &reading);
        if !starts.is_empty() {
            return line.record_all(starts, facts);
        }
        if !line.logged
            && facts.may_be_paste(line.number)
            && reading.message.step.is_none()
            && let Some(messages) = self.reports.read(line.text, &reading.message.names)
        {
            facts.recognised = true;
            return line.record_all(messages, facts);
        }
        if line.logged && facts.may_be_paste(line.number) {
            self.in_storage_log = (self.in_storage_log || reading.has_any(STORAGE_PROGRAMS))
                && !reading.has_any(OTHER_PROGRAMS);
            reading.in_storage_log = self.in_storage_log;
        }
        if line.is_error {
            reading.message.signs.add(Sign::Failed);
        }
        if !reading.from_kernel {
            let position = Position { line: line.ordinal, when: line.when };
            Call::follow(&mut self.call, &mut reading, position, medium);
        }
        reading.settle();
        if medium == Medium::Text {
            commands::read_output(line.text, &self.command, &mut reading.message);
        }
        // An object's status holds routine messages too, so only a known error counts there.
        if line.is_secondhand && !reading.has_exact_phrase && !reading.has_sure_step {
            return;
        }
        match relevance::of(&reading, medium) {
            Relevance::Certain if !line.is_secondhand => {}
            Relevance::Certain | Relevance::Tentative => relevance::doubt(&mut reading),
            Relevance::None => return,
        }
        let message = &mut reading.message;
        if message.step == Some(VolumeStep::Use) && message.signs.has(Sign::Tentative) {
            names::set(&mut message.names.pod, line.pod.unwrap_or_default());
            self.command.lend_pod(&mut message.names);
        }
        if is_on_node(message) {
            names::set(&mut message.names.node, line.host.unwrap_or_default());
        }
        if facts.may_be_paste(line.number) {
            self.locks.saw(line.pod, &reading);
        }
        record(reading, line.sightings(), 1, facts);
    }

    /// Forgets what the lines above have left open, as those below are another program's.
    pub fn start_file(&mut self) {
        (self.call, self.locks) = (None, locks::Locks::default());
    }

    pub fn command(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.start_file();
        self.reports.start_command(line);
        let typed = Reading::of(line.text);
        self.in_storage_log = typed.has_any(STORAGE_PROGRAMS);
        self.command = commands::question(line.text, typed.message.names);
        line.record_all(commands::effects(line.text, line.host), facts);
    }
}
