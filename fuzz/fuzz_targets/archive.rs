//! Any bytes behind an archive's signature are read or refused, without a panic or a hang.

#![no_main]

const SIGNATURES: [&[u8]; 6] =
    [b"", b"\x1f\x8b\x08", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"PK\x03\x04", b"\xff\xfe"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for signature in SIGNATURES {
        let input = [signature, data.strip_prefix(signature).unwrap_or(data)].concat();
        let _ = unmoor_evidence::Reader::new().read_stream("input", input.as_slice());
    }
});
