//! Mount options as people write them for mount(8), sorted into what mount(2) takes.

use std::fmt;
use std::sync::LazyLock;

use rustix::fs::StatVfsMountFlags;
use rustix::mount::{MountAttrFlags, MountFlags};

use crate::{Error, FsType, Result};

/// Each flag, the option that sets it, and the one that clears it.
const FLAGS: [(MountFlags, &str, &str); 14] = [
    (MountFlags::RDONLY, "ro", "rw"),
    (MountFlags::NOSUID, "nosuid", "suid"),
    (MountFlags::NODEV, "nodev", "dev"),
    (MountFlags::NOEXEC, "noexec", "exec"),
    (MountFlags::SYNCHRONOUS, "sync", "async"),
    (MountFlags::DIRSYNC, "dirsync", "nodirsync"),
    (MountFlags::NOATIME, "noatime", "atime"),
    (MountFlags::NODIRATIME, "nodiratime", "diratime"),
    (MountFlags::RELATIME, "relatime", "norelatime"),
    (MountFlags::STRICTATIME, "strictatime", "nostrictatime"),
    (MountFlags::LAZYTIME, "lazytime", "nolazytime"),
    (MountFlags::NOSYMFOLLOW, "nosymfollow", "symfollow"),
    (MountFlags::SILENT, "silent", "loud"),
    (MountFlags::PERMIT_MANDATORY_FILE_LOCKING, "mand", "nomand"),
];
/// These speak to fstab's readers, not to the kernel.
const IGNORED: [&str; 6] = ["defaults", "auto", "noauto", "nofail", "nouser", "_netdev"];
/// These would turn mounting the volume into something else.
const FORBIDDEN: [&str; 13] = [
    "bind",
    "rbind",
    "move",
    "remount",
    "loop",
    "shared",
    "rshared",
    "slave",
    "rslave",
    "private",
    "rprivate",
    "unbindable",
    "runbindable",
];
const SELINUX: [&str; 4] = ["context=", "fscontext=", "defcontext=", "rootcontext="];
/// mount(2) silently cuts its options off at one page.
const MAX_LENGTH: usize = 4000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountOptions {
    pub(crate) flags: MountFlags,
    data: Vec<String>,
}

impl MountOptions {
    /// Each entry holds one option, or several with commas between them. The last of two opposites wins.
    pub fn parse(entries: &[impl AsRef<str>]) -> Result<Self> {
        if entries.iter().map(|entry| entry.as_ref().len() + 1).sum::<usize>() > MAX_LENGTH {
            return Err(Error::Invalid(format!(
                "the mount options are longer than {MAX_LENGTH} bytes"
            )));
        }
        let mut options = Self { flags: MountFlags::empty(), data: Vec::new() };
        for entry in entries {
            // An SELinux level such as "s0:c1,c2" has a comma, and is quoted for that reason.
            let mut quoted = false;
            let is_separator = |c: char| {
                quoted ^= c == '"';
                c == ',' && !quoted
            };
            entry.as_ref().split(is_separator).try_for_each(|option| options.add(option.trim()))?;
        }
        Ok(options)
    }

    fn add(&mut self, option: &str) -> Result<()> {
        if FORBIDDEN.contains(&option)
            || option.contains(char::is_control)
            || option.matches('"').count() % 2 == 1
        {
            return Err(Error::Invalid(format!("{option:?} cannot be a volume's mount option")));
        }
        if let Some(&(flag, set, _)) =
            FLAGS.iter().find(|(_, set, clear)| option == *set || option == *clear)
        {
            self.flags.set(flag, option == set);
        } else if !(option.is_empty() || IGNORED.contains(&option) || option.starts_with("x-")) {
            self.data.push(option.to_owned());
        }
        Ok(())
    }

    pub fn read_only_if(mut self, read_only: bool) -> Self {
        if read_only {
            self.flags |= MountFlags::RDONLY;
        }
        self
    }

