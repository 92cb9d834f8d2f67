//! Stands in for the node plugin of a platform's own CSI driver: it lays a volume out as that
//! driver does, with the same programs, and shares no code with the product.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use unmoor_proto::csi::node_server::{Node, NodeServer};
use unmoor_proto::csi::node_service_capability::{Rpc, Type, rpc};
use unmoor_proto::registration::registration_server::{Registration, RegistrationServer};
use unmoor_proto::{Socket, csi, registration};

use crate::node::KUBELET_ROOT;
use crate::process::Program;

type Map = BTreeMap<String, String>;
type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone, clap::Args)]
pub struct Args {
    driver: String,
    node_id: String,
    /// Its topology, as a JSON object
    topology: String,
}

/// The command line of the stand-in for `driver`.
pub fn vendor_driver(driver: &str, node_id: &str, topology: &Map) -> Result<Program> {
    Ok(super::program("vendor-driver")?.args([driver, node_id, &serde_json::to_string(topology)?]))
}

pub async fn serve(args: Args) -> Result<()> {
    let registry = format!("{KUBELET_ROOT}/plugins_registry/{}-reg.sock", args.driver);
    let plugin = Socket::bind(args.endpoint())?;
    let plugin = plugin.serve(Routes::new(NodeServer::new(args.clone())), std::future::pending());
    let registrar = Socket::bind(registry)?
        .serve(Routes::new(RegistrationServer::new(args)), std::future::pending());
    Ok(tokio::try_join!(plugin, registrar).map(drop)?)
}

impl Args {
    fn endpoint(&self) -> String {
        format!("{KUBELET_ROOT}/plugins/{}/csi.sock", self.driver)
    }

    /// KubeVirt's driver only formats at stage, and mounts the device itself for each pod.
    fn mounts_at_stage(&self) -> bool {
        self.driver != "csi.kubevirt.io"
    }
}

/// Each vendor has its own rule for the serial.
fn device(handle: &str, published: &Map, context: &Map) -> Result<String, Status> {
    let given = published.get("diskUUID").or(context.get("serial"));
    let whole = given.cloned().unwrap_or_else(|| handle.replacen("vol-", "vol", 1));
    let shows_it = |name: &String| {
        let files =
            ["serial", "device/serial"].map(|file| PathBuf::from_iter(["/sys/block", name, file]));
        let mut serials = files.iter().filter_map(|file| std::fs::read_to_string(file).ok());
        serials.any(|serial| {
            serial.trim().len() >= 20.min(whole.len()) && whole.starts_with(serial.trim())
        })
    };
    let found = crate::names_in("/sys/block").into_iter().find(shows_it);
    found
        .map(|name| format!("/dev/{name}"))
        .ok_or_else(|| Status::not_found(format!("no device has the serial {whole}")))
}

async fn shell<T: Default>(script: &str, args: &[&str]) -> Reply<T> {
    let output =
        Program::shell(script).args(args).output().await.and_then(|output| output.success());
    output
        .map(|_| Response::new(T::default()))
        .map_err(|error| Status::internal(format!("{error:#}")))
}

const UNMOUNT: &str = r#"if mountpoint -q "$0"; then umount "$0"; fi; [ ! -e "$0" ] || rmdir "$0""#;

#[tonic::async_trait]
impl Node for Args {
    async fn node_get_info(
        &self,
        _: Request<csi::NodeGetInfoRequest>,
    ) -> Reply<csi::NodeGetInfoResponse> {
        let segments: Map = serde_json::from_str(&self.topology).unwrap_or_default();
        let accessible_topology = (!segments.is_empty()).then_some(csi::Topology { segments });
        Ok(Response::new(csi::NodeGetInfoResponse {
            node_id: self.node_id.clone(),
            accessible_topology,
            ..Default::default()
        }))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<csi::NodeGetCapabilitiesRequest>,
    ) -> Reply<csi::NodeGetCapabilitiesResponse> {
        let stages = Type::Rpc(Rpc { r#type: rpc::Type::StageUnstageVolume.into() });
        let capabilities = vec![csi::NodeServiceCapability { r#type: Some(stages) }];
        Ok(Response::new(csi::NodeGetCapabilitiesResponse { capabilities }))
    }

    async fn node_stage_volume(
        &self,
        request: Request<csi::NodeStageVolumeRequest>,
    ) -> Reply<csi::NodeStageVolumeResponse> {
        let request = request.into_inner();
        let device = device(&request.volume_id, &request.publish_context, &request.volume_context)?;
        let mut script = String::from(r#"blkid -p "$0" || mkfs.ext4 -q -F -m0 "$0""#);
        if self.mounts_at_stage() {
            script += r#"; mountpoint -q "$1" || mount -t ext4 "$0" "$1""#;
        }
        shell(&script, &[&device, &request.staging_target_path]).await
    }

    async fn node_publish_volume(
        &self,
        request: Request<csi::NodePublishVolumeRequest>,
    ) -> Reply<csi::NodePublishVolumeResponse> {
        let request = request.into_inner();
        let (how, source) = match self.mounts_at_stage() {
            true => ("-obind", request.staging_target_path),
            false => (
                "-text4",
                device(&request.volume_id, &request.publish_context, &request.volume_context)?,
            ),
        };
        shell(
            r#"mkdir -p "$2"; mountpoint -q "$2" || mount "$0" "$1" "$2""#,
            &[how, &source, &request.target_path],
        )
        .await
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<csi::NodeUnpublishVolumeRequest>,
    ) -> Reply<csi::NodeUnpublishVolumeResponse> {
        shell(UNMOUNT, &[&request.into_inner().target_path]).await
    }

    async fn node_unstage_volume(
        &self,
        request: Request<csi::NodeUnstageVolumeRequest>,
    ) -> Reply<csi::NodeUnstageVolumeResponse> {
        shell(UNMOUNT, &[&request.into_inner().staging_target_path]).await
    }
}

#[tonic::async_trait]
impl Registration for Args {
    async fn get_info(
        &self,
        _: Request<registration::InfoRequest>,
    ) -> Reply<registration::PluginInfo> {
        Ok(Response::new(registration::PluginInfo {
            r#type: "CSIPlugin".to_owned(),
            name: self.driver.clone(),
            endpoint: self.endpoint(),
            supported_versions: vec!["1.0.0".to_owned()],
        }))
    }

    async fn notify_registration_status(
        &self,
        _: Request<registration::RegistrationStatus>,
    ) -> Reply<registration::RegistrationStatusResponse> {
        Ok(Response::new(registration::RegistrationStatusResponse {}))
    }
}
