//! The failover guard.
