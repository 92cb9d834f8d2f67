//! Keeps the node's `NodeReport`, writing only when something differs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Notify;
use unmoor_api::node_report::{self, Metadata, NodeReport, Request, Spec, Status};
use unmoor_cluster::{Cluster, Collection, Patch};

use crate::metrics;
use crate::mirror::{self, Mirror};

pub struct Publisher {
    cluster: Cluster,
    node: String,
    object: Mirror<Asked>,
    /// What the API holds, as far as is known.
    written: Option<Status>,
}

#[derive(PartialEq)]
struct Asked {
    spec: Spec,
    has_status: bool,
}

impl Publisher {
    pub async fn start(
        cluster: Cluster,
        node: &str,
        changed: &Arc<Notify>,
    ) -> anyhow::Result<Self> {
        let stored = cluster.get::<Value>(&Collection::NODE_REPORTS.object(node)).await?;
        // A report that another version wrote is simply replaced.
        let stored = stored.and_then(|stored| NodeReport::deserialize(stored).ok());
        let own = Collection::NODE_REPORTS.with_fields(format!("metadata.name={node}"));
        let object = mirror::follow(cluster.watch(own), read, changed.clone());
        let written = stored.and_then(|stored| stored.status);
        let publisher = Self { cluster, node: node.to_owned(), object, written };
        if publisher.written.is_none() {
            publisher.create().await?;
        }
        Ok(publisher)
    }

    pub fn written(&self) -> Option<&Status> {
        self.written.as_ref()
    }

    pub fn requests(&self) -> BTreeMap<String, Request> {
        let objects = self.object.borrow();
        let own = objects.as_ref().and_then(|objects| objects.get(&self.node));
        own.map(|asked| asked.spec.requests.clone()).unwrap_or_default()
    }

    pub async fn publish(&mut self, mut status: Status) -> anyhow::Result<()> {
        node_report::fit(&mut status.report);
        status.changed = self.written.as_ref().and_then(|written| written.changed);
        if self.written.as_ref() == Some(&status) && !self.is_lost() {
            return Ok(());
        }
        self.written = None;
        status.changed = Some(Timestamp::now().round(jiff::Unit::Second)?);
        let path = Collection::NODE_REPORTS.status(&self.node);
        let patch = json!([{"op": "add", "path": "/status", "value": status}]);
        match self.cluster.patch::<IgnoredAny>(&path, Patch::Json, &patch).await {
            Err(error) if error.is_not_found() => {
                self.create().await?;
                self.cluster.patch(&path, Patch::Json, &patch).await?
            }
            outcome => outcome?,
        };
        self.written = Some(status);
        metrics::wrote_report();
        Ok(())
    }

    /// Someone deleted the object, or made it anew.
    fn is_lost(&self) -> bool {
        let objects = self.object.borrow();
        objects.as_ref().is_some_and(|it| !it.get(&self.node).is_some_and(|own| own.has_status))
    }

    /// The Node owns its report, so that the report goes with it.
    async fn create(&self) -> anyhow::Result<()> {
        let name = &self.node;
        let node = self.cluster.get::<Value>(&Collection::NODES.object(name)).await?;
        let node = node.with_context(|| format!("there is no Node {name:?}; check --node-name"))?;
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
        let object = json!({
            "apiVersion": node_report::API_VERSION,
            "kind": node_report::KIND,
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {},
        });
        match self.cluster.create::<IgnoredAny>(&Collection::NODE_REPORTS, &object).await {
            Err(error) if error.is_not_found() => {
                Err(error).context("the NodeReport CRD is not installed; unmoor's chart has it")
            }
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn read(json: &str) -> serde_json::Result<(String, Asked)> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
        #[serde(default)]
        spec: Spec,
        status: Option<IgnoredAny>,
    }
    let Object { metadata, spec, status } = serde_json::from_str(json)?;
    Ok((metadata.name, Asked { spec, has_status: status.is_some() }))
}
