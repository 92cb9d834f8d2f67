//! `unmoor csi`.

use std::process::ExitCode;

pub use unmoor_csi::Args;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(unmoor_csi::run(args))?;
    Ok(ExitCode::SUCCESS)
}
