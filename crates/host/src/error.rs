//! Why the kernel's side of a volume could not be changed.

use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A path or an option that can never work.
    #[error("{0}")]
    Invalid(String),
    #[error("{0:?} is a symbolic link, which is never followed")]
    Symlink(PathBuf),
    #[error("{0} is in use")]
    Busy(String),
    /// Going on could harm data. Says what was found.
    #[error("{0}")]
    Refused(String),
    /// mkfs or e2fsck failed.
    #[error("{0}")]
    Tool(String),
    #[error("cannot {doing}: {cause}")]
    System { doing: String, cause: io::Error },
}

pub(crate) trait Context<T> {
    /// Says what failed, in words that follow "cannot".
    fn doing(self, what: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn doing(self, what: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::System { doing: what(), cause: cause.into() })
    }
}
