//! Which pods and volumes are to leave a node.

use std::fmt;

use unmoor_api::fence::FenceStatus;

use super::{Attached, Tenant, View};

/// A pod that tolerates every taint can be scheduled back onto the dead node, time after time.
const MOST_ROUNDS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stay {
    Ignored,
    /// A DaemonSet's or static pod, which would only come back to this node.
    NodeBound,
    NoController,
    NoOtherNode,
    SharesVolume,
    ComesBack,
}

impl fmt::Display for Stay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignored => "is labelled unmoor.io/ignore",
            Self::NodeBound => "belongs to this node",
            Self::NoController => "has no controller to recreate it",
            Self::NoOtherNode => "has no other healthy node that could take it and its volumes",
            Self::SharesVolume => "shares a volume with a pod that stays",
            Self::ComesBack => {
                "keeps being scheduled back here: it must not tolerate unmoor.io/fenced"
            }
        })
    }
}

pub(crate) struct Work<'a> {
    pub pods: Vec<&'a Tenant>,
    pub attachments: Vec<&'a Attached>,
    pub staying: Vec<(&'a Tenant, Stay)>,
}

impl<'a> Work<'a> {
    /// With `doomed`, the machine is about to be deleted, so no pod gains by staying.
    pub fn of(view: &'a View, status: &FenceStatus, doomed: bool) -> Self {
        let picked = |tenant: &Tenant| status.pods.iter().any(|pod| pod.uid == tenant.uid);
        let mut work = Self { pods: Vec::new(), attachments: Vec::new(), staying: Vec::new() };
        for tenant in &view.tenants {
            let stay = match tenant.controller.as_deref() {
                _ if picked(tenant) && tenant.deleting => None,
                _ if tenant.ignored => Some(Stay::Ignored),
                _ if status.rounds >= MOST_ROUNDS && !picked(tenant) => Some(Stay::ComesBack),
                _ if doomed => None,
                Some("DaemonSet" | "Node") => Some(Stay::NodeBound),
                None if !tenant.deleting => Some(Stay::NoController),
                _ if !tenant.placeable => Some(Stay::NoOtherNode),
                _ => None,
            };
            match stay {
                Some(stay) => work.staying.push((tenant, stay)),
                None => work.pods.push(tenant),
            }
        }
        let exclusive = || view.attachments.iter().filter(|attached| !attached.shared);
        while let Some(index) = work.pods.iter().position(|tenant| {
            !(picked(tenant) && tenant.deleting)
                && exclusive().any(|a| tenant.volumes.contains(&a.volume) && work.keeps(&a.volume))
        }) {
            work.staying.push((work.pods.remove(index), Stay::SharesVolume));
        }
        let leaves = |attached: &&Attached| !attached.ignored && !work.keeps(&attached.volume);
        work.attachments = view.attachments.iter().filter(leaves).collect();
        work
    }

    fn keeps(&self, volume: &String) -> bool {
        self.staying.iter().any(|(tenant, _)| tenant.volumes.contains(volume))
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.attachments.is_empty()
    }

    /// Whether a pod stays that its owner would have expected to move.
    pub fn leaves_a_pod_down(&self) -> bool {
        self.staying.iter().any(|(_, stay)| !matches!(stay, Stay::Ignored | Stay::NodeBound))
    }

    /// "pods a/b, a/c and volume pv-1".
    pub fn describe(&self) -> String {
        let pods = self.pods.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name));
        let volumes = self.attachments.iter().map(|attached| attached.volume.clone());
        let parts = [list("pod", pods.collect()), list("volume", volumes.collect())];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" and ")
    }

    pub fn describe_staying(&self) -> String {
        let reasons = self.staying.iter().take(NAMED);
        let reasons =
            reasons.map(|(pod, stay)| format!("Pod {}/{} {stay}.", pod.namespace, pod.name));
        reasons.collect::<Vec<_>>().join(" ")
    }
}

/// How many names a message spells out.
const NAMED: usize = 5;

pub(crate) fn list(noun: &str, names: Vec<String>) -> Option<String> {
    match names.len() {
        0 => None,
        1 => Some(format!("{noun} {}", names[0])),
        2..=NAMED => Some(format!("{noun}s {}", names.join(", "))),
        count => Some(format!("{noun}s {} and {} more", names[..NAMED].join(", "), count - NAMED)),
    }
}
