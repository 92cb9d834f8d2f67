//! The CSI controller's calls, on CNS.

use async_trait::async_trait;

use super::cluster::Cluster;
use super::cns::{Record, look_again};
use super::config::Config;
use super::create::{profile, source_of};
use super::devices::{self, DiskPath, plain_uuid};
use super::fleet::{Fleet, Machine};
use super::in_tree::IN_TREE_PATH;
use super::vcenter::VCenter;
use super::xml::{Xml, element, id, text};
use crate::shared::{Params, converge};
use crate::{
    Access, Capabilities, Disks, Error, ErrorKind, MIB, Map, NewVolume, Page, PageRequest, Result,
    SizeRange, Snapshots, Volume,
};

pub struct Storage {
    pub fleet: Fleet,
    pub cluster: Cluster,
    pub cluster_id: String,
    pub distribution: String,
    pub topology: bool,
}

fn context() -> Map {
    Map::from([("type".to_owned(), "vSphere CNS Block Volume".to_owned())])
}

pub fn describe(volume: &Record) -> Volume {
    Volume {
        id: volume.id().to_owned(),
        bytes: volume.bytes(),
        context: context(),
        source: source_of(volume),
        problem: volume.problem(),
        ..Volume::default()
    }
}

fn pairing(name: &'static str, volume: &Record, machine: &Machine) -> Xml {
    element(name, [id("volumeId", volume.id()), machine.object.reference.as_element("vm")])
}

impl Storage {
    pub fn new(config: Config, fleet: Fleet, cluster: Cluster) -> Result<Self> {
        let Config { cluster_id, distribution, topology, .. } = config;
        let cluster_id = cluster_id.filter(|id| id.len() <= 64).ok_or_else(|| {
            Error::invalid(
                "[Global] needs a cluster-id of at most 64 characters. If the vendor's driver ran \
                 without one, it is in the ConfigMap vsphere-csi-cluster-id",
            )
        })?;
        Ok(Self { fleet, cluster, cluster_id, distribution, topology })
    }

    /// `None` only if every vCenter says so.
    pub async fn find_by_id(&self, id: &str) -> Result<Option<(&VCenter, Record)>> {
        let mut absent = Ok(None);
        for vcenter in &self.fleet.0 {
            match vcenter.volume(id).await {
                Ok(Some(volume)) => return Ok(Some((vcenter, volume))),
                Ok(None) => {}
                Err(error) => absent = Err(error),
            }
        }
        absent
    }

    pub async fn find(&self, handle: &str) -> Result<Option<(&VCenter, Record)>> {
        if handle.starts_with("file:") {
            return Err(Error::unsupported(format!("{handle} is a vSAN file share, not a disk")));
        }
        match DiskPath::parse(handle) {
            Some(path) => self.registered(handle, &path).await,
            None if handle.is_empty()
                || !handle.bytes().all(|c| c.is_ascii_hexdigit() || c == b'-') =>
            {
                Ok(None)
            }
            None => self.find_by_id(handle).await,
        }
    }

    pub async fn existing(&self, handle: &str) -> Result<(&VCenter, Record)> {
        self.find(handle)
            .await?
            .ok_or_else(|| Error::not_found(format!("volume {handle:?} does not exist")))
    }

    /// For a machine that was not found, which may only be inaccessible or in another datacenter.
    async fn require_not_held_by(&self, handle: &str, node: &str) -> Result<()> {
        let Some((vcenter, volume)) = self.find(handle).await? else { return Ok(()) };
        let holders = holders_of(vcenter, &volume).await?;
        if holders.iter().any(|holder| holder.is_empty() || holder.eq_ignore_ascii_case(node)) {
            let why = "is on a virtual machine that is inaccessible or outside `datacenters`";
            return Err(Error::precondition(format!("volume {handle} {why}")));
        }
        Ok(())
    }

    pub async fn volumes_at(&self, vcenter: &VCenter) -> Result<Vec<Record>> {
        vcenter.volumes(text("containerClusterIds", &self.cluster_id)).await
    }
}

async fn holders_of(vcenter: &VCenter, volume: &Record) -> Result<Vec<String>> {
    let mut holders = vcenter.holders(std::slice::from_ref(volume)).await?;
    holders.remove(volume.id()).unwrap_or(Ok(Vec::new()))
}

fn in_use(handle: &str, holder: &str) -> Error {
    Error::precondition(format!("volume {handle} is attached to virtual machine {holder}"))
}

