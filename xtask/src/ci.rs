//! `cargo xtask ci`: everything that a change must pass.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub fn run(shell: &Shell) -> Result<()> {
    lab_tools::require_root("`cargo xtask ci`, which mounts disk images,")?;
    lab_tools::system_programs(&[("mkfs.ext4", "e2fsprogs"), ("mkfs.xfs", "xfsprogs")])?;
    // No default may lead a test to a real cluster or a metadata service.
    shell.set_var("AWS_EC2_METADATA_DISABLED", "true");
    shell.set_var("KUBECONFIG", "/dev/null");

    crate::lint::run(shell)?;
    cmd!(shell, "cargo test --locked --workspace --no-fail-fast").run()?;
    let scenarios = crate::lab::command(shell, &["ci-scenarios".to_owned()])?.status()?;
    ensure!(scenarios.success(), "the scenarios failed");
    Ok(())
}
