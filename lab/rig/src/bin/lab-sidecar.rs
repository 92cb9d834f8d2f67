//! The lab's sidecars as containers, where the chart names upstream's images.

use anyhow::{Context, Result};

/// Takes the sidecar's name, and then upstream's flags, of which it heeds two.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let flag = |name: &str| {
        let value = args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='));
        value.with_context(|| format!("{name} is missing"))
    };
    let (socket, namespace) = (flag("--csi-address")?, flag("--leader-election-namespace")?);
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        ended = lab_rig::sidecar_in_pod(&args[0], socket.as_ref(), namespace) => ended,
        _ = terminate.recv() => Ok(()),
    }
}
