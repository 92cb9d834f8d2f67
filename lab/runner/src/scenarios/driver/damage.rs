//! What only a guest may be put through: a power cut during mkfs, a filesystem that is damaged while it is mounted,
//! and a disk that stops answering.

use anyhow::{Context, Result, bail, ensure};
use lab_rig::{Config, Lab, Node, Verdict, eventually, secs, until};
use tonic::{Code, Request};
use unmoor_proto::csi::VolumeCapability;
use unmoor_proto::csi::volume_capability::access_mode::Mode;

use super::site::{Attached, GIB, Site};
use super::storage::{Order, Origin, Storage};
use crate::table::Run;

const ROWS: std::ops::RangeInclusive<u64> = 1..=1000;

pub async fn run(run: Run) -> Result<Verdict> {
    Site::run(&run, Config { nodes: 1, ..run.config() }, async |site| {
        let (storage, host): (&dyn Storage, _) = (site, &site.hosts[0]);
        let (lab, node) = site.lab.zip(host.node.as_deref()).context("this needs a lab")?;
        let capability = &VolumeCapability::filesystem(Mode::SingleNodeWriter, "ext4", &[]);
        let provide = |name| {
            storage.provide(
                Order { name, bytes: GIB, capability, origin: Origin::Blank, parameters: &[] },
                host,
            )
        };
        let (one, other) = (provide("one").await?, provide("other").await?);

        cut_power_during_mkfs(lab, node, &one).await?;
        site.write_rows(&one, ROWS).await?;
        grow_while_mounted(site, &one).await?;
        hang(site, lab, node, &one, &other).await?;
        damage(site, &one).await?;

        storage.discard(one).await?;
        storage.discard(other).await?;
        site.look_for_leaks().await
    })
    .await
}

async fn cut_power_during_mkfs(lab: &Lab, node: &Node, volume: &Attached<'_>) -> Result<()> {
    // This mkfs leaves what a power cut may: tables on the disk, and no first superblock. Then it never ends.
    let script = "#!/bin/sh\nfor device; do :; done\nPATH=/usr/sbin:/sbin:/usr/bin:/bin\nmkfs.ext4 \"$@\"\n\
                  dd if=/dev/zero of=$device bs=4096 count=1 conv=fsync\ntouch /var/lib/lab/half-made\nsleep 1000\n";
    node.write_file("/var/lib/lab/bin/mkfs.ext4", script).await?;
    node.sh("chmod +x /var/lib/lab/bin/mkfs.ext4").await?;
    node.start(
        "driver",
        lab.node_driver(node).env("PATH", "/var/lib/lab/bin:/usr/sbin:/sbin:/usr/bin:/bin"),
    )
    .await?;
    let half_made = async || Ok(node.sh("test -e /var/lib/lab/half-made").await.is_ok());
    tokio::select! {
        staged = mount_when_up(lab, volume) => bail!("staging ended before mkfs did: {staged:?}"),
        reached = eventually("mkfs to be under way", lab.config.patience, half_made) => reached?,
    }
    lab.power_off(&node.name).await?;
    lab.power_on(&node.name).await?;
    node.start("driver", lab.node_driver(node)).await?;
    mount_when_up(lab, volume).await?;
    ensure!(node.log("driver").contains(r#""resumed":true"#), "the format was not resumed");
    lab.note("a format that a power cut broke off was finished");
    Ok(())
}

/// Mounts the volume as soon as a driver that was restarted answers.
async fn mount_when_up(lab: &Lab, volume: &Attached<'_>) -> Result<()> {
    let answers = || async {
        let asked = async {
            volume.host.client().node_get_info(unmoor_proto::csi::NodeGetInfoRequest {}).await
        };
        Ok(tokio::time::timeout(secs(20), asked).await.ok().and_then(Result::ok))
    };
    until("the driver to answer", lab.config.patience, answers).await?;
    volume.mount(false).await
}

async fn grow_while_mounted(site: &Site<'_>, volume: &Attached<'_>) -> Result<()> {
    site.grow(volume, 2 * GIB).await?;
    volume.expand(2 * GIB).await?;
    ensure!(
        volume.stats().await?.usage.first().is_some_and(|usage| usage.total > GIB),
        "ext4 did not grow"
    );
    site.expect_rows(volume, ROWS, "after growing while mounted").await
}

async fn hang(
    site: &Site<'_>,
    lab: &Lab,
    node: &Node,
    hung: &Attached<'_>,
    well: &Attached<'_>,
) -> Result<()> {
    let record = lab
        .cloud
        .volumes()
        .await?
        .into_iter()
        .find(|record| record.handle == hung.volume.volume_id);
    let disk = record.context("the platform has lost a volume")?.disk;
    hung.unmount().await?;
    node.set_disk_hung(&disk, true).await?;
    for code in [Code::DeadlineExceeded, Code::Aborted] {
        let mut request = Request::new(hung.stage_request());
        request.set_timeout(secs(5));
        let answer = hung.host.client().node_stage_volume(request).await;
        // On a slow guest the caller's own timer may be first.
        ensure!(
            answer.as_ref().is_err_and(|status| [code, Code::Cancelled].contains(&status.code())),
            "a hung disk gave {answer:?}"
        );
    }
    well.mount(false).await?;
    site.write_rows(well, ROWS).await?;
    node.set_disk_hung(&disk, false).await?;
    hung.mount(false).await?;
    site.expect_rows(hung, ROWS, "after its disk hung, which held up no other volume").await
}

async fn damage(site: &Site<'_>, volume: &Attached<'_>) -> Result<()> {
    let (host, staging) = (volume.host, volume.staging());
    let device = host.sh(&format!("grep -F ' {staging} ' /proc/mounts | cut -d' ' -f1")).await?;
    let (device, name) = (device.trim(), device.trim().trim_start_matches("/dev/"));
    host.sh(&format!("echo test > /sys/fs/ext4/{name}/trigger_fs_error; sync")).await?;
    let unwell = async || {
        Ok(volume.stats().await?.volume_condition.is_some_and(|condition| condition.abnormal))
    };
    eventually("the volume's health to show the error", secs(60), unwell).await?;
    volume.unmount().await?;
    volume.mount(false).await?;
    ensure!(!unwell().await?, "the filesystem was mounted without a check");
    site.expect_rows(volume, ROWS, "after the kernel recorded an error and it was checked").await?;

    volume.unmount().await?;
    host.sh(&format!("printf 'clri <2>\\nssv state 3\\n' | debugfs -w -f - {device}")).await?;
    let refusal = host.client().node_stage_volume(volume.stage_request()).await;
    ensure!(
        refusal
            .as_ref()
            .is_err_and(|status| status.message().contains("cannot be repaired safely")),
        "{refusal:?}"
    );
    site.note("a filesystem without its root folder was refused");
    Ok(())
}
