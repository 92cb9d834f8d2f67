//! Clearing what blocks a teardown.
