//! Finding the cluster's Machines, and keeping the hook on them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use unmoor_cluster::{Cluster, Collection, Error};
use unmoor_model::objects::Machine;
use unmoor_plan::machine::{RELEASED_ANNOTATION, hook_owner, wants_hook};

use crate::feed::Feed;
use crate::store::{Kind, Source};
use crate::{Guard, Management, edits};

/// On a Node: the namespace of its Machine.
pub const NAMESPACE_ANNOTATION: &str = "cluster.x-k8s.io/cluster-namespace";

const LOOK_AGAIN: Duration = Duration::from_secs(15);
/// A management cluster that is away must not keep the guard from its failovers.
const FIRST_LIST: Duration = Duration::from_secs(10);
const HOOKS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    ClusterApi,
    OpenShift,
}

impl Flavour {
    pub const ALL: [Self; 2] = [Self::ClusterApi, Self::OpenShift];

    fn group(self) -> &'static str {
        match self {
            Self::ClusterApi => "cluster.x-k8s.io",
            Self::OpenShift => "machine.openshift.io",
        }
    }
}

/// The name under which a Machine is looked up: its node's, or its own until it has one.
pub fn node_of(machine: &Machine) -> &str {
    if machine.node_name.is_empty() { &machine.meta.name } else { &machine.node_name }
}

/// Where Machines are kept.
pub struct Machines {
    local: Cluster,
    management: Option<Cluster>,
    /// The value of this cluster's hooks, which tells them from other clusters'.
    pub owner: String,
    found: [std::sync::Mutex<Option<Collection>>; 2],
}

impl Machines {
    pub async fn open(local: &Cluster, management: &Management) -> anyhow::Result<Self> {
        let system = local.get::<Value>(&Collection::NAMESPACES.object("kube-system")).await;
        let system = system.context("cannot identify the cluster")?.unwrap_or_default();
        Ok(Self {
            local: local.clone(),
            management: management.open().await?,
            owner: format!("unmoor-{}", system["metadata"]["uid"].as_str().unwrap_or_default()),
            found: Default::default(),
        })
    }

    fn management(&self, flavour: Flavour) -> Option<&Cluster> {
        self.management.as_ref().filter(|_| flavour == Flavour::ClusterApi)
    }

    pub fn cluster(&self, flavour: Flavour) -> &Cluster {
        self.management(flavour).unwrap_or(&self.local)
    }

    /// The Machines of one flavour at the version now served, or `None` if it is not installed.
    pub async fn discover(&self, flavour: Flavour) -> Result<Option<Collection>, Error> {
        let found = match flavour {
            Flavour::ClusterApi => {
                self.cluster(flavour).discover(flavour.group(), "machines").await?
            }
            // The group prefers v1, in which there are no Machines.
            Flavour::OpenShift => {
                let group = self.local.discover(flavour.group(), "machines").await?;
                group.map(|_| Collection::new("machine.openshift.io/v1beta1", "machines"))
            }
        };
        let found = match self.management(flavour).and_then(Cluster::namespace) {
            Some(namespace) => found.map(|machines| machines.within(namespace)),
            None => found,
        };
        if let Ok(mut remembered) = self.found[flavour as usize].lock() {
            remembered.clone_from(&found);
        }
        Ok(found)
    }

    /// Edits the live Machine, provided that it is still the same object.
    pub async fn edit(
        &self,
        flavour: Flavour,
        machine: &Machine,
        edit: &(dyn Fn(&Value) -> Option<Value> + Sync),
    ) -> Result<Option<Value>, Error> {
        let found = self.found[flavour as usize].lock().ok().and_then(|found| found.clone());
        let Some(machines) = found else { return Ok(None) };
        let path = machines.within(&machine.meta.namespace).object(&machine.meta.name);
        let same =
            |live: &Value| edit(live).filter(|_| live["metadata"]["uid"] == machine.meta.uid);
        self.cluster(flavour).update(&path, &same).await
    }
}

/// Watches the Machines of each flavour, whenever it is installed. They are watched even without
/// `--protect-machines`, to take old hooks off and to keep out of a deletion's way.
pub async fn start(guard: &Arc<Guard>, tasks: &mut JoinSet<()>) {
    let mut is_any_installed = false;
    for flavour in Flavour::ALL {
        let mut feed = timeout(FIRST_LIST, list(guard, flavour)).await.ok().flatten();
        is_any_installed |= feed.is_some();
        let guard = guard.clone();
        tasks.spawn(async move {
            loop {
                if let Some(mut feed) = feed.take() {
                    while feed.until_listed().await.is_ok() {}
                }
                sleep(LOOK_AGAIN).await;
                feed = list(&guard, flavour).await;
            }
        });
    }
    if guard.policy.protect_machines && !is_any_installed {
        tracing::warn!(
            "--protect-machines: no Cluster API or OpenShift Machines can be listed yet"
        );
    }
}

async fn list(guard: &Arc<Guard>, flavour: Flavour) -> Option<Feed> {
    let listed = async {
        let Some(objects) = guard.machines.discover(flavour).await? else { return Ok(None) };
        let watch = guard.machines.cluster(flavour).watch(objects);
        let mut feed = Feed::new(guard.clone(), Kind::Machine(flavour), watch);
        feed.until_listed().await.map(|()| Some(feed))
    };
    listed.await.unwrap_or_else(|error: Error| {
        if guard.policy.protect_machines {
            tracing::error!(?flavour, %error, "cannot list Machines, so they are not protected");
        }
        None
    })
}

/// Puts hooks on and takes them off as the flags and labels ask. The hook of a deleting Machine
/// that is still protected comes off only by its node's plan.
pub async fn keep_hooks(guard: Arc<Guard>) {
    loop {
        let changes: Vec<_> = {
            let store = guard.store();
            let wrong = store.machines().filter_map(|(node, flavour, machine)| {
                let is_known = store.machine_id(node).is_some() || hook_owner(machine).is_some();
                let guarded = is_known && !store.orders.released && !store.is_ignored(node);
                let wanted = wants_hook(machine, guarded, &guard.policy);
                (wanted != hook_owner(machine).is_some())
                    .then(|| (flavour, machine.clone(), wanted))
            });
            wrong.take(HOOKS_AT_ONCE * 32).collect()
        };
        let guard = &guard;
        let results = futures::stream::iter(changes).map(|(flavour, machine, wanted)| async move {
            let result = guard.set_hook(flavour, &machine, wanted).await;
            result
                .inspect_err(|error| tracing::error!(%error, "cannot change a Machine's hook"))
                .is_ok()
        });
        let results: Vec<bool> = results.buffer_unordered(HOOKS_AT_ONCE).collect().await;
        sleep(if results.contains(&false) { LOOK_AGAIN } else { Duration::from_secs(1) }).await;
    }
}

impl Guard {
    pub(crate) async fn set_hook(
        &self,
        flavour: Flavour,
        machine: &Machine,
        on: bool,
    ) -> Result<(), Error> {
        let edit = |live: &Value| {
            let annotations = &live["metadata"]["annotations"];
            let is_released = !annotations[RELEASED_ANNOTATION].is_null();
            edits::set_hook(live, flavour, (on && !is_released).then_some(&self.machines.owner))
        };
        let kind = Kind::Machine(flavour);
        match self.machines.edit(flavour, machine, &edit).await? {
            Some(live) => self.take_in(kind, &live.to_string(), Source::Reply),
            None => self.store().forget(kind, node_of(machine), &machine.meta.uid),
        }
        tracing::info!(machine = machine.meta.name, on, "set the hook");
        Ok(())
    }
}
