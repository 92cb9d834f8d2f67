//! unmoor's custom resources, and the one conversion from Kubernetes objects to facts.

pub mod convert;
pub mod fence;
pub mod node_report;
