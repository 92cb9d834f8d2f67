//! A volume's life as Kubernetes objects, which the real provisioner, attacher, resizer and snapshotter act on.
//!
//! The scenario plays the parts of the scheduler, the attach controller and the snapshot controller.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use lab_rig::api::{ATTACHMENTS, CLAIMS, EVENTS, VOLUMES};
use lab_rig::{Json, Lab, tools, until};
use serde_json::{Value, json};
use unmoor_proto::csi::Volume;
use unmoor_proto::csi::volume_capability::{AccessType, access_mode::Mode};

use super::site::{Attached, Map};
use super::storage::{Order, Origin, Storage};

const GROUP: &str = "snapshot.storage.k8s.io";
const SNAPSHOTS: &str = "/apis/snapshot.storage.k8s.io/v1/namespaces/default/volumesnapshots";
const CONTENTS: &str = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotcontents";

pub struct Sidecars<'a>(&'a Lab);

impl<'a> Sidecars<'a> {
    /// The resizer and the snapshotter, if `UNMOOR_PEERS` has all four. The lab starts the other two.
    pub fn find() -> Option<[PathBuf; 2]> {
        tools::peer("csi-attacher").and(tools::peer("csi-provisioner"))?;
        Some([tools::peer("csi-resizer")?, tools::peer("csi-snapshotter")?])
    }

    pub async fn start(lab: &'a Lab, [resizer, snapshotter]: [PathBuf; 2]) -> Result<Self> {
        for (kind, plural, scope) in [
            ("VolumeSnapshot", "volumesnapshots", "Namespaced"),
            ("VolumeSnapshotContent", "volumesnapshotcontents", "Cluster"),
            ("VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"),
        ] {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
            let approval =
                json!({"api-approved.kubernetes.io": "unapproved, a stand-in for tests"});
            let definition = json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": approval},
                "spec": {"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
            });
            lab.api.define(&definition).await?;
        }
        let class = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "VolumeSnapshotClass",
            "metadata": {"name": "lab"}, "driver": lab.driver, "deletionPolicy": "Delete"});
        lab.api.create(&class).await?;
        lab.start_sidecar(resizer, &["--handle-volume-inuse-error=false", "--timeout=120s"])
            .await?;
        lab.start_sidecar(snapshotter, &["--extra-create-metadata", "--timeout=120s"]).await?;
        Ok(Self(lab))
    }

    /// Waits until the object at `path`, which is null once it is gone, satisfies `done`.
    async fn wait(&self, path: &str, done: impl Fn(&Value) -> bool) -> Result<Value> {
        let api = &self.0.api;
        let probe = || async { Ok(Some(api.find(path).await?.unwrap_or_default()).filter(&done)) };
        match until(path, self.0.config.patience, probe).await {
            Ok(object) => Ok(object),
            Err(error) => {
                let events = api.list(&format!("{EVENTS}?fieldSelector=type=Warning")).await?;
                let warnings = Vec::from_iter(events.iter().map(|event| event.text("/message")));
                bail!(
                    "{error}: {}; {warnings:?}",
                    api.find(path).await?.unwrap_or_default()["status"]
                )
            }
        }
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.0.api.delete(path).await?;
        self.wait(path, Value::is_null).await.map(drop)
    }

    async fn volume_name(&self, claim: &str) -> Result<String> {
        let bound = self
            .wait(&format!("{CLAIMS}/{claim}"), |claim| claim["status"]["phase"] == "Bound")
            .await?;
        Ok(bound.text("/spec/volumeName").to_owned())
    }

    /// The node's name, and the name that Kubernetes gives the VolumeAttachment.
    fn attachment<'n>(&self, volume: &Attached<'n>) -> Result<(&'n str, String)> {
        let node = &volume.host.node.as_ref().context("the host is no node")?.name;
        Ok((
            node,
            format!(
                "csi-{}",
                lab_rig::sha256(&format!("{}{}{node}", volume.volume.volume_id, self.0.driver))
            ),
        ))
    }
}

fn map(value: &Value) -> Map {
    serde_json::from_value(value.clone()).unwrap_or_default()
}

