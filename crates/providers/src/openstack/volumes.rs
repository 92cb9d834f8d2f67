//! Cinder's volumes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::{Api, Request, Service, is_id};
use super::config::Account;
use super::{VENDOR_DRIVER, ZONE_KEY};
use crate::shared::{Batcher, Params, wait_until};
use crate::{
    Access, Capabilities, Disks, Error, ErrorKind, GIB, Map, NewSnapshot, NewVolume, Page,
    PageRequest, Result, SizeRange, Snapshot, SnapshotFilter, Source, Volume,
};

pub const PATIENCE: Duration = Duration::from_secs(300);
/// The vendor's mark on its volumes, which we keep.
pub const CLUSTER_KEY: &str = "cinder.csi.openstack.org/cluster";
/// Cinder cannot list by id. From this many look-ups at once, listing everything is cheaper.
const WORTH_A_LISTING: usize = 20;

#[derive(Clone, Deserialize)]
pub struct Record {
    pub id: String,
    pub name: Option<String>,
    pub status: String,
    pub size: u64,
    pub availability_zone: Option<String>,
    pub volume_type: Option<String>,
    pub snapshot_id: Option<String>,
    pub source_volid: Option<String>,
    #[serde(default)]
    pub multiattach: bool,
    #[serde(default)]
    attachments: Vec<Attachment>,
    #[serde(default)]
    metadata: BTreeMap<String, Value>,
}

#[derive(Clone, Deserialize)]
pub struct Attachment {
    pub attachment_id: String,
    server_id: Option<String>,
    pub device: Option<String>,
}

impl Record {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.attachments.iter().filter_map(|attachment| attachment.server_id.as_deref())
    }

    pub fn attachment_to(&self, server: &str) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.server_id.as_deref() == Some(server))
    }

    pub fn is_broken(&self) -> bool {
        self.status.starts_with("error")
    }

    pub fn is_changing(&self) -> bool {
        !(self.is_broken() || ["available", "in-use"].contains(&self.status.as_str()))
    }

    /// Made by us, by the vendor's driver or by the in-tree plugin.
    pub fn is_for_kubernetes(&self) -> bool {
        let marks =
            [CLUSTER_KEY, "csi.storage.k8s.io/pv/name", "kubernetes.io/created-for/pv/name"];
        marks.iter().any(|mark| self.metadata.contains_key(*mark))
    }

    pub fn source(&self) -> Option<Source> {
        let snapshot = self.snapshot_id.clone().map(Source::Snapshot);
        snapshot.or_else(|| self.source_volid.clone().map(Source::Volume))
    }
}

pub async fn look_up(api: &Api, id: &str) -> Result<Option<Record>> {
    if !is_id(id) {
        return Ok(None);
    }
    api.find(&Service::Cinder.get("GetVolume", format!("volumes/{id}")), "volume").await
}

pub fn listing() -> Request {
    Service::Cinder.get("ListVolumes", "volumes/detail")
}

async fn look_up_many(api: Arc<Api>, ids: Vec<String>) -> Result<HashMap<String, Record>> {
    let mut found = HashMap::new();
    if ids.len() >= WORTH_A_LISTING {
        let all: Vec<Record> = api.all(listing(), "volumes").await?;
        found.extend(all.into_iter().map(|volume| (volume.id.clone(), volume)));
    }
    // Only a direct question shows that a volume is gone.
    let rest: Vec<_> = ids.into_iter().filter(|id| !found.contains_key(id)).collect();
    let answers = futures::future::try_join_all(rest.iter().map(|id| look_up(&api, id))).await?;
    found.extend(rest.into_iter().zip(answers).filter_map(|(id, volume)| Some((id, volume?))));
    Ok(found)
}

#[derive(Clone, Copy)]
pub struct Options {
    pub topology: bool,
    pub ignore_volume_zone: bool,
    pub microversions: bool,
    /// We serve under the vendor's name, and so serve classes that were written for it.
    pub as_vendor: bool,
}

pub struct Cinder {
    pub api: Arc<Api>,
    pub options: Options,
    /// By the name that a call's CSI secret `cloud` gives.
    pub others: BTreeMap<String, Arc<Cinder>>,
    volumes: Batcher<Record>,
}

