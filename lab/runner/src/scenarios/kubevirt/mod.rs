//! What only KubeVirt does.

mod host_loss;

use lab_rig::Provider;

use crate::table::{Benchmark, Scenario};

pub const SCENARIOS: &[Scenario] = &[Scenario {
    providers: &[Provider::Kubevirt],
    ..Scenario::new("host-loss", |run| Box::pin(host_loss::run(run)))
}];
pub const BENCHMARKS: &[Benchmark] = &[];
