//! `unmoor agent`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: unmoor_agent::Config,
    #[command(flatten)]
    connection: unmoor_cluster::Connection,
    #[command(flatten)]
    telemetry: unmoor_telemetry::Args,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(async {
        let telemetry = args.telemetry.start().await?;
        unmoor_agent::run(args.config, args.connection.connect().await?, telemetry).await?;
        Ok(ExitCode::SUCCESS)
    })
}