impl Cinder {
    pub fn new(account: Account, options: Options) -> Result<Self> {
        let api = Arc::new(Api::new(account)?);
        let for_batches = api.clone();
        let volumes = Batcher::new(move |ids| look_up_many(for_batches.clone(), ids));
        Ok(Self { api, options, others: BTreeMap::new(), volumes })
    }

    pub async fn volume(&self, id: &str) -> Result<Option<Record>> {
        self.volumes.get(id).await
    }

    pub async fn existing(&self, id: &str) -> Result<Record> {
        self.volume(id)
            .await?
            .ok_or_else(|| Error::not_found(format!("volume {id:?} does not exist")))
    }

    pub async fn settled(&self, id: &str) -> Result<Record> {
        let probe =
            || async { Ok(Some(self.existing(id).await?).filter(|now| !now.is_changing())) };
        wait_until(format!("Cinder to finish with volume {id}"), PATIENCE, probe).await
    }

    pub fn describe(&self, volume: Record) -> Volume {
        let zoned = self.options.topology && !self.options.ignore_volume_zone;
        let zone = volume.availability_zone.clone().filter(|_| zoned);
        let source = volume.source();
        // Tells the vendor's node plugin to grow a copied filesystem, should it take the volume back.
        let resize = (format!("{VENDOR_DRIVER}/resizeRequired"), "true".to_owned());
        Volume {
            bytes: volume.size * GIB,
            context: source.is_some().then_some(resize).into_iter().collect(),
            topology: zone
                .map(|zone| Map::from([(ZONE_KEY.to_owned(), zone)]))
                .into_iter()
                .collect(),
            source,
            attached_to: volume.servers().map(str::to_owned).collect(),
            problem: volume
                .is_broken()
                .then(|| format!("its status in Cinder is {}", volume.status)),
            id: volume.id,
        }
    }

    /// One page of a listing, with Cinder's marker as the token.
    pub async fn page<T: DeserializeOwned>(
        &self,
        mut request: Request,
        key: &str,
        page: &PageRequest,
    ) -> Result<Page<T>> {
        if let Some(token) = &page.token {
            request = request.query("marker", token);
        }
        let found = match page.max {
            0 => self.api.all(request, key).await.map(|items| (items, None)),
            max => self.api.page(&request.query("limit", max.min(1000)), key).await,
        };
        match found {
            Ok((items, next)) => Ok(Page { items, next }),
            Err(error) if page.token.is_some() && ["400", "404"].contains(&error.code.as_str()) => {
                Err(error.with_kind(ErrorKind::Busy).context("the paging token is not valid"))
            }
            Err(error) => Err(error),
        }
    }

    /// Sends `action` unless `done` holds, and waits until it does. Cinder reports a failure only by
    /// returning the volume to rest unchanged.
    async fn change(
        &self,
        id: &str,
        action: &Request,
        done: impl Fn(&Record) -> bool,
    ) -> Result<Record> {
        let accepted = AtomicBool::new(false);
        let step = || async {
            let volume = self.existing(id).await?;
            if volume.is_changing() {
                Ok(None)
            } else if done(&volume) {
                Ok(Some(volume))
            } else if accepted.load(Ordering::Relaxed) || volume.is_broken() {
                Err(gave_up(&volume))
            } else {
                self.api.send(action).await?;
                accepted.store(true, Ordering::Relaxed);
                Ok(None)
            }
        };
        wait_until(format!("Cinder to change volume {id}"), PATIENCE, step).await
    }

    /// A volume shows its type's name, which a class may have given by id.
    pub async fn type_name(&self, written: &str) -> Result<String> {
        let types: Vec<Value> =
            self.api.all(Service::Cinder.get("ListTypes", "types"), "volume_types").await?;
        let found = types.iter().find(|kind| kind["name"] == written || kind["id"] == written);
        found.and_then(|kind| kind["name"].as_str()).map(str::to_owned).ok_or_else(|| {
            let names: Vec<_> = types.iter().filter_map(|kind| kind["name"].as_str()).collect();
            Error::invalid(format!("parameter type is {written:?}, and must be one of {names:?}"))
        })
    }
}

pub fn gave_up(volume: &Record) -> Error {
    Error::failed(format!(
        "Cinder gave up on volume {}, whose status is {}; see `openstack volume message list`",
        volume.id, volume.status
    ))
}

