//! The proof that a machine cannot write, and the only way to come by one.
//!
//! Two witnesses are heard, in this order: the infrastructure says that the machine is down, and
//! then the node's Lease, read live, has missed a renewal. A kubelet renews its Lease before it
//! starts any pod, so a stale or mismatched first answer is caught by the second.
//!
//! A [`Proof`] has private fields and no `Deserialize`, and is dated by this process's own
//! monotonic clock: it cannot be stored, sent, or inherited by another leader.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;

use crate::power::{MachineId, MachineStatus, PowerState};

/// How long after the Lease was read a proof may be used: less than any machine takes to boot.
pub const PROOF_LIFETIME: Duration = Duration::from_secs(5);
/// A provider that takes longer than this may describe a machine that has booted since.
pub const SLOWEST_ANSWER: Duration = Duration::from_secs(20);

/// A reading of this process's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl Moment {
    /// The time from `earlier` to this moment, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// A node's Lease as this process has watched it. Renewal times are compared only with each
/// other, so the node's clock may be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    renewed: Option<Timestamp>,
    first_seen: Moment,
    interval: Duration,
}

impl Heartbeat {
    /// A node whose Lease has not been seen.
    pub fn unheard(now: Moment) -> Self {
        Self { renewed: None, first_seen: now, interval: Duration::from_secs(10) }
    }

    /// Takes in the Lease as it was just read. A Lease that vanishes with its Node is no renewal.
    pub fn observe(&mut self, renewed: Option<Timestamp>, lease_seconds: Option<i64>, now: Moment) {
        if renewed.is_some() && renewed != self.renewed {
            self.renewed = renewed;
            self.first_seen = now;
        }
        // The kubelet renews four times in each lease duration.
        if let Some(seconds @ 1..=86_400) = lease_seconds {
            self.interval = Duration::from_millis(seconds.unsigned_abs() * 250);
        }
    }

    pub fn renewed(&self) -> Option<Timestamp> {
        self.renewed
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn silence(&self, now: Moment) -> Duration {
        now.since(self.first_seen)
    }

    /// Whether a renewal is overdue, allowing for the kubelet's 4% of jitter and the way here.
    pub fn is_late(&self, now: Moment) -> bool {
        self.silence(now) > self.interval + self.interval / 25 + Duration::from_millis(300)
    }
}

/// A question to the two witnesses, opened before either is asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Inquiry {
    machine: MachineId,
    gated: Vec<String>,
    opened: Moment,
}

impl Inquiry {
    /// `gated` holds the UIDs of the pods that are already seen to be deleting, or gone.
    pub fn open(machine: MachineId, gated: Vec<String>, now: Moment) -> Self {
        Self { machine, gated, opened: now }
    }

    pub fn machine(&self) -> &MachineId {
        &self.machine
    }

    /// `heartbeat` has taken in a live read of the Lease, which began at `lease_read`, after the
    /// provider had given `status`.
    pub fn close(
        self,
        status: MachineStatus,
        heartbeat: Heartbeat,
        lease_read: Moment,
    ) -> Testimony {
        Testimony { inquiry: self, status, heartbeat, lease_read }
    }
}

/// What the two witnesses said.
#[derive(Clone, Debug, PartialEq)]
pub struct Testimony {
    inquiry: Inquiry,
    status: MachineStatus,
    heartbeat: Heartbeat,
    lease_read: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoProof {
    /// The provider does not say that the machine is down, and nobody vouches for it.
    NotDown,
    /// The Lease has not missed a renewal.
    Heartbeat,
    SlowAnswer,
    /// It was proof a while ago.
    Expired,
}

impl Testimony {
    pub fn machine(&self) -> &MachineId {
        &self.inquiry.machine
    }

    pub fn status(&self) -> &MachineStatus {
        &self.status
    }

    pub fn renewed(&self) -> Option<Timestamp> {
        self.heartbeat.renewed
    }

    /// For how long the Lease is known to have gone without renewal, once it has missed one.
    pub fn silence(&self) -> Option<Duration> {
        self.heartbeat.is_late(self.lease_read).then(|| self.heartbeat.silence(self.lease_read))
    }

