//! Builds the product and the lab, and hands a command to the lab.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use lab_tools::{cargo, show, target_dir};

/// No default may lead a test to a real cluster or a metadata service.
pub const NO_DEFAULTS: [(&str, &str); 2] =
    [("AWS_EC2_METADATA_DISABLED", "true"), ("KUBECONFIG", "/dev/null")];

/// Becomes the lab, so that Ctrl-C and the exit status are its own.
pub fn hand_over(args: &[String]) -> Result<ExitCode> {
    Err(command(args)?.exec()).context("starting the lab")
}

pub fn command(args: &[String]) -> Result<Command> {
    lab_tools::require_root("the lab")?;
    // The whole workspace, as the tests build it: a narrower choice would resolve other features
    // and build the dependencies again.
    show(&mut cargo("build --workspace --bins"))?;
    let product = match std::env::var_os("UNMOOR_BIN") {
        Some(named) => std::fs::canonicalize(&named)
            .with_context(|| format!("UNMOOR_BIN names {}", named.display()))?,
        // Under emulation an unoptimised driver misses the kubelet's deadlines.
        None if args[0] == "bench" || args.iter().any(|arg| arg == "--vm") => {
            show(&mut cargo("build --release --package unmoor"))?;
            target_dir().join("release/unmoor")
        }
        None => target_dir().join("debug/unmoor"),
    };
    let mut lab = Command::new(target_dir().join("debug/lab"));
    lab.args(args).env("UNMOOR_BIN", product).envs(NO_DEFAULTS);
    Ok(lab)
}
