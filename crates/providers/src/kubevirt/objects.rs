//! The fields that we read from the infrastructure cluster's objects.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::Map;

/// A resource: its API version and its plural.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static str, pub &'static str);

pub const VMS: Kind = Kind("kubevirt.io/v1", "virtualmachines");
pub const VMIS: Kind = Kind("kubevirt.io/v1", "virtualmachineinstances");
pub const PODS: Kind = Kind("v1", "pods");
pub const CLAIMS: Kind = Kind("v1", "persistentvolumeclaims");
pub const DATA_VOLUMES: Kind = Kind("cdi.kubevirt.io/v1beta1", "datavolumes");
pub const SNAPSHOTS: Kind = Kind("snapshot.storage.k8s.io/v1", "volumesnapshots");

/// Go writes an empty list or time as `null`.
fn or_default<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

macro_rules! records {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $(#[serde(deserialize_with = "or_default")] pub $field: $type),* }
    )*};
}

type Present = Option<IgnoredAny>;

records! {
    Metadata {
        name: String,
        uid: String,
        resource_version: String,
        creation_timestamp: Timestamp,
        deletion_timestamp: Present,
        labels: Map,
        annotations: Map,
        owner_references: Vec<Reference>,
    }
    Reference { name: String, uid: String }
    Condition { r#type: String, status: String, message: String }

    Vm { metadata: Metadata, spec: VmSpec, status: VmStatus }
    VmSpec { run_strategy: Option<String>, running: Option<bool>, template: Template }
    Template { spec: VmiSpec }
    VmStatus { volume_requests: Vec<VolumeRequest>, state_change_requests: Vec<ChangeRequest> }
    VolumeRequest { add_volume_options: Option<Reference> }
    ChangeRequest { action: String }

    Vmi { metadata: Metadata, spec: VmiSpec, status: VmiStatus }
    VmiSpec { volumes: Vec<VmVolume> }
    VmVolume {
        name: String,
        data_volume: Option<VolumeSource>,
        persistent_volume_claim: Option<VolumeSource>,
        container_disk: Present,
        ephemeral: Present,
        empty_disk: Present,
    }
    VolumeSource { name: String, claim_name: String, hotpluggable: bool }
    VmiStatus {
        phase: String,
        node_name: String,
        conditions: Vec<Condition>,
        migration_state: Option<Migration>,
        volume_status: Vec<VolumeStatus>,
    }
    Migration { completed: bool, failed: bool, target_state: MigrationEnd }
    MigrationEnd { sync_address: Present }
    VolumeStatus { name: String, phase: String, message: String, hotplug_volume: Present }

    Pod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    PodSpec { node_name: String }
    PodStatus { container_statuses: Vec<Container> }
    Container { name: String, state: ContainerState }
    ContainerState { running: Present, terminated: Present }

    Host { spec: HostSpec, status: Progress }
    HostSpec { taints: Vec<Taint> }
    Taint { key: String }

    DataVolume { metadata: Metadata, spec: DataVolumeSpec, status: Progress }
    DataVolumeSpec { source: Origin, storage: ClaimSpec }
    Origin { pvc: Option<Reference>, snapshot: Option<Reference> }
    Progress { phase: String, conditions: Vec<Condition>, capacity: Map }
    Claim { metadata: Metadata, spec: ClaimSpec, status: Progress }
    ClaimSpec {
        resources: Resources,
        storage_class_name: String,
        volume_mode: String,
        access_modes: Vec<String>,
        data_source_ref: Option<Reference>,
    }
    Resources { requests: Map }

    VolumeSnapshot { metadata: Metadata, spec: SnapshotSpec, status: SnapshotStatus }
    SnapshotSpec { source: SnapshotSource }
    SnapshotSource { persistent_volume_claim_name: String }
    SnapshotStatus { ready_to_use: bool, creation_time: Option<Timestamp>, restore_size: String, error: Option<Condition> }
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.r#type == kind && condition.status == "True")
}

impl Vm {
    pub fn strategy(&self) -> &str {
        match (&self.spec.run_strategy, self.spec.running) {
            (Some(strategy), _) => strategy,
            (None, Some(true)) => "Always",
            (None, _) => "Halted",
        }
    }

    pub fn volumes(&self) -> &[VmVolume] {
        &self.spec.template.spec.volumes
    }
}

impl VmVolume {
    pub fn source(&self) -> Option<&VolumeSource> {
        self.data_volume.as_ref().or(self.persistent_volume_claim.as_ref())
    }

    /// The name of the DataVolume or claim behind it.
    pub fn claim(&self) -> Option<&str> {
        self.source().map(|source| {
            if source.name.is_empty() { source.claim_name.as_str() } else { &source.name }
        })
    }
}

impl Vmi {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// After a move to another cluster the instance here succeeds, and the machine runs on.
    pub fn has_emigrated(&self) -> bool {
        let migration = self.status.migration_state.as_ref();
        self.has_ended()
            && migration.is_some_and(|it| !it.failed && it.target_state.sync_address.is_some())
    }
}

/// A VM and its instance, either of which may be absent.
#[derive(Clone, Debug, Default)]
pub struct Guest {
    pub vm: Option<Vm>,
    pub vmi: Option<Vmi>,
}

impl Guest {
    pub fn live(&self) -> Option<&Vmi> {
        self.vmi.as_ref().filter(|vmi| !vmi.has_ended())
    }

    /// Each claim that is on it, about to be, or not yet off it, and whether it was hot-plugged.
    pub fn claims(&self) -> impl Iterator<Item = (&str, bool)> {
        let specified = self
            .vm
            .iter()
            .flat_map(Vm::volumes)
            .chain(self.live().into_iter().flat_map(|vmi| &vmi.spec.volumes));
        let specified =
            specified.filter_map(|volume| Some((volume.claim()?, volume.source()?.hotpluggable)));
        let requested = self
            .vm
            .iter()
            .flat_map(|vm| &vm.status.volume_requests)
            .filter_map(|it| it.add_volume_options.as_ref());
        let plugged = self
            .live()
            .into_iter()
            .flat_map(|vmi| &vmi.status.volume_status)
            .filter(|it| it.hotplug_volume.is_some());
        specified
            .chain(requested.map(|it| (it.name.as_str(), true)))
            .chain(plugged.map(|it| (it.name.as_str(), true)))
    }

    pub fn has(&self, claim: &str) -> bool {
        self.claims().any(|(name, _)| name == claim)
    }
}

/// The bytes in a Kubernetes quantity such as `10Gi` or `1500M`; zero if it is none.
pub fn bytes(quantity: &str) -> u64 {
    let number = quantity.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &quantity.as_bytes()[number.len()..] {
        [] => Some(1.0),
        [b'm'] => Some(0.001),
        [prefix, binary @ ..] => b"KMGTPE"
            .iter()
            .position(|known| known.eq_ignore_ascii_case(prefix))
            .map(|power| f64::powi(if binary == b"i" { 1024.0 } else { 1000.0 }, power as i32 + 1)),
    };
    number.parse::<f64>().ok().zip(unit).map_or(0, |(number, unit)| (number * unit).ceil() as u64)
}

pub fn storage(resources: &Map) -> u64 {
    resources.get("storage").map_or(0, |quantity| bytes(quantity))
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_are_read_in_every_notation() {
        let read = ["1073741824", "1Gi", "1.5Ki", "2k", "3M", "1e3", "1500m", "", "lots"]
            .map(super::bytes);
        assert_eq!(read, [1 << 30, 1 << 30, 1536, 2_000, 3_000_000, 1_000, 2, 0, 0]);
    }
}
