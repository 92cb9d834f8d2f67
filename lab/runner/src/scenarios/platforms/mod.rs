//! Taking over volumes, and false proofs, on every platform.

use crate::table::{Benchmark, Scenario};

pub const SCENARIOS: &[Scenario] = &[];
pub const BENCHMARKS: &[Benchmark] = &[];
