//! Creating, describing, growing and deleting DataVolumes.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::disks::{DataVolumes, PATIENCE, PREFIX, SIZE, object_name};
use super::objects::{CLAIMS, Claim, DATA_VOLUMES, DataVolume, Guest, holds, storage};
use crate::shared::{Params, wait_until};
use crate::{Error, GIB, MIB, Map, NewVolume, Result, SizeRange, Source, Volume};

/// The size that the guest sees.
pub fn size_of(volume: &DataVolume, claim: Option<&Claim>) -> u64 {
    let grown = claim.filter(|claim| has_grown(claim)).map_or(0, |claim| {
        match claim.metadata.annotations.get(SIZE) {
            _ if claim.spec.volume_mode == "Block" => storage(&claim.spec.resources.requests),
            ours => ours.and_then(|bytes| bytes.parse().ok()).unwrap_or_default(),
        }
    });
    grown.max(storage(&volume.spec.storage.resources.requests))
}

/// A claim that no pod has mounted finishes growing at its next mount.
fn has_grown(claim: &Claim) -> bool {
    storage(&claim.status.capacity) >= storage(&claim.spec.resources.requests)
        || holds(&claim.status.conditions, "FileSystemResizePending")
}

fn source_of(volume: &DataVolume) -> Option<Source> {
    let spec = &volume.spec;
    let snapshot = spec.source.snapshot.as_ref().map(|it| Source::Snapshot(it.name.clone()));
    snapshot.or(spec
        .storage
        .data_source_ref
        .as_ref()
        .or(spec.source.pvc.as_ref())
        .map(|it| Source::Volume(it.name.clone())))
}

/// What CDI says is holding a DataVolume up.
fn trouble(volume: &DataVolume) -> String {
    let unmet =
        volume.status.conditions.iter().filter(|it| it.status != "True" && !it.message.is_empty());
    unmet.fold(format!("phase {:?}", volume.status.phase), |text, condition| {
        text + "; " + &condition.message
    })
}

impl DataVolumes {
    pub async fn create_volume(&self, request: &NewVolume) -> Result<Volume> {
        let mut params = Params::new([&request.parameters, &request.mutable_parameters]);
        let (class, bus) =
            (params.take("infraStorageClassName"), params.one_of("bus", &["scsi", "virtio"])?);
        params.finish()?;
        self.enforcement.check_class(class)?;
        let name = object_name(PREFIX, &request.name);
        if self.look(&name).await?.is_none() {
            self.infra.create(DATA_VOLUMES, &self.manifest(&name, request, class).await?).await?;
        }
        let usable = || async {
            let volume = self.volume(&name).await?;
            let shared =
                volume.spec.storage.access_modes.iter().any(|mode| mode == "ReadWriteMany");
            let same_class =
                class.is_none_or(|class| class == volume.spec.storage.storage_class_name);
            if !request.size.contains(size_of(&volume, None))
                || source_of(&volume) != request.source
                || !same_class
                || (request.access.multi_node && !shared)
            {
                return Err(Error::already_exists(format!(
                    "DataVolume {name} exists with another size, source, class or access mode"
                )));
            }
            match volume.status.phase.as_str() {
                "Succeeded" => Ok(Some(volume)),
                "WaitForFirstConsumer" | "PendingPopulation" if request.source.is_none() => {
                    Ok(Some(volume))
                }
                "Failed" => {
                    Err(Error::failed(format!("DataVolume {name} failed: {}", trouble(&volume))))
                }
                _ => Err(Error::unresolved(trouble(&volume))),
            }
        };
        let mut volume = self.describe(
            &wait_until(format!("DataVolume {name}"), PATIENCE, usable).await?,
            None,
            &HashMap::new(),
        );
        volume.context.insert("bus".into(), bus.unwrap_or("scsi").into());
        Ok(volume)
    }

