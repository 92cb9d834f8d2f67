//! The kernel records an error in a mounted filesystem. The volume's health shows it, and the next
//! stage checks the filesystem.

use anyhow::{Result, ensure};
use lab_rig::{Config, Verdict, eventually, secs};
use unmoor_proto::csi::VolumeCapability;
use unmoor_proto::csi::volume_capability::access_mode::Mode;

use super::site::{GIB, Site};
use super::storage::{Order, Origin, Storage};
use crate::table::Run;

const ROWS: std::ops::RangeInclusive<u64> = 1..=1000;

pub async fn run(run: Run) -> Result<Verdict> {
    Site::run(&run, Config { nodes: 1, ..run.config() }, async |site| {
        let (storage, host): (&dyn Storage, _) = (site, &site.hosts[0]);
        let capability = &VolumeCapability::filesystem(Mode::SingleNodeWriter, "ext4", &[]);
        let order =
            Order { name: "one", bytes: GIB, capability, origin: Origin::Blank, parameters: &[] };
        let volume = storage.provide(order, host).await?;
        volume.mount(false).await?;
        site.write_rows(&volume, ROWS).await?;
        let unwell = async || {
            Ok(volume.stats().await?.volume_condition.is_some_and(|condition| condition.abnormal))
        };
        ensure!(!unwell().await?, "a new volume is unwell");

        host.sh(&format!(
            "device=$(grep -F ' {} ' /proc/mounts | cut -d' ' -f1)
             echo test > /sys/fs/ext4/${{device#/dev/}}/trigger_fs_error; sync",
            volume.staging()
        ))
        .await?;
        eventually("the volume's health to show the error", secs(60), unwell).await?;
        volume.unmount().await?;
        volume.mount(false).await?;
        ensure!(!unwell().await?, "the filesystem was mounted without a check");
        site.expect_rows(&volume, ROWS, "after its error and the check").await?;

        storage.discard(volume).await?;
        site.look_for_leaks().await
    })
    .await
}
