//! Pods and their controllers.

use serde::de::IgnoredAny;
use unmoor_model::objects::{Placement, Pod, Toleration, Workload};

use super::meta::{Pairs, WireCondition, WireMeta, labels};
use super::selector::WireSelector;
use super::{FromKube, wire};

wire! {
    pub struct WirePod {
        metadata: WireMeta,
        spec: PodSpec,
        status: PodStatus,
    }
    pub struct PodSpec {
        node_name: String,
        volumes: Vec<PodVolume>,
        termination_grace_period_seconds: Option<i64>,
        security_context: SecurityContext,
        node_selector: Pairs,
        affinity: Affinity,
        tolerations: Vec<WireToleration>,
    }
    pub struct PodVolume {
        name: String,
        persistent_volume_claim: Option<ClaimSource>,
        ephemeral: Option<IgnoredAny>,
    }
    pub struct ClaimSource {
        claim_name: String,
    }
    pub struct SecurityContext {
        fs_group: Option<i64>,
    }
    pub struct Affinity {
        node_affinity: NodeAffinity,
    }
    pub struct NodeAffinity {
        required_during_scheduling_ignored_during_execution: Option<WireSelector>,
    }
    pub struct WireToleration {
        key: String,
        operator: String,
        value: String,
        effect: String,
    }
    pub struct PodStatus {
        phase: String,
        conditions: Vec<WireCondition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    pub struct ContainerStatus {
        state: ContainerState,
    }
    pub struct ContainerState {
        running: Option<IgnoredAny>,
        waiting: Option<Waiting>,
    }
    pub struct Waiting {
        reason: String,
    }
    pub struct WireWorkload {
        kind: String,
        metadata: WireMeta,
        spec: WorkloadSpec,
    }
    pub struct WorkloadSpec {
        replicas: Option<u32>,
        #[serde(alias = "updateStrategy")]
        strategy: Strategy,
        template: Template,
    }
    pub struct Strategy {
        r#type: String,
    }
    pub struct Template {
        spec: PodSpec,
    }
}

fn claims(pod: &str, volumes: Vec<PodVolume>) -> Vec<String> {
    let claim = |volume: PodVolume| match volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name),
        None if pod.is_empty() => None,
        None => volume.ephemeral.map(|_| format!("{pod}-{}", volume.name)),
    };
    let mut claims = Vec::new();
    claims.extend(volumes.into_iter().filter_map(claim));
    claims
}

fn is_kept_on_pods(label: &str) -> bool {
    label.starts_with("unmoor.io/")
        || matches!(label, "app" | "app.kubernetes.io/name" | "app.kubernetes.io/component")
}

impl From<WireToleration> for Toleration {
    fn from(wire: WireToleration) -> Self {
        let value = (wire.operator != "Exists").then_some(wire.value);
        Self { key: wire.key, value, effect: wire.effect }
    }
}

impl FromKube for Pod {
    type Wire = WirePod;

    fn from_wire(WirePod { mut metadata, spec, status }: WirePod) -> Self {
        metadata.labels.retain(|label, _| is_kept_on_pods(label));
        metadata.annotations.clear();
        let claims = claims(&metadata.name, spec.volumes);
        let affinity =
            spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        let placement = (!claims.is_empty()).then(|| Placement {
            node_labels: labels(spec.node_selector),
            node_affinity: affinity.map(Into::into),
            tolerations: spec.tolerations.into_iter().map(Into::into).collect(),
        });

        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let states = containers.map(|container| &container.state);
        let running = states.clone().filter(|state| state.running.is_some()).count();
        let waiting = states.clone().find_map(|state| state.waiting.as_ref());
        let ready = status.conditions.iter().find(|c| c.r#type == "Ready").and_then(|c| c.holds());
        let mut conditions = status.conditions.into_iter();
        let unschedulable =
            conditions.find(|c| c.r#type == "PodScheduled" && c.holds() == Some(false));

        Self {
            meta: metadata.into(),
            node: spec.node_name,
            phase: status.phase,
            claims,
            grace_seconds: spec.termination_grace_period_seconds,
            fs_group: spec.security_context.fs_group,
            running_containers: (states.count() > 0).then_some(running as u32),
            waiting_reason: waiting.map(|waiting| waiting.reason.clone()).unwrap_or_default(),
            ready,
            unschedulable: unschedulable.map(|condition| Box::new(condition.into())),
            placement: placement.map(Box::new),
        }
    }
}

impl FromKube for Workload {
    type Wire = WireWorkload;

    fn from_wire(WireWorkload { kind, metadata, spec }: WireWorkload) -> Self {
        Self {
            meta: metadata.into(),
            kind,
            strategy: spec.strategy.r#type,
            replicas: spec.replicas,
            claims: claims("", spec.template.spec.volumes),
        }
    }
}
