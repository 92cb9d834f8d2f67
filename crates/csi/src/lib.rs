//! The CSI driver: `node` works on the kernel and holds no provider client, `controller` works on a provider.
//!
//! Neither remembers anything between calls. Each call looks at what is there, and may be killed at any point.
#![cfg(target_os = "linux")]

mod args;
mod calls;
mod controller;
mod identity;
mod locks;
mod node;
mod registration;
mod request;
mod server;

pub use args::Args;
pub use server::run;
