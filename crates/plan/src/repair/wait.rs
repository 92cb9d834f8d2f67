//! Why a repair is held back.

use std::fmt;

use jiff::Timestamp;
use unmoor_model::report::Holder;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// This may still be an ordinary teardown.
    KubeletsTurn {
        until: Timestamp,
    },
    /// The tmpfs is in place.
    DriverExpected {
        until: Timestamp,
    },
    /// A tmpfs was in place for two retries, and nobody unmounted it.
    DriverNeverCame {
        until: Timestamp,
    },
    DriverAbsent {
        driver: String,
    },
    PodIsLive,
    Ignored,
    PodStarting {
        pod: String,
    },
    ApiSilent,
    RuntimeSilent,
    ContainersRunning {
        count: u32,
    },
    Unreadable {
        problem: String,
    },
    Held {
        holders: Vec<Holder>,
    },
    NestedMounts {
        count: u32,
    },
    StillPublished,
    HoldsFiles,
    IdentityUnknown,
}

impl Wait {
    /// The repair has been made, and only the kubelet's next retry is missing.
    pub fn is_progress(&self) -> bool {
        matches!(self, Self::DriverExpected { .. })
    }

    /// When the wait ends by itself, if it does.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::KubeletsTurn { until }
            | Self::DriverExpected { until }
            | Self::DriverNeverCame { until } => Some(*until),
            _ => None,
        }
    }
}

/// Says what is missing, and what would supply it.
impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KubeletsTurn { until } => {
                write!(f, "the kubelet and the driver have until {until:.0} to finish by themselves")
            }
            Self::DriverExpected { until } => write!(
                f,
                "an empty tmpfs waits for the kubelet's next retry, until {until:.0} at most"
            ),
            Self::DriverNeverCame { .. } => f.write_str(
                "no driver unmounted the empty tmpfs within two retries: check that the kubelet runs",
            ),
            Self::DriverAbsent { driver } => {
                write!(f, "{driver} is not registered on the node: bring its node plugin back")
            }
            Self::PodIsLive => {
                f.write_str("the pod is live, and its paths are left alone until it is deleted")
            }
            Self::PodStarting { pod } => {
                write!(f, "pod {pod} is starting and may want the volume: let it start, or delete it")
            }
            Self::Ignored => f.write_str("the pod, its namespace or its node is labelled unmoor.io/ignore"),
            Self::ApiSilent => f.write_str("the agent has not heard from the API about the pod"),
            Self::RuntimeSilent => f.write_str(
                "the container runtime does not answer, so containers may still run: check it, \
                 and the agent's --runtime-endpoint",
            ),
            Self::ContainersRunning { count } => {
                write!(f, "{count} of the pod's containers and sandboxes still run and must stop")
            }
            Self::Unreadable { problem } => {
                write!(f, "the pod's folder is not as the kubelet makes it ({problem}): look at it")
            }
            Self::Held { holders } => {
                let names: Vec<_> =
                    holders.iter().map(|it| format!("{} (pid {})", it.command, it.pid)).collect();
                write!(f, "the mount is held by {}: stop that first", names.join(", "))
            }
            Self::NestedMounts { count } => {
                write!(f, "{count} other mounts lie below the path: unmount those first")
            }
            Self::StillPublished => f.write_str("a pod's path still has the volume mounted"),
            Self::HoldsFiles => f.write_str(
                "the unmounted folder holds files, which were written to the node's own disk: \
                 move them away first",
            ),
            Self::IdentityUnknown => f.write_str(
                "no CSI PersistentVolume has the folder's name, so vol_data.json cannot be rebuilt: \
                 restore or remove that file by hand",
            ),
        }
    }
}
