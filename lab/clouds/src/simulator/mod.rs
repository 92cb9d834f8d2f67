//! What the platforms that run as other people's programs share: their processes, a front that
//! counts and disturbs the product's requests, and their way to the lab's hardware.

mod front;
mod process;
mod relay;

pub use front::{Exchange, Platform, client, serve};
pub use process::{Process, until};
pub use relay::Relay;

pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
