//! The watches that keep the store up to date.

use std::sync::Arc;

use anyhow::Context;
use tokio::task::JoinSet;
use unmoor_cluster::{Change, Collection, Error, Watch};
use unmoor_model::objects::IGNORE_LABEL;

use crate::Guard;
use crate::store::{Kind, Source};

pub fn heartbeats() -> Collection {
    Collection::LEASES.within("kube-node-lease")
}

/// Lists everything that plans need, then leaves the watches running in `tasks`.
pub async fn start(guard: &Arc<Guard>, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
    for (kind, objects) in [
        (Kind::Fence, Collection::FENCES),
        (Kind::Node, Collection::NODES),
        (Kind::Lease, heartbeats()),
        (Kind::IgnoredNamespace, Collection::NAMESPACES.with_labels(IGNORE_LABEL)),
        (Kind::Volume, Collection::VOLUMES),
        (Kind::Attachment, Collection::ATTACHMENTS),
        (Kind::Pod, Collection::PODS.with_fields("spec.nodeName!=")),
    ] {
        let plural = objects.plural();
        let mut feed = Feed::new(guard.clone(), kind, guard.cluster.watch(objects));
        feed.until_listed().await.with_context(|| {
            format!("cannot list {plural}; the chart installs the Fence CRD and the permissions")
        })?;
        tasks.spawn(async move {
            loop {
                if let Err(error) = feed.until_listed().await {
                    tracing::error!(%error, "cannot watch {plural}");
                }
            }
        });
    }
    Ok(())
}

pub struct Feed {
    guard: Arc<Guard>,
    kind: Kind,
    watch: Watch,
    source: Source,
}

impl Feed {
    pub fn new(guard: Arc<Guard>, kind: Kind, watch: Watch) -> Self {
        Self { guard, kind, watch, source: Source::List }
    }

    /// Feeds the store until a list is complete, or an error comes that time will not mend.
    pub async fn until_listed(&mut self) -> Result<(), Error> {
        let Self { guard, kind, .. } = &*self;
        let (guard, kind) = (guard.clone(), *kind);
        loop {
            match self.watch.next().await {
                Change::Listing => {
                    guard.store().begin_list(kind);
                    self.source = Source::List;
                }
                Change::Listed => {
                    guard.store().end_list(kind);
                    self.source = Source::Watch;
                    return Ok(());
                }
                Change::Applied(json) => guard.take_in(kind, &json, self.source),
                Change::Deleted(json) => guard.take_in(kind, &json, Source::Deletion),
                Change::Failed(error) if matches!(error.code(), Some(401 | 403 | 404)) => {
                    return Err(error);
                }
                Change::Failed(error) => tracing::warn!(?kind, %error, "watching again"),
            }
            // A long list must not keep the leader from renewing its Lease.
            tokio::task::consume_budget().await;
        }
    }
}

impl Guard {
    pub(crate) fn take_in(&self, kind: Kind, json: &str, source: Source) {
        let identify = |node: unmoor_providers::NodeIdentity| self.power.machine_of(node);
        if let Err(error) = self.store().take_in(kind, json, source, &identify, self.moment()) {
            tracing::warn!(?kind, %error, "skipped an object that cannot be read");
        }
    }
}
