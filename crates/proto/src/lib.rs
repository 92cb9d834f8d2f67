//! The CSI, kubelet registration and CRI wire formats, and gRPC over Unix sockets.
//!
//! Every map is a `BTreeMap`. A server's methods answer `Unimplemented` unless they are overridden.

#[cfg(unix)]
mod authority;
#[cfg(unix)]
mod socket;

pub use prost_types::Timestamp;
#[cfg(unix)]
pub use socket::{Socket, connect};

/// The Container Storage Interface.
pub mod csi {
    tonic::include_proto!("csi.v1");

    use volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume, access_mode::Mode};

    impl VolumeCapability {
        /// A filesystem; an empty `fs_type` leaves the choice to the driver.
        pub fn filesystem(mode: Mode, fs_type: &str, mount_flags: &[&str]) -> Self {
            let mount_flags = mount_flags.iter().map(|&flag| flag.to_owned()).collect();
            Self::new(
                mode,
                AccessType::Mount(MountVolume { fs_type: fs_type.to_owned(), mount_flags }),
            )
        }

        /// A raw block device.
        pub fn block(mode: Mode) -> Self {
            Self::new(mode, AccessType::Block(BlockVolume {}))
        }

        fn new(mode: Mode, access_type: AccessType) -> Self {
            Self {
                access_mode: Some(AccessMode { mode: mode.into() }),
                access_type: Some(access_type),
            }
        }
    }
}

/// How a plugin makes itself known to the kubelet.
pub mod registration {
    tonic::include_proto!("pluginregistration");
}

/// The Container Runtime Interface, as far as listing goes.
pub mod cri {
    tonic::include_proto!("runtime.v1");
}
