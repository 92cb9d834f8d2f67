//! The few counts over the whole cluster, and which nodes need a worker.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use unmoor_cluster::LEASE_DURATION;
use unmoor_model::power::{DoubtReason, MachineId, PowerState};
use unmoor_model::proof::Moment;
use unmoor_plan::failover::{OwnTaint, is_mass_outage};

use super::Store;

/// How many nodes that are not yet late are asked about when a machine is found down.
const SAMPLE: usize = 20;
/// By then, every node that went down with the sampled ones is late itself.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(11);

#[derive(Default)]
pub struct Census {
    pub late: usize,
    pub mass_outage: bool,
    pub open_fences: usize,
    /// Nodes whose machines unmoor has stopped.
    pub stopped: BTreeSet<String>,
    /// Nodes that are late with something on them, or have an open Fence, a taint or a deletion.
    pub wanting: HashSet<String>,
    last_mass_outage: Option<Moment>,
    /// The first and the latest contact with the API in an unbroken run.
    contact: Option<(Moment, Moment)>,
    /// How many nodes were sampled, and when.
    sample: Option<(usize, Moment)>,
}

impl Census {
    /// When the unbroken contact with the API began, or `now` if it is broken.
    fn in_touch_since(&self, now: Moment) -> Moment {
        let unbroken = self.contact.filter(|(_, latest)| now.since(*latest) < LEASE_DURATION);
        unbroken.map_or(now, |(first, _)| first)
    }

    pub fn in_touch_for(&self, now: Moment) -> Duration {
        now.since(self.in_touch_since(now))
    }

    pub fn calm_for(&self, now: Moment) -> Duration {
        let since_outage = self.last_mass_outage.map_or(Duration::MAX, |last| now.since(last));
        self.in_touch_for(now).min(since_outage)
    }
}

impl Store {
    pub fn census(&self) -> &Census {
        &self.census
    }

    /// Notes that the API has just answered.
    pub fn touch(&mut self, now: Moment) {
        self.census.contact = Some((self.census.in_touch_since(now), now));
    }

    pub fn count(&mut self, now: Moment) {
        let deleting = self.machines.iter().flat_map(|machines| machines.iter());
        let deleting =
            deleting.filter(|(node, m)| m.meta.deleted.is_some() && self.is_behind(node, m));
        let deleting: HashSet<&str> = deleting.map(|(node, _)| node).collect();
        let mut wanting: HashSet<String> = deleting.iter().map(|node| node.to_string()).collect();
        let (mut nodes, mut late, mut early) = (0, 0, 0);
        for (name, pulse) in &self.pulses {
            let node = self.nodes.get(name);
            let is_late = pulse.heartbeat.renewed().is_some() && pulse.heartbeat.is_late(now);
            let is_tainted = node.is_some_and(|node| OwnTaint::ALL.iter().any(|t| t.is_on(node)));
            if is_tainted || (is_late && (self.pods.has(name) || self.attachments.has(name))) {
                wanting.insert(name.clone());
            }
            // Machines that are being deleted are meant to go down.
            if node.is_some() && !deleting.contains(name.as_str()) {
                nodes += 1;
                late += usize::from(is_late);
                early += usize::from(!is_late && pulse.seen_down);
            }
        }
        let open = self.fences.iter().filter(|(_, fence)| fence.is_open());
        let open: Vec<_> =
            open.map(|(node, fence)| (node.to_owned(), fence.status.stopped)).collect();

        let census = &mut self.census;
        let sample = census.sample.filter(|(_, at)| now.since(*at) < SAMPLE_LIFETIME);
        let unnoticed =
            sample.map_or(early, |(asked, _)| early * (nodes - late).max(asked) / asked);
        census.mass_outage = is_mass_outage(late + unnoticed, nodes);
        if census.mass_outage {
            census.last_mass_outage = Some(now);
        }
        census.late = late;
        census.open_fences = open.len();
        census.stopped =
            open.iter().filter(|(_, stopped)| *stopped).map(|(n, _)| n.clone()).collect();
        wanting.extend(open.into_iter().map(|(node, _)| node));
        census.wanting = wanting;
        self.placeable.clear();
    }

    /// Takes in what the provider said of a node's machine. Returns whether it is newly down.
    pub fn saw(&mut self, node: &str, power: &PowerState) -> bool {
        let is_down = match power {
            PowerState::Unproven(doubt) => {
                matches!(doubt.reason, DoubtReason::Stopping | DoubtReason::Suspended)
            }
            settled => settled.is_down(),
        };
        self.found(node, power);
        let Some(pulse) = self.pulses.get_mut(node) else { return false };
        let is_news = is_down && !pulse.seen_down;
        pulse.seen_down |= is_down;
        is_news
    }

    /// Notes whether the provider's answer shows that it knows the node's machine.
    pub fn found(&mut self, node: &str, power: &PowerState) {
        let is_blank = matches!(power, PowerState::Unproven(doubt)
            if matches!(doubt.reason, DoubtReason::NotFound | DoubtReason::Unknown));
        if let Some(pulse) = self.pulses.get_mut(node) {
            pulse.was_found |= !is_blank;
        }
    }

    /// The nodes that will be late next. Machines that go down together fall late up to a
    /// heartbeat apart, so the first of them would otherwise pass for a lone failure.
    pub fn next_to_be_late(&self, now: Moment) -> Vec<(String, MachineId)> {
        let mut punctual: Vec<_> = self.pulses.iter().collect();
        punctual.retain(|(_, pulse)| !pulse.heartbeat.is_late(now) && pulse.machine.is_some());
        if punctual.len() > SAMPLE {
            punctual.select_nth_unstable_by_key(SAMPLE, |(_, pulse)| {
                std::cmp::Reverse(pulse.heartbeat.silence(now))
            });
        }
        let sample = punctual.into_iter().take(SAMPLE);
        sample.filter_map(|(node, pulse)| Some((node.clone(), pulse.machine.clone()?))).collect()
    }

    /// Recounts, now that `asked` of [`Store::next_to_be_late`] have been passed to [`Store::saw`].
    pub fn sampled(&mut self, asked: usize, now: Moment) {
        self.census.sample = (asked > 0).then_some((asked, now));
        self.count(now);
    }
}
