//! Watches, guarded writes and leader election.
