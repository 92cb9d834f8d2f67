//! Builds the indexes: links pods, claims and volumes, and resolves the names in each message.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use unmoor_model::evidence::{Clock, Facts, History, Message, Origin, Sign, VolumeStep};

use super::aliases::Aliases;
use super::clue::Clue;
use super::extent::Extent;
use super::healing::TABLE_ROWS;
use super::index::World;
use super::mounts::Mount;
use super::names::{ClaimId, PodId, claim_id, known};
use super::objects::{ByName, Objects};
use super::shortlists::Shortlists;

impl<'w> World<'w> {
    pub fn new(
        facts: &'w Facts,
        objects: &'w Objects<'w>,
        now: Timestamp,
        stuck_after: SignedDuration,
    ) -> Self {
        let extent = Extent::of(facts, now);
        let mut symptoms: Vec<(&Message, &History)> =
            facts.symptoms.iter().filter(|(message, _)| extent.admits(message)).collect();
        let unbound = objects.claims.iter().filter(|claim| claim.phase == "Pending");
        symptoms.sort_unstable_by_key(|(message, history)| (&history.quote.0, *message));
        let messages: Vec<&Message> = symptoms.iter().map(|(message, _)| *message).collect();
        let mut is_snapshot_ready = HashMap::new();
        for snapshot in &facts.snapshots {
            *is_snapshot_ready.entry(snapshot.meta.name.as_str()).or_insert(true) &=
                snapshot.ready == Some(true) && snapshot.meta.deleted.is_none();
        }
        let mut world = Self {
            has_unready_snapshots: is_snapshot_ready.values().any(|is_ready| !is_ready),
            is_snapshot_ready,
            facts,
            objects,
            aliases: Aliases::learn(facts, objects, &messages),
            now,
            stuck_after,
            extent,
            unbound_claims: unbound
                .map(|claim| &claim.fact.meta)
                .map(|meta| (meta.uid.as_str(), claim_id(meta)))
                .collect(),
            has_pending_pods: objects.pods.iter().any(|pod| pod.phase == "Pending"),
            clues: Vec::new(),
            mounts: Vec::new(),
            pods_by_uid: objects
                .pods
                .iter()
                .filter_map(|pod| Some((known(&pod.fact.meta.uid)?, pod)))
                .collect(),
            users: ByName::default(),
            pending_users: ByName::default(),
            implied_claims: HashMap::new(),
            volume_of_claim: ByName::default(),
            claim_of_volume: HashMap::new(),
            attachments: HashMap::new(),
            reports: facts.reports.iter().map(|seen| (seen.node.as_str(), seen)).collect(),
            clues_by_name: HashMap::new(),
            clues_by_sign: HashMap::new(),
            shortlists: Shortlists::default(),
        };
        world.link_objects();
        world.clues = symptoms
            .into_iter()
            .enumerate()
            .map(|(index, (message, history))| world.resolve(index, message, history))
            .collect();
        world.name_bare_events();
        world.index_clues();
        world.shortlists = Shortlists::of(&world.clues, facts);
        world.mounts = world.locate_mounts();
        world
    }

    fn link_objects(&mut self) {
        let objects = self.objects;
        let bound = objects
            .claims
            .iter()
            .map(|claim| (&claim.meta.namespace, &claim.meta.name, &claim.volume));
        // A released volume still names the claim that it had.
        let held = objects.volumes.iter().filter(|volume| volume.phase != "Released");
        let held = held.filter_map(|volume| {
            volume.claim.as_ref().map(|claim| (&claim.namespace, &claim.name, &volume.meta.name))
        });
        for (namespace, claim, volume) in
            bound.chain(held).filter(|(.., volume)| !volume.is_empty())
        {
            let namespace = known(namespace);
            self.volume_of_claim.entry(namespace, claim, || volume);
            let linked = self.claim_of_volume.entry(volume).or_insert((namespace, claim));
            linked.0 = linked.0.or(namespace);
        }
        for pod in objects.pods.iter() {
            for claim in &pod.claims {
                self.add_user((known(&pod.meta.namespace), claim), PodId::of(pod));
            }
        }
        let mut described = HashSet::new();
        for (namespace, claim, name) in &self.facts.claim_users {
            self.implied_claims.entry(name).or_default().push(claim);
            let namespace = known(namespace);
            let pod = self.complete(PodId::named(namespace, name));
            let is_known = self.pod(pod).is_some_and(|pod| pod.claims.contains(claim));
            if !is_known && described.insert((namespace, claim, name)) {
                self.add_user((namespace, claim), pod);
            }
        }
        self.link_by_convention();
        for attachment in
            objects.attachments.iter().filter(|attachment| !attachment.volume.is_empty())
        {
            self.attachments.entry(&attachment.volume).or_default().push(attachment);
        }
    }

    fn add_user(&mut self, (namespace, claim): ClaimId<'w>, pod: PodId<'w>) {
        self.users.entry(namespace, claim, Vec::new).push(pod);
        if self.has_pending_pods && self.pod(pod).is_some_and(|pod| pod.phase == "Pending") {
            self.pending_users.entry(namespace, claim, Vec::new).push(pod);
        }
    }

