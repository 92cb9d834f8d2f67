//! Holding a machine's deletion for its disks.
