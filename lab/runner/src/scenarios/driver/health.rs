//! A mounted volume comes to harm. Its health shows it, and the next stage recovers.

use anyhow::{Result, ensure};
use lab_rig::{Config, Verdict, eventually, secs};
use unmoor_proto::csi::VolumeCapability;
use unmoor_proto::csi::volume_capability::access_mode::Mode;

use super::site::{Attached, GIB, Site};
use super::storage::{Order, Origin, Storage};
use crate::table::Run;

const ROWS: std::ops::RangeInclusive<u64> = 1..=1000;

pub async fn run(run: Run) -> Result<Verdict> {
    Site::run(&run, Config { nodes: 1, ..run.config() }, async |site| {
        let storage: &dyn Storage = site;
        for name in ["ext4", "xfs"] {
            let capability = &VolumeCapability::filesystem(Mode::SingleNodeWriter, name, &[]);
            let order =
                Order { name, bytes: GIB, capability, origin: Origin::Blank, parameters: &[] };
            let mut volume = storage.provide(order, &site.hosts[0]).await?;
            volume.mount(false).await?;
            site.write_rows(&volume, ROWS).await?;
            ensure!(!is_unwell(&volume).await?, "a new volume is unwell");
            if name == "ext4" {
                record_an_error(&volume).await?;
                recovers(site, &volume, "after its error and the check").await?;
            }
            detach_while_staged(storage, &mut volume).await?;
            recovers(site, &volume, "after it was detached while staged").await?;
            storage.discard(volume).await?;
        }
        site.look_for_leaks().await
    })
    .await
}

async fn record_an_error(volume: &Attached<'_>) -> Result<()> {
    let script = format!(
        "device=$(grep -F ' {} ' /proc/mounts | cut -d' ' -f1)
         echo test > /sys/fs/ext4/${{device#/dev/}}/trigger_fs_error; sync",
        volume.staging()
    );
    volume.host.sh(&script).await?;
    eventually("the health to show the error", secs(60), async || is_unwell(volume).await).await?;
    volume.unmount().await
}

/// As when a kubelet has forgotten to unstage.
async fn detach_while_staged(storage: &dyn Storage, volume: &mut Attached<'_>) -> Result<()> {
    storage.detach(volume).await?;
    // XFS shuts down only at its next write.
    volume.host.sh(&format!("touch {0}/late && sync -f {0} || true", volume.target())).await?;
    eventually("the health to show the loss", secs(60), async || is_unwell(volume).await).await?;
    volume.host.client().node_unpublish_volume(volume.unpublish_request()).await?;
    storage.attach(volume).await
}

async fn recovers(site: &Site<'_>, volume: &Attached<'_>, when: &str) -> Result<()> {
    volume.mount(false).await?;
    ensure!(!is_unwell(volume).await?, "{} is still unwell {when}", volume.name);
    site.expect_rows(volume, ROWS, when).await
}

async fn is_unwell(volume: &Attached<'_>) -> Result<bool> {
    Ok(volume.stats().await?.volume_condition.is_some_and(|condition| condition.abnormal))
}
