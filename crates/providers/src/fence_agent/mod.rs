//! Power through a ClusterLabs fence agent.

use std::sync::Arc;

pub(crate) async fn power(_: &crate::Settings) -> crate::Result<Arc<dyn crate::Power>> {
    Err(crate::Error::unsupported("fence_agent is not built yet"))
}
