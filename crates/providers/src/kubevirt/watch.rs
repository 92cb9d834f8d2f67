//! Watches of the VMs, their instances and their launcher pods.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::infra::{Infra, explain};
use super::objects::{Guest, Kind, PODS, Pod, VMIS, VMS, Vm, Vmi};
use super::witness::Launchers;
use crate::shared::{lock, wait_until};
use crate::{Error, ErrorKind, Map, Result};

const KINDS: [Kind; 3] = [VMS, VMIS, PODS];
/// How many deleted VMs are remembered, as their Fences may still be open.
const DELETED_KEPT: usize = 1_000;

#[derive(Default)]
pub struct Seen {
    pub guests: HashMap<String, Guest>,
    pub launchers: HashMap<String, Launchers>,
    deleted: Vec<String>,
    /// By plural: whether the watch has its list, or why it broke.
    health: HashMap<&'static str, Result<bool>>,
}

/// Runs until it is dropped.
pub struct Watch {
    pub seen: Arc<Mutex<Seen>>,
    _tasks: JoinSet<()>,
}

impl Watch {
    pub fn start(infra: &Arc<Infra>) -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        Self {
            _tasks: KINDS
                .into_iter()
                .map(|kind| follow(infra.clone(), kind, seen.clone()))
                .collect(),
            seen,
        }
    }

    /// Waits until all three are up to date.
    pub async fn current(&self, patience: Duration) -> Result<()> {
        let probe = || async {
            let seen = lock(&self.seen);
            let health =
                KINDS.iter().map(|kind| seen.health.get(kind.1).cloned().unwrap_or(Ok(false)));
            Ok(health.collect::<Result<Vec<_>>>()?.iter().all(|&listed| listed).then_some(()))
        };
        wait_until("the infrastructure cluster's VMs", patience, probe).await
    }
}

async fn follow(infra: Arc<Infra>, kind: Kind, seen: Arc<Mutex<Seen>>) {
    let (group, version) = kind.0.rsplit_once('/').unwrap_or(("", kind.0));
    let resource = ApiResource {
        group: group.into(),
        version: version.into(),
        api_version: kind.0.into(),
        kind: String::new(),
        plural: kind.1.into(),
    };
    let config = watcher::Config::default().labels(if kind.1 == PODS.1 {
        "kubevirt.io=virt-launcher"
    } else {
        ""
    });
    let mut pause = Duration::ZERO;
    loop {
        let api =
            Api::<DynamicObject>::namespaced_with(infra.client(), &infra.namespace, &resource);
        let mut events = watcher(api, config.clone()).boxed();
        let mut listed = HashSet::new();
        let error = loop {
            match events.next().await {
                Some(Ok(event)) => {
                    pause = if matches!(event, Event::Apply(_)) { Duration::ZERO } else { pause };
                    lock(&seen).apply(kind, event, &mut listed);
                }
                Some(Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                )) => break explain(&error),
                _ => break Error::unresolved("the watch must start anew"),
            }
        };
        let renewable = error.is(ErrorKind::Unauthenticated);
        tracing::warn!(%error, resource = kind.1, "the watch of the infrastructure cluster broke");
        lock(&seen).health.insert(kind.1, Err(error.context(format!("watching {}", kind.1))));
        pause = (pause * 2).clamp(Duration::from_millis(250), Duration::from_secs(10));
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        if renewable && let Err(error) = infra.renew().await {
            tracing::warn!(%error, "keeping the earlier kubeconfig");
        }
    }
}

fn typed<T: DeserializeOwned>(mut object: DynamicObject) -> Option<T> {
    object.metadata.managed_fields = None;
    serde_json::to_value(object)
        .and_then(serde_json::from_value)
        .inspect_err(|error| tracing::warn!(%error, "an object was passed over"))
        .ok()
}

impl Seen {
    fn apply(&mut self, kind: Kind, event: Event<DynamicObject>, listed: &mut HashSet<String>) {
        match event {
            Event::Init => {
                listed.clear();
                self.health.insert(kind.1, Ok(false));
                if kind.1 == PODS.1 {
                    self.launchers.values_mut().for_each(Launchers::presume_deleted);
                }
            }
            Event::InitApply(object) => {
                listed.extend(object.metadata.name.clone());
                self.record(kind, object, false);
            }
            Event::InitDone => {
                let unlisted = Vec::from_iter(
                    self.guests.keys().filter(|name| !listed.contains(*name)).cloned(),
                );
                unlisted.iter().for_each(|name| self.remove(kind, name));
                self.health.insert(kind.1, Ok(true));
            }
            Event::Apply(object) => self.record(kind, object, false),
            Event::Delete(object) => self.record(kind, object, true),
        }
    }

    fn record(&mut self, kind: Kind, object: DynamicObject, deleted: bool) {
        let name = object.metadata.name.clone().unwrap_or_default();
        if kind.1 == PODS.1 {
            if let Some(pod) = typed::<Pod>(object)
                && let Some(instance) = pod.metadata.owner_references.first()
            {
                self.launchers.entry(instance.name.clone()).or_default().observe(
                    &pod,
                    &instance.uid,
                    deleted,
                );
            }
        } else if deleted {
            self.remove(kind, &name);
        } else if kind.1 == VMS.1 {
            self.guests.entry(name).or_default().vm = typed(object).map(|mut vm: Vm| {
                vm.metadata.labels = Map::new();
                vm.metadata.annotations.retain(|key, _| key.starts_with("unmoor.io/"));
                vm
            });
        } else {
            let vmi = typed::<Vmi>(object);
            self.launchers.entry(name.clone()).or_default().emigrated =
                vmi.as_ref().is_some_and(Vmi::has_emigrated);
            self.guests.entry(name).or_default().vmi = vmi;
        }
    }

    fn remove(&mut self, kind: Kind, name: &str) {
        let Some(guest) = self.guests.get_mut(name) else { return };
        guest.vm.take_if(|_| kind.1 == VMS.1);
        guest.vmi.take_if(|_| kind.1 == VMIS.1);
        if guest.vm.is_none() && guest.vmi.is_none() {
            self.guests.remove(name);
            self.deleted.push(name.to_owned());
            for old in self.deleted.drain(..self.deleted.len().saturating_sub(DELETED_KEPT)) {
                if !self.guests.contains_key(&old) {
                    self.launchers.remove(&old);
                }
            }
        }
    }
}
