//! One pod's life on the node: admission, mounts, its first container, teardown and deletion.

use std::collections::BTreeMap;
use std::process::Child;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::volumes::{Recorded, pod_volumes};
use super::{Kubelet, log};
use crate::api::{Json, VOLUMES, now, unless};
use crate::inside::runtime::Container;
use crate::process::Program;
use crate::sidecars::{Backoff, Source};
use crate::wait::secs;

/// The period of the kubelet's volume reconciler.
const LOOP: Duration = Duration::from_millis(100);
/// How often the kubelet asks the runtime for news.
const RELIST: Duration = secs(1);
const KILLED: i32 = 137;

pub struct Worker {
    kubelet: Arc<Kubelet>,
    uid: String,
    /// None once the API no longer has the pod.
    updates: watch::Receiver<Option<Value>>,
    child: Option<Child>,
}

impl Worker {
    pub(super) fn new(
        kubelet: Arc<Kubelet>,
        uid: String,
        updates: watch::Receiver<Option<Value>>,
    ) -> Self {
        Self { kubelet, uid, updates, child: None }
    }

    fn pod(&self) -> Option<Value> {
        self.updates.borrow().clone()
    }

    /// The pod, as long as it should run.
    fn wanted(&self) -> Option<Value> {
        self.pod().filter(|pod| !pod.is_deleting() && !is_finished(pod))
    }

    /// Sleeps, but not past the moment that the pod should no longer run.
    async fn pause(&mut self, period: Duration) {
        let unwanted = |pod: &Option<Value>| pod.as_ref().is_none_or(Value::is_deleting);
        let _ = tokio::time::timeout(period, self.updates.wait_for(unwanted)).await;
    }

