//! Facts, proofs and the kubelet's layout, with no I/O.
