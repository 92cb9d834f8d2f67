//! The chart and the image.

use crate::table::{Benchmark, Scenario};

pub const SCENARIOS: &[Scenario] = &[];
pub const BENCHMARKS: &[Benchmark] = &[];
