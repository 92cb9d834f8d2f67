//! Where the programs that a lab runs come from.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// The folder with etcd, the control plane, kubectl and the kubelet. Installs them the first time.
pub fn kubernetes() -> Result<PathBuf> {
    let packages = [
        "etcd=3.4.16",
        "kubernetes-server=1.34.3",
        "kubernetes-node=1.34.3",
        "kubernetes-client=1.34.3",
    ];
    lab_tools::conda("kubernetes", &packages)
}

pub fn filesystems() -> Result<()> {
    lab_tools::system_programs(&[("mkfs.ext4", "e2fsprogs"), ("mkfs.xfs", "xfsprogs")])
}

/// The product under test: `$UNMOOR_BIN`, or the `unmoor` built with this program.
pub fn unmoor() -> Result<PathBuf> {
    let path =
        std::env::var_os("UNMOOR_BIN").map_or_else(|| sibling("unmoor"), |p| Ok(p.into()))?;
    path.canonicalize().with_context(|| format!("no unmoor binary at {}", path.display()))
}

/// Another of the workspace's binaries.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(own_binary()?.with_file_name(name))
}

/// Where this program was when it started, even if a build has replaced it since.
pub fn own_binary() -> Result<PathBuf> {
    let path = std::env::current_exe()?.display().to_string();
    Ok(path.trim_end_matches(" (deleted)").into())
}

/// An upstream program from the folder `$UNMOOR_PEERS`, if it is there.
pub fn peer(name: &str) -> Option<PathBuf> {
    PathBuf::from(std::env::var_os("UNMOOR_PEERS")?).join(name).canonicalize().ok()
}
