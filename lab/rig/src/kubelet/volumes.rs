//! The volume manager: `volumesInUse`, stage, publish and their reverses.
//!
//! After a restart the pods' folders are the only record of what may be mounted. As in the kubelet, a
//! volume that was staged for no pod at that moment is forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::{Notify, OwnedMutexGuard};
use unmoor_proto::csi;
use unmoor_proto::csi::node_service_capability::rpc::Type;

use super::{Kubelet, log};
use crate::api::{ATTACHMENTS, Json};
use crate::node::KUBELET_ROOT;
use crate::sidecars::{Backoff, Source, call};
use crate::wait::lock;
use crate::{names_in, sha256};

const DATA: &str = "vol_data.json";

/// Whether this run of the kubelet has staged the volume. Holding it excludes other calls.
type Staged = Arc<tokio::sync::Mutex<bool>>;

#[derive(Default)]
pub struct Volumes {
    /// Unique volume names, by pod UID.
    wanted: Mutex<BTreeMap<String, BTreeSet<String>>>,
    reported: Mutex<BTreeSet<String>>,
    staged: Mutex<BTreeMap<String, Staged>>,
    /// Folders that were still mounted when the driver said that it had unpublished them. The
    /// kubelet believes the driver, leaves the folder, and does not call again until it restarts.
    torn_down: Mutex<BTreeSet<PathBuf>>,
    released: Notify,
}

/// A folder with a vol_data.json.
pub struct Recorded {
    pub dir: PathBuf,
    driver: String,
    handle: String,
}

impl Recorded {
    fn below(parent: PathBuf) -> Vec<Self> {
        let read = |dir: PathBuf| {
            let data: Value = serde_json::from_slice(&fs::read(dir.join(DATA)).ok()?).ok()?;
            let [driver, handle] =
                ["/driverName", "/volumeHandle"].map(|f| data.text(f).to_owned());
            Some(Self { dir, driver, handle })
        };
        names_in(&parent).iter().filter_map(|name| read(parent.join(name))).collect()
    }

    pub fn of_pod(uid: &str) -> Vec<Self> {
        Self::below(pod_volumes(uid))
    }

    fn published() -> Vec<Self> {
        names_in(format!("{KUBELET_ROOT}/pods")).iter().flat_map(|uid| Self::of_pod(uid)).collect()
    }

    fn staged() -> Vec<Self> {
        names_in(staging()).iter().flat_map(|driver| Self::below(staging().join(driver))).collect()
    }

    pub fn unique_name(&self) -> String {
        unique_name(&self.driver, &self.handle)
    }

    pub fn is_published(&self) -> bool {
        let table = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        table.contains(&format!(" {}/mount ", self.dir.display()))
    }

    /// Fails, as the kubelet does, while `mount_point` is mounted or holds files.
    fn remove(&self, mount_point: &str) -> Result<()> {
        let mount_point = self.dir.join(mount_point);
        if mount_point.symlink_metadata().is_ok() {
            let removed = fs::remove_dir(&mount_point);
            removed.with_context(|| format!("failed to remove dir [{}]", mount_point.display()))?;
        }
        fs::remove_file(self.dir.join(DATA))?;
        Ok(fs::remove_dir(&self.dir)?)
    }
}

pub fn unique_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}

pub fn pod_volumes(uid: &str) -> PathBuf {
    Path::new(KUBELET_ROOT).join(format!("pods/{uid}/volumes/kubernetes.io~csi"))
}

fn staging() -> PathBuf {
    Path::new(KUBELET_ROOT).join("plugins/kubernetes.io/csi")
}

impl Volumes {
    pub fn want(&self, uid: &str, volume: &Source) {
        let name = unique_name(&volume.driver, &volume.handle);
        lock(&self.wanted).entry(uid.to_owned()).or_default().insert(name);
    }

    pub fn release(&self, uid: &str) {
        lock(&self.wanted).remove(uid);
        self.released.notify_one();
    }

    pub fn tracks(&self, volume: &Recorded) -> bool {
        !lock(&self.torn_down).contains(&volume.dir)
    }

    fn needed(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = lock(&self.wanted).values().flatten().cloned().collect();
        let published = Recorded::published().into_iter().filter(|one| self.tracks(one));
        names.extend(published.map(|one| one.unique_name()));
        names
    }

    /// The staged volumes that this run of the kubelet has had a call for.
    fn known_staged(&self) -> Vec<Recorded> {
        let mut staged = Recorded::staged();
        staged.retain(|one| lock(&self.staged).contains_key(&one.unique_name()));
        staged
    }

    pub fn in_use(&self) -> BTreeSet<String> {
        let mut names = self.needed();
        names.extend(self.known_staged().iter().map(Recorded::unique_name));
        names
    }

    pub fn mark_reported(&self, names: BTreeSet<String>) {
        *lock(&self.reported) = names;
    }

    async fn exclusive(&self, name: String) -> OwnedMutexGuard<bool> {
        let staged = lock(&self.staged).entry(name).or_default().clone();
        staged.lock_owned().await
    }
}

impl Kubelet {
    /// A mount waits until the Node says both that the volume is in use and that it is attached.
    pub(super) fn may_mount(&self, volume: &Source) -> bool {
        let name = unique_name(&volume.driver, &volume.handle);
        lock(&self.volumes.reported).contains(&name)
            && self.cached_node().is_some_and(|node| {
                node.items("/status/volumesAttached").iter().any(|one| one["name"] == name)
            })
    }

