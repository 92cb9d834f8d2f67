//! The plugin's two sockets, and its registration with the kubelet.

use std::future::pending;
use std::path::PathBuf;

use tonic::service::Routes;
use tonic::{Request, Response, Status};
use unmoor_proto::Socket;
use unmoor_proto::csi::node_server::NodeServer;
use unmoor_proto::registration::registration_server::{Registration, RegistrationServer};
use unmoor_proto::registration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};

use crate::node::Node;

#[derive(clap::Args)]
pub struct Args {
    /// The driver's name
    #[arg(long)]
    name: String,
    #[arg(long)]
    kubelet_root: PathBuf,
    #[command(flatten)]
    node: Node,
}

pub async fn serve(Args { name, kubelet_root, node }: Args) -> anyhow::Result<()> {
    let endpoint = kubelet_root.join(format!("plugins/{name}/csi.sock"));
    let calls = Socket::bind(&endpoint)?;
    let registry = Socket::bind(kubelet_root.join(format!("plugins_registry/{name}-reg.sock")))?;
    let registrar = Registrar(PluginInfo {
        r#type: "CSIPlugin".into(),
        name,
        endpoint: endpoint.display().to_string(),
        supported_versions: vec!["1.0.0".into()],
    });
    tokio::try_join!(
        calls.serve(Routes::new(NodeServer::new(node)), pending()),
        registry.serve(Routes::new(RegistrationServer::new(registrar)), pending()),
    )?;
    Ok(())
}

struct Registrar(PluginInfo);

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(self.0.clone()))
    }

    async fn notify_registration_status(
        &self,
        status: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        println!("registration: {:?}", status.get_ref());
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
