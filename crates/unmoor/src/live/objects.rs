//! Lists the objects that bear on volumes, a page at a time.

use anyhow::Context;
use serde_json::Value;
use unmoor_cluster::{Collection, Error};
use unmoor_evidence::bundle::List;

use super::Gathering;

/// A built-in kind: its API version, name and plural, and whether it has namespaces.
type BuiltIn = (&'static str, &'static str, &'static str, bool);

const PODS: BuiltIn = ("v1", "Pod", "pods", true);

/// Kinds that give names come before those with messages, in which names must not be masked.
const BUILT_IN: &[BuiltIn] = &[
    ("v1", "Node", "nodes", false),
    ("storage.k8s.io/v1", "CSINode", "csinodes", false),
    ("v1", "PersistentVolume", "persistentvolumes", false),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true),
    ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", false),
    ("apps/v1", "Deployment", "deployments", true),
    ("apps/v1", "StatefulSet", "statefulsets", true),
    ("v1", "Event", "events", true),
];

/// Kinds that may not be installed: group, name and plural.
const OPTIONAL: &[(&str, &str, &str)] = &[
    ("unmoor.io", "NodeReport", "nodereports"),
    ("unmoor.io", "Fence", "fences"),
    ("cluster.x-k8s.io", "Machine", "machines"),
    ("cluster.x-k8s.io", "MachineHealthCheck", "machinehealthchecks"),
    ("machine.openshift.io", "Machine", "machines"),
    ("machine.openshift.io", "MachineHealthCheck", "machinehealthchecks"),
    ("remediation.medik8s.io", "NodeHealthCheck", "nodehealthchecks"),
];

const LEASES: &str = "coordination.k8s.io/v1";

impl Gathering<'_> {
    pub(super) async fn objects(&mut self) -> anyhow::Result<()> {
        self.pods().await?;
        for kind in BUILT_IN {
            let outcome = self.built_in(*kind).await;
            self.tolerate(kind.2, outcome)?;
        }
        let heartbeats = Collection::LEASES.within("kube-node-lease");
        let guard = Collection::LEASES.with_fields("metadata.name=unmoor-guard");
        for (file, leases) in [("leases", heartbeats), ("guard-leases", guard)] {
            let outcome = self.list(file, LEASES, "Lease", &leases).await;
            self.tolerate(file, outcome)?;
        }
        if self.bundle.manifest.namespace.as_deref().is_some_and(|namespace| namespace != "default")
        {
            // Events about nodes and volumes are kept in the default namespace.
            let events =
                Collection::EVENTS.within("default").with_fields("involvedObject.namespace=");
            let outcome = self.list("cluster-events", "v1", "Event", &events).await;
            self.tolerate("events about nodes", outcome)?;
        }
        for (group, kind, plural) in OPTIONAL {
            let file = format!("{plural}.{group}");
            let outcome = match self.cluster.discover(group, plural).await {
                Ok(Some(objects)) => {
                    let version = objects.path().split('/').nth(3).unwrap_or_default().to_owned();
                    self.list(&file, &format!("{group}/{version}"), kind, &objects).await
                }
                other => other.map(drop),
            };
            self.tolerate(
                &file,
                outcome.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) }),
            )?;
        }
        Ok(())
    }

    /// Without pods there is nothing to diagnose, so their failure ends the run.
    async fn pods(&mut self) -> anyhow::Result<()> {
        let mut outcome = self.built_in(PODS).await;
        if self.bundle.manifest.namespace.is_some() {
            // Drivers run in other namespaces. Their pods are listed only to find their logs.
            let mut look = |json: &str| {
                let pod = parse(json)?;
                self.scrubber.learn_values(&pod);
                self.survey.look_for_logs(&pod);
                Ok(())
            };
            let others = self.cluster.list_each(&Collection::PODS, &mut look).await.map(drop);
            self.tolerate("drivers' pods in other namespaces", others)?;
        } else if outcome.as_ref().is_err_and(Error::is_forbidden) {
            let own = self.cluster.namespace().unwrap_or("default");
            self.bundle.note(
                "other namespaces",
                format!("were not read: you may list pods only in {own}"),
            );
            self.bundle.manifest.namespace = Some(own.to_owned());
            outcome = self.built_in(PODS).await;
        }
        outcome.context("cannot list pods; name a namespace that you may read with -n")
    }

    async fn built_in(
        &mut self,
        (version, kind, plural, namespaced): BuiltIn,
    ) -> Result<(), Error> {
        let mut objects = Collection::new(version, plural);
        if let Some(namespace) = self.bundle.manifest.namespace.as_deref().filter(|_| namespaced) {
            objects = objects.within(namespace);
        }
        self.list(plural, version, kind, &objects).await?;
        self.bundle.manifest.listed.push(kind.to_owned());
        Ok(())
    }

    async fn list(
        &mut self,
        file: &str,
        version: &str,
        kind: &'static str,
        objects: &Collection,
    ) -> Result<(), Error> {
        let mut list = List::new(version, kind);
        let mut add = |json: &str| {
            let object = parse(json)?;
            if kind == "Pod" {
                self.scrubber.learn_values(&object);
            }
            self.survey.look_at(kind, &object);
            list.add(&object, &mut self.scrubber);
            Ok(())
        };
        self.cluster.list_each(objects, &mut add).await?;
        self.bundle.files.push((format!("objects/{file}.json"), list.finish()));
        Ok(())
    }

    /// A refusal becomes a note. A server that stops answering ends the run: each list would wait in turn.
    fn tolerate(&mut self, what: &str, outcome: Result<(), Error>) -> anyhow::Result<()> {
        match outcome {
            Err(error @ Error::Unreachable { .. }) => return Err(error.into()),
            Err(error) if error.is_forbidden() => {
                self.bundle.note(what, "were not read: you may not list them")
            }
            Err(error) => self
                .bundle
                .note(what, format!("were not read: {}", self.scrubber.scrub(&error.to_string()))),
            Ok(()) => {}
        }
        Ok(())
    }
}

fn parse(json: &str) -> Result<Value, Error> {
    serde_json::from_str(json)
        .map_err(|error| Error::Malformed { request: "a list".into(), cause: error.to_string() })
}
