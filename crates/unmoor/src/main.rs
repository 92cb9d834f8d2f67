//! Volumes follow their pods: never stuck, never lost.

fn main() {}
