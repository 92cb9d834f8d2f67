//! VolumeSnapshots of the claims behind DataVolumes.

use async_trait::async_trait;
use serde_json::json;

use super::disks::{DataVolumes, PATIENCE, SIZE, object_name};
use super::objects::{SNAPSHOTS, VolumeSnapshot, bytes};
use crate::shared::{Params, wait_until};
use crate::{Error, NewSnapshot, Page, PageRequest, Result, Snapshot, SnapshotFilter, Snapshots};

impl From<VolumeSnapshot> for Snapshot {
    fn from(VolumeSnapshot { metadata, spec, status }: VolumeSnapshot) -> Self {
        Self {
            bytes: bytes(metadata.annotations.get(SIZE).unwrap_or(&status.restore_size)),
            id: metadata.name,
            volume: spec.source.persistent_volume_claim_name,
            created: status.creation_time.unwrap_or(metadata.creation_timestamp),
            ready: status.ready_to_use,
        }
    }
}

impl DataVolumes {
    /// `None` once it is being deleted.
    async fn snapshot_object(&self, name: &str) -> Result<Option<VolumeSnapshot>> {
        let found = self
            .infra
            .get::<VolumeSnapshot>(SNAPSHOTS, name)
            .await?
            .filter(|it| it.metadata.deletion_timestamp.is_none());
        found.map(|snapshot| self.check_ours(&snapshot.metadata, "").map(|()| snapshot)).transpose()
    }

    pub async fn snapshot(&self, name: &str) -> Result<Option<Snapshot>> {
        Ok(self.snapshot_object(name).await?.map(Snapshot::from))
    }
}

#[async_trait]
impl Snapshots for DataVolumes {
    async fn take_snapshot(&self, request: &NewSnapshot) -> Result<Snapshot> {
        let mut params = Params::new([&request.parameters]);
        let class = params.take("infraSnapshotClassName");
        params.finish()?;
        let name = object_name("", &request.name);
        if self.snapshot_object(&name).await?.is_none() {
            let (size, claim) = self.sized(&request.volume).await?;
            self.enforcement.check_snapshot_class(&claim.spec.storage_class_name, class)?;
            let metadata = json!({"name": name, "labels": self.labels, "annotations": {SIZE: size.to_string()}});
            let spec = json!({"source": {"persistentVolumeClaimName": request.volume}, "volumeSnapshotClassName": class});
            self.infra.create(SNAPSHOTS, &json!({"apiVersion": SNAPSHOTS.0, "kind": "VolumeSnapshot", "metadata": metadata, "spec": spec})).await?;
        }
        let cut = || async {
            let Some(snapshot) = self.snapshot_object(&name).await? else { return Ok(None) };
            let (source, status) =
                (&snapshot.spec.source.persistent_volume_claim_name, &snapshot.status);
            match &status.error {
                _ if *source != request.volume => {
                    Err(Error::already_exists(format!("{name} exists as a snapshot of {source}")))
                }
                _ if status.ready_to_use || status.creation_time.is_some() => {
                    Ok(Some(snapshot.into()))
                }
                // The infrastructure's snapshotter keeps trying, so the outcome is open.
                Some(error) => {
                    Err(Error::timed_out(format!("VolumeSnapshot {name}: {}", error.message)))
                }
                None => Ok(None),
            }
        };
        wait_until(format!("VolumeSnapshot {name}"), PATIENCE, cut).await
    }

    async fn remove_snapshot(&self, name: &str) -> Result<()> {
        match self.snapshot_object(name).await? {
            Some(snapshot) => self.infra.delete(SNAPSHOTS, name, &snapshot.metadata.uid).await,
            None => Ok(()),
        }
    }

    async fn snapshot_page(
        &self,
        filter: &SnapshotFilter,
        page: &PageRequest,
    ) -> Result<Page<Snapshot>> {
        let found = match &filter.id {
            Some(name) => Vec::from_iter(self.snapshot_object(name).await?),
            None => self.infra.list(SNAPSHOTS, &self.selector()).await?,
        };
        let found = found
            .into_iter()
            .filter(|it| it.metadata.deletion_timestamp.is_none())
            .map(Snapshot::from);
        let wanted = found.filter(|it| filter.volume.as_ref().is_none_or(|id| *id == it.volume));
        page.cut(wanted.collect(), |snapshot: &Snapshot| &snapshot.id)
    }
}
