//! `unmoor attest`.

use std::io::Write;
use std::process::ExitCode;

use unmoor_cluster::Connection;
use unmoor_guard::control::attest;
use unmoor_model::text::printable;

#[derive(clap::Args)]
#[command(after_help = "If the machine is in fact running, its disks get two writers.")]
pub struct Args {
    /// The waiting Fence, as `kubectl get fences` names it
    fence: String,
    /// The machine that you have made sure is off, and will stay off
    #[arg(long, value_name = "ID")]
    machine: String,
    /// How you know. It is kept in the Fence, with your name
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(async {
        let cluster = args.connection.connect().await?;
        let word = attest(&cluster, &args.fence, &args.machine, &args.reason).await?;
        let report = format!(
            "Recorded in Fence {}: {} attests that machine {} is off.\n\
             This holds for ten minutes, and only while the node's Lease stays silent.",
            args.fence, word.by, word.machine
        );
        writeln!(std::io::stdout(), "{}", printable(&report))?;
        Ok(ExitCode::SUCCESS)
    })
}
