//! The plan for one CSI volume in one pod's folder.

use jiff::{SignedDuration, Timestamp};
use unmoor_model::report::{Mounted, Pod, Record, Standing, Target, Volume};

use super::action::{Action, Place, Unmounted, Unused, Vacant};
use super::{
    Fault, KUBELET_RETRY, LINGER, Pace, Planner, Repair, SETTLE, Wait, is_dead, is_gone, later,
};

/// Two of the kubelet's retries, and a little for the call itself.
const DECOY_LIFE: SignedDuration = SignedDuration::from_secs(2 * KUBELET_RETRY.as_secs() + 6);
/// The pause before a second tmpfs. A kubelet that was stopped may be back by then.
const DECOY_PAUSE: SignedDuration = SignedDuration::from_mins(10);

type Next = Result<Action, Wait>;

impl Planner<'_> {
    pub(super) fn volume(&self, pod: &Pod, volume: &Volume) -> Option<Repair> {
        if volume.block {
            return None;
        }
        let place = Place::Volume { pod: pod.uid.clone(), name: volume.name.clone() };
        let (fault, next) = match (&volume.target, Unused::pod(pod)) {
            (Target::Decoy { placed }, _) => {
                (Fault::UnpublishNotIdempotent, self.decoy_in_place(pod, volume, &place, *placed))
            }
            (_, Err(wait)) => (fault_in_use(pod, volume)?, Err(wait)),
            (target, Ok(unused)) => {
                let site = Site { planner: self, pod, volume, place: &place, unused };
                match target {
                    Target::Mounted(mounted) => site.mounted(mounted)?,
                    _ => site.unmounted(),
                }
            }
        };
        Some(Repair { fault, place, next })
    }

    fn decoy_in_place(&self, pod: &Pod, volume: &Volume, place: &Place, placed: Timestamp) -> Next {
        let until = later(placed, DECOY_LIFE);
        let is_wanted = !matches!(pod.standing, Standing::Starting | Standing::Live)
            && !self.is_forgotten(pod, volume);
        if is_wanted && self.now < until {
            return Err(Wait::DriverExpected { until });
        }
        Ok(Action::withdraw_decoy(place.clone()))
    }

    /// Removing a folder that the kubelet still tracks makes it fail for ever on the missing
    /// record. It unstages a volume only after its last unpublish, so a volume that should have a
    /// staging folder and has none is one that it has finished with.
    fn is_forgotten(&self, pod: &Pod, volume: &Volume) -> bool {
        is_gone(pod)
            && !volume.identity().is_some_and(|identity| identity.ephemeral)
            && self.report.staging_of(volume).is_none()
    }
}

/// What is wrong with a volume that cannot be touched yet, if anything.
fn fault_in_use(pod: &Pod, volume: &Volume) -> Option<Fault> {
    let mounted = volume.target.mounted();
    if mounted.is_some_and(|mounted| mounted.layers > 1) {
        Some(Fault::StackedMount)
    } else if mounted.is_some_and(is_dead) {
        Some(Fault::DeadMount)
    } else if mounted.is_some() && volume.record.identity().is_none() {
        Some(Fault::KubeletStateLost)
    } else if is_gone(pod) && pod.containers.is_none_or(|count| count == 0) {
        Some(Fault::OrphanPodDir)
    } else {
        None
    }
}

/// A volume of a pod that has ended.
struct Site<'a> {
    planner: &'a Planner<'a>,
    pod: &'a Pod,
    volume: &'a Volume,
    place: &'a Place,
    unused: Unused,
}

