use std::io::Read;

use proptest::prelude::*;
use proptest::sample::{Index, subsequence};
use proptest::test_runner::{Config, RngSeed};
use unmoor_evidence::Reader;
use unmoor_evidence::bundle::{Scrubber, excerpt};

use crate::archives::{gzip, tar, xz, zip, zstd};
use crate::{REPORT, gist, read};

const SAMPLES: [&str; 3] = [REPORT, include_str!("descriptions.txt"), include_str!("objects.json")];

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

/// In the order in which they happen to a text on its way into a bug report.
const DECORATIONS: &[fn(&str) -> String] = &[
    |text| each_line(text, |line| format!("\x1b[32m{line}\x1b[0m")),
    |text| each_line(text, |line| format!("{line}   ")),
    |text| each_line(text, |line| format!("    {line}")),
    |text| text.replace("  ", "\u{a0} "),
    |text| each_line(text, |line| format!("> {line}")),
    |text| format!("Hello, here is what we saw: it is odd.\n{text}\nThanks!"),
    |text| text.replace('\n', "\r\n"),
];

const ENCODINGS: &[fn(&str) -> Vec<u8>] = &[
    |text| text.into(),
    |text| text.replace("\r\n", "\n").replace('\n', "\r").into(),
    |text| format!("\u{feff}{text}").into(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
];

type Wrapping = fn(&[u8]) -> Vec<u8>;

const WRAPPINGS: &[Wrapping] =
    &[gzip, xz, zstd, |content| tar(&[("a", content)]), |content| zip(&[("a", content)])];

fn wrapped(content: Vec<u8>, layers: &[Index]) -> Vec<u8> {
    layers.iter().fold(content, |content, layer| layer.get(WRAPPINGS)(&content))
}

/// Gives out a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let most = buffer.len().min(self.1);
        self.0.read(&mut buffer[..most])
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn how_a_text_was_saved_changes_no_fact(
        sample: Index,
        decorations in subsequence(Vec::from_iter(0..DECORATIONS.len()), 0..=DECORATIONS.len()),
        encoding: Index,
        layers in prop::collection::vec(any::<Index>(), 0..3),
        trickle in 1..5000usize,
    ) {
        let sample = *sample.get(&SAMPLES);
        let text = decorations.iter().fold(sample.to_owned(), |text, index| DECORATIONS[*index](&text));
        let mut reader = Reader::new();
        reader.read_stream("input", Trickle(&wrapped(encoding.get(ENCODINGS)(&text), &layers), trickle)).unwrap();
        let facts = reader.finish();
        prop_assert_eq!(gist(&facts), gist(&read(sample)));
        prop_assert!(facts.notes.is_empty());
    }

    #[test]
    fn where_a_block_ends_changes_no_fact(sample: Index, at: Index) {
        let sample = *sample.get(&SAMPLES);
        let padding = " ".repeat((256 << 10) - at.index(sample.len()) - 1);
        prop_assert_eq!(gist(&read(format!("{padding}\n{sample}"))), gist(&read(sample)));
    }

    #[test]
    fn damaged_input_is_read_to_its_end_without_a_panic(
        sample: Index,
        layers in prop::collection::vec(any::<Index>(), 0..2),
        edits in prop::collection::vec((any::<Index>(), 0..40usize, r#"[ \n"{}\[\]:,é└>$|-]{0,3}|\PC{0,3}"#), 1..12),
    ) {
        let mut content = wrapped(sample.get(&SAMPLES).as_bytes().to_vec(), &layers);
        for (at, length, replacement) in edits {
            let start = at.index(content.len() + 1);
            content.splice(start..content.len().min(start + length), replacement.bytes());
        }
        let lines = content.split(|byte| *byte == b'\n').count() as u64;
        let mut reader = Reader::new();
        if reader.read_stream("input", content.as_slice()).is_ok() && layers.is_empty() {
            prop_assert!(reader.finish().pods.iter().all(|pod| (1..=lines).contains(&pod.origin.line)));
        }
        excerpt(&content, &Scrubber::default());
    }

    #[test]
    fn a_cut_off_list_keeps_every_whole_item_and_says_so(at: Index) {
        let item = |n| format!(r#"{{"kind":"Pod","metadata":{{"name":"p{n}","x":[1,{{"y":"}}\"]"}}]}}}}"#);
        let start = r#"{"apiVersion":"v1","items":["#;
        let list = format!("{start}{}]}}", Vec::from_iter((0..10).map(item)).join(","));
        let length = at.index(list.len() - start.len());
        let facts = read(&list[..start.len() + length]);
        let whole = (length + 1) / (item(0).len() + 1);
        prop_assert!((whole..=whole + 1).contains(&facts.pods.len()));
        prop_assert_eq!(facts.notes.len(), 1);
    }
}
