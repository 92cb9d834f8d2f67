//! What CDI and the infrastructure's own storage do with DataVolumes, claims and snapshots.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Platform;
use super::cluster::{CLAIMS, CLASS, DATA_VOLUMES, SNAPSHOTS, text};

/// A claim's request is never written with a fraction or a decimal suffix here.
pub fn bytes(object: &Value, pointer: &str) -> u64 {
    let quantity = text(object, pointer);
    let units = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("", 0)];
    units
        .iter()
        .find_map(|(unit, shift)| Some(quantity.strip_suffix(unit)?.parse::<u64>().ok()? << shift))
        .unwrap_or_default()
}

impl Platform {
    /// Gives a new DataVolume its disk and its claim, or takes them from a deleted one.
    pub async fn provision(&self, name: &str) -> Result<()> {
        let Some(volume) = self.cluster.get(DATA_VOLUMES, name).await? else {
            self.cluster.patch(CLAIMS, name, &json!({"metadata": {"finalizers": null}})).await?;
            self.cluster.delete(CLAIMS, name).await?;
            return self.hardware.delete_disk(name).await;
        };
        let size = bytes(&volume, "/spec/storage/resources/requests/storage");
        match ["/spec/source/snapshot/name", "/spec/storage/dataSourceRef/name"]
            .map(|at| text(&volume, at))
        {
            ["", ""] => self.hardware.create_disk(name, size).await?,
            ["", source] | [source, _] => {
                self.hardware.copy_disk(source, name).await?;
                self.hardware.grow_disk(name, size).await?;
            }
        }
        let resources = &volume["spec"]["storage"]["resources"];
        let spec = json!({"accessModes": ["ReadWriteMany"], "volumeMode": "Block", "storageClassName": CLASS, "resources": resources});
        self.cluster.create(CLAIMS, &json!({"metadata": {"name": name, "labels": volume["metadata"]["labels"]}, "spec": spec})).await?;
        self.expand(name).await?;
        self.cluster.patch(DATA_VOLUMES, name, &json!({"status": {"phase": "Succeeded"}})).await
    }

    pub async fn expand(&self, name: &str) -> Result<()> {
        let Some(claim) = self.cluster.get(CLAIMS, name).await? else { return Ok(()) };
        self.hardware.grow_disk(name, bytes(&claim, "/spec/resources/requests/storage")).await?;
        let status = json!({"status": {"phase": "Bound", "capacity": claim["spec"]["resources"]["requests"]}});
        self.cluster.patch(CLAIMS, &format!("{name}/status"), &status).await
    }

    pub async fn snapshot(&self, name: &str) -> Result<()> {
        let Some(snapshot) = self.cluster.get(SNAPSHOTS, name).await? else {
            return self.hardware.delete_disk(name).await;
        };
        let source = text(&snapshot, "/spec/source/persistentVolumeClaimName");
        self.hardware.copy_disk(source, name).await?;
        let size = &self.cluster.get(CLAIMS, source).await?.unwrap_or_default()["status"]["capacity"]
            ["storage"];
        self.cluster
            .patch(
                SNAPSHOTS,
                name,
                &json!({"status": {"creationTime": Timestamp::now(), "restoreSize": size}}),
            )
            .await?;
        tokio::time::sleep(self.delay / 4).await;
        self.cluster.patch(SNAPSHOTS, name, &json!({"status": {"readyToUse": true}})).await
    }
}
