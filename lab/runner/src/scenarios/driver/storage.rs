//! The controller's side of a volume's life, asked for by gRPC or through the real sidecars.

use anyhow::{Context, Result};
use async_trait::async_trait;
use lab_rig::{secs, until};
use unmoor_proto::csi::volume_content_source::{SnapshotSource, Type, VolumeSource};
use unmoor_proto::csi::*;

use super::site::{Attached, Host, Map, Site, hold_loop_device};

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Blank,
    /// A snapshot's name and id.
    Snapshot(&'a str, &'a str),
    Volume(&'a Attached<'a>),
}

pub struct Order<'a> {
    pub name: &'a str,
    pub bytes: i64,
    pub capability: &'a VolumeCapability,
    pub origin: Origin<'a>,
    /// Beyond those that the platform needs.
    pub parameters: &'a [(&'a str, &'a str)],
}

/// Each call returns when its work is done.
#[async_trait(?Send)]
pub trait Storage {
    async fn create(&self, order: &Order<'_>) -> Result<Volume>;
    async fn delete(&self, name: &str, id: &str) -> Result<()>;
    /// Fills in the publish context.
    async fn attach(&self, volume: &mut Attached<'_>) -> Result<()>;
    async fn detach(&self, volume: &Attached<'_>) -> Result<()>;
    async fn grow(&self, volume: &Attached<'_>, bytes: i64) -> Result<()>;
    async fn modify(&self, volume: &Attached<'_>, parameters: Map) -> Result<()>;
    /// Returns its id.
    async fn snapshot(&self, name: &str, volume: &Attached<'_>) -> Result<String>;
    async fn delete_snapshot(&self, name: &str, id: &str) -> Result<()>;
}

impl dyn Storage + '_ {
    /// Creates a volume and attaches it.
    pub async fn provide<'a>(&self, order: Order<'_>, host: &'a Host) -> Result<Attached<'a>> {
        let volume =
            self.create(&order).await.with_context(|| format!("creating {}", order.name))?;
        self.attach_to(host, order.name, volume, order.capability).await
    }

    pub async fn attach_to<'a>(
        &self,
        host: &'a Host,
        name: &str,
        volume: Volume,
        capability: &VolumeCapability,
    ) -> Result<Attached<'a>> {
        let (name, capability) = (name.to_owned(), capability.clone());
        let mut attached =
            Attached { host, name, volume, capability, publish_context: Map::new(), holder: None };
        self.attach(&mut attached).await.with_context(|| format!("attaching {}", attached.name))?;
        if host.node.is_none() {
            attached.holder = Some(hold_loop_device(&attached.publish_context)?);
        }
        Ok(attached)
    }

    /// Unmounts a volume, detaches it and deletes it.
    pub async fn discard(&self, mut volume: Attached<'_>) -> Result<()> {
        volume.unmount().await?;
        volume.holder = None;
        self.detach(&volume).await.with_context(|| format!("detaching {}", volume.name))?;
        self.delete(&volume.name, &volume.volume.volume_id)
            .await
            .with_context(|| format!("deleting {}", volume.name))
    }
}

#[async_trait(?Send)]
impl Storage for Site<'_> {
    async fn create(&self, order: &Order<'_>) -> Result<Volume> {
        let source = match order.origin {
            Origin::Blank => None,
            Origin::Snapshot(_, id) => {
                Some(Type::Snapshot(SnapshotSource { snapshot_id: id.into() }))
            }
            Origin::Volume(from) => {
                Some(Type::Volume(VolumeSource { volume_id: from.volume.volume_id.clone() }))
            }
        };
        let mut parameters = self.lab.map(|lab| lab.cloud.class_parameters()).unwrap_or_default();
        parameters.extend(order.parameters.iter().map(|&(key, value)| (key.into(), value.into())));
        let here = self.hosts[0].info.accessible_topology.clone();
        let request = CreateVolumeRequest {
            name: format!("pvc-{}", order.name),
            capacity_range: Some(CapacityRange { required_bytes: order.bytes, limit_bytes: 0 }),
            volume_capabilities: vec![order.capability.clone()],
            volume_content_source: source
                .map(|source| VolumeContentSource { r#type: Some(source) }),
            accessibility_requirements: here.map(|here| TopologyRequirement {
                requisite: vec![here.clone()],
                preferred: vec![here],
            }),
            parameters,
            ..Default::default()
        };
        self.controller()
            .create_volume(request)
            .await?
            .into_inner()
            .volume
            .context("no volume in the answer")
    }

    async fn delete(&self, _: &str, id: &str) -> Result<()> {
        let request = DeleteVolumeRequest { volume_id: id.into(), ..Default::default() };
        Ok(self.controller().delete_volume(request).await.map(drop)?)
    }

    async fn attach(&self, volume: &mut Attached<'_>) -> Result<()> {
        let request = ControllerPublishVolumeRequest {
            volume_id: volume.volume.volume_id.clone(),
            node_id: volume.host.info.node_id.clone(),
            volume_capability: Some(volume.capability.clone()),
            volume_context: volume.volume.volume_context.clone(),
            ..Default::default()
        };
        volume.publish_context = self
            .controller()
            .controller_publish_volume(request)
            .await?
            .into_inner()
            .publish_context;
        Ok(())
    }

    async fn detach(&self, volume: &Attached<'_>) -> Result<()> {
        let (volume_id, node_id) =
            (volume.volume.volume_id.clone(), volume.host.info.node_id.clone());
        let request = ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
        Ok(self.controller().controller_unpublish_volume(request).await.map(drop)?)
    }

    async fn grow(&self, volume: &Attached<'_>, required_bytes: i64) -> Result<()> {
        let request = ControllerExpandVolumeRequest {
            volume_id: volume.volume.volume_id.clone(),
            capacity_range: Some(CapacityRange { required_bytes, limit_bytes: 0 }),
            ..Default::default()
        };
        Ok(self.controller().controller_expand_volume(request).await.map(drop)?)
    }

    async fn modify(&self, volume: &Attached<'_>, mutable_parameters: Map) -> Result<()> {
        let volume_id = volume.volume.volume_id.clone();
        let request =
            ControllerModifyVolumeRequest { volume_id, mutable_parameters, ..Default::default() };
        Ok(self.controller().controller_modify_volume(request).await.map(drop)?)
    }

    async fn snapshot(&self, name: &str, volume: &Attached<'_>) -> Result<String> {
        let (name, source_volume_id) =
            (format!("snapshot-{name}"), volume.volume.volume_id.clone());
        let request = CreateSnapshotRequest { name, source_volume_id, ..Default::default() };
        until("a snapshot to be ready", secs(300), || async {
            let snapshot =
                self.controller().create_snapshot(request.clone()).await?.into_inner().snapshot;
            Ok(snapshot
                .filter(|snapshot| snapshot.ready_to_use)
                .map(|snapshot| snapshot.snapshot_id))
        })
        .await
    }

    async fn delete_snapshot(&self, _: &str, id: &str) -> Result<()> {
        let request = DeleteSnapshotRequest { snapshot_id: id.into(), ..Default::default() };
        Ok(self.controller().delete_snapshot(request).await.map(drop)?)
    }
}