#[async_trait]
impl Disks for Cinder {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            snapshots: true,
            clones: true,
            resize: true,
            resize_online: self.options.microversions,
            modify: true,
            multi_attach: true,
            topology: self.options.topology,
        }
    }

    async fn check(&self) -> Result<()> {
        self.api.send(&listing().query("limit", 1)).await.map(drop)
    }

    fn for_secrets(&self, secrets: &Map) -> Result<Option<Arc<dyn Disks>>> {
        let Some(name) = secrets.get("cloud").filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let cloud = self.others.get(name).ok_or_else(|| {
            Error::invalid("the CSI secret's `cloud` names no [Global \"…\"] section of cloud.conf")
        })?;
        Ok(Some(cloud.clone()))
    }

    async fn create(&self, request: &NewVolume) -> Result<Volume> {
        self.create_volume(request).await
    }

    async fn delete(&self, id: &str) -> Result<()> {
        let accepted = AtomicBool::new(false);
        let step = || async {
            let Some(volume) = self.volume(id).await? else { return Ok(Some(())) };
            if let Some(server) = volume.servers().next() {
                return Err(Error::precondition(format!(
                    "volume {id} is attached to server {server}"
                )));
            }
            if volume.is_changing() {
                return Ok(None);
            }
            if accepted.swap(true, Ordering::Relaxed) {
                return Err(gave_up(&volume));
            }
            match self
                .api
                .send(&Service::Cinder.delete("DeleteVolume", format!("volumes/{id}")))
                .await
            {
                Ok(_) => Ok(None),
                Err(error) if error.is(ErrorKind::NotFound) => Ok(Some(())),
                Err(error) if error.code == "400" => match self.volume(id).await? {
                    // An earlier request, whose reply was lost.
                    Some(now) if now.status != "deleting" => {
                        Err(error.with_kind(ErrorKind::Precondition))
                    }
                    _ => Ok(None),
                },
                Err(error) => {
                    accepted.store(false, Ordering::Relaxed);
                    Err(error)
                }
            }
        };
        wait_until(format!("volume {id} to be deleted"), PATIENCE, step).await
    }

    async fn attach(&self, volume: &str, node: &str, access: Access, _: &Map) -> Result<Map> {
        self.attach_to(volume, node, access).await
    }

    async fn detach(&self, volume: &str, node: &str) -> Result<()> {
        self.detach_from(volume, node).await
    }

    async fn get(&self, volume: &str) -> Result<Volume> {
        Ok(self.describe(self.existing(volume).await?))
    }

    async fn list(&self, page: &PageRequest) -> Result<Page<Volume>> {
        let Page { items, next } = self.page(listing(), "volumes", page).await?;
        Ok(Page { items: items.into_iter().map(|volume| self.describe(volume)).collect(), next })
    }

    async fn resize(&self, id: &str, size: SizeRange) -> Result<u64> {
        let volume = self.existing(id).await?;
        let gib = size.grow_from(GIB, volume.size * GIB)? / GIB;
        let body = json!({"os-extend": {"new_size": gib}});
        let mut extend = Service::Cinder.post("ExtendVolume", format!("volumes/{id}/action"), body);
        if volume.size < gib && volume.servers().next().is_some() {
            if !self.options.microversions {
                let why = "with ignore-volume-microversion, an attached volume cannot grow";
                return Err(Error::precondition(why));
            }
            extend = extend.microversion("3.42");
        }
        Ok(self.change(id, &extend, |now| now.size >= gib).await?.size * GIB)
    }

    async fn modify(&self, id: &str, parameters: &Map) -> Result<()> {
        let mut params = Params::new([parameters]);
        let kind = params.take("type");
        params.finish()?;
        let Some(kind) = kind else { return self.existing(id).await.map(drop) };
        let kind = self.type_name(kind).await?;
        let body = json!({"os-retype": {"new_type": kind, "migration_policy": "on-demand"}});
        let retype = Service::Cinder.post("RetypeVolume", format!("volumes/{id}/action"), body);
        self.change(id, &retype, |now| now.volume_type.as_ref() == Some(&kind)).await.map(drop)
    }

    async fn create_snapshot(&self, request: &NewSnapshot) -> Result<Snapshot> {
        self.take_snapshot(request).await
    }

    async fn delete_snapshot(&self, snapshot: &str) -> Result<()> {
        self.remove_snapshot(snapshot).await
    }

    async fn list_snapshots(
        &self,
        filter: &SnapshotFilter,
        page: &PageRequest,
    ) -> Result<Page<Snapshot>> {
        self.snapshots(filter, page).await
    }
}
