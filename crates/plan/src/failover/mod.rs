//! What to do next about one node.
//!
//! # Flow
//! [`plan`] returns one [`Step`]; the caller carries it out and plans again. A move goes: prove,
//! store the intent, taint the node, gate its pods with a graceful delete, prove again, force.
//!
//! # Guarantees
//! - Whatever forces carries a [`Proof`](unmoor_model::proof::Proof) that was asked for after every
//!   pod to be moved was seen gated. The machine was down after the gate, so no boot starts them.
//! - The Fence is stored before the step that it explains, so the caller may die between any two.
//! - The view may be stale and another leader may be at work: both cost time, never safety.
//!
//! # Assumptions
//! A kubelet starts no pod that is being deleted. A request takes effect within [`CALL_LIFETIME`]
//! of being stored, or never.

mod calls;
mod memory;
mod moving;
mod opening;
mod planner;
mod power_off;
mod step;
mod view;
mod wind_up;
mod work;

pub use calls::{CALL_DEADLINE, CALL_LIFETIME};
pub use memory::{Disks, Memory};
pub use opening::{is_expired, is_mass_outage};
pub(crate) use planner::Planner;
pub(crate) use power_off::can_be_stopped;
pub use step::{Ask, Force, Order, Step};
pub use view::{Attached, ClusterView, Mode, Now, OwnTaint, Policy, Tenant, View};
pub(crate) use work::{Work, list};

/// The next step for the node in `view`.
pub fn plan(view: &View, memory: &Memory, policy: &Policy, now: Now) -> Step {
    let planner = Planner::new(view, memory, policy, now);
    // Each stage either finds its step, which `?` hands up, or leaves the turn to the next.
    let stages = match view.open_fence() {
        Some(_) => planner.advance(),
        None => planner.consider_opening(),
    };
    stages.break_value().unwrap_or(Step::Rest)
}

/// A stage of planning: `Break` with the next step, or `Continue` if it has none.
pub(crate) type Stage<T = ()> = std::ops::ControlFlow<Step, T>;
