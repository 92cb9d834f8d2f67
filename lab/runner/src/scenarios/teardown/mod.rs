//! Stuck teardowns and the agent's repairs.

use crate::table::{Benchmark, Scenario};

pub const SCENARIOS: &[Scenario] = &[];
pub const BENCHMARKS: &[Benchmark] = &[];
