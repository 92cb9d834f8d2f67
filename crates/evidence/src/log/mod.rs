//! Logs: finds the lines that matter, and joins those of one message.

pub mod calendar;
pub mod export;
mod folds;
pub mod frame;
pub mod stamp;

use unmoor_model::evidence::{Sighting, When};
use unmoor_model::objects::{Event, Object};

use self::calendar::Calendar;
use self::folds::{Heading, Opening};
use self::frame::Frame;
pub(crate) use crate::messages::PREFILTER;
use crate::sink::{Framed, Sink};

/// The most lines that one message is joined from.
pub const MOST_LINES: usize = 60;

/// After this many lines in a row of no known form, the text is taken for an application's output,
/// and is read only where it has a needle.
const UNFAMILIAR_LINES: usize = 200;

/// How Python starts the report of an error.
const TRACEBACK: &str = "(most recent call last):";

/// How the further lines of a tool's error start.
const OPENERS: &[&str] = &[
    "Mounting ",
    "Unmounting ",
    "Output:",
    "output:",
    "mount:",
    "mount.",
    "umount:",
    "umount.",
    "/dev/",
    "fsck",
    "e2fsck",
    "mke2fs",
    "mkfs",
    "xfs_repair",
    "iscsi: ",
    "iscsiadm:",
    "rbd:",
    "RBD image",
    "modprobe:",
    "dmesg(1)",
    // Azure's client prints an answer as a block.
    "--------",
    "RESPONSE ",
    "ERROR CODE: ",
    "stderr",
    "stdout",
    "(i.e.",
    ")",
];

/// Whether a line starts as a further line of an error does.
pub fn continues_an_error(text: &str) -> bool {
    OPENERS.iter().any(|opener| text.starts_with(opener))
}

/// Holds each message back until the next line shows whether it goes on.
#[derive(Default)]
pub struct Joiner {
    text: String,
    head: Option<Head>,
    host: String,
    unit: String,
    pod: String,
    pub calendar: Calendar,
    /// How many lines in a row were of no known form.
    unfamiliar: usize,
    /// How many lines came out of a log store's JSON.
    stored_lines: u64,
    /// The latest stamp without a year in the log being read.
    yearless_end: Option<When>,
    /// The last line of a log, and its time.
    end: Option<(u64, Option<When>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Known,
    Unknown,
}

#[derive(Default)]
struct Head {
    line: u64,
    ordinal: Option<u64>,
    lines: usize,
    indent: usize,
    when: Option<When>,
    wrapped: bool,
    headed: bool,
    is_error: bool,
    /// It has a needle, or is no log line.
    wanted: bool,
    after_blank: bool,
    event: Option<Event>,
}

impl Joiner {
    /// Whether the next line must be looked at even if it has no needle.
    pub fn is_waiting(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.wanted)
    }

    #[inline]
    pub fn is_in_unfamiliar_text(&self) -> bool {
        self.unfamiliar >= UNFAMILIAR_LINES
    }

    /// Notes a line that is no message, and whether its form is known.
    pub fn saw(&mut self, form: Form) {
        self.unfamiliar = if form == Form::Known { 0 } else { self.unfamiliar + 1 };
    }

    /// Whether any line was from a log.
    pub fn saw_a_log(&self) -> bool {
        self.end.is_some()
    }

    /// Ends a log at a command or a fence. The stamps of the next need not follow from its own.
    pub fn end_log(&mut self, number: u64, sink: &mut Sink) {
        self.calendar.start_log(number);
        let dated_end =
            self.end.and_then(|(_, when)| when).filter(|when| matches!(when, When::At(_)));
        for end in self.yearless_end.take().into_iter().chain(dated_end) {
            sink.facts.clock.saw_recent(end);
        }
    }

    pub fn line(&mut self, frame: &Frame, number: u64, sink: &mut Sink) {
        let when = frame.when.map(|when| self.calendar.date(when, number));
        if frame.is_logged() {
            match when {
                Some(When::Yearless(_)) => self.yearless_end = self.yearless_end.max(when),
                Some(when) => sink.facts.clock.saw(when),
                None => {}
            }
            self.end = Some((number, when));
        }
        self.saw(if frame.is_from_cluster() { Form::Known } else { Form::Unknown });
        let wanted = sink.facts.may_be_paste(number)
            || (!frame.is_logged() && !self.is_in_unfamiliar_text())
            || PREFILTER.is_match(frame.message.as_bytes());
        sink.facts.recognised |= frame.is_from_cluster();
        self.stored_lines += u64::from(frame.stored);
        // A frame quotes source code, which may hold a password. The error follows the last one.
        if !frame.is_logged() && self.text.ends_with(TRACEBACK) && frame.message.starts_with("  ") {
            return;
        }
        let is_same_pod = frame.pod.is_none_or(|pod| pod == self.pod);
        let goes_on = is_same_pod && self.goes_on(frame);
        let is_folded =
            is_same_pod && !goes_on && sink.facts.may_be_paste(number) && self.is_folded(frame);
        if (goes_on || is_folded)
            && let Some(head) = &mut self.head
        {
            self.text.push(if is_folded { ' ' } else { '\n' });
            self.text.push_str(if is_folded { frame.message.trim_start() } else { &frame.message });
            (head.lines, head.wanted, head.after_blank) =
                (head.lines + 1, head.wanted || wanted, false);
            return;
        }
        self.flush(sink);
        self.text.push_str(if frame.is_logged() {
            &frame.message
        } else {
            frame.message.trim_start()
        });
        self.host.push_str(frame.host.as_deref().unwrap_or_default());
        self.unit.push_str(frame.unit.as_deref().unwrap_or_default());
        self.pod.push_str(frame.pod.unwrap_or_default());
        let Frame { wrapped, headed, is_error, .. } = *frame;
        let ordinal = frame.stored.then_some(self.stored_lines);
        self.head = Some(Head {
            line: number,
            ordinal,
            indent: if frame.is_logged() { 0 } else { indent(&frame.message) },
            when,
            wrapped,
            headed,
            is_error,
            wanted,
            ..Head::default()
        });
    }

