//! The lab's fence_agent.

use std::sync::Arc;

use crate::{Cloud, Setup};

pub(crate) async fn start(_: Setup) -> anyhow::Result<Arc<dyn Cloud>> {
    anyhow::bail!("fence_agent is not built yet")
}

pub(crate) fn install() -> anyhow::Result<()> {
    Ok(())
}