    async fn manifest(
        &self,
        name: &str,
        request: &NewVolume,
        class: Option<&str>,
    ) -> Result<Value> {
        let mut annotations = json!({"cdi.kubevirt.io/storage.deleteAfterCompletion": "false"});
        let (mut spec, bytes) = match &request.source {
            None => (json!({"source": {"blank": {}}}), request.size.fit(MIB, GIB)?),
            Some(Source::Snapshot(id)) => {
                let snapshot = self.snapshot(id).await?.ok_or_else(|| {
                    Error::not_found(format!("there is no VolumeSnapshot {id:?}"))
                })?;
                (
                    json!({"source": {"snapshot": {"name": id, "namespace": self.infra.namespace}}}),
                    request.size.fit_source(MIB, snapshot.bytes)?,
                )
            }
            Some(Source::Volume(id)) => {
                let source = json!({"storage": {"dataSourceRef": {"kind": "PersistentVolumeClaim", "name": id}}});
                (source, request.size.fit_source(MIB, self.sized(id).await?.0)?)
            }
        };
        if request.source.is_some() {
            // A copy must be of the source as it is now, not as it is when the copy is first attached.
            annotations["cdi.kubevirt.io/storage.bind.immediate.requested"] = "true".into();
        }
        spec["storage"]["resources"] = json!({"requests": {"storage": bytes.to_string()}});
        if let Some(class) = class {
            spec["storage"]["storageClassName"] = class.into();
        }
        if request.access.multi_node {
            spec["storage"]["accessModes"] = json!(["ReadWriteMany"]);
        }
        let metadata = json!({"name": name, "labels": self.labels, "annotations": annotations});
        Ok(
            json!({"apiVersion": DATA_VOLUMES.0, "kind": "DataVolume", "metadata": metadata, "spec": spec}),
        )
    }

    /// A volume's size, and its claim.
    pub async fn sized(&self, name: &str) -> Result<(u64, Claim)> {
        let (volume, claim) = (self.volume(name).await?, self.infra.get(CLAIMS, name).await?);
        Ok((size_of(&volume, claim.as_ref()), claim.unwrap_or_default()))
    }

    fn describe(
        &self,
        volume: &DataVolume,
        claim: Option<&Claim>,
        fleet: &HashMap<String, Guest>,
    ) -> Volume {
        let name = &volume.metadata.name;
        let users = fleet.iter().filter(|(_, guest)| guest.has(name));
        let lost = claim.is_some_and(|claim| claim.status.phase == "Lost");
        Volume {
            id: name.clone(),
            bytes: size_of(volume, claim),
            context: Map::from([("serial".into(), volume.metadata.uid.clone())]),
            topology: Vec::new(),
            source: source_of(volume),
            attached_to: users.map(|(vm, _)| format!("{}/{vm}", self.infra.namespace)).collect(),
            problem: match volume.status.phase.as_str() {
                "Failed" => Some(trouble(volume)),
                _ => lost
                    .then(|| "its claim in the infrastructure cluster has lost its volume".into()),
            },
        }
    }

    pub async fn get_volume(&self, name: &str) -> Result<Volume> {
        let (volume, claim) = (self.volume(name).await?, self.infra.get(CLAIMS, name).await?);
        Ok(self.describe(&volume, claim.as_ref(), &*self.fleet().await?))
    }

    pub async fn all_volumes(&self) -> Result<Vec<Volume>> {
        let (selector, fleet) = (self.selector(), self.fleet().await?);
        let claims = self.infra.list::<Claim>(CLAIMS, &selector).await?;
        let claims: HashMap<_, _> =
            claims.iter().map(|claim| (&claim.metadata.name, claim)).collect();
        let mut volumes = self.infra.list::<DataVolume>(DATA_VOLUMES, &selector).await?;
        volumes.retain(|volume| {
            volume.metadata.name.starts_with(PREFIX) && volume.metadata.deletion_timestamp.is_none()
        });
        Ok(volumes
            .iter()
            .map(|volume| self.describe(volume, claims.get(&volume.metadata.name).copied(), &fleet))
            .collect())
    }

    pub async fn delete_volume(&self, name: &str) -> Result<()> {
        let Some(volume) = self.look(name).await? else { return Ok(()) };
        if let Some((vm, _)) = self.fleet().await?.iter().find(|(_, guest)| guest.has(name)) {
            return Err(Error::precondition(format!("{name} is attached to VM {vm}")));
        }
        self.infra.delete(DATA_VOLUMES, name, &volume.metadata.uid).await
    }

    pub async fn resize_volume(&self, name: &str, size: SizeRange) -> Result<u64> {
        let (now, claim) = self.sized(name).await?;
        let wanted = size.grow_from(MIB, now)?;
        if wanted <= now {
            return Ok(now);
        }
        // On a filesystem, CDI keeps 6 % of a claim from the disk image.
        let request = if claim.spec.volume_mode == "Block" {
            wanted
        } else {
            wanted.saturating_add(wanted / 15) / MIB * MIB
        };
        let request = request.max(storage(&claim.spec.resources.requests)).to_string();
        let patch = json!({"metadata": {"annotations": {SIZE: wanted.to_string()}}, "spec": {"resources": {"requests": {"storage": request}}}});
        self.infra.patch(CLAIMS, name, &patch).await?;
        let grown =
            || async { Ok(Some(self.sized(name).await?.0).filter(|&bytes| bytes >= wanted)) };
        wait_until(format!("claim {name} to grow"), PATIENCE, grown).await
    }
}
