//! The lab's openstack.

use std::sync::Arc;

use crate::{Cloud, Setup};

pub(crate) async fn start(_: Setup) -> anyhow::Result<Arc<dyn Cloud>> {
    anyhow::bail!("openstack is not built yet")
}

pub(crate) fn install() -> anyhow::Result<()> {
    Ok(())
}
