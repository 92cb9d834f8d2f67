//! Moving volumes off a dead machine.
