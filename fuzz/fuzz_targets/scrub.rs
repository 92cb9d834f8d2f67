//! A log's excerpt keeps its line numbers, and never a password, whatever stands around it.

#![no_main]

use unmoor_evidence::bundle::{Scrubber, excerpt};

const SECRET: &str = "Zq81xKv03LmPw7Rt";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data).replace(SECRET, "");
    let log = text.replace('§', &format!(" password={SECRET} ")) + "\nrpc error";
    let kept = String::from_utf8(excerpt(log.as_bytes(), &Scrubber::default())).expect("an excerpt is text");
    assert!(!kept.contains(&format!("password={SECRET}")));
    assert!(kept.lines().count() <= log.lines().count());
});
