//! Folders held open and entered one name at a time, so that no symlink is ever followed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags, openat};
use rustix::io::Errno;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NOFOLLOW);

pub struct Folder(OwnedFd);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// The folder at a relative path, or `None` if it is not there.
    pub fn enter(&self, path: &str) -> io::Result<Option<Self>> {
        let (name, rest) = path.split_once('/').unwrap_or((path, ""));
        let child = match openat(self, name, READ | OFlags::DIRECTORY, Mode::empty()) {
            Ok(child) => Self(child),
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::LOOP | Errno::NOTDIR) => {
                return Err(io::Error::other(format!(
                    "{name} is a symlink or a file, not a folder"
                )));
            }
            Err(errno) => return Err(io::Error::other(format!("{name}: {errno}"))),
        };
        if rest.is_empty() { Ok(Some(child)) } else { child.enter(rest) }
    }

    /// The entries' names, sorted. Reading them touches none of the entries.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let mut names = self.entries()?.collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.entries()?.next().transpose()?.is_none())
    }

    fn entries(&self) -> io::Result<impl Iterator<Item = io::Result<String>>> {
        let names = Dir::read_from(self)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        Ok(names.filter(|name| !matches!(name.as_deref(), Ok("." | ".."))))
    }

    /// A plain file in this folder, or `None` if it is not there.
    pub fn file(&self, name: &str) -> io::Result<Option<File>> {
        let not_plain =
            || io::Error::new(ErrorKind::InvalidData, format!("{name} is no plain file"));
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let file = match openat(self, name, READ | OFlags::NONBLOCK, Mode::empty()) {
            Ok(file) => File::from(file),
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::LOOP) => return Err(io::Error::other(format!("{name} is a symlink"))),
            Err(errno) => return Err(io::Error::other(format!("{name}: {errno}"))),
        };
        if file.metadata()?.is_file() { Ok(Some(file)) } else { Err(not_plain()) }
    }

    /// A path to this very folder, for the calls that take no descriptor.
    pub fn pinned_path(&self) -> PathBuf {
        format!("/proc/thread-self/fd/{}", self.0.as_raw_fd()).into()
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
