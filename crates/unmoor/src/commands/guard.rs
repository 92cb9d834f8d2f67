//! `unmoor guard`.

use std::process::ExitCode;

pub use unmoor_guard::Options as Args;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(unmoor_guard::run(args))?;
    Ok(ExitCode::SUCCESS)
}
