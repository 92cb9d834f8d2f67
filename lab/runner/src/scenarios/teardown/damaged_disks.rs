//! Our driver and disks that are half formatted or damaged. The damage is done to a detached disk's
//! file, and only a guest ever mounts it.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab_rig::api::EVENTS;
use lab_rig::{Json, Lab, Node, Program, Verdict, Workload, eventually, until};

use super::stage::{self, NODE, bare};
use crate::table::Run;

const TOOLS: &str = "/var/lib/lab/bin";
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
/// Until the next boot, the first mkfs runs to its end and does not return, and the second waits for
/// the word to start and then writes past the page cache.
const HELD_MKFS: &str = r#"#!/bin/sh
PATH=${PATH#*:}
[ -d /run/held ] || exec mkfs.ext4 "$@"
if mkdir /run/held/first 2>/dev/null; then
    mkfs.ext4 "$@" && touch /run/held/finished
else
    touch /run/held/waiting
    until [ -e /run/held/go ]; do sleep 1; done
    mkfs.ext4 -D "$@"
fi
exec sleep 9999
"#;

/// The power fails with one mkfs part of the way and another just finished, while a third disk holds
/// data behind a wiped superblock.
pub async fn power_cut(run: Run) -> Result<Verdict> {
    Lab::run(stage::one_node(&run)?, async |lab| {
        let node = lab.node(NODE)?;
        node.write_file(format!("{TOOLS}/mkfs.ext4"), HELD_MKFS).await?;
        node.sh(&format!("chmod +x {TOOLS}/mkfs.ext4")).await?;
        node.start("driver", lab.node_driver(&node).env("PATH", format!("{TOOLS}:{PATH}"))).await?;
        let used = Detached::after_writing(lab, "used").await?;
        File::options().write(true).open(&used.file)?.write_all_at(&[0; 4096], 0)?;
        let wiped = copy(&used.file, "wiped").await?;

        node.sh("mkdir /run/held").await?;
        let (old, finished) = (
            lab.create_workload(bare("used")).await?,
            lab.create_workload(bare("finished")).await?,
        );
        await_file(lab, &node, "/run/held/finished").await?;
        let halfway = lab.create_workload(bare("halfway")).await?;
        await_file(lab, &node, "/run/held/waiting").await?;
        await_refusal(lab, &old, "neither formatted nor mounted").await?;
        let file = lab.disk_file(&halfway.disk().await?);
        node.sh("sync -f /var/lib/kubelet").await?;
        freeze_at_first_write(lab, &node, &file).await?;
        let cut = lab.power_off(NODE).await?;
        ensure!(!has_superblock(&file)?, "mkfs had finished before the power was cut");
        ensure!(has_superblock(&lab.disk_file(&finished.disk().await?))?, "mkfs made nothing");
        lab.note("the power failed during one mkfs and just after another");

        let refusals = || node.log("driver").matches("neither formatted nor mounted").count();
        let before = refusals();
        lab.power_on(NODE).await?;
        tokio::try_join!(halfway.writes_anew(cut), finished.writes_anew(cut))?;
        let refused = async || Ok(refusals() > before);
        eventually("the used disk to be refused again", lab.config.patience, refused).await?;
        Program::new("cmp")
            .args([used.file.display(), wiped.display()])
            .output()
            .await?
            .success()?;
        lab.note("both formats were finished, and the used disk is unchanged");
        used.restore(lab, &old).await
    })
    .await
}

/// Two filesystems record errors: one that `e2fsck -p` can mend, and one that needs a person.
pub async fn errors(run: Run) -> Result<Verdict> {
    Lab::run(stage::one_node(&run)?, async |lab| {
        let node = lab.node(NODE)?;
        let (mild, grave) = tokio::try_join!(
            Detached::after_writing(lab, "mild"),
            Detached::after_writing(lab, "grave")
        )?;
        debugfs(&mild.file, &["set_inode_field <12> links_count 3", "set_super_value state 3"])
            .await?;
        debugfs(&grave.file, &["clri <2>", "set_super_value state 3"]).await?;
        ensure!(!is_clean(&mild.file).await?, "the damage did not take");

        let refused = lab.create_workload(bare("grave")).await?;
        let mended = lab.run_workload(bare("mild")).await?;
        await_refusal(lab, &refused, "cannot be repaired safely").await?;
        let staged = node.mounts().await?.iter().filter(|it| it.ends_with("/globalmount")).count();
        ensure!(staged == 1, "the filesystem that was refused is mounted");
        let retired = async {
            mended.retire().await?;
            ensure!(is_clean(&mild.file).await?, "the filesystem was mounted without its repair");
            lab.note("the mild damage was repaired before the mount");
            Ok(())
        };
        tokio::try_join!(retired, grave.restore(lab, &refused)).map(drop)
    })
    .await
}

/// A disk that holds acknowledged rows, and a snapshot of it.
struct Detached {
    file: PathBuf,
    snapshot: PathBuf,
}

impl Detached {
    async fn after_writing(lab: &Lab, name: &str) -> Result<Self> {
        let workload = lab.run_workload(bare(name)).await?;
        workload.retire().await?;
        let file = lab.disk_file(&workload.disk().await?);
        Ok(Self { snapshot: copy(&file, "snapshot").await?, file })
    }

    /// What the refusal tells an operator to do. A new pod then finds the rows.
    async fn restore(&self, lab: &Lab, refused: &Workload<'_>) -> Result<()> {
        refused.retire().await?;
        std::fs::rename(&self.snapshot, &self.file)?;
        lab.run_workload(refused.spec.clone()).await.map(drop)
    }
}

async fn copy(file: &Path, extension: &str) -> Result<PathBuf> {
    let copy = file.with_extension(extension);
    let program = Program::new("cp").arg("--sparse=always").args([file.display(), copy.display()]);
    program.output().await?.success()?;
    Ok(copy)
}

async fn debugfs(file: &Path, requests: &[&str]) -> Result<()> {
    for request in requests {
        Program::new("debugfs")
            .args(["-w", "-R", request])
            .arg(file.display())
            .output()
            .await?
            .success()?;
    }
    Ok(())
}

async fn is_clean(file: &Path) -> Result<bool> {
    Ok(Program::new("e2fsck").arg("-fn").arg(file.display()).output().await?.code == Some(0))
}

fn has_superblock(file: &Path) -> Result<bool> {
    let mut magic = [0; 2];
    File::open(file)?.read_exact_at(&mut magic, 1080)?;
    Ok(magic == [0x53, 0xef])
}

async fn await_file(lab: &Lab, node: &Node, path: &str) -> Result<()> {
    let exists = async || Ok(node.sh(&format!("test -e {path}")).await.is_ok());
    eventually(path, lab.config.patience, exists).await
}

async fn freeze_at_first_write(lab: &Lab, node: &Node, file: &Path) -> Result<()> {
    let (blocks, start) = (file.metadata()?.blocks(), Instant::now());
    let watch = async {
        while file.metadata()?.blocks() == blocks {
            ensure!(start.elapsed() < lab.config.patience, "mkfs wrote nothing");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        node.freeze().await
    };
    tokio::select! {
        frozen = watch => frozen,
        Err(error) = node.sh("touch /run/held/go") => Err(error),
    }
}

async fn await_refusal(lab: &Lab, workload: &Workload<'_>, words: &str) -> Result<()> {
    let name = &workload.spec.name;
    let path = format!("{EVENTS}?fieldSelector=reason=FailedMount,involvedObject.name={name}");
    let what = format!("the driver to refuse {name}");
    let event = until(&what, lab.config.patience, || async {
        Ok(lab.api.list(&path).await?.into_iter().find(|it| it.text("/message").contains(words)))
    });
    lab.note(format!("the pod's Event says: {}", event.await?.text("/message")));
    Ok(())
}
