//! Which block device is a given volume.
//!
//! Names such as /dev/sdb are handed out in the order in which disks appear, so they identify nothing. A provider says
//! which marks its volume bears, the kernel says which marks each disk shows, and the two are compared here.

use std::fmt;

/// Something that a disk shows and no other disk does.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Mark {
    /// An NVMe, virtio or SCSI serial number.
    Serial(String),
    /// A world-wide name, as lower-case hex digits.
    Wwn(String),
    /// The name, without its folder, of the file behind a loop device.
    BackingFile(String),
}

impl Mark {
    /// A serial number, less the padding that devices add.
    pub fn serial(text: &str) -> Self {
        Self::Serial(text.trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned())
    }

    /// A world-wide name in any usual spelling: `naa.6000C29…`, `0x6000c29…`, or with dashes.
    pub fn wwn(text: &str) -> Self {
        let text = text.trim().to_ascii_lowercase();
        let digits = ["naa.", "eui.", "0x"]
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .unwrap_or(&text);
        Self::Wwn(digits.replace(['-', ' '], ""))
    }

    fn is_empty(&self) -> bool {
        let (Self::Serial(text) | Self::Wwn(text) | Self::BackingFile(text)) = self;
        text.is_empty()
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serial(serial) => write!(f, "serial {serial:?}"),
            Self::Wwn(wwn) => write!(f, "WWN {wwn:?}"),
            Self::BackingFile(name) => write!(f, "backing file {name:?}"),
        }
    }
}

/// How to tell one volume's disk from all others.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct DeviceIdentity {
    /// The disk shows at least one of these.
    pub marks: Vec<Mark>,
    /// The volume is this partition of the disk, not all of it.
    pub partition: Option<u32>,
}

/// virtio-blk shows no more of a serial than this, nor does SCSI on older QEMU.
const SHORT_SERIAL: usize = 20;

impl DeviceIdentity {
    /// A whole disk that shows one of `marks`.
    pub fn new(marks: impl IntoIterator<Item = Mark>) -> Self {
        Self { marks: marks.into_iter().collect(), partition: None }
    }

    /// A QEMU guest's disk, which shows `serial` whole or cut short, depending on its bus.
    pub fn qemu(serial: &str) -> Self {
        let short: String = serial.chars().take(SHORT_SERIAL).collect();
        let mut identity = Self::new([Mark::serial(serial), Mark::serial(&short)]);
        identity.marks.dedup();
        identity
    }

    /// Also accepts `mark`.
    pub fn or(mut self, mark: Mark) -> Self {
        self.marks.push(mark);
        self
    }

    /// Whether a disk that shows `shown` is this volume's. An empty mark matches nothing.
    pub fn matches(&self, shown: &[Mark]) -> bool {
        self.marks.iter().any(|mark| !mark.is_empty() && shown.contains(mark))
    }
}

impl fmt::Display for DeviceIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.marks.iter().map(Mark::to_string).collect::<Vec<_>>().join(" or "))
    }
}

/// What a provider's disks read as before anything is written to them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NewDisk {
    Zeros,
    /// As on EBS, where unwritten blocks of an encrypted volume decrypt to noise.
    ZerosOrNoise,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_mark_are_equal() {
        assert_eq!(Mark::wwn("naa.6000C29A\n"), Mark::wwn("6000c2-9a"));
        assert_eq!(Mark::wwn("0x6000c29a"), Mark::wwn("60 00 C2 9A"));
        assert_eq!(Mark::serial("vol01  \0\n"), Mark::serial("vol01"));
    }

    #[test]
    fn only_the_whole_serial_or_its_virtio_form_matches() {
        let id = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0";
        let identity = DeviceIdentity::qemu(id);
        assert!(identity.matches(&[Mark::serial(id)]));
        assert!(identity.matches(&[Mark::serial(&id[..20])]));
        assert!(!identity.matches(&[Mark::serial(&id[..19]), Mark::wwn(id)]));
    }

    #[test]
    fn a_missing_serial_does_not_match_a_disk_without_one() {
        assert!(!DeviceIdentity::qemu("").matches(&[Mark::serial("\n")]));
    }
}
