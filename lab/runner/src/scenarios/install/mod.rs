//! The chart installs, upgrades and uninstalls, and what it renders runs.

mod containers;
mod lifecycle;
mod permissions;
mod release;

use crate::table::{Benchmark, CLOUDS, Scenario};

pub const SCENARIOS: &[Scenario] = &[Scenario {
    providers: CLOUDS,
    ci: Some(60),
    ..Scenario::new("install", |run| Box::pin(lifecycle::run(run)))
}];
pub const BENCHMARKS: &[Benchmark] = &[];
