//! Tells a file's format from its first bytes.

/// How many bytes [`Format::of`] needs: one tar header.
pub const HEAD: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Gzip,
    Xz,
    Zstd,
    Zip,
    Tar,
    /// May well hold evidence, but in a form that is not read. Holds the advice for the user.
    Unsupported(&'static str),
    /// Neither an archive nor compressed.
    Plain,
}

impl Format {
    pub fn of(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => {
                Self::Unsupported("bzip2; unpack it first")
            }
            [b'7', b'z', 0xbc, 0xaf, ..] => Self::Unsupported("7-Zip; unpack it first"),
            [b'R', b'a', b'r', b'!', 0x1a, ..] => Self::Unsupported("RAR; unpack it first"),
            _ if head.starts_with(b"LPKSHHRH") => {
                Self::Unsupported("a binary journal; export it with journalctl --file")
            }
            _ if head.get(257..262) == Some(b"ustar") => Self::Tar,
            _ => Self::Plain,
        }
    }
}

/// NULs do not count: a power cut or a log rotation leaves runs of them in text files.
pub fn is_binary(head: &[u8]) -> bool {
    let controls = head.iter().filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31)).count();
    controls > 4 + head.len() / 50
}
