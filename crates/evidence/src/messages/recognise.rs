//! Turns one message into its step, its cause, its signs and its names.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use unmoor_model::evidence::Sign::{self, *};
use unmoor_model::evidence::{Cause, ErrorClass, Message, Signs, VolumeStep};

use super::catalogue::words::STORAGE_WORDS;
use super::catalogue::{MOUNTING, Meaning, NONE_FOUND, NOUNS, Row, Strength, rows};
use super::innermost;
use super::names::{self, Collector, Field, MARKERS};

#[derive(Clone, Copy)]
enum Pattern {
    Row(&'static Row),
    Field(Field),
}

/// One automaton for all phrases and markers, so that a message is read once.
static PATTERNS: LazyLock<(AhoCorasick, Vec<Pattern>)> = LazyLock::new(|| {
    let phrases = rows().map(|row| (Pattern::Row(row), row.phrase));
    let markers = MARKERS
        .iter()
        .flat_map(|(field, texts)| texts.iter().map(|text| (Pattern::Field(*field), *text)));
    let (meanings, texts): (Vec<Pattern>, Vec<&str>) = phrases.chain(markers).unzip();
    let automaton = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .kind(Some(AhoCorasickKind::DFA))
        .build(texts);
    (automaton.expect("the catalogue is far below the automaton's limits"), meanings)
});

/// Whether a text has a phrase of the catalogue, or the marker of a name.
pub fn has_phrase(text: &str) -> bool {
    PATTERNS.0.is_match(text)
}

/// Whether a text says more of an error than a status code or a single word does.
pub fn gives_a_cause(text: &str) -> bool {
    Reading::of(text)
        .hits
        .iter()
        .any(|hit| hit.row.is_error() && hit.row.strength > Strength::Vague)
}

/// About six words.
const LONG_PHRASE: usize = 30;
/// About four words, which is enough for an error.
const LONG_ERROR: usize = 22;

const NOT_FOUND: Meaning = Meaning::Cause(Cause::Class(ErrorClass::NotFound));

/// A row whose phrase is in the message.
#[derive(Clone, Copy)]
struct Hit {
    row: &'static Row,
    /// The row's place in the catalogue.
    position: usize,
    /// Where the phrase starts: its last appearance for an error, and otherwise its first.
    start: usize,
}

impl Hit {
    fn end(self) -> usize {
        self.start + self.row.phrase.len()
    }
}

/// A message as it is being read. [`Reading::settle`] completes it, once its context is known.
pub struct Reading<'a> {
    pub text: &'a str,
    pub message: Message,
    pub backoff_seconds: u32,
    pub from_kernel: bool,
    /// It is in a pasted log of a driver or a sidecar, so it need not mention storage itself.
    pub in_storage_log: bool,
    /// An exact phrase or the context gave the step, and it was not guessed from common words.
    pub has_sure_step: bool,
    /// An exact phrase gave a sign or the error.
    pub has_exact_phrase: bool,
    /// It has an exact phrase that is too long to be anyone's own words.
    pub is_quotation: bool,
    /// The error that counts, or else the first sign.
    key: Option<Hit>,
    hits: Vec<Hit>,
    lowercase: OnceCell<String>,
}

impl<'a> Reading<'a> {
    pub fn of(text: &'a str) -> Self {
        let (automaton, patterns) = &*PATTERNS;
        let (mut hits, mut collector) = (Vec::<Hit>::new(), Collector::default());
        for found in automaton.find_overlapping_iter(text) {
            let (position, start) = (found.pattern().as_usize(), found.start());
            match patterns[position] {
                Pattern::Field(field) => collector.take(field, text, start, found.end()),
                Pattern::Row(row) if is_part_of_a_name(row, text, start) => {}
                Pattern::Row(row) if row.phrase == NONE_FOUND && !follows_no(text, start) => {}
                Pattern::Row(row) => match hits.iter_mut().find(|hit| hit.position == position) {
                    Some(known) if row.is_error() => known.start = start,
                    Some(_) => {}
                    None => hits.push(Hit { row, position, start }),
                },
            }
        }
        let mut reading = Self {
            text,
            message: Message::default(),
            backoff_seconds: collector.backoff_seconds,
            from_kernel: false,
            in_storage_log: false,
            has_sure_step: false,
            has_exact_phrase: false,
            is_quotation: false,
            key: None,
            hits: Vec::new(),
            lowercase: OnceCell::new(),
        };
        hits.retain(|hit| reading.meets_conditions(hit.row));
        reading.is_quotation = hits.iter().any(|hit| {
            hit.row.strength == Strength::Exact
                && hit.row.phrase.len() >= if hit.row.is_error() { LONG_ERROR } else { LONG_PHRASE }
        });
        let step = outermost_step(&hits, Strength::Exact);
        for &hit in hits.iter().filter(|hit| !hit.row.is_error() && hit.row.steps.is_empty()) {
            reading.take(hit);
        }
        // A driver may quote the kernel in its own error.
        reading.from_kernel &= step.is_none();
        reading.message.step = step;
        reading.message.names = collector.finish(step);
        if reading.from_kernel {
            names::set(&mut reading.message.names.device, names::kernel_device(text));
        }
        reading.hits = hits;
        reading
    }

