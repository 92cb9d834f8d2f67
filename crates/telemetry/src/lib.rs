//! Logs, metrics, health endpoints and shutdown for the long-running roles.