#[async_trait]
impl Disks for Storage {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            snapshots: true,
            clones: true,
            resize: true,
            resize_online: true,
            modify: true,
            multi_attach: false,
            topology: self.topology,
        }
    }

    async fn check(&self) -> Result<()> {
        self.fleet.check().await?;
        // Any id will do to show that CNS answers to this account.
        self.find_by_id("00000000-0000-0000-0000-000000000000").await.map(drop)
    }

    async fn create(&self, request: &NewVolume) -> Result<Volume> {
        self.create_volume(request).await
    }

    async fn delete(&self, handle: &str) -> Result<()> {
        converge(|| async {
            let Some((vcenter, volume)) = self.find(handle).await? else { return Ok(()) };
            if let Some(holder) = holders_of(vcenter, &volume).await?.first() {
                return Err(in_use(handle, holder));
            }
            vcenter.require_no_snapshots(volume.id(), "delete").await?;
            let arguments = [id("volumeIds", volume.id()), text("deleteDisk", true)];
            vcenter.cns("CnsDeleteVolume", arguments).await.map(drop).map_err(look_again)
        })
        .await
    }

    async fn attach(&self, handle: &str, node: &str, _: Access, _: &Map) -> Result<Map> {
        let (vcenter, volume) = self.existing(handle).await?;
        let uuid = converge(|| async {
            let machine = self.fleet.machine(node, &devices::PROPERTIES).await?;
            let machine = machine.ok_or_else(|| {
                Error::not_found(format!("no virtual machine has the UUID {node:?}"))
            })?;
            if let Some(disk) = machine.disk(volume.id())?.or(machine.disk(handle)?) {
                return Ok(disk.uuid());
            }
            if !std::ptr::eq(machine.vcenter, vcenter) {
                return Err(Error::precondition(format!(
                    "volume {handle} and machine {node} are in different vCenters"
                )));
            }
            // vSphere's own lock on the file holds only while the other machine runs.
            if let Some(holder) = holders_of(vcenter, &volume)
                .await?
                .iter()
                .find(|holder| !holder.eq_ignore_ascii_case(node))
            {
                return Err(in_use(handle, holder));
            }
            match vcenter.cns("CnsAttachVolume", [pairing("attachSpecs", &volume, &machine)]).await
            {
                Ok(result) => Ok(plain_uuid(&result.need("diskUUID")?.text)),
                // An earlier request of ours may have got there first: look again.
                Err(error) if error.code == "ResourceInUse" => {
                    Err(error.with_kind(ErrorKind::Busy))
                }
                Err(error) => Err(error),
            }
        });
        Ok(context().into_iter().chain([("diskUUID".to_owned(), uuid.await?)]).collect())
    }

    async fn detach(&self, handle: &str, node: &str) -> Result<()> {
        converge(|| async {
            let Some(machine) = self.fleet.machine(node, &[]).await? else {
                return self.require_not_held_by(handle, node).await;
            };
            // An attach that we gave up on must not land after we have said "detached".
            machine.vcenter.outwait("attachvolume").await?;
            let Some(machine) = self.fleet.machine(node, &devices::PROPERTIES).await? else {
                return self.require_not_held_by(handle, node).await;
            };
            // What the in-tree plugin attached is unknown to CNS.
            if let Some(disk) = machine.disk(handle)?.filter(|disk| disk.id().is_none()) {
                return machine.remove(&disk).await;
            }
            let volume = self.find(handle).await?.map(|(_, volume)| volume);
            match (machine.disk(volume.as_ref().map_or(handle, Record::id))?, &volume) {
                (None, _) => Ok(()),
                (Some(disk), None) => machine.remove(&disk).await,
                (Some(disk), Some(volume)) => {
                    match machine
                        .vcenter
                        .cns("CnsDetachVolume", [pairing("detachSpecs", volume, &machine)])
                        .await
                    {
                        // CNS has lost track of it, or an earlier request has just detached it.
                        Err(error) if error.is(ErrorKind::NotFound) => machine.remove(&disk).await,
                        result => result.map(drop),
                    }
                }
            }
        })
        .await
    }

    async fn get(&self, handle: &str) -> Result<Volume> {
        let (vcenter, volume) = self.existing(handle).await?;
        let attached_to = match holders_of(vcenter, &volume).await {
            // Its datastore may be out of reach, which is what the caller asks about.
            Err(_) if volume.problem().is_some() => Vec::new(),
            holders => holders?,
        };
        Ok(Volume { id: handle.to_owned(), attached_to, ..describe(&volume) })
    }

    async fn list(&self, page: &PageRequest) -> Result<Page<Volume>> {
        let (mut all, migrated) = (Vec::new(), self.cluster.migrated().await?);
        for vcenter in &self.fleet.0 {
            let mut volumes = self.volumes_at(vcenter).await?;
            volumes.retain(|volume| volume.0.text_at("volumeType") == "BLOCK");
            let mut holders = vcenter.holders(&volumes).await?;
            for volume in &volumes {
                // The attacher knows an in-tree volume by its path.
                let path = migrated
                    .iter()
                    .find(|(_, id)| *id == volume.id())
                    .map(|(path, _)| path.as_str());
                let id = path.or(volume.label(IN_TREE_PATH)).unwrap_or(volume.id()).to_owned();
                // One unreadable disk must not hide the others.
                let attached_to =
                    holders.remove(volume.id()).and_then(Result::ok).unwrap_or_default();
                all.push(Volume { id, attached_to, ..describe(volume) });
            }
        }
        page.cut(all, |volume| &volume.id)
    }

    async fn resize(&self, handle: &str, size: SizeRange) -> Result<u64> {
        converge(|| async {
            let (vcenter, volume) = self.existing(handle).await?;
            let bytes = size.grow_from(MIB, volume.bytes())?;
            if volume.bytes() < bytes {
                vcenter.require_no_snapshots(volume.id(), "grow").await?;
                vcenter.extend(&volume, bytes).await?;
            }
            Ok(bytes)
        })
        .await
    }

    async fn modify(&self, handle: &str, parameters: &Map) -> Result<()> {
        let mut params = Params::new([parameters]);
        let policy = params.take("storagepolicyname");
        params.finish()?;
        converge(|| async {
            let (vcenter, volume) = self.existing(handle).await?;
            let Some(name) = policy else { return Ok(()) };
            let policy = vcenter.policy_id(name).await?;
            if volume.0.text_at("storagePolicyId") == policy {
                return Ok(());
            }
            let spec = element(
                "volumePolicyReconfigSpecs",
                [id("volumeId", volume.id()), profile(&policy)],
            );
            vcenter.cns("CnsReconfigVolumePolicy", [spec]).await.map(drop)
        })
        .await
    }

    fn snapshotter(&self) -> Result<&dyn Snapshots> {
        Ok(self)
    }
}