impl Site<'_> {
    fn mounted(&self, mounted: &Mounted) -> Option<(Fault, Next)> {
        let is_lost = self.volume.record.identity().is_none();
        let (fault, patience) = if is_dead(mounted) {
            (Fault::DeadMount, SETTLE)
        } else if is_lost && self.volume.persistent_volume.is_some() {
            return Some((Fault::KubeletStateLost, self.rebuild_record()));
        } else if is_lost {
            (Fault::KubeletStateLost, LINGER)
        } else if mounted.layers > 1 || self.volume.was_stacked {
            (Fault::StackedMount, SETTLE)
        } else if self.has_sub_paths() {
            // The kubelet calls the driver only once these are gone.
            return None;
        } else if !mounted.holders.is_empty() {
            (Fault::ForeignMountRef, SETTLE)
        } else if let Some(driver) = self.absent_driver() {
            return Some((Fault::DriverAbsent, self.unmount_for_absent(driver, mounted)));
        } else {
            (Fault::TeardownUnexplained, KUBELET_RETRY + SETTLE)
        };
        Some((fault, self.after(patience).and_then(|()| self.unmount(mounted))))
    }

    fn unmounted(&self) -> (Fault, Next) {
        let volume = self.volume;
        let is_forgotten = self.planner.is_forgotten(self.pod, volume);
        if volume.record.identity().is_none() {
            return if is_forgotten && volume.record == Record::Missing {
                (Fault::OrphanPodDir, self.remove_orphan())
            } else {
                (Fault::KubeletStateLost, self.rebuild_record())
            };
        }
        if is_forgotten {
            return (Fault::OrphanPodDir, self.remove_orphan());
        }
        if let Some(driver) = self.absent_driver() {
            return (
                Fault::DriverAbsent,
                self.after(LINGER).and(Err(Wait::DriverAbsent { driver })),
            );
        }
        match volume.decoy_withdrawn.map(|withdrawn| later(withdrawn, DECOY_PAUSE)) {
            // The driver was there and nobody called it, so the kubelet has let go of the folder.
            Some(_) if is_gone(self.pod) => (Fault::OrphanPodDir, self.remove_orphan()),
            Some(until) if self.planner.now < until => {
                (Fault::TeardownUnexplained, Err(Wait::DriverNeverCame { until }))
            }
            _ => (Fault::UnpublishNotIdempotent, self.place_decoy()),
        }
    }

    fn has_sub_paths(&self) -> bool {
        let first = |path: &str| path.split('/').next() == Some(&self.volume.name);
        self.pod.sub_paths.iter().any(|sub_path| first(&sub_path.path))
    }

    fn absent_driver(&self) -> Option<String> {
        let driver = &self.volume.record.identity()?.driver;
        (!self.planner.report.drivers.as_ref()?.contains(driver)).then(|| driver.clone())
    }

    fn after(&self, patience: SignedDuration) -> Result<(), Wait> {
        self.planner.after(self.volume.since, patience)
    }

    fn unmount(&self, mounted: &Mounted) -> Next {
        Ok(Action::unmount(self.place.clone(), self.unused, Vacant::mount(mounted)?))
    }

    /// The driver will want to clean up when it is back, so only an operator goes ahead without it.
    fn unmount_for_absent(&self, driver: String, mounted: &Mounted) -> Next {
        self.after(LINGER)?;
        match self.planner.pace {
            Pace::Asked => self.unmount(mounted),
            Pace::Patient => Err(Wait::DriverAbsent { driver }),
        }
    }

    fn rebuild_record(&self) -> Next {
        self.after(SETTLE)?;
        let identity = self.volume.persistent_volume.clone().ok_or(Wait::IdentityUnknown)?;
        Ok(Action::rebuild_record(self.place.clone(), self.unused, identity))
    }

    fn place_decoy(&self) -> Next {
        // After a stack the driver has usually said "done", and only the unstage is outstanding.
        self.after(if self.volume.was_stacked { KUBELET_RETRY + SETTLE } else { SETTLE })?;
        Ok(Action::place_decoy(self.place.clone(), self.unused, Unmounted::target(self.volume)?))
    }

    fn remove_orphan(&self) -> Next {
        self.after(LINGER)?;
        Ok(Action::remove_orphan(self.place.clone(), self.unused, Unmounted::target(self.volume)?))
    }
}
