//! Counts the product's requests to a platform, and gets in their way.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The next request that changes something is carried out, and its connection then dropped.
    LoseReply,
    /// The next request is turned away for its rate.
    Throttle,
    /// The next request gets a server error, and nothing is done.
    ServerError,
    /// The next request is refused for want of a permission.
    Deny,
}

/// Sees each request, and may hold it up for as long as it likes.
#[async_trait]
pub trait Observer: Send + Sync {
    async fn before(&self, _operation: &str, _mutates: bool) {}

    /// The answer is fixed, and not yet sent.
    async fn after(&self, _operation: &str, _mutates: bool) {}
}

/// What the platform's server must do with a request.
pub enum Verdict<T> {
    Reply(T),
    /// Answer in the platform's own words for this fault; for `LoseReply`, drop the connection.
    Fault(Fault),
}

#[derive(Default)]
pub struct Traffic(Mutex<State>);

#[derive(Default)]
struct State {
    counts: BTreeMap<String, u64>,
    faults: VecDeque<Fault>,
    outage: bool,
    observer: Option<Arc<dyn Observer>>,
}

impl Traffic {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Requests so far by operation, refused ones included.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.state().counts.clone()
    }

    pub fn total(&self) -> u64 {
        self.state().counts.values().sum()
    }

    /// Queues a fault. Each strikes once, in order.
    pub fn inject(&self, fault: Fault) {
        self.state().faults.push_back(fault);
    }

    /// Removes and returns the faults that have not struck.
    pub fn take_faults(&self) -> Vec<Fault> {
        self.state().faults.drain(..).collect()
    }

    /// While set, every request gets a server error.
    pub fn set_outage(&self, outage: bool) {
        self.state().outage = outage;
    }

    pub fn in_outage(&self) -> bool {
        self.state().outage
    }

    pub fn observe(&self, observer: Option<Arc<dyn Observer>>) {
        self.state().observer = observer;
    }

    /// Passes one request through the counts, the faults and the observer. `work` carries it out.
    pub async fn serve<T>(
        &self,
        operation: &str,
        mutates: bool,
        work: impl Future<Output = T>,
    ) -> Verdict<T> {
        let (fault, observer) = {
            let mut state = self.state();
            *state.counts.entry(operation.to_owned()).or_default() += 1;
            let fault = if state.outage {
                Some(Fault::ServerError)
            } else {
                state.faults.pop_front_if(|fault| mutates || *fault != Fault::LoseReply)
            };
            (fault, state.observer.clone())
        };
        if let Some(fault) = fault.filter(|&fault| fault != Fault::LoseReply) {
            return Verdict::Fault(fault);
        }
        if let Some(observer) = &observer {
            observer.before(operation, mutates).await;
        }
        let reply = work.await;
        if let Some(observer) = &observer {
            observer.after(operation, mutates).await;
        }
        fault.map_or(Verdict::Reply(reply), Verdict::Fault)
    }
}
