//! The doctor on a live cluster.

use crate::table::{Benchmark, Scenario};

pub const SCENARIOS: &[Scenario] = &[];
pub const BENCHMARKS: &[Benchmark] = &[];
