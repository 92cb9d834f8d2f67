//! Any text is read without a panic or a hang, and every piece of evidence points at one of its lines.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The first line keeps the rest from passing for an archive or for UTF-16.
    let text = [b"report\n", data].concat();
    let mut reader = unmoor_evidence::Reader::new();
    if reader.read_stream("input", text.as_slice()).is_err() || text.get(257..262) == Some(b"ustar") {
        return;
    }
    let facts = reader.finish();
    let lines = 1..=text.split(|byte| *byte == b'\n').count() as u64;
    assert!(facts.symptoms.iter().all(|(_, seen)| lines.contains(&seen.last.origin.line)));
    assert!(facts.pods.iter().all(|pod| lines.contains(&pod.origin.line)));
    facts.clock.now();
});