    pub fn event(&mut self, mut event: Event, row: &str, number: u64, sink: &mut Sink) {
        self.flush(sink);
        self.text = std::mem::take(&mut event.message);
        self.head = Some(Head {
            line: number,
            indent: indent(row),
            headed: true,
            wanted: true,
            event: Some(event),
            ..Head::default()
        });
    }

    /// fsck and mkfs leave blank lines in their output, and a web page puts one after every line.
    pub fn blank(&mut self, sink: &mut Sink) {
        match &mut self.head {
            Some(head)
                if quotes_a_tool(&self.text)
                    || !head.after_blank && sink.facts.may_be_paste(head.line) =>
            {
                head.after_blank = true
            }
            _ => self.flush(sink),
        }
    }

    fn goes_on(&self, frame: &Frame) -> bool {
        let Some(head) = self.head.as_ref().filter(|head| !frame.headed && head.lines < MOST_LINES)
        else {
            return false;
        };
        if self.unit == "kernel" || self.text.len() > 1 << 16 {
            return false;
        }
        let text = frame.message.trim_start();
        let opens = continues_an_error(text);
        let failed = || {
            ["fail", "rror", "exit status"].iter().any(|word| self.text.contains(word))
                || self.text.ends_with('<')
        };
        if frame.wrapped {
            let same_stream =
                head.wrapped && frame.unit.as_deref().unwrap_or_default() == self.unit;
            return same_stream && (opens || head.headed) && failed();
        }
        if opens && is_mounting(&self.text) || self.text.ends_with(TRACEBACK) {
            return true;
        }
        let is_report = head.headed
            || head.wrapped
            || self.text.contains("rpc error")
            || self.text.contains("exit status");
        let in_tool_output =
            !head.after_blank && (quotes_a_tool(&self.text) || frame.message.starts_with('\t'));
        is_report && (opens || in_tool_output) && failed()
    }

    fn is_folded(&self, frame: &Frame) -> bool {
        self.head.as_ref().filter(|_| !frame.is_logged()).is_some_and(|head| {
            let opening = Opening {
                text: &self.text,
                folds: head.lines,
                heading: match &head.event {
                    Some(event) => Heading::Event { is_warning: event.warning },
                    None if head.headed || head.wrapped => Heading::Log { is_error: head.is_error },
                    None => Heading::None,
                },
                after_blank: head.after_blank,
            };
            opening.goes_on_in(frame.message.trim_start(), indent(&frame.message) > head.indent)
        })
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        match self.head.take() {
            Some(Head { event: Some(event), line, .. }) => {
                sink.object(Object::Event(Event { message: self.text.clone(), ..event }), line);
            }
            Some(head) if head.wanted => sink.message(&Framed {
                text: &self.text,
                line: head.line,
                ordinal: head.ordinal,
                when: head.when,
                host: Some(self.host.as_str()).filter(|host| !host.is_empty()),
                pod: Some(self.pod.as_str()).filter(|pod| !pod.is_empty()),
                logged: head.wrapped || head.headed,
                is_error: head.is_error,
                is_secondhand: false,
            }),
            _ => {}
        }
        [&mut self.text, &mut self.host, &mut self.unit, &mut self.pod]
            .into_iter()
            .for_each(String::clear);
    }

    pub fn finish(&mut self, sink: &mut Sink) {
        self.flush(sink);
        if let Some((line, when)) = self.end {
            self.end_log(line + 1, sink);
            self.end = None;
            sink.facts.log_ends.push(Sighting { origin: sink.origin(line), when });
        }
    }
}

fn indent(line: &str) -> usize {
    let blanks = line.bytes().take_while(|byte| matches!(byte, b' ' | b'\t'));
    blanks.map(|byte| if byte == b'\t' { 8 } else { 1 }).sum()
}

/// Whether a message has got as far as mount's command line, which its output follows.
fn is_mounting(message: &str) -> bool {
    message.lines().any(|line| line.trim_start().starts_with("Mounting "))
}

fn quotes_a_tool(message: &str) -> bool {
    ["fsck from util-linux", "mke2fs ", "e2fsck ", "xfs_repair"]
        .iter()
        .any(|tool| message.contains(tool))
}
