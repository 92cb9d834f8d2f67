use jiff::{SignedDuration, Timestamp};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use unmoor_plan::machine::Deletion;
use unmoor_telemetry::register;

use crate::store::Store;

type Labels<T> = [(&'static str, T); 2];

pub struct Metrics {
    leader: Gauge,
    paused: Gauge,
    mass_outage: Gauge,
    late_nodes: Gauge,
    held_deletions: Gauge,
    unmatched_nodes: Gauge,
    fences: Family<Labels<String>, Gauge>,
    steps: Family<Labels<&'static str>, Counter>,
    moves: Histogram,
}

impl Metrics {
    pub fn register() -> Self {
        let gauge = |name, help| register(name, help, Gauge::default());
        Self {
            leader: gauge("guard_leader", "Whether this replica leads"),
            paused: gauge("guard_paused", "Whether the guard is paused or released"),
            mass_outage: gauge("guard_mass_outage", "Whether over a third of the nodes are down"),
            late_nodes: gauge("guard_late_nodes", "Nodes whose Lease has missed a renewal"),
            unmatched_nodes: gauge(
                "guard_unmatched_nodes",
                "Nodes whose machine the provider does not know",
            ),
            held_deletions: gauge(
                "guard_held_deletions",
                "Deleting Machines that have unmoor's hook",
            ),
            fences: register("guard_fences", "Open Fences, on the leader", Family::default()),
            steps: register("guard_steps", "Steps taken", Family::default()),
            moves: register(
                "guard_move_seconds",
                "From the proof until the volumes were off the machine",
                Histogram::new(exponential_buckets(0.5, 2.0, 11)),
            ),
        }
    }

    pub fn stepped(&self, step: &'static str, succeeded: bool) {
        let result = if succeeded { "ok" } else { "error" };
        self.steps.get_or_create(&[("step", step), ("result", result)]).inc();
    }

    pub fn moved(&self, took: SignedDuration) {
        self.moves.observe(took.as_secs_f64());
    }

    pub fn update(&self, store: &Store, leads: bool, now: Timestamp) {
        let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        self.leader.set(leads.into());
        self.paused.set((store.orders.is_paused(now) || store.orders.released).into());
        self.mass_outage.set(store.census().mass_outage.into());
        self.late_nodes.set(count(store.census().late));
        self.unmatched_nodes.set(if leads {
            count(store.audit.unmatched_nodes().len())
        } else {
            0
        });
        let deletions = store.machines().filter_map(|(.., machine)| Deletion::of(machine));
        self.held_deletions
            .set(count(deletions.filter(|deletion| leads && deletion.hooked).count()));
        self.fences.clear();
        for status in store.fences().filter(|fence| leads && fence.is_open()).map(|f| &f.status) {
            let reason = status.waiting.as_ref().map(|waiting| waiting.reason.to_string());
            let labels =
                [("phase", status.phase.to_string()), ("reason", reason.unwrap_or_default())];
            self.fences.get_or_create(&labels).inc();
        }
    }
}
