//! The readers and the rules together, from bytes to findings.
#![allow(clippy::disallowed_methods, reason = "the tests read their inputs from files")]

mod catalogue;
mod fixtures;
mod notes;
mod objects;
mod remedies;
mod saved;
mod severity;
mod shared;

use std::collections::BTreeSet;
use std::io::Write;

use unmoor_diagnose::{Diagnosis, Options, diagnose};
use unmoor_evidence::Reader;
use unmoor_model::evidence::Facts;

fn read(bytes: &[u8]) -> Facts {
    let mut reader = Reader::new();
    reader.read_stream("input", bytes).expect("within the limits");
    reader.finish()
}

fn examine(bytes: &[u8]) -> Diagnosis {
    diagnose(&read(bytes), &Options::default())
}

fn faults(diagnosis: &Diagnosis) -> BTreeSet<&'static str> {
    diagnosis.findings.iter().map(|finding| finding.fault.id()).collect()
}

/// Whether some finding has a subject with this name or UID.
fn names(diagnosis: &Diagnosis, name: &str) -> bool {
    diagnosis
        .findings
        .iter()
        .flat_map(|finding| &finding.subjects)
        .any(|subject| subject.name == name || subject.uid == name)
}

/// The same text as people save and send it.
fn as_saved(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let crlf = text.replace("\r\n", "\n").replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{crlf}").encode_utf16().flat_map(unit).collect()
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).expect("a write to memory");
    vec![
        ("plain", text.into()),
        ("with CRLF", crlf.clone().into()),
        ("with a BOM", format!("\u{feff}{text}").into()),
        ("as UTF-16LE", utf16(u16::to_le_bytes)),
        ("as UTF-16BE", utf16(u16::to_be_bytes)),
        ("gzipped", gzip.finish().expect("a write to memory")),
        (
            "under prose",
            format!("Here is what we see since this morning, any ideas?\n{text}").into(),
        ),
        (
            "in a code fence",
            format!("The output:\n\n```\n{}\n```\nThanks!\n", text.trim_end()).into(),
        ),
    ]
}

/// Checks one input in each of its saved forms, and returns what is wrong. `expected` is a list of
/// faults, or `none`.
fn check(label: &str, text: &str, expected: &str, named: &[&str]) -> Option<String> {
    let expected: BTreeSet<&str> = expected.split(',').filter(|fault| *fault != "none").collect();
    as_saved(text).into_iter().find_map(|(form, bytes)| {
        let diagnosis = examine(&bytes);
        let unnamed: Vec<_> = named.iter().filter(|name| !names(&diagnosis, name)).collect();
        let found = faults(&diagnosis);
        (found != expected || !unnamed.is_empty()).then(|| {
            format!(
                "{label}, {form}: expected {expected:?}, found {found:?}, not named {unnamed:?}"
            )
        })
    })
}
