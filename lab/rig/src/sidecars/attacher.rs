//! Attaches and detaches as VolumeAttachments come and go.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use unmoor_proto::csi;

use super::{Sidecars, Source, call, has_finalizer};
use crate::api::{ATTACHMENTS, CSI_NODES, Json, VOLUMES, now};

const NODE_ID: &str = "csi.alpha.kubernetes.io/node-id";

pub fn attachment(
    sidecars: &Arc<Sidecars>,
    attachment: &Value,
) -> Option<BoxFuture<'static, Result<()>>> {
    let due = match attachment.is_deleting() {
        true => has_finalizer(attachment, &sidecars.attacher_finalizer()),
        false => attachment["status"]["attached"] != true,
    };
    let (sidecars, path) = (sidecars.clone(), format!("{ATTACHMENTS}/{}", attachment.name()));
    (due && attachment["spec"]["attacher"] == sidecars.driver).then(|| {
        async move {
            let Some(attachment) = sidecars.api.find(&path).await? else { return Ok(()) };
            let (field, result) = match attachment.is_deleting() {
                true => ("detachError", sidecars.detach(&path, &attachment).await),
                false => ("attachError", sidecars.attach(&path, &attachment).await),
            };
            if let Err(error) = &result {
                let status = json!({field: {"message": format!("{error:#}"), "time": now()}});
                sidecars.api.patch(&format!("{path}/status"), &json!({"status": status})).await?;
            }
            result
        }
        .boxed()
    })
}

/// A deleting volume loses the finalizer once no attachment names it.
pub fn volume(sidecars: &Arc<Sidecars>, volume: &Value) -> Option<BoxFuture<'static, Result<()>>> {
    let (sidecars, name) = (sidecars.clone(), volume.name().to_owned());
    let finalizer = sidecars.attacher_finalizer();
    (volume.is_deleting() && has_finalizer(volume, &finalizer)).then(|| {
        async move {
            sidecars.ensure_detached(&name).await?;
            sidecars.set_finalizer(&format!("{VOLUMES}/{name}"), &finalizer, false).await
        }
        .boxed()
    })
}

impl Sidecars {
    fn attacher_finalizer(&self) -> String {
        format!("external-attacher/{}", self.driver.replace(|c: char| !c.is_alphanumeric(), "-"))
    }

    pub(super) async fn ensure_detached(&self, volume: &str) -> Result<()> {
        let attachments = self.api.list(ATTACHMENTS).await?;
        let names = |one: &Value| one["spec"]["source"]["persistentVolumeName"] == volume;
        ensure!(!attachments.iter().any(names), "persistentvolume {volume} is still attached");
        Ok(())
    }

    /// The driver's entry in a node's CSINode.
    pub(super) async fn registration(&self, node: &str) -> Result<Option<Value>> {
        let node = self.api.find(&format!("{CSI_NODES}/{node}")).await?.unwrap_or_default();
        Ok(node.items("/spec/drivers").iter().find(|one| one["name"] == self.driver).cloned())
    }

    async fn node_id(&self, attachment: &Value) -> Result<String> {
        let node = attachment.text("/spec/nodeName");
        let registered = self.registration(node).await?.map(|one| one.text("/nodeID").to_owned());
        let id = registered.or_else(|| attachment.strings("/metadata/annotations").remove(NODE_ID));
        id.with_context(|| format!("CSINode {node} does not contain driver {}", self.driver))
    }

    async fn volume_of(&self, attachment: &Value) -> Result<(Value, Source)> {
        let volume = match attachment.text("/spec/source/persistentVolumeName") {
            "" => json!({"spec": attachment["spec"]["source"]["inlineVolumeSpec"]}),
            name => self.api.get(&format!("{VOLUMES}/{name}")).await?,
        };
        let source = Source::of(&volume).context("not a CSI volume")?;
        Ok((volume, source))
    }

    async fn attach(&self, path: &str, attachment: &Value) -> Result<()> {
        let (volume, source) = self.volume_of(attachment).await?;
        ensure!(!volume.is_deleting(), "PersistentVolume {:?} is marked for deletion", source.name);
        let (finalizer, node_id) = (self.attacher_finalizer(), self.node_id(attachment).await?);
        if !source.name.is_empty() && !has_finalizer(&volume, &finalizer) {
            self.set_finalizer(&format!("{VOLUMES}/{}", source.name), &finalizer, true).await?;
        }
        let metadata = json!({"finalizers": [finalizer], "annotations": {NODE_ID: node_id}});
        self.api.merge(path, &json!({"metadata": metadata})).await?;
        let request = csi::ControllerPublishVolumeRequest {
            volume_id: source.handle.clone(),
            node_id,
            volume_capability: Some(source.capability(false)),
            volume_context: source.attributes,
            ..Default::default()
        };
        let reply = call(self.controller().await?.controller_publish_volume(request)).await?;
        let status = json!({"attached": true, "attachmentMetadata": reply.publish_context, "attachError": null});
        self.api.patch(&format!("{path}/status"), &json!({"status": status})).await.map(drop)
    }

    async fn detach(&self, path: &str, attachment: &Value) -> Result<()> {
        let request = csi::ControllerUnpublishVolumeRequest {
            volume_id: self.volume_of(attachment).await?.1.handle,
            node_id: self.node_id(attachment).await?,
            ..Default::default()
        };
        call(self.controller().await?.controller_unpublish_volume(request)).await?;
        self.set_finalizer(path, &self.attacher_finalizer(), false).await
    }
}
