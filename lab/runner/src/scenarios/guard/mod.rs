//! The guard's power switch, its crashes, and machine deletion.

use crate::table::{Benchmark, Scenario};

pub const SCENARIOS: &[Scenario] = &[];
pub const BENCHMARKS: &[Benchmark] = &[];
