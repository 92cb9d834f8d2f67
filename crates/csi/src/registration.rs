//! Registration with the kubelet, which other drivers leave to a sidecar.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;
use tonic::{Request, Response};
use unmoor_proto::registration::registration_server::Registration;
use unmoor_proto::registration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};

use crate::calls::Reply;

#[derive(Clone)]
pub(crate) struct Registrar {
    info: PluginInfo,
    refusal: Arc<OnceLock<String>>,
    stop: CancellationToken,
}

impl Registrar {
    /// A refusal cancels `stop`: a restart makes the socket anew, and the kubelet then tries again.
    pub fn new(name: &str, endpoint: &Path, stop: CancellationToken) -> Self {
        let info = PluginInfo {
            r#type: "CSIPlugin".into(),
            name: name.into(),
            endpoint: endpoint.display().to_string(),
            supported_versions: vec!["1.0.0".into()],
        };
        Self { info, refusal: Arc::default(), stop }
    }

    pub fn refusal(&self) -> Option<&String> {
        self.refusal.get()
    }
}

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<InfoRequest>) -> Reply<PluginInfo> {
        Ok(Response::new(self.info.clone()))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Reply<RegistrationStatusResponse> {
        let status = request.into_inner();
        if status.plugin_registered {
            tracing::info!("registered with the kubelet");
        } else {
            self.refusal.get_or_init(|| status.error);
            self.stop.cancel();
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
