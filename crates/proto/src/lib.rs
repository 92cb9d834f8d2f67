//! The CSI, kubelet registration and CRI wire formats.
