//! The lab's aws.

use std::sync::Arc;

use crate::{Cloud, Setup};

pub(crate) async fn start(_: Setup) -> anyhow::Result<Arc<dyn Cloud>> {
    anyhow::bail!("aws is not built yet")
}
