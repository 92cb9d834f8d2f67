//! Decides what each line is part of. Bug reports mix every form, so no file is taken to have just one.

mod json;
mod output;

use unmoor_model::objects::ObjectRef;

use super::shell::{self, Command};
use super::{joined, paste};
use crate::cost;
use crate::kubectl::describe::Description;
use crate::kubectl::events;
use crate::kubectl::listings::Listings;
use crate::kubectl::table::Table;
use crate::layout::FileRole;
use crate::log::calendar::Calendar;
use crate::log::export::Export;
use crate::log::frame::Frame;
use crate::log::{self, Form, Joiner, stamp};
use crate::node::devices::Devices;
use crate::node::mounts::Mounts;
use crate::objects::fragment::Fragment;
use crate::objects::json::{Fed, JsonSplitter};
use crate::objects::yaml::YamlSplitter;
use crate::objects::{Document, Items, Objects};
use crate::passed_over::Reason;
use crate::sink::Sink;

/// The form of several lines that is being read.
enum Within {
    Nothing,
    /// `raw` JSON is read straight from the file's bytes, and any other from tidied lines.
    Json {
        splitter: JsonSplitter,
        raw: bool,
        first_line: u64,
    },
    Yaml(YamlSplitter),
    Table(Table),
    Description(Description),
    Fragment(Fragment),
}

pub struct Router<'a> {
    pub sink: Sink<'a>,
    within: Within,
    document: Document,
    joiner: Joiner,
    export: Export,
    listings: Listings,
    mounts: Mounts,
    devices: Devices,
    /// The object that was last described, which a table of events below it is about.
    subject: ObjectRef,
    /// The node that `oc debug` or `ssh` opened a shell on.
    shell_node: Option<String>,
    /// The namespace of commands that name none, once the transcript has set it.
    default_namespace: String,
    /// The line that was last found not to be JSON after all.
    not_json: u64,
    command_line: u64,
    /// The last line of output that stood in a comment.
    commented_line: Option<u64>,
    in_log: bool,
    /// Some line was neither blank nor about the bundle that it is in.
    has_text: bool,
}

