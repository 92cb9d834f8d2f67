//! The flags of `unmoor csi`.

use std::path::PathBuf;

use unmoor_providers::{DiskArgs, NodeArgs};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The socket to serve on
    #[arg(long, value_name = "unix:///PATH", value_parser = socket_path)]
    pub(crate) endpoint: PathBuf,
    /// Which of CSI's services to serve
    #[arg(long, value_enum, default_value = "all")]
    pub(crate) role: Role,
    /// Register with the kubelet through its plugins_registry folder; the kubelet must find the socket at the path
    /// that --endpoint gives
    #[arg(long, value_name = "DIR")]
    pub(crate) registration_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) disks: DiskArgs,
    #[command(flatten)]
    pub(crate) node: NodeArgs,
    #[command(flatten)]
    pub(crate) telemetry: unmoor_telemetry::Args,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Role {
    Node,
    Controller,
    All,
}

fn socket_path(endpoint: &str) -> Result<PathBuf, &'static str> {
    let path = endpoint
        .strip_prefix("unix://")
        .or_else(|| endpoint.strip_prefix("unix:"))
        .unwrap_or(endpoint);
    if !path.starts_with('/') {
        return Err("expected a Unix socket with an absolute path, such as unix:///csi/csi.sock");
    }
    Ok(path.into())
}

/// CSI's rule for a driver's name, which also keeps it safe in a file's name.
pub(crate) fn check_driver_name(name: &str) -> anyhow::Result<()> {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    anyhow::ensure!(
        name.len() <= 63
            && name.starts_with(alphanumeric)
            && name.ends_with(alphanumeric)
            && name.chars().all(|c| alphanumeric(c) || "-.".contains(c)),
        "--driver-name {name:?} must be at most 63 letters, digits, dashes and dots, with a letter or digit at each end"
    );
    Ok(())
}