#[async_trait(?Send)]
impl Storage for Sidecars<'_> {
    async fn create(&self, order: &Order<'_>) -> Result<Volume> {
        let (mut parameters, mut volume_mode) = (order.parameters.to_vec(), "Block");
        if let Some(AccessType::Mount(mount)) = &order.capability.access_type {
            parameters.push(("csi.storage.k8s.io/fstype", &mount.fs_type));
            volume_mode = "Filesystem";
        }
        self.0.create_class(order.name, &parameters).await?;
        let shared = order
            .capability
            .access_mode
            .is_some_and(|access| access.mode() == Mode::MultiNodeMultiWriter);
        let source = match order.origin {
            Origin::Blank => Value::Null,
            Origin::Snapshot(name, _) => {
                json!({"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": name})
            }
            Origin::Volume(from) => json!({"kind": "PersistentVolumeClaim", "name": from.name}),
        };
        let claim = json!({
            "metadata": {"name": order.name, "annotations": {"volume.kubernetes.io/selected-node": "node-1"}},
            "spec": {
                "accessModes": [if shared { "ReadWriteMany" } else { "ReadWriteOnce" }], "volumeMode": volume_mode,
                "storageClassName": order.name, "dataSource": source,
                "resources": {"requests": {"storage": order.bytes.to_string()}},
            },
        });
        self.0.api.post(CLAIMS, &claim).await?;
        let made =
            self.0.api.get(&format!("{VOLUMES}/{}", self.volume_name(order.name).await?)).await?;
        let volume_id = made.text("/spec/csi/volumeHandle").to_owned();
        Ok(Volume {
            volume_id,
            volume_context: map(&made["spec"]["csi"]["volumeAttributes"]),
            ..Volume::default()
        })
    }

    async fn delete(&self, name: &str, _: &str) -> Result<()> {
        let volume = format!("{VOLUMES}/{}", self.volume_name(name).await?);
        self.remove(&format!("{CLAIMS}/{name}")).await?;
        self.wait(&volume, Value::is_null).await.map(drop)
    }

    async fn attach(&self, volume: &mut Attached<'_>) -> Result<()> {
        let (node, name) = self.attachment(volume)?;
        let source = json!({"persistentVolumeName": self.volume_name(&volume.name).await?});
        let spec = json!({"attacher": self.0.driver, "nodeName": node, "source": source});
        self.0.api.post(ATTACHMENTS, &json!({"metadata": {"name": name}, "spec": spec})).await?;
        let attached = self
            .wait(&format!("{ATTACHMENTS}/{name}"), |found| found["status"]["attached"] == true)
            .await?;
        volume.publish_context = map(&attached["status"]["attachmentMetadata"]);
        Ok(())
    }

    async fn detach(&self, volume: &Attached<'_>) -> Result<()> {
        self.remove(&format!("{ATTACHMENTS}/{}", self.attachment(volume)?.1)).await
    }

    async fn grow(&self, volume: &Attached<'_>, bytes: i64) -> Result<()> {
        let claim = format!("{CLAIMS}/{}", volume.name);
        self.0
            .api
            .patch(
                &claim,
                &json!({"spec": {"resources": {"requests": {"storage": bytes.to_string()}}}}),
            )
            .await?;
        let awaits_node = |condition: &Value| condition["type"] == "FileSystemResizePending";
        self.wait(&claim, |claim| claim.items("/status/conditions").iter().any(awaits_node))
            .await
            .map(drop)
    }

    async fn modify(&self, volume: &Attached<'_>, parameters: Map) -> Result<()> {
        let (name, claim) = (&volume.name, format!("{CLAIMS}/{}", volume.name));
        let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttributesClass",
            "metadata": {"name": name}, "driverName": self.0.driver, "parameters": parameters});
        self.0.api.create(&class).await?;
        self.0.api.patch(&claim, &json!({"spec": {"volumeAttributesClassName": name}})).await?;
        self.wait(&claim, |claim| claim["status"]["currentVolumeAttributesClassName"] == *name)
            .await
            .map(drop)
    }

    async fn snapshot(&self, name: &str, volume: &Attached<'_>) -> Result<String> {
        let api = &self.0.api;
        let object = |kind, spec| json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec});
        let spec = json!({"volumeSnapshotClassName": "lab", "source": {"persistentVolumeClaimName": volume.name}});
        let snapshot = api.post(SNAPSHOTS, &object("VolumeSnapshot", spec)).await?;
        let spec = json!({
            "driver": self.0.driver, "deletionPolicy": "Delete", "volumeSnapshotClassName": "lab",
            "source": {"volumeHandle": volume.volume.volume_id},
            "volumeSnapshotRef": {"kind": "VolumeSnapshot", "namespace": "default", "name": name, "uid": snapshot.uid()},
        });
        let mut content = object("VolumeSnapshotContent", spec);
        content["metadata"]["finalizers"] =
            json!(["snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"]);
        api.post(CONTENTS, &content).await?;
        let content = self
            .wait(&format!("{CONTENTS}/{name}"), |content| content["status"]["readyToUse"] == true)
            .await?;
        let size = content["status"]["restoreSize"].to_string();
        let status = json!({"boundVolumeSnapshotContentName": name, "readyToUse": true, "restoreSize": size});
        api.patch(&format!("{SNAPSHOTS}/{name}/status"), &json!({"status": status})).await?;
        Ok(content.text("/status/snapshotHandle").to_owned())
    }

    async fn delete_snapshot(&self, name: &str, _: &str) -> Result<()> {
        let content = format!("{CONTENTS}/{name}");
        let released =
            json!({"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"});
        self.0.api.patch(&content, &json!({"metadata": {"annotations": released}})).await?;
        self.remove(&content).await?;
        // The provisioner may have put a finalizer on it, which it takes off in its own time.
        self.0.api.delete(&format!("{SNAPSHOTS}/{name}")).await
    }
}
