//! One cause, with what it concerns and the evidence for it.

use std::collections::BTreeSet;

use serde::Serialize;
use unmoor_model::evidence::{Origin, Seen, Sign, VolumeStep};
use unmoor_model::fault::Fault;
use unmoor_model::kubelet::handle_hash;
use unmoor_model::objects::{Attachment, Node, Pod};

use crate::states::{attachment_state, node_state, pod_state};
use crate::words::brief;
use crate::world::{ClaimId, Clue, MaybeName, Mount, PodId, World};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Evidence {
    pub source: String,
    /// 0 where the source has no lines.
    pub line: u64,
    pub text: String,
    /// How often a message repeated, in words.
    #[serde(skip)]
    pub seen: String,
}

pub struct Case<'w> {
    pub fault: Fault,
    /// The volume, pod or node that makes this one cause and not another.
    pub anchor: String,
    /// The cause in a sentence, in which `{volume}`, `{pod}`, `{node}`, `{driver}`, `{device}`, `{machine}` and
    /// `{detail}` stand for what the case names.
    pub cause: &'static str,
    pub detail: String,
    /// The step of the first failure that it quotes.
    pub step: Option<VolumeStep>,
    pub pods: Vec<PodId<'w>>,
    pub claims: BTreeSet<ClaimId<'w>>,
    pub volumes: BTreeSet<&'w str>,
    /// The node at fault comes first.
    pub nodes: Vec<&'w str>,
    /// The node at fault is not known, so no command may name one.
    pub culprit_unknown: bool,
    /// Each try that would have lost data was refused.
    pub is_averted: bool,
    pub attachments: BTreeSet<&'w str>,
    pub machines: BTreeSet<&'w str>,
    pub drivers: BTreeSet<&'w str>,
    pub devices: BTreeSet<&'w str>,
    pub paths: BTreeSet<String>,
    pub evidence: Vec<Evidence>,
    /// What the guard or the agent plans to do about it, or why it waits.
    pub plans: Vec<String>,
}

pub fn insert<'w>(set: &mut BTreeSet<&'w str>, name: impl MaybeName<'w>) {
    set.extend(name.known());
}

impl<'w> Case<'w> {
    /// The id of its finding.
    pub fn id(&self) -> String {
        format!("{}-{}", self.fault, &handle_hash(&self.anchor)[..8])
    }

    pub fn detail(&mut self, detail: impl Into<String>) -> &mut Self {
        if self.detail.is_empty() {
            self.detail = detail.into();
        }
        self
    }

    pub fn pod(&mut self, pod: PodId<'w>) -> &mut Self {
        // Rules add one pod's symptoms together, and the finding removes the duplicates that are left.
        match self.pods.iter_mut().rev().take(32).find(|known| known.is(pod)) {
            Some(known) => known.fill_from(pod),
            None if pod.is_known() => self.pods.push(pod),
            None => {}
        }
        self
    }

    pub fn first_node(&self) -> Option<&'w str> {
        self.nodes.first().copied()
    }

    pub fn node(&mut self, node: impl MaybeName<'w>) -> &mut Self {
        if let Some(node) = node.known()
            && !self.nodes.contains(&node)
        {
            self.nodes.push(node);
        }
        self
    }

    pub fn volume(&mut self, volume: impl MaybeName<'w>) -> &mut Self {
        insert(&mut self.volumes, volume);
        self
    }

    pub fn path<'n>(&mut self, path: impl MaybeName<'n>) -> &mut Self {
        self.paths.extend(path.known().filter(|path| path.starts_with('/')).map(String::from));
        self
    }

    pub fn cite(&mut self, origin: &Origin, text: impl Into<String>) -> &mut Self {
        self.evidence.push(Evidence {
            source: origin.source.to_string(),
            line: origin.line,
            text: text.into(),
            seen: String::new(),
        });
        self
    }

    /// Quotes a clue, without taking on what it names.
    pub fn quote(&mut self, clue: &Clue<'w>) -> &mut Self {
        let (origin, words) = &clue.history.quote;
        let span = clue
            .first
            .zip(clue.last)
            .map(|(first, last)| last.duration_since(first))
            .filter(|span| span.as_secs() > 0);
        let seen = match (clue.history.count, span) {
            (0 | 1, _) => String::new(),
            (count, None) => format!("{count} times"),
            (count, Some(span)) => format!("{count} times in {}", brief(span)),
        };
        self.evidence.push(Evidence {
            source: origin.source.to_string(),
            line: origin.line,
            text: words.to_string(),
            seen,
        });
        self
    }

    pub fn clue(&mut self, clue: &Clue<'w>) -> &mut Self {
        let names = clue.names;
        insert(&mut self.attachments, &names.attachment);
        insert(&mut self.machines, &names.machine);
        insert(&mut self.drivers, &names.driver);
        insert(&mut self.devices, clue.device());
        self.claims.extend(clue.claim);
        self.step = self.step.or(clue.step);
        if !clue.has(Sign::Diskless) {
            self.volume(clue.volume);
        }
        self.pod(clue.pod).node(clue.node).path(clue.path()).quote(clue)
    }

    pub fn mount(&mut self, mount: &Mount<'w>) -> &mut Self {
        let row = &mount.row.fact;
        let root = row
            .root
            .as_deref()
            .filter(|root| *root != "/")
            .map(|root| format!("[{root}]"))
            .unwrap_or_default();
        insert(&mut self.devices, mount.disk().map(|_| row.source.as_str()));
        self.cite(&mount.row.origin, format!("{}{root} on {}", row.source, row.target));
        self.volume(mount.volume).pod(mount.pod).node(mount.node).path(&row.target)
    }

    pub fn pod_object(&mut self, pod: &'w Seen<Pod>, world: &World<'w>) -> &mut Self {
        let id = PodId::of(pod);
        let place = if pod.node.is_empty() { String::new() } else { format!(" on {}", pod.node) };
        self.cite(&pod.origin, format!("pod {id} is {}{place}", pod_state(pod, world)))
            .pod(id)
            .node(&pod.fact.node)
    }

    pub fn node_object(&mut self, node: &'w Seen<Node>, world: &World<'w>) -> &mut Self {
        self.cite(&node.origin, format!("node {} is {}", node.meta.name, node_state(node, world)))
            .node(&node.fact.meta.name)
    }

    pub fn attachment(&mut self, seen: &'w Seen<Attachment>) -> &mut Self {
        let Attachment { meta, driver, node, volume, .. } = &seen.fact;
        insert(&mut self.attachments, &meta.name);
        insert(&mut self.drivers, driver);
        self.cite(
            &seen.origin,
            format!("the VolumeAttachment of {volume} to {node} is {}", attachment_state(seen)),
        );
        self.volume(volume).node(node)
    }
}
