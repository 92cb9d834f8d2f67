//! What the kubelet, Kubernetes' controllers, the CSI driver and the platform do by themselves.

use std::time::Duration;

use unmoor_model::objects::Node;
use unmoor_model::proof::PROOF_LIFETIME;

use super::world::{Harm, Pod, Power, World};

const HEARTBEAT: Duration = Duration::from_secs(10);
const POD_GC: Duration = Duration::from_secs(40);
const FORCE_DETACH: Duration = Duration::from_secs(360);
/// Machine controllers give up on the pods of a node that does not answer.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Timers {
    pub next_renewal: Duration,
    pub off_since: Duration,
    /// A kubelet that registers anew runs no pod before this.
    ready_at: Duration,
    /// The kubelet has reported that it has no volume in use.
    is_unmounted: bool,
    node_seen: Duration,
    volume_needed: Duration,
    not_deleting: Duration,
}

impl World {
    fn is_connected(&self) -> bool {
        self.power == Power::On && !self.partitioned
    }

    /// Whether the node has just renewed its Lease, and will go on doing so.
    pub fn is_renewing(&self) -> bool {
        self.is_connected() && self.api.lease == Some(self.wall() - super::world::TICK)
    }

    pub(super) fn run_cluster(&mut self) {
        if self.is_connected() {
            self.run_kubelet();
        }
        self.run_pod_controllers();
        self.run_volume_controllers();
        self.run_machine_controller();
        if self.restarts_itself && self.now - self.timers.off_since > Duration::from_secs(14) {
            self.boot();
        }
    }

    fn run_kubelet(&mut self) {
        if self.api.node.is_none() {
            let mut node = Node::default();
            node.meta.uid = self.next_serial().to_string();
            self.api.node = Some(node);
            self.timers.ready_at = self.now + PROOF_LIFETIME + Duration::from_secs(2);
        }
        if self.now >= self.timers.next_renewal {
            self.api.lease = Some(self.wall());
            self.timers.next_renewal = self.now + HEARTBEAT;
        }
        let pod = self.api.pod.clone().filter(|pod| pod.here);
        let wanted = pod.as_ref().filter(|pod| !pod.deleting).map(|pod| pod.uid);
        let is_attached = self.disk_is_here && matches!(self.api.attachment, Some((_, false)));
        if self.writer.is_some() {
            // A pod takes its time to stop.
            if self.writer != wanted && self.happens(0.1) {
                self.writer = None;
            }
        } else if wanted.is_some() {
            if is_attached && self.now >= self.timers.ready_at {
                (self.writer, self.timers.is_unmounted) = (wanted, false);
                self.note("the pod starts here");
            }
        } else {
            self.api.pod.take_if(|pod| pod.here);
            self.timers.is_unmounted = true;
        }
    }

    fn run_pod_controllers(&mut self) {
        if self.api.node.is_some() {
            self.timers.node_seen = self.now;
        } else if self.now - self.timers.node_seen > POD_GC {
            self.api.pod.take_if(|pod| pod.here);
        }
        if self.api.pod.is_none() {
            let is_open = self.api.node.is_some() && self.api.deletion.is_none();
            let may_land_here = is_open && (self.tolerant_pod || !self.api.is_tainted());
            let here = may_land_here && self.happens(0.4);
            self.api.pod = Some(Pod { uid: self.next_serial(), here, deleting: false });
            self.note(format!(
                "a new pod is scheduled {}",
                if here { "here" } else { "elsewhere" }
            ));
        }
    }

    fn run_volume_controllers(&mut self) {
        let is_needed_here = self.api.pod.as_ref().is_some_and(|pod| pod.here);
        if is_needed_here || self.is_connected() {
            self.timers.volume_needed = self.now;
        }
        let is_overdue = self.now - self.timers.volume_needed > FORCE_DETACH;
        let may_detach = self.timers.is_unmounted || self.api.is_out_of_service() || is_overdue;
        let is_detach_done = self.happens(0.3);
        match self.api.attachment {
            Some((uid, false)) if !is_needed_here && may_detach => {
                self.api.attachment = Some((uid, true));
            }
            Some((_, true)) if is_detach_done => {
                self.api.attachment = None;
                if !(self.leaky_driver && self.api.deletion.is_some()) {
                    self.take_disk();
                }
            }
            None if is_needed_here && self.api.node.is_some() => {
                self.api.attachment = Some((self.next_serial(), false));
                self.disk_is_here = true;
            }
            _ => self.writes_elsewhere |= !is_needed_here && !self.disk_is_here,
        }
    }

    fn run_machine_controller(&mut self) {
        let Some(deletion) = &mut self.api.deletion else {
            self.timers.not_deleting = self.now;
            return;
        };
        self.api.pod.iter_mut().filter(|pod| pod.here).for_each(|pod| pod.deleting = true);
        deletion.drained |= self.now - self.timers.not_deleting > DRAIN;
        if deletion.drained && !deletion.hooked {
            if self.disk_is_here {
                self.harm(Harm::DiskDestroyed);
            }
            self.note("the machine is destroyed");
            (self.power, self.held, self.stopped_by_guard) = (Power::Destroyed, false, false);
            (self.api.deletion, self.api.node, self.api.lease) = (None, None, None);
        }
    }
}