    /// Finds the error, and the signs that depend on the step.
    pub fn settle(&mut self) {
        let hits = std::mem::take(&mut self.hits);
        if hits.iter().any(|hit| hit.row.meaning == Meaning::Harmless) {
            self.message.signs = Signs::default();
            return;
        }
        self.has_sure_step = self.message.step.is_some();
        if self.from_kernel || self.message.signs.any(&[ForcedAfterTimeout, ForcedOutOfService]) {
            return self.message.signs.remove(Failed);
        }
        if self.message.signs.has(Succeeded) {
            return self.message.signs.keep(&[Succeeded, Diskless]);
        }
        self.message.step = self.message.step.or(outermost_step(&hits, Strength::Common));
        // An exact phrase implies its step, which is a better guess than a single word.
        const OF_ANY_STEP: [Meaning; 2] = [Meaning::Context, Meaning::Error(MachineNotFound)];
        let mut exact = hits.iter().filter(|hit| hit.row.strength == Strength::Exact);
        if exact.all(|hit| OF_ANY_STEP.contains(&hit.row.meaning)) {
            self.message.step = self.message.step.or(outermost_step(&hits, Strength::Vague));
        }
        for &hit in hits.iter().filter(|hit| !hit.row.is_error() && !hit.row.steps.is_empty()) {
            if self.holds(hit.row) {
                self.take(hit);
            }
        }
        let errors = hits.iter().filter(|hit| hit.row.is_error() && self.holds(hit.row));
        let innermost = errors.max_by_key(|hit| {
            (
                !self.misses_something_unknown(**hit),
                hit.row.strength,
                hit.end(),
                Reverse(hit.start),
                Reverse(hit.position),
            )
        });
        if let Some(&hit) = innermost {
            self.take_error(hit);
        }
        let Message { step, names, signs, .. } = &mut self.message;
        if !self.has_sure_step && *step == Some(VolumeStep::Unpublish) {
            if names.path.is_some() && names.pod_uid.is_none() {
                *step = Some(VolumeStep::Unstage);
            }
            // An operator's own umount may well find nothing mounted.
            if signs.has(NotMounted) && self.text.starts_with("umount: ") {
                *signs = Signs::default();
            }
        }
    }

    /// Whether it has the words of an error. Call it before [`Reading::settle`].
    pub fn has_error_phrase(&self) -> bool {
        self.hits.iter().any(|hit| hit.row.is_error())
    }

    /// Whether it has a program's own words for this error. Call it before [`Reading::settle`].
    pub fn has_exact_error(&self, sign: Sign) -> bool {
        let mut exact = self.hits.iter().filter(|hit| hit.row.strength == Strength::Exact);
        exact.any(|hit| hit.row.meaning == Meaning::Error(sign))
    }

    /// The phrase that tells most, and where it ends.
    pub fn key_phrase(&self) -> Option<(&'static str, usize)> {
        self.key.map(|hit| (hit.row.phrase, hit.end()))
    }

    pub fn mentions_storage(&self) -> bool {
        self.has_any(STORAGE_WORDS)
    }

    pub fn has_any(&self, words: &[&str]) -> bool {
        let text = || self.lowercase.get_or_init(|| self.text.to_ascii_lowercase());
        words.iter().any(|word| text().contains(&word.to_ascii_lowercase()))
    }

    fn meets_conditions(&self, row: &Row) -> bool {
        (row.with.is_empty() || self.has_any(row.with))
            && !self.has_any(row.unless)
            && row.test.is_none_or(|test| test(self.text))
    }

    /// Whether a row applies at the message's step.
    fn holds(&self, row: &Row) -> bool {
        let is_exact = row.strength == Strength::Exact;
        let fits_step = match self.message.step {
            _ if !row.steps.is_empty() => {
                self.message.step.map_or(is_exact, |step| row.steps.contains(&step))
            }
            // The scheduler also lists reasons that have nothing to do with volumes.
            Some(VolumeStep::Schedule) => {
                row.meaning == NOT_FOUND || !matches!(row.meaning, Meaning::Cause(Cause::Class(_)))
            }
            _ => true,
        };
        fits_step && (is_exact || self.message.signs.has(Failed))
    }

