//! Waiting for conditions, and tasks that end with their owner.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Asks `probe` until it gives a value. An error from it ends the wait.
pub async fn until<T, F: Future<Output = Result<Option<T>>>>(
    what: &str,
    within: Duration,
    mut probe: impl FnMut() -> F,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().await? {
            return Ok(value);
        }
        let waited = start.elapsed();
        if waited > within {
            bail!("waited {} s in vain for {what}", within.as_secs());
        }
        let pause = (waited / 8).clamp(Duration::from_millis(10), Duration::from_millis(400));
        tokio::time::sleep(pause).await;
    }
}

/// Asks `probe` until it says yes.
pub async fn eventually(
    what: &str,
    within: Duration,
    probe: impl AsyncFn() -> Result<bool>,
) -> Result<()> {
    until(what, within, || async { Ok(probe().await?.then_some(())) }).await
}

/// Fails as soon as `probe` says no during `period`.
pub async fn throughout(
    what: &str,
    period: Duration,
    probe: impl AsyncFn() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    while probe().await? {
        if start.elapsed() > period {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(400)).await;
    }
    bail!("after {:.1} s it was no longer true that {what}", start.elapsed().as_secs_f64())
}

/// A background task that is cancelled when dropped.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The verdict is still wanted after a task has panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
