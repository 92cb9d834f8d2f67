//! The many names of one volume, pod or node.

use std::collections::HashMap;
use std::sync::OnceLock;

use unmoor_model::evidence::{Facts, Message, Names};
use unmoor_model::kubelet::handle_hash;
use unmoor_model::objects::{Pod, VolumeSource};

use super::{Objects, agree};

/// A pod, as far as it is known. An unknown part is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodId<'w> {
    pub namespace: &'w str,
    pub name: &'w str,
    pub uid: &'w str,
}

impl<'w> PodId<'w> {
    pub fn of(pod: &'w Pod) -> Self {
        Self { namespace: &pod.meta.namespace, name: &pod.meta.name, uid: &pod.meta.uid }
    }

    pub fn is_known(self) -> bool {
        !self.name.is_empty() || !self.uid.is_empty()
    }

    pub fn is(self, other: PodId<'_>) -> bool {
        if !self.uid.is_empty() && !other.uid.is_empty() {
            return self.uid == other.uid;
        }
        !self.name.is_empty() && self.name == other.name && agree(self.namespace, other.namespace)
    }

    /// Whether nothing says that they are two pods.
    pub fn may_be(self, other: PodId<'_>) -> bool {
        agree(self.uid, other.uid)
            && agree(self.name, other.name)
            && agree(self.namespace, other.namespace)
    }

    pub fn fill_from(&mut self, other: Self) {
        for (slot, value) in [
            (&mut self.namespace, other.namespace),
            (&mut self.name, other.name),
            (&mut self.uid, other.uid),
        ] {
            if slot.is_empty() {
                *slot = value;
            }
        }
    }
}

impl std::fmt::Display for PodId<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self { name: "", uid, .. } => f.write_str(uid),
            Self { namespace: "", name, .. } => f.write_str(name),
            Self { namespace, name, .. } => write!(f, "{namespace}/{name}"),
        }
    }
}

/// What the storage calls a volume.
#[derive(Clone, Copy, Debug, Default)]
pub struct Disk<'w> {
    pub driver: &'w str,
    pub handle: &'w str,
}

/// A volume goes by its PersistentVolume's name, or failing that by its handle, or that handle's hash.
#[derive(Default)]
pub struct Aliases<'w> {
    disks: HashMap<&'w str, Disk<'w>>,
    by_handle: HashMap<&'w str, &'w str>,
    by_staging_path: HashMap<&'w str, &'w str>,
    by_hash: OnceLock<HashMap<String, &'w str>>,
    pods: HashMap<&'w str, PodId<'w>>,
    /// A node's full name by its host name, or `None` where two nodes share that.
    nodes: HashMap<&'w str, Option<&'w str>>,
}

pub fn text(name: &Option<Box<str>>) -> &str {
    name.as_deref().unwrap_or_default()
}

impl<'w> Aliases<'w> {
    pub fn learn(facts: &'w Facts, objects: &'w Objects<'w>, messages: &[&'w Message]) -> Self {
        let mut aliases = Self::default();
        for volume in objects.volumes.iter() {
            if let VolumeSource::Csi { driver, handle } = &volume.source {
                aliases.link(&volume.meta.name, driver, handle);
            }
        }
        for pod in facts.reports.iter().flat_map(|seen| &seen.report.pods) {
            aliases.pods.insert(
                &pod.uid,
                PodId { namespace: &pod.namespace, name: &pod.name, uid: &pod.uid },
            );
            for (volume, identity) in
                pod.volumes.iter().filter_map(|volume| Some((volume, volume.record.identity()?)))
            {
                aliases.link(&volume.name, &identity.driver, &identity.handle);
            }
        }
        // A handle that looks like a PersistentVolume's name may be taken for one, so it goes last.
        for distinct in [true, false] {
            for Names { volume, driver, handle, .. } in
                messages.iter().map(|message| &message.names)
            {
                if distinct == (volume.is_some() && volume != handle) {
                    aliases.link(
                        volume.as_deref().unwrap_or(text(handle)),
                        text(driver),
                        text(handle),
                    );
                }
            }
        }
        for names in messages.iter().map(|message| &message.names) {
            if let (Some(hash), Some(volume)) =
                (&names.staging_hash, names.volume.as_ref().or(names.handle.as_ref()))
            {
                aliases.by_staging_path.entry(hash).or_insert(volume);
            }
            if let Some(uid) = &names.pod_uid {
                let named =
                    PodId { namespace: text(&names.namespace), name: text(&names.pod), uid };
                aliases.pods.entry(uid).or_default().fill_from(named);
            }
        }
        let nodes = objects.nodes.iter().map(|node| node.meta.name.as_str());
        let nodes =
            nodes.chain(objects.attachments.iter().map(|attachment| attachment.node.as_str()));
        let nodes = nodes.chain(
            objects.pods.iter().filter(|pod| !pod.claims.is_empty()).map(|pod| pod.node.as_str()),
        );
        for node in nodes.chain(messages.iter().map(|message| text(&message.names.node))) {
            if let Some((host, _)) = node.split_once('.') {
                let known = aliases.nodes.entry(host).or_insert(Some(node));
                *known = known.filter(|known| *known == node);
            }
        }
        // A Node may go by its short name while its journal has the long one.
        for node in objects.nodes.iter().filter(|node| !node.meta.name.contains('.')) {
            aliases.nodes.insert(&node.meta.name, Some(&node.meta.name));
        }
        aliases
    }

    fn link(&mut self, volume: &'w str, driver: &'w str, handle: &'w str) {
        if volume.is_empty() {
            return;
        }
        let disk = self.disks.entry(volume).or_default();
        if disk.driver.is_empty() {
            disk.driver = driver;
        }
        if disk.handle.is_empty() && !handle.is_empty() {
            disk.handle = handle;
            self.by_handle.entry(handle).or_insert(volume);
        }
    }

    pub fn disk(&self, volume: &str) -> Disk<'w> {
        self.disks.get(volume).copied().unwrap_or_default()
    }

    pub fn disks(&self) -> impl Iterator<Item = (&'w str, Disk<'w>)> {
        self.disks.iter().map(|(volume, disk)| (*volume, *disk))
    }

    /// The volume with this name or handle.
    pub fn volume(&self, name: &'w str) -> &'w str {
        self.by_handle.get(name).copied().unwrap_or(name)
    }

    pub fn staged_volume(&self, hash: &'w str) -> &'w str {
        let hashed = || {
            self.by_handle.iter().map(|(handle, volume)| (handle_hash(handle), *volume)).collect()
        };
        let known = self.by_hash.get_or_init(hashed).get(hash).or(self.by_staging_path.get(hash));
        known.map_or(hash, |volume| self.volume(volume))
    }

    pub fn pod(&self, uid: &str) -> PodId<'w> {
        self.pods.get(uid).copied().unwrap_or_default()
    }

    pub fn node(&self, name: &'w str) -> &'w str {
        match name.split_once('.') {
            Some((host, _)) => self
                .nodes
                .get(host)
                .copied()
                .flatten()
                .filter(|known| *known == host)
                .unwrap_or(name),
            None => self.nodes.get(name).copied().flatten().unwrap_or(name),
        }
    }
}