impl<'a> Router<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self {
            shell_node: sink.node.clone(),
            sink,
            within: Within::Nothing,
            document: Document::default(),
            joiner: Joiner::default(),
            export: Export::default(),
            listings: Listings::default(),
            mounts: Mounts::default(),
            devices: Devices::default(),
            subject: ObjectRef::default(),
            default_namespace: String::new(),
            not_json: 0,
            command_line: 0,
            commented_line: None,
            in_log: false,
            has_text: false,
        }
    }

    #[inline]
    pub fn calendar(&mut self) -> &mut Calendar {
        &mut self.joiner.calendar
    }

    /// Whether a log line without a needle would change nothing.
    #[inline]
    pub fn may_skip(&self) -> bool {
        self.in_log && !self.joiner.is_waiting()
    }

    /// Whether only lines with a needle, or with the marker of a form, need to be read.
    #[inline]
    pub fn is_skimming(&self) -> bool {
        self.joiner.is_in_unfamiliar_text()
            && !self.joiner.is_waiting()
            && matches!(self.within, Within::Nothing)
    }

    /// Catches up on the last message of a run of skipped lines, unless the `next` line starts its own.
    /// The next line may be a further one of that message, and the run's end tells the time.
    pub fn passed_over(&mut self, run: &[u8], next_number: u64, next: Option<&[u8]>) {
        let starts_message = |line: &[u8]| {
            // A runtime's records may continue each other, and an application's do not.
            line.starts_with(b"{") && !stamp::starts_line(line)
                || Frame::of(&String::from_utf8_lossy(line)).headed
        };
        if run.is_empty() || next.is_some_and(starts_message) {
            return;
        }
        let lines = run.strip_suffix(b"\n").unwrap_or(run);
        let ends = memchr::memrchr_iter(b'\n', lines).map(|end| end + 1).chain([0]);
        let (mut tail, mut end) = (Vec::new(), lines.len());
        let mut has_start = false;
        for start in ends.take(log::MOST_LINES) {
            tail.push(&lines[start..end]);
            has_start = starts_message(&lines[start..end]);
            if has_start {
                break;
            }
            end = start.saturating_sub(1);
        }
        self.sink.charge(tail.iter().map(|line| cost::STRUCTURED_LINE + line.len() / 4).sum());
        if !has_start {
            tail.truncate(1);
        }
        self.joiner.flush(&mut self.sink);
        for (back, line) in tail.iter().enumerate().rev() {
            self.joiner.line(
                &Frame::of(&paste::tidy(line)),
                next_number - 1 - back as u64,
                &mut self.sink,
            );
        }
    }

    pub fn line(&mut self, raw: &[u8], number: u64) {
        let line = paste::tidy(raw);
        if !self.sink.charge(cost::STRUCTURED_LINE) || self.sink.describes_bundle(&line) {
            return;
        }
        self.has_text |= !line.is_empty();
        if self.structured(&line, number) {
            return;
        }
        let text = line.trim_start();
        let logged = stamp::starts_line(text.as_bytes());
        let mut start = 0;
        if !text.starts_with('{') && !matches!(self.within, Within::Description(_)) {
            for joint in joined::joints(&line, logged) {
                if !line[start..joint].trim().is_empty() {
                    self.piece(line[start..joint].trim(), number);
                }
                start = joint;
            }
        }
        self.piece(if start == 0 { &line } else { line[start..].trim() }, number);
    }

    /// Gives the line to the YAML or JSON being read. Returns whether it was part of that.
    fn structured(&mut self, line: &str, number: u64) -> bool {
        let mut out = Objects { document: &mut self.document, sink: &mut self.sink };
        match &mut self.within {
            Within::Yaml(splitter) => {
                let text = line.trim_start();
                // Events and errors are pasted with their indentation, straight below a manifest.
                let is_message = out.sink.facts.may_be_paste(number)
                    && (text.contains("Warning  ") && events::bare_row(text).is_some()
                        // YAML is not indented by one space.
                        || line.len() == text.len() + 1 && log::PREFILTER.is_match(text)
                        // A program's name and its colon look like a key.
                        || !splitter.encloses(line) && !text.starts_with(['-', '#']) && !text.starts_with("message:") && log::PREFILTER.is_match(text));
                let interrupted =
                    is_message || !splitter.encloses(line) && shell::prompt(text).is_some();
                let taken = !interrupted && splitter.feed(line, number, &mut out);
                if !taken {
                    self.end_form();
                }
                taken
            }
            Within::Json { splitter, .. } => {
                let fed = splitter.feed(format!("{line}\n").as_bytes(), &mut out);
                self.after_json(&fed);
                !matches!(fed, Fed::Broken(_))
            }
            _ => false,
        }
    }

    /// Reads a line, or one of several that were joined.
    fn piece(&mut self, line: &str, number: u64) {
        let text = line.trim_start();
        if !self.sink.charge(cost::line(line)) || self.structured(line, number) {
            return;
        }
        if let Within::Description(description) = &mut self.within
            && (description.encloses(line) || text.starts_with("Message: "))
            && description.feed(line)
        {
            self.joiner.saw(Form::Known);
            return self.joiner.line(&Frame::bare(text), number, &mut self.sink);
        }
        let frame = Frame::of(text);
        let is_event = frame.wrapped && !frame.headed && events::bare_row(text).is_some();
        let was_in_log = std::mem::replace(
            &mut self.in_log,
            frame.is_logged() && !is_event && self.sink.role != FileRole::Clock,
        );
        if self.in_log {
            if !was_in_log {
                self.end_output();
            }
            self.joiner.line(&frame, number, &mut self.sink);
        } else if text.is_empty() {
            self.blank();
        } else if paste::is_fence(text) {
            self.end_all();
            self.joiner.end_log(number, &mut self.sink);
            self.joiner.saw(Form::Known);
            // The block after a command's own may be of something else.
            if self.sink.command.picks_from_one() && self.command_line + 1 < number {
                self.sink.command = Command::default();
            }
            if let Some(first) = paste::after_fence(text) {
                self.piece(first, number);
            }
        } else if text.starts_with("==> ") && text.ends_with(" <==") {
            // `tail` heads each file so.
            self.end_all();
            self.sink.start_file();
        } else if let Some((host, command)) = shell::prompt(text) {
            self.command(host, command, number);
        } else if let Some(output) = self.uncommented(line, number) {
            self.piece(output, number);
        } else if self.output(line, number) {
            if !matches!(self.within, Within::Json { .. }) && !text.starts_with('{') {
                self.joiner.saw(Form::Known);
            }
        } else if !self.json_line(text, number) {
            self.remark(text);
            let frame = if frame.pod.is_some() { frame } else { Frame::bare(line) };
            self.joiner.line(&frame, number, &mut self.sink);
        }
    }

    fn blank(&mut self) {
        if let Within::Fragment(_) = self.within {
            self.end_form();
        }
        self.joiner.blank(&mut self.sink);
        self.mounts.end(&mut self.sink);
        self.devices.end();
    }

    fn command(&mut self, host: Option<&str>, text: &str, number: u64) {
        self.end_all();
        self.command_line = number;
        self.joiner.end_log(number, &mut self.sink);
        self.joiner.saw(Form::Known);
        let mut command = Command::parse(text);
        if let Some(namespace) = shell::switches_namespace(text) {
            namespace.clone_into(&mut self.default_namespace);
        } else if command.namespace.is_empty() && !command.all_namespaces {
            command.namespace.clone_from(&self.default_namespace);
        } else if !command.namespace.is_empty() {
            let named = (self.sink.source.clone(), command.namespace.clone());
            self.sink.facts.named_namespaces.insert(named);
        }
        let here = host.map(str::to_owned).or_else(|| self.shell_node.clone());
        if command.opens_shell || text == "exit" && host.is_some() {
            self.shell_node.clone_from(&command.node);
        }
        // `oc debug node/w1.example.com` gives a prompt that says only `w1`.
        let opened = self
            .shell_node
            .clone()
            .filter(|node| host.is_some_and(|host| node.split('.').next() == Some(host)));
        self.sink.node =
            command.node.clone().or(opened).or(here).filter(|_| command.verb != "logs");
        let (kind, name) = command.subject().map_or(("", ""), |name| (command.kind, name));
        self.subject = ObjectRef {
            kind: kind.into(),
            namespace: command.namespace.clone(),
            name: name.into(),
            uid: String::new(),
        };
        self.sink.command = command;
        self.sink.typed(text, number);
    }

    fn end_form(&mut self) {
        let mut out = Objects { document: &mut self.document, sink: &mut self.sink };
        match std::mem::replace(&mut self.within, Within::Nothing) {
            Within::Nothing => return,
            Within::Json { splitter, .. } => {
                let line = splitter.line();
                if splitter.salvage(&mut out) {
                    out.flaw(line, "the JSON breaks off");
                }
            }
            Within::Yaml(splitter) => splitter.finish(&mut out),
            Within::Fragment(fragment) => {
                let (line, command) = (fragment.line, std::mem::take(&mut out.sink.command));
                match fragment.finish(&command, out.sink) {
                    Ok(object) => out.assembled(object, line),
                    Err(lines) => (line..).zip(lines).for_each(|(number, text)| {
                        self.joiner.line(&Frame::bare(&text), number, out.sink)
                    }),
                }
            }
            Within::Table(table) => self.listings.end(&table, &mut self.sink),
            Within::Description(description) => {
                self.subject = description.finish(&self.sink.command.clone(), &mut self.sink)
            }
        }
        self.other_json();
        self.read_export();
        self.document = Document::default();
    }

    fn end_output(&mut self) {
        self.end_form();
        self.mounts.end(&mut self.sink);
        self.devices.end();
    }

    fn end_all(&mut self) {
        self.in_log = false;
        self.end_output();
        self.joiner.flush(&mut self.sink);
    }

    pub fn finish(mut self) {
        self.end_all();
        let is_log = self.joiner.saw_a_log();
        self.joiner.finish(&mut self.sink);
        self.listings.finish(&mut self.sink);
        if self.has_text && !is_log && !self.sink.facts.recognised && !self.sink.has_note() {
            self.sink.layout.passed_over.add(Reason::UnknownForm, &self.sink.source);
        }
    }
}
