//! CSI's Identity service.

use tonic::{Request, Response};
use unmoor_proto::csi::plugin_capability::{
    Service, Type, VolumeExpansion, service, volume_expansion,
};
use unmoor_proto::csi::{identity_server::Identity, *};
use unmoor_providers::Capabilities;

use crate::calls::Reply;

pub(crate) struct IdentityService {
    name: String,
    capabilities: Vec<PluginCapability>,
}

impl IdentityService {
    /// CSI has every process describe the whole driver, whichever of its services that process serves.
    pub fn new(name: &str, can: Capabilities) -> Self {
        let service = |kind: service::Type| Type::Service(Service { r#type: kind.into() });
        let mut offered = vec![service(service::Type::ControllerService)];
        offered
            .extend(can.topology.then(|| service(service::Type::VolumeAccessibilityConstraints)));
        let when = if can.resize_online {
            volume_expansion::Type::Online
        } else {
            volume_expansion::Type::Offline
        };
        offered.extend(
            can.resize.then(|| Type::VolumeExpansion(VolumeExpansion { r#type: when.into() })),
        );
        let capabilities =
            offered.into_iter().map(|kind| PluginCapability { r#type: Some(kind) }).collect();
        Self { name: name.to_owned(), capabilities }
    }
}

#[tonic::async_trait]
impl Identity for IdentityService {
    async fn get_plugin_info(
        &self,
        _: Request<GetPluginInfoRequest>,
    ) -> Reply<GetPluginInfoResponse> {
        let vendor_version = env!("CARGO_PKG_VERSION").into();
        Ok(Response::new(GetPluginInfoResponse { name: self.name.clone(), vendor_version }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<GetPluginCapabilitiesRequest>,
    ) -> Reply<GetPluginCapabilitiesResponse> {
        Ok(Response::new(GetPluginCapabilitiesResponse { capabilities: self.capabilities.clone() }))
    }

    /// The provider was tried before the socket opened. A later outage of its API is no reason for a restart.
    async fn probe(&self, _: Request<ProbeRequest>) -> Reply<ProbeResponse> {
        Ok(Response::new(ProbeResponse { ready: Some(true) }))
    }
}
