//! The providers against those stand-ins that need nothing installed.
#![allow(clippy::unwrap_used)]

mod aws;
mod openstack;
mod tls;
mod vsphere;
