//! The kernel's `/proc/<pid>/mountinfo` format.

use std::borrow::Cow;

/// One line of mountinfo, borrowed from it where nothing was escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountEntry<'a> {
    pub id: u64,
    pub parent: u64,
    /// Major and minor number of the filesystem's device.
    pub device: (u32, u32),
    /// The folder of the filesystem that this mount shows: not `/` for a bind of a subfolder.
    pub root: Cow<'a, str>,
    pub mount_point: Cow<'a, str>,
    pub options: &'a str,
    /// Propagation, such as `shared:1 master:2`.
    pub tags: &'a str,
    pub fs_type: &'a str,
    pub source: Cow<'a, str>,
    pub super_options: &'a str,
}

impl<'a> MountEntry<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut mount = mount.splitn(7, ' ');
        let mut filesystem = filesystem.splitn(3, ' ');
        let id = mount.next()?.parse().ok()?;
        let parent = mount.next()?.parse().ok()?;
        let (major, minor) = mount.next()?.split_once(':')?;
        Some(Self {
            id,
            parent,
            device: (major.parse().ok()?, minor.parse().ok()?),
            root: unescape(mount.next()?),
            mount_point: unescape(mount.next()?),
            options: mount.next()?,
            tags: mount.next().unwrap_or_default(),
            fs_type: filesystem.next()?,
            source: unescape(filesystem.next()?),
            super_options: filesystem.next().unwrap_or_default(),
        })
    }
}

/// Undoes the octal escapes that mountinfo and `/proc/mounts` use for blanks and backslashes.
pub fn unescape(field: &str) -> Cow<'_, str> {
    if !field.contains('\\') {
        return Cow::Borrowed(field);
    }
    // The backslash goes last, so that what it yields is not read again.
    [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\043", "#"), ("\\134", "\\")]
        .iter()
        .fold(field.to_owned(), |text, (escape, plain)| text.replace(escape, plain))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_tags_and_escapes() {
        let line = r"36 35 259:1 /sub /my\040disk\134040 rw shared:1 master:2 - ext4 /dev/sdb ro,x";
        let entry = MountEntry::parse(line).unwrap();
        assert_eq!((entry.id, entry.parent, entry.device), (36, 35, (259, 1)));
        assert_eq!((&*entry.root, &*entry.mount_point), ("/sub", r"/my disk\040"));
        assert_eq!((entry.tags, entry.fs_type), ("shared:1 master:2", "ext4"));
        assert_eq!((&*entry.source, entry.super_options), ("/dev/sdb", "ro,x"));
    }

    #[test]
    fn refuses_other_lines() {
        for line in ["", "a - b", "/dev/sda on / type ext4 (rw)", "1 2 3 / / rw - ext4 x rw"] {
            assert_eq!(MountEntry::parse(line), None, "{line}");
        }
    }
}
