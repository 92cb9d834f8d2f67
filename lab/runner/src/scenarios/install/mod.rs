//! The chart installs, upgrades and uninstalls, and what it renders runs.

mod as_pods;
mod containers;
mod lifecycle;
mod permissions;
mod release;

use crate::table::{Benchmark, CLOUDS, Scenario};

pub const SCENARIOS: &[Scenario] = &[Scenario {
    providers: CLOUDS,
    vm: true,
    ci: Some(60),
    ..Scenario::new("install", |run| match run.vm {
        true => Box::pin(as_pods::run(run)),
        false => Box::pin(lifecycle::run(run)),
    })
}];
pub const BENCHMARKS: &[Benchmark] = &[];
