//! The witnesses of a real node: the Kubernetes API and the container runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::Notify;
use unmoor_cluster::{Cluster, Collection, Error, Event, Subject};
use unmoor_model::objects::IGNORE_LABEL;
use unmoor_model::report::{Identity, Standing};

use crate::mirror::{self, Mirror};
use crate::runtime::Runtime;
use crate::witness::{ApiPod, Attempt, Depth, Testimony, Witnesses};

const CSI_NODES: Collection = Collection::new("storage.k8s.io/v1", "csinodes");

pub struct Live {
    cluster: Cluster,
    node: String,
    runtime: Runtime,
    pods: Mirror<ApiPod>,
    drivers: Mirror<Vec<String>>,
    ignored_nodes: Mirror<()>,
    ignored_namespaces: Mirror<()>,
}

impl Live {
    pub fn start(cluster: Cluster, node: &str, runtime: Runtime, changed: &Arc<Notify>) -> Self {
        let own = |objects: Collection| objects.with_fields(format!("metadata.name={node}"));
        let ignored = |objects: Collection| {
            mirror::follow(
                cluster.watch(objects.with_labels(IGNORE_LABEL)),
                read_name,
                changed.clone(),
            )
        };
        Self {
            pods: mirror::follow(cluster.watch(pods_on(node)), read_pod, changed.clone()),
            drivers: mirror::follow(cluster.watch(own(CSI_NODES)), read_drivers, changed.clone()),
            ignored_nodes: ignored(own(Collection::NODES)),
            ignored_namespaces: ignored(Collection::NAMESPACES),
            node: node.to_owned(),
            cluster,
            runtime,
        }
    }

    /// Returns once the node's pods, and what must be left alone, have been listed.
    pub async fn listed(&mut self) {
        let _ = self.pods.wait_for(Option::is_some).await;
        let _ = self.ignored_nodes.wait_for(Option::is_some).await;
        let _ = self.ignored_namespaces.wait_for(Option::is_some).await;
    }

    async fn list_pods(&self) -> Result<BTreeMap<String, ApiPod>, Error> {
        let mut pods = BTreeMap::new();
        let mut add = |json: &str| {
            let malformed = |error: serde_json::Error| Error::Malformed {
                request: "list pods".into(),
                cause: error.to_string(),
            };
            pods.extend([read_pod(json).map_err(malformed)?]);
            Ok(())
        };
        self.cluster.list_each(&pods_on(&self.node), &mut add).await?;
        Ok(pods)
    }

    async fn publish(&self, subject: Subject, warning: bool, message: &str) -> bool {
        let event = Event {
            component: "unmoor-agent",
            host: Some(self.node.clone()),
            subject,
            warning,
            reason: if warning { "VolumeRepairFailed" } else { "VolumeRepaired" }.into(),
            message: message.to_owned(),
        };
        self.cluster.publish(event).await
    }
}

impl Witnesses for Live {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn testimony(&mut self, depth: Depth) -> Testimony {
        let api = match depth {
            Depth::Proof => self.list_pods().await.map_err(|error| error.to_string()),
            Depth::Routine => {
                self.pods.borrow().clone().ok_or("the pods are not listed yet".into())
            }
        };
        let runtime = self.runtime.pods().await.map_err(|error| error.to_string());
        let drivers = self.drivers.borrow().as_ref().and_then(|it| it.get(&self.node).cloned());
        let names = |mirror: &Mirror<()>| -> BTreeSet<_> {
            mirror.borrow().iter().flat_map(BTreeMap::keys).cloned().collect()
        };
        let node_is_ignored = !names(&self.ignored_nodes).is_empty();
        let ignored_namespaces = names(&self.ignored_namespaces);
        Testimony { api, runtime, drivers, node_is_ignored, ignored_namespaces }
    }

    async fn persistent_volume(&mut self, name: &str, namespace: &str) -> Option<Identity> {
        let volume = self.cluster.get::<Value>(&Collection::VOLUMES.object(name)).await;
        let volume =
            volume.inspect_err(|error| tracing::warn!(%error, "cannot read a volume")).ok()??;
        identity_for(&volume, namespace)
    }

