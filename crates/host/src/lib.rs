//! The kernel's side of a volume: mounts, devices and filesystems.
