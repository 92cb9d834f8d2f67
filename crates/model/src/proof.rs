//! Proofs that permit force.