    /// A table's row names no claims, but a StatefulSet names each claim after its pod.
    fn link_by_convention(&mut self) {
        let objects = self.objects;
        let claims = objects.claims.iter().map(|claim| claim_id(&claim.fact.meta));
        let claims: BTreeSet<ClaimId<'w>> = claims
            .chain(self.claim_of_volume.values().copied())
            .filter(|claim| self.users_of_claim(*claim).is_empty())
            .collect();
        for (namespace, claim) in
            claims.into_iter().filter(|(_, claim)| claim.ends_with(|c: char| c.is_ascii_digit()))
        {
            let mut endings = claim.match_indices('-').map(|(at, _)| &claim[at + 1..]);
            if let Some(pod) = endings
                .find_map(|name| objects.pods.get(namespace, name))
                .filter(|pod| pod.claims.is_empty() && pod.meta.uid.is_empty())
            {
                self.add_user((namespace, claim), PodId::of(pod));
                self.implied_claims.entry(&pod.meta.name).or_default().push(claim);
            }
        }
    }

    fn resolve(&self, index: usize, message: &'w Message, history: &'w History) -> Clue<'w> {
        let names = &message.names;
        let attachment = self.objects.attachments.named(&names.attachment);
        let pod = self.complete(PodId::new(&names.namespace, &names.pod, &names.pod_uid));
        let volume = (names
            .volume
            .as_deref()
            .or(names.handle.as_deref())
            .map(|name| self.aliases.volume(name)))
        .or_else(|| names.staging_hash.as_deref().map(|hash| self.aliases.staged_volume(hash)))
        .or(attachment.and_then(|attachment| known(&attachment.fact.volume)))
        .or_else(|| self.volume_of((known(&names.namespace), names.claim.as_deref()?)));
        let of_pod = || {
            self.pod(pod)
                .filter(|_| message.step != Some(VolumeStep::Detach))
                .map(|pod| pod.node.as_str())
        };
        let node = names
            .node
            .as_deref()
            .or(attachment.and_then(|attachment| known(&attachment.fact.node)))
            .or_else(of_pod);
        let place = |when| Clock::place(when, self.now);
        // A provisioner names each new volume after its claim's UID.
        let by_uid = || self.unbound_claims.get(volume?.strip_prefix("pvc-")?).copied();
        Clue {
            index,
            cause: message.cause,
            claim: names
                .claim
                .as_deref()
                .map(|name| (known(&names.namespace), name))
                .or_else(by_uid),
            signs: message.signs,
            step: message.step,
            names,
            history,
            volume,
            pod,
            node: self.aliases.node(node),
            first: history.first.when.and_then(place),
            last: history.last.when.and_then(place),
        }
    }

    /// Events that are pasted without their pod's heading follow the one that placed it, and names it.
    fn name_bare_events(&mut self) {
        let mut placed: Option<(PodId<'w>, &Origin)> = None;
        for clue in &mut self.clues {
            let (origin, is_event) = (&clue.history.quote.0, clue.shows_age());
            if clue.at(&[VolumeStep::Schedule]) && clue.has(Sign::Succeeded) {
                placed = Some((clue.pod, origin));
            } else if let Some((pod, heading)) = placed
                && is_event
                && !clue.pod.is_known()
                && clue
                    .step
                    .map_or(clue.has(Sign::ContainerStarted), |step| step > VolumeStep::Schedule)
                && origin.source == heading.source
                && origin.line - heading.line <= 2 * TABLE_ROWS as u64
            {
                clue.pod = pod;
            }
        }
    }

    fn index_clues(&mut self) {
        for (at, clue) in self.clues.iter().enumerate() {
            let [volume, claim, attachment, snapshot] = clue.subjects();
            let claim = claim.filter(|_| ![volume, clue.pod.name].contains(&claim));
            for name in
                [volume, attachment, claim, snapshot].into_iter().flatten().chain(clue.pod.names())
            {
                self.clues_by_name.entry(name).or_default().push(at);
            }
            for &sign in Sign::ALL.iter().filter(|sign| clue.has(**sign)) {
                self.clues_by_sign.entry(sign).or_default().push(at);
            }
        }
        // An event names its pod, and only the scheduler's names the node and the namespace too.
        for at in 0..self.clues.len() {
            let clue = &self.clues[at];
            if clue.pod.name.is_none() || clue.node.is_some() && clue.pod.namespace.is_some() {
                continue;
            }
            let placed = self
                .about(clue.pod.name)
                .take(64)
                .filter(|other| other.at(&[VolumeStep::Schedule]) && other.has(Sign::Succeeded));
            let placed =
                placed.filter(|other| other.pod.is(clue.pod)).max_by_key(|other| other.last);
            if let Some((pod, node)) = placed.map(|other| (other.pod, other.node)) {
                let clue = &mut self.clues[at];
                clue.pod.fill_from(pod);
                if clue.node.is_none()
                    && clue
                        .step
                        .is_none_or(|step| step > VolumeStep::Schedule && !step.is_teardown())
                {
                    clue.node = node;
                }
            }
        }
    }

    fn locate_mounts(&self) -> Vec<Mount<'w>> {
        let tables = self.facts.mount_tables.iter().enumerate();
        let rows = tables
            .filter(|(_, table)| table.inside_pod.is_none())
            .flat_map(|(at, table)| table.mounts.iter().map(move |row| (at, table, row)));
        rows.map(|(at, table, row)| {
            let (place, volume, pod) = self.locate(&row.fact.target);
            Mount { table: at, row, node: self.aliases.node(&table.node), place, volume, pod }
        })
        .collect()
    }
}
