//! The leader's loop over the nodes, and the loop for each.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep;
use unmoor_api::fence::{Phase, Verb};
use unmoor_plan::failover::{Memory, OwnTaint, Step, View, plan};

use crate::witness::{self, Questions};
use crate::{Guard, machines, upkeep};

const TICK: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// More steps than a whole move takes. Beyond them, something keeps undoing the worker's writes.
const STEPS_IN_A_ROW: u32 = 30;
const WRITERS: usize = 16;

/// Everything that only the leader does. Dropping the future stops all of it.
pub async fn lead(guard: Arc<Guard>) {
    guard.store().stopping.clear();
    let (questions, asked) = mpsc::unbounded_channel();
    let writers = Arc::new(Semaphore::new(WRITERS));
    let mut tasks = JoinSet::new();
    tasks.spawn(witness::answer(guard.clone(), asked));
    tasks.spawn(machines::keep_hooks(guard.clone()));
    tasks.spawn(upkeep::expire_fences(guard.clone()));
    tasks.spawn(upkeep::audit(guard.clone()));

    let (mut workers, mut busy) = (JoinSet::new(), HashSet::new());
    loop {
        // After a panic, a fresh process with fresh timers is the safest way on.
        let mut ended = std::iter::from_fn(|| workers.try_join_next());
        let is_sound = ended.all(|ended| ended.is_ok_and(|node: String| busy.remove(&node)));
        if !is_sound || tasks.try_join_next().is_some() {
            return;
        }
        guard.store().count(guard.moment());
        for node in &guard.store().census().wanting {
            if busy.insert(node.clone()) {
                let (guard, node) = (guard.clone(), node.clone());
                let (questions, writers) = (questions.clone(), writers.clone());
                workers.spawn(
                    Worker { guard, node, questions, writers, memory: Memory::default() }.run(),
                );
            }
        }
        sleep(TICK).await;
    }
}

pub struct Worker {
    pub guard: Arc<Guard>,
    pub node: String,
    pub questions: Questions,
    pub writers: Arc<Semaphore>,
    pub memory: Memory,
}

impl Worker {
    /// Works until the node needs no more attention, and returns its name.
    async fn run(mut self) -> String {
        let (mut backoff, mut in_a_row) = (Duration::ZERO, 0);
        loop {
            let (view, step) = self.plan();
            if step == Step::Rest {
                if !self.guard.store().census().wanting.contains(&self.node) {
                    return self.node;
                }
                in_a_row = 0;
                sleep(rest(&view)).await;
                continue;
            }
            let result = self.execute(&view, step).await;
            self.release_power_off_slot();
            in_a_row += 1;
            backoff = match result {
                Ok(()) if in_a_row < STEPS_IN_A_ROW => Duration::ZERO,
                Ok(()) => TICK,
                Err(error) => {
                    tracing::warn!(node = self.node, %error, "a step failed, and is planned again");
                    (backoff * 2).clamp(TICK, LONGEST_BACKOFF)
                }
            };
            if !backoff.is_zero() {
                sleep(backoff).await;
            }
        }
    }

    fn plan(&mut self) -> (View, Step) {
        let (mut store, now) = (self.guard.store(), self.guard.now());
        let view = store.view(&self.node, now);
        self.memory.notice(&view, now.moment);
        if !store.leads(now.moment) {
            return (view, Step::Rest);
        }
        let step = plan(&view, &self.memory, &self.guard.policy, now);
        // Under the same lock as the plan, so that two workers cannot both take the last slot.
        if matches!(&step, Step::Call(_, order) if order.verb == Verb::PowerOff) {
            store.stopping.insert(self.node.clone());
        }
        (view, step)
    }

    /// Ends when that taint is due to come off, which must not wait for a slow provider's answer.
    pub async fn out_of_service_must_go(&self) {
        loop {
            sleep(TICK).await;
            let now = self.guard.now();
            let view = self.guard.store().view(&self.node, now);
            let step = plan(&view, &self.memory, &self.guard.policy, now);
            if step == Step::Untaint(OwnTaint::OutOfService) {
                return;
            }
        }
    }

    /// From here on, the Fence itself says whether the machine counts as powered off.
    fn release_power_off_slot(&self) {
        let mut store = self.guard.store();
        if store.stopping.remove(&self.node) {
            store.count(self.guard.moment());
        }
    }
}

fn rest(view: &View) -> Duration {
    match view.open_fence().map(|fence| fence.status.phase) {
        Some(Phase::Moving | Phase::PoweringOff) => TICK,
        _ if view.cluster.mass_outage => TICK * 10,
        _ => TICK * 3,
    }
}
