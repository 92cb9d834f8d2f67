//! `cargo xtask ci`: everything that a change must pass.

use anyhow::Result;
use lab_tools::{cargo, show};
use xshell::Shell;

pub fn run(shell: &Shell) -> Result<()> {
    lab_tools::require_root("`cargo xtask ci`, which mounts disk images,")?;
    lab_tools::system_programs(&[("mkfs.ext4", "e2fsprogs"), ("mkfs.xfs", "xfsprogs")])?;
    crate::lint::run(shell)?;
    show(cargo("test --locked --workspace --no-fail-fast").envs(crate::lab::NO_DEFAULTS))?;
    show(&mut crate::lab::command(&["ci-scenarios".to_owned()])?)
}
