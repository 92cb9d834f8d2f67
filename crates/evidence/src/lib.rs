//! Readers that turn bundles, logs and pastes into facts.

pub mod messages;