    /// The Event goes on the pod, or on the Node if the pod or its namespace is gone.
    async fn record(&mut self, Attempt { fault, action, pod, error }: &Attempt) {
        let (fault, proof) = (fault.id(), action.proof());
        let message = match error {
            None => format!("{fault}: {action} ({proof})"),
            Some(error) => format!("{fault}: could not {action}: {error}"),
        };
        match error {
            None => tracing::info!(fault, step = %action, proof, "repaired"),
            Some(error) => tracing::warn!(fault, step = %action, error, "a repair failed"),
        }
        let subject = |kind, namespace, name: &str, uid: &str| Subject {
            api_version: "v1",
            kind,
            namespace,
            name: name.to_owned(),
            uid: uid.to_owned(),
        };
        if let Some(pod) = pod.as_ref().filter(|pod| pod.standing != Standing::Gone) {
            let subject = subject("Pod", Some(pod.namespace.clone()), &pod.name, &pod.uid);
            if self.publish(subject, error.is_some(), &message).await {
                return;
            }
        }
        // `kubectl describe node` finds Events whose UID is the node's name, as the kubelet's have.
        self.publish(subject("Node", None, &self.node, &self.node), error.is_some(), &message)
            .await;
    }
}

fn pods_on(node: &str) -> Collection {
    Collection::PODS.with_fields(format!("spec.nodeName={node}"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    deletion_timestamp: Option<String>,
    labels: BTreeMap<String, IgnoredAny>,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// On a static pod's mirror: the UID that the kubelet uses for it.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

fn read_pod(json: &str) -> serde_json::Result<(String, ApiPod)> {
    let Object { metadata, status } = serde_json::from_str(json)?;
    let mirror_of = metadata.annotations.mirror_of;
    let standing = match &*status.phase {
        // Deleting a mirror does nothing to the static pod.
        _ if mirror_of.is_some() => Standing::Live,
        _ if metadata.deletion_timestamp.is_some() => Standing::Terminating,
        "Succeeded" | "Failed" => Standing::Finished,
        "Pending" | "" => Standing::Starting,
        _ => Standing::Live,
    };
    let ignored = metadata.labels.contains_key(IGNORE_LABEL);
    let pod = ApiPod { namespace: metadata.namespace, name: metadata.name, standing, ignored };
    Ok((mirror_of.unwrap_or(metadata.uid), pod))
}

fn read_name(json: &str) -> serde_json::Result<(String, ())> {
    Ok((serde_json::from_str::<Object>(json)?.metadata.name, ()))
}

fn read_drivers(json: &str) -> serde_json::Result<(String, Vec<String>)> {
    let node: Value = serde_json::from_str(json)?;
    let name = |object: &Value| object["name"].as_str().unwrap_or_default().to_owned();
    let drivers = node["spec"]["drivers"].as_array().into_iter().flatten();
    Ok((name(&node["metadata"]), drivers.map(name).collect()))
}

/// A pod's author names its inline volumes, and may name one after somebody else's PersistentVolume.
/// `namespace` is empty for a pod that nobody remembers.
fn identity_for(volume: &Value, namespace: &str) -> Option<Identity> {
    let spec = &volume["spec"];
    let field = |name: &str| Some(spec["csi"][name].as_str()?.to_owned());
    (namespace.is_empty() || spec["claimRef"]["namespace"] == namespace).then_some(Identity {
        driver: field("driver")?,
        handle: field("volumeHandle")?,
        ephemeral: false,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_standing_is_final_only_if_no_kubelet_will_start_it() {
        let deleted = "2030-01-01T00:00:00Z";
        let mirror = json!({"kubernetes.io/config.mirror": "hash"});
        for (metadata, phase, expected) in [
            (json!({"uid": "u"}), "Pending", ("u", Standing::Starting)),
            (json!({"uid": "u"}), "Running", ("u", Standing::Live)),
            (json!({"uid": "u"}), "Unknown", ("u", Standing::Live)),
            (json!({"uid": "u"}), "Failed", ("u", Standing::Finished)),
            (
                json!({"uid": "u", "deletionTimestamp": deleted}),
                "Running",
                ("u", Standing::Terminating),
            ),
            (
                json!({"uid": "u", "deletionTimestamp": deleted, "annotations": mirror}),
                "Running",
                ("hash", Standing::Live),
            ),
        ] {
            let json = json!({"metadata": metadata, "status": {"phase": phase}}).to_string();
            let (uid, pod) = read_pod(&json).unwrap();
            assert_eq!((uid.as_str(), pod.standing), expected, "{json}");
        }
    }

    #[test]
    fn a_volume_claimed_in_another_namespace_identifies_nothing() {
        let volume = serde_json::json!({"spec": {
            "claimRef": {"namespace": "shop"}, "csi": {"driver": "d", "volumeHandle": "h"},
        }});
        let handle = |namespace| identity_for(&volume, namespace).map(|found| found.handle);
        assert_eq!(["shop", "", "other"].map(handle), [Some("h".into()), Some("h".into()), None]);
    }
}