    /// When it becomes too old to act on.
    pub fn expires(&self) -> Moment {
        self.lease_read + PROOF_LIFETIME
    }

    /// `attested` is the machine that an operator vouches for. That stands in for a provider that
    /// cannot say, and never overrules one that says "running".
    pub fn prove(&self, attested: Option<&MachineId>, now: Moment) -> Result<Proof, NoProof> {
        let vouched = attested == Some(self.machine());
        match self.status.power {
            PowerState::Running => return Err(NoProof::NotDown),
            _ if vouched => {}
            PowerState::Unproven(_) => return Err(NoProof::NotDown),
            _ if self.lease_read.since(self.inquiry.opened) > SLOWEST_ANSWER => {
                return Err(NoProof::SlowAnswer);
            }
            PowerState::Off | PowerState::Destroyed => {}
        }
        if self.silence().is_none() {
            return Err(NoProof::Heartbeat);
        }
        if now >= self.expires() {
            return Err(NoProof::Expired);
        }
        Ok(Proof { inquiry: self.inquiry.clone(), expires: self.expires() })
    }
}

/// Both witnesses agree that one machine is down.
///
/// ```compile_fail
/// fn stored<T: serde::de::DeserializeOwned>() {}
/// stored::<unmoor_model::proof::Proof>();
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    inquiry: Inquiry,
    expires: Moment,
}

impl Proof {
    pub fn machine(&self) -> &MachineId {
        &self.inquiry.machine
    }

    pub fn expires(&self) -> Moment {
        self.expires
    }

    /// Whether this pod was gated before the witnesses were asked. If so, no boot can start it.
    pub fn follows_gate_of(&self, pod_uid: &str) -> bool {
        self.inquiry.gated.iter().any(|gated| gated == pod_uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::power::DoubtReason;

    fn at(millis: u64) -> Moment {
        Moment::default() + Duration::from_millis(millis)
    }

    fn heard_at_zero() -> Heartbeat {
        let mut heartbeat = Heartbeat::unheard(at(0));
        heartbeat.observe(Some(Timestamp::UNIX_EPOCH), Some(40), at(0));
        heartbeat
    }

    #[test]
    fn proof_takes_both_witnesses_and_perishes() {
        use NoProof::*;
        use PowerState::{Destroyed, Off, Running};
        let paused = || PowerState::unproven(DoubtReason::Suspended, "paused", "");
        // Power, the attested machine, and when the provider was asked, the Lease read, and now.
        for (power, attested, [asked, read, now], expected) in [
            (Off, None, [11_000, 11_100, 11_200], None),
            (Destroyed, None, [11_000, 11_100, 16_000], None),
            (Off, None, [11_000, 11_100, 16_100], Some(Expired)),
            (Off, None, [10_000, 10_400, 12_000], Some(Heartbeat)),
            (Off, None, [11_000, 32_000, 32_000], Some(SlowAnswer)),
            (Running, None, [900_000; 3], Some(NotDown)),
            (Running, Some("m"), [900_000; 3], Some(NotDown)),
            (paused(), None, [900_000; 3], Some(NotDown)),
            (paused(), Some("another"), [11_000; 3], Some(NotDown)),
            (paused(), Some("m"), [11_000; 3], None),
            (paused(), Some("m"), [3_000; 3], Some(Heartbeat)),
        ] {
            let inquiry = Inquiry::open(MachineId::new("m"), Vec::new(), at(asked));
            let testimony = inquiry.close(power.clone().into(), heard_at_zero(), at(read));
            let refusal = testimony.prove(attested.map(MachineId::new).as_ref(), at(now)).err();
            assert_eq!(refusal, expected, "{power} {attested:?} {asked} {read} {now}");
        }
    }

    #[test]
    fn any_new_renewal_time_counts_and_a_vanished_lease_does_not() {
        let mut heartbeat = heard_at_zero();
        heartbeat.observe(None, None, at(9_000));
        assert!(heartbeat.is_late(at(11_000)));

        heartbeat.observe(Some(Timestamp::MIN), Some(120), at(11_000));
        assert!(!heartbeat.is_late(at(42_000)), "a longer lease is renewed less often");
        assert!(heartbeat.is_late(at(43_000)));
    }
}
