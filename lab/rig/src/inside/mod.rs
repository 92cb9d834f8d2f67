//! The parts of the lab that run on a node. The lab's binary plays each of them.

pub(crate) mod daemon;
pub(crate) mod runtime;
pub(crate) mod vendor;
pub(crate) mod writer;

use std::path::PathBuf;

use anyhow::Result;

use crate::process::Program;

#[derive(clap::Subcommand)]
pub enum Role {
    /// Runs a node's services and the lab's commands
    Daemon {
        /// Where the lab listens
        lab: String,
        /// A light node's folder, from which its private mounts are made
        #[arg(long)]
        light: Option<PathBuf>,
    },
    /// Stands in for the kubelet
    Kubelet { config: PathBuf },
    /// Stands in for the container runtime's listings
    Runtime,
    /// Carries one connection from the lab to a Unix socket
    Relay { lab: String, socket: PathBuf },
    /// Stands in for the node plugin of a platform's own driver
    VendorDriver(vendor::Args),
    /// Appends rows to a volume
    Writer(writer::Args),
}

impl Role {
    pub fn run(self) -> Result<()> {
        let tasks = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        match self {
            Self::Daemon { lab, light } => {
                light.map(|dir| crate::light::mount_views(&dir)).transpose()?;
                daemon::run(&lab)
            }
            Self::Kubelet { config } => tasks()?.block_on(crate::kubelet::run(&config)),
            Self::Runtime => tasks()?.block_on(runtime::serve()),
            Self::Relay { lab, socket } => tasks()?.block_on(crate::relay::run(&lab, &socket)),
            Self::VendorDriver(args) => tasks()?.block_on(vendor::serve(args)),
            Self::Writer(args) => writer::run(&args),
        }
    }
}

/// The command line for a role. The binary must offer [`Role`] as its subcommand `inside`.
pub(crate) fn program(role: &str) -> Result<Program> {
    Ok(Program::new(crate::tools::own_binary()?).args(["inside", role]))
}
