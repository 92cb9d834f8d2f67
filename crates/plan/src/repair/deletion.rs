//! The one proof, short of a fenced machine, on which a pod may be deleted by force.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use unmoor_model::report::{Pod, Standing, Target};

/// How long after the question an agent's answer counts as fresh.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(30);

/// The pod is being deleted, and its node's agent has just seen it without containers or mounts.
#[derive(Debug)]
pub struct PodIsEmpty {
    uid: String,
}

impl PodIsEmpty {
    /// `pod` is from the answer to a question put at `asked`, by the same clock as `now`.
    pub fn prove(pod: &Pod, asked: Timestamp, now: Timestamp) -> Result<Self, NotEmpty> {
        Self::check(pod)?;
        if now < asked || now.duration_since(asked) > FRESH_FOR {
            return Err(NotEmpty::Stale);
        }
        Ok(Self { uid: pod.uid.clone() })
    }

    /// Whether a fresh look that showed the same would be proof.
    pub fn check(pod: &Pod) -> Result<(), NotEmpty> {
        let is_decoy = |target: &Target| matches!(target, Target::Decoy { .. });
        let decoys = pod.volumes.iter().filter(|volume| is_decoy(&volume.target)).count();
        match (pod.standing, pod.containers, (pod.mounts as usize).saturating_sub(decoys)) {
            (Standing::Terminating, Some(0), 0) => match &pod.problem {
                None if pod.ignored => Err(NotEmpty::Ignored),
                None => Ok(()),
                Some(problem) => Err(NotEmpty::Unreadable(problem.clone())),
            },
            (Standing::Terminating, None, _) => Err(NotEmpty::RuntimeSilent),
            (Standing::Terminating, Some(0), mounts) => Err(NotEmpty::Mounts(mounts)),
            (Standing::Terminating, Some(containers), _) => Err(NotEmpty::Containers(containers)),
            _ => Err(NotEmpty::NotTerminating),
        }
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotEmpty {
    NotTerminating,
    RuntimeSilent,
    Containers(u32),
    Mounts(usize),
    Unreadable(String),
    Ignored,
    Stale,
}

impl fmt::Display for NotEmpty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotTerminating => f.write_str("the agent does not see the pod as being deleted"),
            Self::RuntimeSilent => super::Wait::RuntimeSilent.fmt(f),
            Self::Containers(count) => super::Wait::ContainersRunning { count: *count }.fmt(f),
            Self::Mounts(count) => {
                write!(f, "the pod still has {count} mount(s) on its node, which must go first")
            }
            Self::Unreadable(problem) => {
                super::Wait::Unreadable { problem: problem.clone() }.fmt(f)
            }
            Self::Ignored => super::Wait::Ignored.fmt(f),
            Self::Stale => f.write_str("the agent's answer came too late to rely on: try again"),
        }
    }
}
