//! unmoor's custom resources, and the conversion from Kubernetes objects to facts.
