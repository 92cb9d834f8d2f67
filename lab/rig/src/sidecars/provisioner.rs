//! Creates a volume for each claim, and deletes it once it is released.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::StatusCode;
use serde_json::{Value, json};
use unmoor_proto::csi;

use super::{Sidecars, Source, call, capability};
use crate::api::{Json, NODES, STORAGE_CLASSES, VOLUMES, unless};

const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

pub fn claim(sidecars: &Arc<Sidecars>, claim: &Value) -> Option<BoxFuture<'static, Result<()>>> {
    let annotations = &claim["metadata"]["annotations"];
    let ours = annotations["volume.kubernetes.io/storage-provisioner"] == sidecars.driver;
    (ours && claim.text("/spec/volumeName").is_empty() && !claim.is_deleting()).then(|| {
        let (sidecars, claim) = (sidecars.clone(), claim.clone());
        async move { sidecars.provision(&claim).await }.boxed()
    })
}

pub fn volume(sidecars: &Arc<Sidecars>, volume: &Value) -> Option<BoxFuture<'static, Result<()>>> {
    let annotations = &volume["metadata"]["annotations"];
    let ours = ["provisioned-by", "migrated-to"]
        .iter()
        .any(|key| annotations[format!("pv.kubernetes.io/{key}")] == sidecars.driver);
    let due = volume["status"]["phase"] == "Released"
        && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && (!volume.is_deleting() || super::has_finalizer(volume, FINALIZER));
    let (sidecars, source) = (sidecars.clone(), Source::of(volume).filter(|_| ours && due)?);
    let delete = async move {
        sidecars.ensure_detached(&source.name).await?;
        let request = csi::DeleteVolumeRequest { volume_id: source.handle, ..Default::default() };
        call(sidecars.controller().await?.delete_volume(request)).await?;
        let path = format!("{VOLUMES}/{}", source.name);
        sidecars.api.delete(&path).await?;
        sidecars.set_finalizer(&path, FINALIZER, false).await
    };
    Some(delete.boxed())
}

impl Sidecars {
    async fn provision(&self, claim: &Value) -> Result<()> {
        let name = format!("pvc-{}", claim.uid());
        if self.api.find(&format!("{VOLUMES}/{name}")).await?.is_some() {
            return Ok(());
        }
        let class = format!("{STORAGE_CLASSES}/{}", claim.text("/spec/storageClassName"));
        let class = self.api.get(&class).await?;
        let mut parameters = class.strings("/parameters");
        let fs_type = parameters.remove("csi.storage.k8s.io/fstype").unwrap_or("ext4".into());
        parameters.retain(|key, _| !key.starts_with("csi.storage.k8s.io/"));
        let (spec, options) = (&claim["spec"], class.items("/mountOptions"));
        let required_bytes = bytes(spec.text("/resources/requests/storage"))?;
        let request = csi::CreateVolumeRequest {
            name: name.clone(),
            capacity_range: Some(csi::CapacityRange { required_bytes, limit_bytes: 0 }),
            volume_capabilities: vec![capability(spec, &fs_type, options, false)],
            parameters,
            accessibility_requirements: self.topology_for(claim).await?,
            ..Default::default()
        };
        let created = call(self.controller().await?.create_volume(request)).await?;
        let created = created.volume.context("the driver returned no volume")?;

        let mut attributes = created.volume_context;
        attributes.insert("storage.kubernetes.io/csiProvisionerIdentity".into(), "lab".into());
        let mut volume = json!({
            "metadata": {"name": name, "finalizers": [FINALIZER],
                "annotations": {"pv.kubernetes.io/provisioned-by": self.driver}},
            "spec": {
                "capacity": {"storage": created.capacity_bytes.max(required_bytes).to_string()},
                "accessModes": spec["accessModes"], "volumeMode": spec["volumeMode"],
                "storageClassName": class.name(), "mountOptions": options,
                "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
                "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid(),
                    "name": claim.name(), "namespace": claim["metadata"]["namespace"]},
                "csi": {"driver": self.driver, "volumeHandle": created.volume_id,
                    "fsType": fs_type, "volumeAttributes": attributes},
            },
        });
        let term = |topology: &csi::Topology| {
            let one = |(key, value)| json!({"key": key, "operator": "In", "values": [value]});
            json!({"matchExpressions": Vec::from_iter(topology.segments.iter().map(one))})
        };
        let terms = Vec::from_iter(created.accessible_topology.iter().map(term));
        if !terms.is_empty() {
            volume["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": terms}});
        }
        unless(StatusCode::CONFLICT, self.api.post(VOLUMES, &volume).await).map(drop)
    }

    /// The topology of the node that the scheduler chose, or of any node if it binds at once.
    async fn topology_for(&self, claim: &Value) -> Result<Option<csi::TopologyRequirement>> {
        let selected =
            claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str();
        let nodes = self.api.list(NODES).await?;
        let node = nodes.iter().find(|node| selected.is_none_or(|name| node.name() == name));
        let node = node.context("no node to take the topology from")?;
        let registration = self.registration(node.name()).await?;
        let keys = registration.context("the driver is not registered on the node")?;
        let mut segments: BTreeMap<_, _> = node.strings("/metadata/labels");
        segments.retain(|key, _| keys.items("/topologyKeys").iter().any(|one| one == key));
        let topology = (!segments.is_empty()).then(|| vec![csi::Topology { segments }]);
        Ok(topology.map(|one| csi::TopologyRequirement { requisite: one.clone(), preferred: one }))
    }
}

fn bytes(quantity: &str) -> Result<i64> {
    let units = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("", 0)];
    let parse = |(unit, shift)| Some(quantity.strip_suffix(unit)?.parse::<i64>().ok()? << shift);
    units.into_iter().find_map(parse).with_context(|| format!("unsupported size {quantity}"))
}
