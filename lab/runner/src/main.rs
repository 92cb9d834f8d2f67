//! Scenarios, benchmarks and the demo.

fn main() {}
