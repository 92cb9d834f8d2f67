//! Errors that YAML, a web page or a person has broken over several lines. Only a paste has them.
//! What is joined is also quoted, so a line that may be prose or a command stays apart.

use super::{PREFILTER, continues_an_error};
use crate::messages::{gives_a_cause, has_phrase, is_written_by_a_person};
use crate::pattern::pattern;

/// The most lines that a message is folded into. More are a stack trace or a dump.
const MOST_FOLDS: usize = 14;
/// No one wraps a line that is shorter than this.
const FULL_LINE: usize = 40;

/// How the rest of an error starts, where people break it in two.
const SENTENCE_RESTS: &[&str] = &[": ", "code = ", "desc = ", "Volume is already "];
/// No message ends in one of these.
#[rustfmt::skip]
const OPEN_ENDS: &[&str] = &[
    " =", " for", " for vol", " for volume", " to", " with", " but", " of", " by", " the", " and", " is", " not", " no",
];

/// What stood before a message on its first line.
#[derive(Clone, Copy, PartialEq)]
pub enum Heading {
    None,
    Log { is_error: bool },
    Event { is_warning: bool },
}

/// The part of a message that has been read.
pub struct Opening<'a> {
    pub text: &'a str,
    pub heading: Heading,
    pub folds: usize,
    pub after_blank: bool,
}

impl Opening<'_> {
    /// Whether `next`, which is no line of a log, is more of this message.
    pub fn goes_on_in(&self, next: &str, is_indented: bool) -> bool {
        if self.awaits_its_message() {
            return !self.after_blank && has_phrase(next);
        }
        if pattern!(r"^\w+: .*/.*:$").is_match(self.text) && is_system_error(next) {
            return true;
        }
        if self.folds >= MOST_FOLDS || !self.is_error() {
            return false;
        }
        if SENTENCE_RESTS.iter().any(|rest| next.starts_with(rest))
            || self.is_from_cluster() && OPEN_ENDS.iter().any(|end| self.text.ends_with(end))
        {
            return true;
        }
        let is_next_operation = next.contains(" for volume ") && self.names_its_operation();
        let is_prose =
            is_written_by_a_person(next) || pattern!(r"(?i)(?:^| )(?:i|we) ").is_match(next);
        if is_next_operation || is_prose {
            return false;
        }
        if self.after_blank {
            return self.names_its_operation()
                && (self.text.ends_with(':') || is_indented)
                && has_phrase(next);
        }
        if self.text.ends_with(':') {
            return self.is_from_cluster() || next.starts_with(char::is_lowercase);
        }
        // YAML folds a value by indenting it. Below an event, anything may be indented.
        if is_indented && !matches!(self.heading, Heading::Event { .. }) {
            return true;
        }
        self.is_followed_by_tool_output(next)
            || self.is_wrapped_in_an_answer(next)
            || self.is_followed_by_its_cause(next)
            || (is_indented || self.is_wrapped_before(next)) && is_worth_joining(next)
    }

    /// An event's first columns may stand alone above its message.
    fn awaits_its_message(&self) -> bool {
        matches!(self.heading, Heading::Event { .. })
            && self.text.split_whitespace().nth(1).is_none()
    }

    /// A sentence that introduces a block of output is no error, though it may speak of one.
    fn is_error(&self) -> bool {
        let first = self.first_line();
        let has_word = ["fail", "Fail", "rror", "essage: "].iter().any(|word| first.contains(word));
        match self.heading {
            Heading::Event { is_warning } => is_warning,
            Heading::Log { is_error } => is_error || has_word,
            Heading::None => {
                has_word && first.starts_with(char::is_lowercase)
                    || PREFILTER.is_match(first) && !first.contains("succe")
            }
        }
    }

    fn is_from_cluster(&self) -> bool {
        self.heading != Heading::None || PREFILTER.is_match(self.first_line())
    }

    fn names_its_operation(&self) -> bool {
        [" for volume ", "to provision volume"].iter().any(|words| self.text.contains(words))
    }

    fn first_line(&self) -> &str {
        self.text.lines().next().unwrap_or_default()
    }

    fn is_wrapped_before(&self, next: &str) -> bool {
        let is_full = self.heading != Heading::None || self.text.len() >= FULL_LINE;
        let has_failed =
            ["fail", "rror", "exceeded", "timed out"].iter().any(|word| self.text.contains(word));
        let is_next_error = has_failed
            && pattern!(r"^(?:rpc error|error[ :]|failed[ :]|\w+=)").is_match(next)
            || !self.names_its_operation() && pattern!(r"^[\w/.-]+: ").is_match(next);
        self.is_from_cluster()
            && is_full
            && !self.text.ends_with('.')
            && !self.text.ends_with("\" not found")
            && next.starts_with(|c: char| c.is_lowercase() || "\"\\({/".contains(c))
            && !continues_an_error(next)
            && !is_next_error
    }

    /// A driver's answer that has given no cause yet goes on in a line that starts with a host or an address.
    fn is_wrapped_in_an_answer(&self, next: &str) -> bool {
        self.folds > 0
            && self.text.contains("desc = ")
            && !gives_a_cause(self.text)
            && pattern!(r#"^(?:"http|[a-z][\w.-]+:\d+: )"#).is_match(next)
    }

    /// People put the innermost error on a line of its own. One that logs are searched for counts by itself.
    fn is_followed_by_its_cause(&self, next: &str) -> bool {
        self.names_its_operation()
            && !PREFILTER.is_match(next)
            && (gives_a_cause(next) || next.starts_with("Caused by: "))
            && !gives_a_cause(self.text)
    }

    /// A driver answers with all that its tool printed, and the tool's error comes last.
    fn is_followed_by_tool_output(&self, next: &str) -> bool {
        self.heading != Heading::None
            && ["rpc error", "exit status"].iter().all(|words| self.first_line().contains(words))
            && next.contains(": ")
    }
}

/// Whether the line has a name or words of an error, or else leads on to one that may.
fn is_worth_joining(line: &str) -> bool {
    has_phrase(line) || line.starts_with(['"', '\\']) || line.ends_with(':')
}

/// Whether the line is only the C library's few words for an error, without the file that it is about.
fn is_system_error(line: &str) -> bool {
    pattern!(r"^[A-Z][a-z/-]+(?: [a-z]+){1,4}$").is_match(line) && gives_a_cause(line)
}
