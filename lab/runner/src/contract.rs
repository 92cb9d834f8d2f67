//! One provider against its simulator.

use anyhow::{Result, bail};
use lab_rig::Provider;

use crate::table::Run;

/// The providers that `full` checks.
pub const PROVIDERS: &[Provider] = crate::table::CLOUDS;

/// Whether the provider keeps the contract.
pub async fn run(run: Run) -> Result<bool> {
    bail!("there is no contract for {} yet", run.provider)
}