    pub fn restrictions(&self) -> Restrictions {
        Restrictions(RESTRICTIONS.iter().map(|row| row.0).collect::<MountFlags>() & self.flags)
    }

    /// The options that go to the filesystem's driver.
    pub(crate) fn for_filesystem(&self, fs_type: FsType) -> Vec<&str> {
        static HAS_SELINUX: LazyLock<bool> = LazyLock::new(|| {
            std::fs::read_to_string("/proc/filesystems")
                .map_or(true, |list| list.contains("selinuxfs"))
        });
        self.select(fs_type, || *HAS_SELINUX)
    }

    fn select(&self, fs_type: FsType, has_selinux: impl Fn() -> bool) -> Vec<&str> {
        let mut data: Vec<_> = self.data.iter().map(String::as_str).collect();
        // As with mount(8), a label means nothing on a kernel without SELinux.
        data.retain(|option| !SELINUX.iter().any(|key| option.starts_with(key)) || has_selinux());
        // A clone or a restored snapshot has its source's UUID, and XFS would refuse to mount the two on one node.
        if fs_type == FsType::Xfs && !data.contains(&"nouuid") {
            data.push("nouuid");
        }
        data
    }
}

impl fmt::Display for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags =
            FLAGS.iter().filter(|(flag, ..)| self.flags.contains(*flag)).map(|&(_, name, _)| name);
        f.write_str(
            &flags.chain(self.data.iter().map(String::as_str)).collect::<Vec<_>>().join(","),
        )
    }
}

/// One restriction, as mount(2), mount_setattr(2) and statvfs(2) spell it.
const RESTRICTIONS: [(MountFlags, MountAttrFlags, StatVfsMountFlags); 4] = [
    (MountFlags::RDONLY, MountAttrFlags::MOUNT_ATTR_RDONLY, StatVfsMountFlags::RDONLY),
    (MountFlags::NOSUID, MountAttrFlags::MOUNT_ATTR_NOSUID, StatVfsMountFlags::NOSUID),
    (MountFlags::NODEV, MountAttrFlags::MOUNT_ATTR_NODEV, StatVfsMountFlags::NODEV),
    (MountFlags::NOEXEC, MountAttrFlags::MOUNT_ATTR_NOEXEC, StatVfsMountFlags::NOEXEC),
];

/// What one mount of a filesystem forbids, whatever its other mounts allow: `ro`, `nosuid`, `nodev` and `noexec`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restrictions(MountFlags);

impl Restrictions {
    pub const NONE: Self = Self(MountFlags::empty());

    pub(crate) fn of(shown: StatVfsMountFlags) -> Self {
        Self(RESTRICTIONS.iter().filter(|row| shown.contains(row.2)).map(|row| row.0).collect())
    }

    pub fn read_only(self) -> bool {
        self.0.contains(MountFlags::RDONLY)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn flags(self) -> MountFlags {
        self.0
    }

    pub(crate) fn attributes(self) -> MountAttrFlags {
        RESTRICTIONS.iter().filter(|row| self.0.contains(row.0)).map(|row| row.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_sorted_as_mount_8_sorts_them() {
        let label = r#"context="system_u:object_r:container_file_t:s0:c1,c2""#;
        let options = MountOptions::parse(&[
            "ro, noatime,defaults",
            "rw",
            &format!("{label},discard"),
            "x-a",
            "",
        ])
        .unwrap();
        assert_eq!(options.flags, MountFlags::NOATIME);
        assert_eq!(options.select(FsType::Ext4, || true), [label, "discard"]);
        assert_eq!(options.select(FsType::Xfs, || false), ["discard", "nouuid"]);
    }

    #[test]
    fn options_that_change_the_operation_are_refused() {
        for option in ["bind", "noatime,remount", "a\0b", "context=\"open", &"a".repeat(5000)] {
            assert!(matches!(MountOptions::parse(&[option]), Err(Error::Invalid(_))), "{option}");
        }
    }
}
