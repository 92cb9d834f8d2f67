//! What the API and the container runtime say, and how that joins the node's own view.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use unmoor_model::report::{Identity, Pod, Report, Standing};
use unmoor_plan::repair::{Action, Fault};

/// Everything outside the node's kernel that the agent asks or tells.
pub trait Witnesses {
    fn now(&self) -> Timestamp;
    fn testimony(&mut self, depth: Depth) -> impl Future<Output = Testimony>;
    /// `None` unless a CSI PersistentVolume has this name, and could be that of a pod in `namespace`.
    fn persistent_volume(
        &mut self,
        name: &str,
        namespace: &str,
    ) -> impl Future<Output = Option<Identity>>;
    fn record(&mut self, attempt: &Attempt) -> impl Future<Output = ()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Caches will do.
    Routine,
    /// Something will be done on the strength of this look, so everything is read live.
    Proof,
}

/// Pods are keyed by the UID that names their folder. An error is worded for the report.
#[derive(Clone, Debug)]
pub struct Testimony {
    pub api: Result<BTreeMap<String, ApiPod>, String>,
    pub runtime: Result<BTreeMap<String, RuntimePod>, String>,
    pub drivers: Option<Vec<String>>,
    pub node_is_ignored: bool,
    pub ignored_namespaces: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiPod {
    pub namespace: String,
    pub name: String,
    pub standing: Standing,
    pub ignored: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RuntimePod {
    pub namespace: String,
    pub name: String,
    pub running: u32,
}

/// A step that was carried out or failed.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub fault: Fault,
    pub action: Action,
    pub pod: Option<Pod>,
    pub error: Option<String>,
}

impl Testimony {
    /// Adds names, standing and containers to a scan, and the pods that have no folder. A pod that
    /// both witnesses have forgotten keeps the name that it has in the `last` report.
    pub(crate) fn join(self, report: &mut Report, last: &Report) {
        let scanned = std::mem::take(&mut report.pods);
        let mut pods: BTreeMap<_, _> = scanned.into_iter().map(|it| (it.uid.clone(), it)).collect();
        let running = || self.runtime.iter().flatten().filter(|(_, pod)| pod.running > 0);
        // With the wrong folder, every pod would seem to have no mounts.
        let is_wrong_root =
            running().count() > 1 && !running().any(|(uid, _)| pods.contains_key(uid));
        let wrong_root = is_wrong_root.then(|| {
            format!("no running pod has a folder in {}: check --kubelet-root", report.kubelet_root)
        });

        let known = self.api.iter().flat_map(BTreeMap::keys).chain(running().map(|(uid, _)| uid));
        for uid in known {
            pods.entry(uid.clone()).or_insert_with(|| Pod { uid: uid.clone(), ..Pod::default() });
        }
        for pod in pods.values_mut() {
            self.describe(pod, last);
            pod.problem = pod.problem.take().or_else(|| wrong_root.clone());
            if !pod.has_ended() {
                pod.sub_paths = Vec::new();
            }
        }
        report.pods = pods.into_values().collect();
        report.drivers = self.drivers;
        report.ignored = self.node_is_ignored;
        report
            .problems
            .extend([self.api.err(), self.runtime.err(), wrong_root].into_iter().flatten());
    }

    fn describe(&self, pod: &mut Pod, last: &Report) {
        if let Ok(runtime) = &self.runtime {
            let known = runtime.get(&pod.uid).cloned().unwrap_or_default();
            (pod.namespace, pod.name) = (known.namespace, known.name);
            pod.containers = Some(known.running);
        }
        match self.api.as_ref().map(|pods| pods.get(&pod.uid)) {
            Ok(Some(known)) => {
                (pod.namespace, pod.name) = (known.namespace.clone(), known.name.clone());
                (pod.standing, pod.ignored) = (known.standing, known.ignored);
            }
            Ok(None) if is_static(&pod.uid) => pod.standing = Standing::Live,
            Ok(None) => pod.standing = Standing::Gone,
            Err(_) => pod.standing = Standing::Unknown,
        }
        if pod.name.is_empty()
            && let Some(known) = last.pod(&pod.uid)
        {
            (pod.namespace, pod.name) = (known.namespace.clone(), known.name.clone());
        }
        pod.ignored |= self.node_is_ignored || self.ignored_namespaces.contains(&pod.namespace);
    }
}

/// A static pod's UID is a hash of its manifest, and the API's silence says nothing about it.
fn is_static(uid: &str) -> bool {
    uid.len() == 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit())
}