    /// Adds what a row says to the message.
    fn take(&mut self, hit: Hit) {
        let Hit { row, .. } = hit;
        let message = &mut self.message;
        row.also.iter().for_each(|sign| message.signs.add(*sign));
        message.step = message.step.or(row.steps.first().copied());
        match row.meaning {
            Meaning::Sign(sign) | Meaning::Kernel(sign) | Meaning::Error(sign) => {
                message.signs.add(sign)
            }
            Meaning::Cause(cause) => message.cause = Some(cause),
            Meaning::VolumeStep(_) if !row.also.is_empty() && row.also != [Failed] => {}
            Meaning::VolumeStep(_) | Meaning::Context | Meaning::Harmless => return,
        }
        self.from_kernel |= matches!(row.meaning, Meaning::Kernel(_));
        if row.strength == Strength::Exact {
            self.has_exact_phrase = true;
            self.key.get_or_insert(hit);
        }
    }

    fn take_error(&mut self, hit: Hit) {
        let noun = (hit.row.meaning == NOT_FOUND).then(|| self.missing_thing(hit)).flatten();
        let at_schedule = self.message.step == Some(VolumeStep::Schedule);
        // An attach looks up more than the disk, so with no known noun it takes a status code.
        let is_of_anything =
            self.message.step == Some(VolumeStep::Attach) && !self.has_any(&["NotFound", "404"]);
        let is_vacuous = noun.map_or(hit.row.meaning, |row| row.meaning) == NOT_FOUND
            && (at_schedule || is_of_anything || self.message.step.is_none());
        if is_vacuous {
            return;
        }
        let had_exact_phrase = self.has_exact_phrase;
        self.take(Hit { row: noun.unwrap_or(hit.row), ..hit });
        self.has_exact_phrase = had_exact_phrase || hit.row.strength == Strength::Exact;
        self.key = Some(hit);
        self.message.signs.add(Failed);
        if hit.row.strength == Strength::Vague {
            self.message.signs.add(Vague);
        }
    }

    /// Whether it is a "not found" that gives no fault, so that even a status code says more.
    fn misses_something_unknown(&self, hit: Hit) -> bool {
        hit.row.meaning == NOT_FOUND
            && self.message.step.is_none_or(|step| {
                [VolumeStep::Provision, VolumeStep::Schedule].contains(&step)
                    || MOUNTING.contains(&step)
            })
            && self.missing_thing(hit).is_none()
    }

    /// The row for the thing that a "not found" is about.
    fn missing_thing(&self, hit: Hit) -> Option<&'static Row> {
        let is = |row: &Row, noun: &str| {
            let singular = [noun.strip_suffix("es"), noun.strip_suffix('s'), Some(noun)];
            singular.into_iter().flatten().any(|noun| noun.eq_ignore_ascii_case(row.phrase))
        };
        let noun = innermost::nouns_near(self.text, hit.start..hit.end())
            .find(|noun| !noun.is_empty() && NOUNS.iter().any(|row| is(row, noun)));
        NOUNS.iter().filter(|row| is(row, noun.unwrap_or_default())).find(|row| {
            let step = self.message.step;
            let fits_step = row.steps.is_empty()
                || (noun.is_some() || self.has_sure_step)
                    && step.is_none_or(|step| row.steps.contains(&step));
            fits_step && self.meets_conditions(row)
        })
    }
}

/// Whether an error's single word is only part of a name, as in `cloud-credentials` or `data-offline`.
fn is_part_of_a_name(row: &Row, text: &str, start: usize) -> bool {
    let is_word = || row.phrase.bytes().all(|byte| byte.is_ascii_lowercase());
    // It may be a plural.
    let after = || {
        let rest = &text[start + row.phrase.len()..];
        rest.strip_prefix('s').unwrap_or(rest)
    };
    let follows_a_word =
        || text[..start].strip_suffix('-').is_some_and(|it| it.ends_with(char::is_alphabetic));
    row.is_error()
        && row.strength != Strength::Exact
        && is_word()
        && (follows_a_word() || after().starts_with('-'))
}

/// Whether one of the last few words of the clause is "no".
fn follows_no(text: &str, end: usize) -> bool {
    let clause =
        text[text.ceil_char_boundary(end.saturating_sub(60))..end].rsplit([':', ',', '.']).next();
    clause
        .unwrap_or_default()
        .rsplit([' ', '"'])
        .take(5)
        .any(|word| word.eq_ignore_ascii_case("no"))
}

/// Callers put their own words first, so the leftmost step is the one that was being done.
fn outermost_step(hits: &[Hit], strength: Strength) -> Option<VolumeStep> {
    let steps = hits.iter().filter(|hit| hit.row.strength == strength).filter_map(|hit| {
        let Meaning::VolumeStep(step) = hit.row.meaning else { return None };
        Some((hit.start, step))
    });
    steps.min().map(|(_, step)| step)
}
