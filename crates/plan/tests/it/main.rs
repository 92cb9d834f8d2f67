//! The failover and machine planners, as tables and under a model check.

#![allow(clippy::unwrap_used)]

mod case;
mod deletion;
mod model;
mod moving;
mod power_off;
mod wind_up;