    /// Stages and publishes, and gives the path that the container gets.
    pub(super) async fn mount(
        &self,
        uid: &str,
        volume: &Source,
        readonly: bool,
    ) -> Result<PathBuf> {
        let Source { name, driver, handle, .. } = volume;
        let mut staged = self.volumes.exclusive(unique_name(driver, handle)).await;
        let attachment_id =
            format!("csi-{}", sha256(&format!("{handle}{driver}{}", self.config.name)));
        let attachment = self.api.get(&format!("{ATTACHMENTS}/{attachment_id}")).await;
        let attachment = attachment.and_then(|attachment| {
            ensure!(!attachment.is_deleting(), "volume attachment is being deleted");
            ensure!(attachment["status"]["attached"] == true, "volume is not attached");
            Ok(attachment)
        });
        let failed = |step: &str| format!("MountVolume.{step} failed for volume {name:?} ");
        let attachment = attachment.with_context(|| failed("WaitForAttach"))?;
        let publish_context = attachment.strings("/status/attachmentMetadata");
        let plugin = self.plugin(driver).with_context(|| failed("MountDevice"))?;
        let capability = volume.capability(plugin.can(Type::SingleNodeMultiWriter));
        let mut client = plugin.client().await.with_context(|| failed("MountDevice"))?;

        let mut staging_target_path = String::new();
        if plugin.can(Type::StageUnstageVolume) {
            let dir = staging().join(driver).join(sha256(handle));
            staging_target_path = dir.join("globalmount").display().to_string();
            if !*staged {
                fs::create_dir_all(&staging_target_path)?;
                let data = json!({"driverName": driver, "volumeHandle": handle});
                fs::write(dir.join(DATA), format!("{data}\n"))?;
                let request = csi::NodeStageVolumeRequest {
                    volume_id: handle.clone(),
                    publish_context: publish_context.clone(),
                    staging_target_path: staging_target_path.clone(),
                    volume_capability: Some(capability.clone()),
                    volume_context: volume.attributes.clone(),
                };
                call(client.node_stage_volume(request))
                    .await
                    .with_context(|| failed("MountDevice"))?;
                *staged = true;
            }
        }

        let dir = pod_volumes(uid).join(name);
        fs::create_dir_all(&dir)?;
        let data = json!({"attachmentID": attachment_id, "driverName": driver,
            "nodeName": self.config.name, "specVolID": name, "volumeHandle": handle,
            "volumeLifecycleMode": "Persistent"});
        fs::write(dir.join(DATA), format!("{data}\n"))?;
        let request = csi::NodePublishVolumeRequest {
            volume_id: handle.clone(),
            publish_context,
            staging_target_path,
            target_path: dir.join("mount").display().to_string(),
            volume_capability: Some(capability),
            readonly,
            volume_context: volume.attributes.clone(),
        };
        call(client.node_publish_volume(request)).await.with_context(|| failed("SetUp"))?;
        log(format!("published {name} for pod {uid}"));
        Ok(dir.join("mount"))
    }

    pub(super) async fn unpublish(&self, volume: &Recorded) -> Result<()> {
        let _exclusive = self.volumes.exclusive(volume.unique_name()).await;
        let request = csi::NodeUnpublishVolumeRequest {
            volume_id: volume.handle.clone(),
            target_path: volume.dir.join("mount").display().to_string(),
        };
        call(self.plugin(&volume.driver)?.client().await?.node_unpublish_volume(request)).await?;
        if volume.is_published() {
            lock(&self.volumes.torn_down).insert(volume.dir.clone());
            return Ok(());
        }
        volume.remove("mount")
    }

    async fn unstage(&self, volume: &Recorded) -> Result<()> {
        let mut staged = self.volumes.exclusive(volume.unique_name()).await;
        if self.volumes.needed().contains(&volume.unique_name()) {
            return Ok(());
        }
        let name = volume.unique_name();
        let mut others = Recorded::published();
        others.retain(|other| other.unique_name() == name && other.is_published());
        ensure!(
            others.is_empty(),
            "the device mount path {:?} is still mounted by other references {:?}",
            volume.dir.join("globalmount"),
            Vec::from_iter(others.iter().map(|other| other.dir.join("mount")))
        );
        *staged = false;
        let request = csi::NodeUnstageVolumeRequest {
            volume_id: volume.handle.clone(),
            staging_target_path: volume.dir.join("globalmount").display().to_string(),
        };
        call(self.plugin(&volume.driver)?.client().await?.node_unstage_volume(request)).await?;
        log(format!("unstaged {}", volume.handle));
        volume.remove("globalmount")
    }

    pub(super) async fn unstage_unused(self: Arc<Self>) {
        let mut failing = BTreeMap::<String, (Backoff, Instant)>::new();
        loop {
            let _ = tokio::time::timeout(Duration::from_secs(1), self.volumes.released.notified())
                .await;
            let needed = self.volumes.needed();
            for volume in self.volumes.known_staged() {
                let name = volume.unique_name();
                if needed.contains(&name)
                    || failing.get(&name).is_some_and(|f| f.1 > Instant::now())
                {
                    continue;
                }
                let backoff = failing.remove(&name).map(|(backoff, _)| backoff);
                if let Err(error) = self.unstage(&volume).await {
                    log(format!("UnmountDevice failed for volume {name:?} : {error:#}"));
                    let mut backoff = backoff.unwrap_or(Backoff::KUBELET);
                    let due = Instant::now() + backoff.next();
                    failing.insert(name, (backoff, due));
                }
            }
        }
    }
}
