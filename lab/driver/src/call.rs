//! One call with a deadline, as the kubelet would make it.

use std::path::PathBuf;
use std::time::Duration;

use tonic::Request;
use unmoor_proto::csi::node_client::NodeClient;
use unmoor_proto::csi::volume_capability::access_mode::Mode;
use unmoor_proto::csi::{self, VolumeCapability};

#[derive(clap::Args)]
pub struct Args {
    socket: PathBuf,
    #[arg(value_enum)]
    method: Method,
    volume_id: String,
    path: String,
    deadline_seconds: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    Stage,
    Unstage,
}

/// The client gives up at the deadline too, with `Cancelled`: any other code is the server's answer.
pub async fn run(
    Args { socket, method, volume_id, path, deadline_seconds }: Args,
) -> anyhow::Result<()> {
    fn within<T>(seconds: u64, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.set_timeout(Duration::from_secs(seconds));
        request
    }
    let mut client = NodeClient::new(unmoor_proto::connect(socket).await?);
    let outcome = match method {
        Method::Stage => {
            let stage = csi::NodeStageVolumeRequest {
                volume_id,
                staging_target_path: path,
                volume_capability: Some(VolumeCapability::filesystem(
                    Mode::SingleNodeWriter,
                    "ext4",
                    &[],
                )),
                ..Default::default()
            };
            client.node_stage_volume(within(deadline_seconds, stage)).await.map(drop)
        }
        Method::Unstage => {
            let unstage = csi::NodeUnstageVolumeRequest { volume_id, staging_target_path: path };
            client.node_unstage_volume(within(deadline_seconds, unstage)).await.map(drop)
        }
    };
    match outcome {
        Ok(()) => println!("Ok"),
        Err(status) => println!("{:?}: {}", status.code(), status.message()),
    }
    Ok(())
}
