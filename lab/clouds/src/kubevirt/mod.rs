//! The lab's kubevirt.

use std::sync::Arc;

use crate::{Cloud, Setup};

pub(crate) async fn start(_: Setup) -> anyhow::Result<Arc<dyn Cloud>> {
    anyhow::bail!("kubevirt is not built yet")
}
