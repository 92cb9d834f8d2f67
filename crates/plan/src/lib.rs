//! Planners for failover, machine deletion and repair, with no I/O.
