//! One line on a terminal's standard error that says what is being read.

use std::io::{self, IsTerminal, Write};

use crate::terminal::one_line;

const ERASE_LINE: &str = "\r\x1b[K";
/// Short enough not to wrap, as a wrapped line cannot be erased.
const NAME_WIDTH: usize = 60;

/// Erases its line when dropped.
pub struct Progress {
    shown: bool,
}

impl Progress {
    pub fn on_terminal() -> Self {
        Self {
            shown: io::stderr().is_terminal()
                && std::env::var_os("TERM").is_some_and(|name| name != "dumb"),
        }
    }

    pub fn reporter(&self) -> impl FnMut(&str) + Send + use<> {
        let shown = self.shown;
        move |name| {
            if shown {
                let name = one_line(name);
                let end = &name[name.ceil_char_boundary(name.len().saturating_sub(NAME_WIDTH))..];
                let _ = write!(io::stderr(), "{ERASE_LINE}Reading {end}");
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