    /// `at_start` says that the pod was there when the kubelet started.
    pub async fn run(mut self, at_start: bool) {
        if let Some(pod) =
            self.pod().filter(|pod| at_start && pod.is_deleting() && !is_finished(pod))
        {
            self.mount_for_nothing(&pod).await;
        }
        let mut rejected = false;
        if let Some(pod) = self.wanted() {
            rejected = !self.admits(&pod).await;
            if !rejected && let Some(paths) = self.mount_all(&pod).await {
                self.keep_running(&pod, &paths).await;
            }
        }
        let code = self.stop_container().await;
        if let Some(pod) = self.pod().filter(|pod| !is_finished(pod)) {
            let phase = if code == 0 { "Succeeded" } else { "Failed" };
            let ended = json!({"terminated": {"exitCode": code, "finishedAt": now()}});
            let mut status = status(&pod, phase, ended);
            if rejected {
                status["reason"] = json!("TaintToleration");
            }
            self.persist(|| self.write_status(&pod, &status)).await;
        }
        self.unmount_all().await;
        let _ = self.updates.wait_for(|pod| pod.as_ref().is_none_or(Value::is_deleting)).await;
        if let Some(pod) = self.pod() {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}});
            let path = path(&pod);
            self.persist(|| self.kubelet.api.delete_with(&path, &options)).await;
        }
        Container::of_pod(&self.uid).iter().for_each(Container::remove);
        for empty in pod_volumes(&self.uid).ancestors().take(3) {
            let _ = std::fs::remove_dir(empty);
        }
    }

    /// Repeats a write until it succeeds or the pod has gone.
    async fn persist<F: Future<Output = Result<()>>>(&self, write: impl Fn() -> F) {
        while self.pod().is_some() && write().await.map_err(|e| log(format!("{e:#}"))).is_err() {
            sleep(secs(1)).await;
        }
    }

    /// The kubelet minds NoExecute taints only.
    async fn admits(&self, pod: &Value) -> bool {
        while self.kubelet.node.objects().is_none() {
            sleep(LOOP).await;
        }
        let node = self.kubelet.cached_node().unwrap_or_default();
        let tolerates = |taint: &Value| {
            pod.items("/spec/tolerations").iter().any(|toleration| {
                ["", taint.text("/key")].contains(&toleration.text("/key"))
                    && ["", "NoExecute"].contains(&toleration.text("/effect"))
                    && (toleration["operator"] == "Exists"
                        || toleration.text("/value") == taint.text("/value"))
            })
        };
        node.items("/spec/taints")
            .iter()
            .filter(|taint| taint["effect"] == "NoExecute")
            .all(tolerates)
    }

    /// The host's path for each of the pod's claims, by the volume's name in the pod.
    async fn mount_all(&mut self, pod: &Value) -> Option<BTreeMap<String, String>> {
        if pod["status"]["startTime"].is_null() {
            let waiting = json!({"waiting": {"reason": "ContainerCreating"}});
            let _ = self.write_status(pod, &status(pod, "Pending", waiting)).await;
        }
        let mut claims = Vec::new();
        for volume in claimed_volumes(pod) {
            let source = loop {
                self.wanted()?;
                match self.source(pod, volume).await {
                    Ok(source) => break source,
                    Err(error) => log(format!("cannot resolve a claim: {error:#}")),
                }
                self.pause(secs(1)).await;
            };
            self.kubelet.volumes.want(&self.uid, &source);
            claims.push((volume, source));
        }
        let mut paths = BTreeMap::new();
        for (volume, source) in claims {
            let readonly = volume["persistentVolumeClaim"]["readOnly"] == true;
            let mut backoff = Backoff::KUBELET;
            let path = loop {
                self.wanted()?;
                if !self.kubelet.may_mount(&source) {
                    self.pause(LOOP).await;
                    continue;
                }
                match self.kubelet.mount(&self.uid, &source, readonly).await {
                    Ok(path) => break path,
                    Err(error) => self.warn(pod, "FailedMount", format!("{error:#}")).await,
                }
                self.pause(backoff.next()).await;
            };
            paths.insert(volume.text("/name").to_owned(), path.display().to_string());
        }
        Some(paths)
    }

    /// A kubelet that starts does not know yet that a deleted pod's containers are gone. Until it
    /// does, it mounts the pod's volumes if it can.
    async fn mount_for_nothing(&self, pod: &Value) {
        let (kubelet, until) = (&self.kubelet, Instant::now() + RELIST);
        for volume in claimed_volumes(pod) {
            let Ok(source) = self.source(pod, volume).await else { continue };
            kubelet.volumes.want(&self.uid, &source);
            let can_mount = || kubelet.may_mount(&source) && kubelet.plugin(&source.driver).is_ok();
            while !can_mount() && Instant::now() < until {
                sleep(LOOP).await;
            }
            let readonly = volume["persistentVolumeClaim"]["readOnly"] == true;
            if can_mount()
                && let Err(error) = kubelet.mount(&self.uid, &source, readonly).await
            {
                log(format!("{error:#}"));
            }
        }
    }

    async fn source(&self, pod: &Value, volume: &Value) -> Result<Source> {
        let (api, namespace) = (&self.kubelet.api, pod.text("/metadata/namespace"));
        let claim = volume.text("/persistentVolumeClaim/claimName");
        let claim = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}");
        let name = api.get(&claim).await?.text("/spec/volumeName").to_owned();
        Source::of(&api.get(&format!("{VOLUMES}/{name}")).await?).context("not a CSI volume")
    }

    async fn keep_running(&mut self, pod: &Value, paths: &BTreeMap<String, String>) {
        let mut backoff = Backoff::CRASH_LOOP;
        while self.wanted().is_some() {
            if !self.is_running()
                && let Err(error) = self.start_container(pod, paths)
            {
                self.warn(pod, "Failed", format!("{error:#}")).await;
            }
            let running = status(pod, "Running", json!({"running": {"startedAt": now()}}));
            while let Some(current) = self.wanted().filter(|_| self.is_running()) {
                let ready = |c: &Value| c["type"] == "Ready" && c["status"] == "True";
                if !current.items("/status/conditions").iter().any(ready) {
                    // A link that is cut must not keep the worker from seeing the pod's deletion.
                    let _ = tokio::time::timeout(RELIST, self.write_status(pod, &running)).await;
                }
                self.pause(RELIST).await;
            }
            match (pod.text("/spec/restartPolicy"), self.exit_code()) {
                ("Never", _) | ("OnFailure", 0) => return,
                _ => self.pause(backoff.next()).await,
            }
        }
    }

    fn is_running(&self) -> bool {
        Container::of_pod(&self.uid).is_some_and(|container| container.is_running())
    }

    fn exit_code(&mut self) -> i32 {
        let status = self.child.as_mut().and_then(|child| child.try_wait().ok().flatten());
        status.and_then(|status| status.code()).unwrap_or(KILLED)
    }

    /// There are no images: the command is the host's, and an argument that names a mount path
    /// becomes the published path. A container with no command sleeps.
    fn start_container(&mut self, pod: &Value, paths: &BTreeMap<String, String>) -> Result<()> {
        let spec = &pod["spec"]["containers"][0];
        let on_host = |word: &Value| {
            let mount =
                spec.items("/volumeMounts").iter().find(|mount| mount["mountPath"] == *word);
            let path = mount.and_then(|mount| paths.get(mount.text("/name")));
            path.map_or(word.text(""), String::as_str).to_owned()
        };
        let mut words = spec.items("/command").iter().chain(spec.items("/args")).map(on_host);
        let program = match words.next() {
            Some(path) => Program::new(path).args(words),
            None => Program::new("sleep").arg("infinity"),
        };
        let env = spec.items("/env").iter().map(|variable| {
            let value = match variable.text("/valueFrom/fieldRef/fieldPath") {
                "" => variable.text("/value"),
                field => pod.text(&format!("/{}", field.replace('.', "/"))),
            };
            (variable.text("/name"), value)
        });
        let child = self.child.insert(program.envs(env).command().spawn()?);
        log(format!("started pod {} {}", pod.name(), self.uid));
        let container = Container {
            pid: child.id(),
            name: spec.text("/name").to_owned(),
            pod: pod.name().to_owned(),
            namespace: pod.text("/metadata/namespace").to_owned(),
            uid: self.uid.clone(),
        };
        container.record()
    }

    async fn stop_container(&mut self) -> i32 {
        if let Some(container) = Container::of_pod(&self.uid) {
            let start = Instant::now();
            container.signal(Signal::TERM);
            while container.is_running() {
                let pod = self.pod().unwrap_or_default();
                let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0);
                if start.elapsed() > secs(grace.max(2)) {
                    container.signal(Signal::KILL);
                }
                sleep(LOOP).await;
            }
            sleep(LOOP).await;
        }
        self.exit_code()
    }

    async fn unmount_all(&self) {
        let mut backoff = Backoff::KUBELET;
        let tracked = |volume: &Recorded| self.kubelet.volumes.tracks(volume);
        while let Some(volume) = Recorded::of_pod(&self.uid).into_iter().find(tracked) {
            if let Err(error) = self.kubelet.unpublish(&volume).await {
                let name = volume.unique_name();
                log(format!("UnmountVolume.TearDown failed for volume {name:?} : {error:#}"));
                sleep(backoff.next()).await;
            }
        }
        self.kubelet.volumes.release(&self.uid);
        while Recorded::of_pod(&self.uid).iter().any(Recorded::is_published) {
            sleep(LOOP).await;
        }
    }

    async fn write_status(&self, pod: &Value, status: &Value) -> Result<()> {
        let patch = json!({"metadata": {"uid": self.uid}, "status": status});
        let written = self.kubelet.api.merge(&format!("{}/status", path(pod)), &patch).await;
        unless(StatusCode::NOT_FOUND, written).map(drop)
    }

    async fn warn(&self, pod: &Value, reason: &str, message: String) {
        log(format!("pod {}: {message}", pod.name()));
        let namespace = pod.text("/metadata/namespace");
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "type": "Warning", "reason": reason,
            "metadata": {"generateName": format!("{}.x", pod.name()), "namespace": namespace},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "name": pod.name(),
                "namespace": namespace, "uid": self.uid},
            "source": {"component": "kubelet", "host": self.kubelet.config.name},
            "message": message, "count": 1, "firstTimestamp": now(), "lastTimestamp": now(),
        });
        let _ = tokio::time::timeout(RELIST, self.kubelet.api.create(&event)).await;
    }
}

fn path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.text("/metadata/namespace"), pod.name())
}

fn claimed_volumes(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.items("/spec/volumes").iter().filter(|volume| volume["persistentVolumeClaim"].is_object())
}

fn is_finished(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&pod.text("/status/phase"))
}

fn status(pod: &Value, phase: &str, mut state: Value) -> Value {
    let ready = phase == "Running";
    // A patch must name the states that no longer hold.
    for name in ["waiting", "running", "terminated"] {
        state[name] = state[name].take();
    }
    let container = |spec: &Value| {
        json!({"name": spec["name"], "image": spec["image"], "imageID": "", "ready": ready,
            "started": ready, "restartCount": 0, "state": state})
    };
    let condition = |kind: &str| {
        json!({"type": kind, "status": if ready { "True" } else { "False" },
            "lastTransitionTime": now()})
    };
    json!({
        "phase": phase,
        "startTime": pod["status"]["startTime"].as_str().map_or_else(now, String::from),
        "conditions": [condition("Ready"), condition("ContainersReady")],
        "containerStatuses": Vec::from_iter(pod.items("/spec/containers").iter().map(container)),
    })
}
