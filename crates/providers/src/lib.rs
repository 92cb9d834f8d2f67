//! Power and disks on each platform.
