//! `unmoor release`.

use std::io::Write;
use std::process::ExitCode;

use unmoor_cluster::Connection;
use unmoor_guard::Management;
use unmoor_guard::control::{Leftover, Released, Scope, release};
use unmoor_model::text::printable;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true))]
pub struct Args {
    /// The nodes to let go of
    #[arg(value_name = "NODE", group = "scope")]
    nodes: Vec<String>,
    /// Let go of everything, and stand the guard down until `unmoor pause --end`
    #[arg(long, group = "scope")]
    all: bool,
    /// The guard's namespace [default: wherever it is found]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    management: Management,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let scope = if args.all { Scope::All } else { Scope::Nodes(&args.nodes) };
    let released = super::block_on(async {
        let cluster = args.connection.connect().await?;
        release(&cluster, args.namespace.as_deref(), &args.management, scope).await
    })?;
    writeln!(std::io::stdout(), "{}", printable(&report(&released, args.all).join("\n")))?;
    Ok(if released.leftovers.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(1) })
}

fn report(released: &Released, all: bool) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(released.fences.iter().map(|name| format!("Released Fence {name}.")));
    lines.extend(
        released.untainted_nodes.iter().map(|name| format!("Took the taints off node {name}.")),
    );
    lines.extend(
        released.unhooked_machines.iter().map(|name| format!("Took the hook off Machine {name}.")),
    );
    for Leftover { fence, machine, held } in &released.leftovers {
        let state = if *held { "held off" } else { "stopped" };
        lines.push(format!(
            "Machine {machine} is still {state} by unmoor, and only a guard can reach the provider. \
             Run one, or start the machine yourself and delete Fence {fence}."
        ));
    }
    if released.leftovers.is_empty() {
        lines.push("No taint, hold or hook of unmoor's is left.".to_owned());
    }
    if all {
        lines.push("The guard does nothing more until `unmoor pause --end`.".to_owned());
    }
    lines
}
