//! The test cluster: control plane, nodes, sidecars and workload.
