//! Cinder behind the `Disks` trait.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::account::Account;
use super::api::{Api, Request, Service};
use super::volumes::{Record, gave_up, listing, look_up_many};
use super::{VENDOR_DRIVER, ZONE_KEY};
use crate::shared::{Batcher, Params, wait_until};
use crate::{
    Access, Capabilities, Disks, Error, ErrorKind, GIB, Map, NewVolume, Page, PageRequest, Result,
    SizeRange, Snapshots, Volume,
};

pub const PATIENCE: Duration = Duration::from_secs(300);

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
                    Some(now) if now.status != "deleting" => {
                        Err(error.with_kind(ErrorKind::Precondition))
                    }
                    // An earlier request, whose reply was lost.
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

    fn snapshotter(&self) -> Result<&dyn Snapshots> {
        Ok(self)
    }
}
