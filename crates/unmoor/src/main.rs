//! The `unmoor` binary, also run as `kubectl unmoor`.

mod cli;
mod commands;
mod live;
#[cfg(all(test, target_os = "linux"))]
mod reference;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// As `kubectl diff` has it: 1 is taken by findings.
const TROUBLE: u8 = 2;

fn main() -> ExitCode {
    cli::Cli::parse().run().unwrap_or_else(|error| {
        eprintln!("unmoor: {}", unmoor_model::text::printable(&format!("{error:#}")));
        ExitCode::from(TROUBLE)
    })
}
