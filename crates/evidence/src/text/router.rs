//! Decides what each line is part of. Bug reports mix every form, so no file is taken to have just one.

use unmoor_model::objects::ObjectRef;

use super::columns::Columns;
use super::paste;
use super::shell::{self, Command};
use crate::kubectl::describe::Description;
use crate::kubectl::events;
use crate::kubectl::table::{self, Listings, Table};
use crate::layout::{self, Place};
use crate::log::frame::Frame;
use crate::log::{self, Joiner, stamp};
use crate::node::devices::{self, Devices};
use crate::node::mounts::{self, Mounts};
use crate::objects::json::{Fed, JsonSplitter};
use crate::objects::yaml::{YamlSplitter, is_elision};
use crate::objects::{Document, Items, Objects};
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
}

pub struct Router<'a> {
    pub sink: Sink<'a>,
    within: Within,
    document: Document,
    joiner: Joiner,
    listings: Listings,
    mounts: Mounts,
    devices: Devices,
    /// The object that was last described, which a table of events below it is about.
    subject: ObjectRef,
    /// The node that `oc debug` or `ssh` opened a shell on.
    shell_node: Option<String>,
    /// The line that was last found not to be JSON after all.
    not_json: u64,
    in_log: bool,
}

impl<'a> Router<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self {
            shell_node: sink.node.clone(),
            sink,
            within: Within::Nothing,
            document: Document::default(),
            joiner: Joiner::default(),
            listings: Listings::default(),
            mounts: Mounts::default(),
            devices: Devices::default(),
            subject: ObjectRef::default(),
            not_json: 0,
            in_log: false,
        }
    }

    pub fn preview(&mut self, block: &[u8]) {
        self.joiner.preview(block);
    }

    /// Whether a log line without a needle would change nothing.
    #[inline]
    pub fn may_skip(&self) -> bool {
        self.in_log && !self.joiner.is_waiting()
    }

    /// Catches up on the last message of a run of skipped lines, unless the `next` line starts its own.
    /// The next line may be a further one of that message, and the run's end tells the time.
    pub fn passed_over(&mut self, run: &[u8], next_number: u64, next: Option<&[u8]>) {
        let starts_message = |line: &[u8]| Frame::of(&String::from_utf8_lossy(line)).headed;
        if run.is_empty() || next.is_some_and(starts_message) {
            return;
        }
        let mut tail = Vec::new();
        for line in run
            .strip_suffix(b"\n")
            .unwrap_or(run)
            .rsplit(|byte| *byte == b'\n')
            .take(log::MOST_LINES)
        {
            tail.push(line);
            if starts_message(line) {
                break;
            }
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

    #[inline]
    pub fn is_in_raw_json(&self) -> bool {
        matches!(self.within, Within::Json { raw: true, .. })
    }

    /// Begins to read JSON, if these bytes open it.
    pub fn starts_raw_json(&mut self, line: &[u8], number: u64) -> bool {
        let enclosed = matches!(self.within, Within::Json { .. })
            || (line.starts_with(b" ")
                && matches!(self.within, Within::Yaml(_) | Within::Description(_)));
        let starts = number != self.not_json
            && !enclosed
            && opens_json(line)
            && memchr::memchr(0x1b, line).is_none();
        if starts {
            self.in_log = false;
            self.end_output();
            self.within =
                Within::Json { splitter: JsonSplitter::new(number), raw: true, first_line: number };
        }
        starts
    }

    /// Returns how many bytes were JSON, and moves `line` past them.
    pub fn raw_json(&mut self, bytes: &[u8], line: &mut u64) -> usize {
        let Within::Json { splitter, first_line, .. } = &mut self.within else { return 0 };
        let fed = splitter
            .feed(bytes, &mut Objects { document: &mut self.document, sink: &mut self.sink });
        *line = splitter.line();
        let on_first_line = *line == *first_line;
        let used = self.after_json(&fed).unwrap_or(bytes.len());
        if let Fed::Broken(_) = fed {
            // The line goes back to be read as text. In a list, the next item starts JSON anew.
            self.not_json = if on_first_line { *line } else { self.not_json };
            return memchr::memrchr(b'\n', &bytes[..used]).map_or(0, |end| end + 1);
        }
        // What is left of the line must not pass for a blank one, which would end a message.
        let ending =
            [&b"\n"[..], b"\r\n"].into_iter().find(|ending| bytes[used..].starts_with(ending));
        *line += u64::from(ending.is_some());
        used + ending.map_or(0, <[u8]>::len)
    }

    /// Returns where the JSON ended, if it did.
    fn after_json(&mut self, fed: &Fed) -> Option<usize> {
        let end = match *fed {
            Fed::More => None,
            Fed::Done(end) => {
                self.within = Within::Nothing;
                Some(end)
            }
            Fed::Broken(end) => {
                self.end_form();
                Some(end)
            }
        };
        self.other_json();
        end.inspect(|_| self.document = Document::default())
    }

    fn other_json(&mut self) {
        for (value, line) in std::mem::take(&mut self.document.others) {
            if value["blockdevices"].is_array() {
                devices::read_json(&value["blockdevices"], line, &mut self.sink);
            } else if value["filesystems"].is_array() {
                mounts::read_json(&value["filesystems"], line, &mut self.sink);
            } else {
                self.joiner.line(&Frame::of(&value.to_string()), line, &mut self.sink);
            }
        }
    }

    pub fn line(&mut self, raw: &[u8], number: u64) {
        let line = paste::tidy(raw);
        if layout::read_line(&line, &mut self.sink) || self.structured(&line, number) {
            return;
        }
        let text = line.trim_start();
        let logged = stamp::starts_line(text.as_bytes());
        let mut start = 0;
        if !text.starts_with('{') && !matches!(self.within, Within::Description(_)) {
            for joint in paste::joints(&line, logged) {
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
                let interrupted =
                    !splitter.encloses(line) && shell::prompt(line.trim_start()).is_some();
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
        if self.structured(line, number) {
            return;
        }
        if let Within::Description(description) = &mut self.within
            && description.encloses(line)
            && description.feed(line)
        {
            return self.joiner.line(
                &Frame { message: text.into(), ..Frame::default() },
                number,
                &mut self.sink,
            );
        }
        let frame = Frame::of(text);
        let is_event = frame.wrapped && !frame.headed && events::bare_row(text).is_some();
        let was_in_log = std::mem::replace(
            &mut self.in_log,
            frame.is_logged() && !is_event && self.sink.place != Place::Clock,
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
        } else if let Some((host, command)) = shell::prompt(text) {
            self.command(host, command, number);
        } else if !self.output(line, number) {
            self.remark(text);
            self.joiner.line(
                &Frame { message: line.into(), ..Frame::default() },
                number,
                &mut self.sink,
            );
        }
    }

    fn blank(&mut self) {
        self.joiner.blank(&mut self.sink);
        self.mounts.end(&mut self.sink);
        self.devices.end();
    }

    fn command(&mut self, host: Option<&str>, text: &str, number: u64) {
        self.end_all();
        let command = Command::parse(text);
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

    /// Reads a line of some command's output. Returns false for any other text.
    fn output(&mut self, line: &str, number: u64) -> bool {
        let text = line.trim_start();
        if self.continues_form(line, number) || self.starts_form(line, number) {
            return true;
        }
        if let Some(row) = events::bare_row(text) {
            self.joiner.event(events::event(&row, &self.subject), number, &mut self.sink);
        } else if let Some((kind, row)) = table::bare_row(text) {
            self.listings.add(kind, &row, number, &self.sink.command.namespace);
        } else if self.mounts.feed(line, number, &mut self.sink)
            || self.devices.feed(line, number, &mut self.sink)
        {
            self.joiner.flush(&mut self.sink);
        } else {
            return false;
        }
        true
    }

    fn continues_form(&mut self, line: &str, number: u64) -> bool {
        let taken = match &mut self.within {
            Within::Description(description) => description.feed(line),
            Within::Table(table) if is_elision(line.trim_start()) => {
                table.complete = false;
                true
            }
            // Lines between rows of events are the further lines of their messages.
            Within::Table(table) if table.kind == "Event" => {
                let event = table.row(line).map(|row| events::event(&row, &self.subject));
                return event
                    .map(|event| self.joiner.event(event, number, &mut self.sink))
                    .is_some();
            }
            Within::Table(table) => {
                Columns::of(line).is_none()
                    && self.listings.add_to(table, line, number, &self.sink.command.namespace)
            }
            _ => false,
        };
        if !taken {
            self.end_form();
        }
        taken
    }

    fn starts_form(&mut self, line: &str, number: u64) -> bool {
        let within = if let Some(splitter) = YamlSplitter::starting_at(line, number) {
            Within::Yaml(splitter)
        } else if opens_json(line.as_bytes()) && number != self.not_json {
            Within::Json { splitter: JsonSplitter::new(number), raw: false, first_line: number }
        } else if let Some(description) = Description::starting_at(line, number, &self.sink.command)
        {
            Within::Description(description)
        } else if let Some(columns) = Columns::of(line) {
            self.end_all();
            let unclaimed =
                self.mounts.headings(columns).and_then(|columns| self.devices.headings(columns));
            let Some(columns) = unclaimed else { return true };
            let Some(table) = Table::new(columns, &self.sink.command) else { return false };
            self.sink.facts.recognised = true;
            Within::Table(table)
        } else {
            return false;
        };
        self.end_all();
        self.within = within;
        self.structured(line, number) || !matches!(self.within, Within::Nothing)
    }

    /// Notes what tools print around their output.
    fn remark(&mut self, text: &str) {
        let sink = &mut self.sink;
        if text.starts_with("No resources found") {
            sink.facts.recognised = true;
            let command = sink.command.clone();
            if command.lists_all(command.kind) {
                let namespace = text
                    .strip_prefix("No resources found in ")
                    .and_then(|rest| rest.split(' ').next());
                sink.listed(
                    command.kind,
                    namespace.or(Some(&command.namespace)).filter(|_| !command.all_namespaces),
                );
            }
        } else if let Some(container) = text.strip_prefix("==== START logs for container ") {
            // `kubectl cluster-info dump` writes every log to one stream.
            self.joiner.finish(sink);
            let pod = container
                .trim_end_matches([' ', '='])
                .rsplit('/')
                .next()
                .filter(|pod| pod.contains("csi"));
            sink.node = pod.and_then(|pod| layout::node_of_pod(pod, sink.facts));
        }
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
            Within::Table(table) => self.listings.end(&table, &mut self.sink),
            Within::Description(description) => {
                self.subject = description.finish(&self.sink.command.clone(), &mut self.sink)
            }
        }
        self.other_json();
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
        self.joiner.finish(&mut self.sink);
        self.listings.finish(&mut self.sink);
    }
}

/// Whether a line opens a JSON value that is not a log's record.
fn opens_json(line: &[u8]) -> bool {
    match line.trim_ascii_start() {
        record if stamp::starts_line(record) => false,
        [b'{', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'"', ..]),
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{', ..]),
        _ => false,
    }
}
