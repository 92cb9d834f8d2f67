//! One node in a world without faults, where every step succeeds and is written down.

use std::time::Duration;

use jiff::Timestamp;
use unmoor_api::fence::{Fence, FenceStatus, Outcome, Verb, WaitReason};
use unmoor_model::objects::{Node, Taint};
use unmoor_model::power::{MachineId, MachineStatus, PowerState, Restart};
use unmoor_model::proof::{Heartbeat, Moment};
use unmoor_plan::failover::*;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn machine() -> MachineId {
    MachineId::new("i-1")
}

pub fn policy(mode: Mode) -> Policy {
    Policy {
        mode,
        fence_after: secs(60),
        max_powered_off: 1,
        allow_destructive_stop: false,
        protect_machines: true,
        shutdown_after: secs(300),
        keep_fences: secs(3600),
        own_node: None,
    }
}

pub fn tenant(name: &str) -> Tenant {
    Tenant {
        namespace: "ns".into(),
        name: name.into(),
        uid: name.into(),
        controller: Some("StatefulSet".into()),
        placeable: true,
        volumes: vec![format!("pv-{name}")],
        ..Tenant::default()
    }
}

pub fn attached(pod: &str) -> Attached {
    Attached { volume: format!("pv-{pod}"), ..Attached::default() }
}

pub fn taint(key: &str, value: &str) -> Taint {
    Taint { key: key.into(), value: value.into(), ..Taint::default() }
}

/// The steps of an ordinary move of the pod `db`, up to the node's return.
pub const MOVE: [&str; 5] =
    ["taint", "gate db", "out-of-service", "force db", "untaint OutOfService"];

pub struct Case {
    pub view: View,
    pub policy: Policy,
    pub status: MachineStatus,
    pub disks: Disks,
    /// The node renews its Lease.
    pub alive: bool,
    /// How the provider's calls end.
    pub outcome: Outcome,
    pub memory: Memory,
    elapsed: Duration,
}

impl Case {
    /// A node with the pod `db` that has just sent its last heartbeat.
    pub fn new(mode: Mode, power: PowerState) -> Self {
        let mut heartbeat = Heartbeat::unheard(Moment::default());
        heartbeat.observe(Some(Timestamp::UNIX_EPOCH), None, Moment::default());
        let long = secs(86_400);
        let view = View {
            name: "node".into(),
            node: Some(Node::default()),
            machine: Some(machine()),
            was_found: false,
            heartbeat,
            tenants: vec![tenant("db")],
            attachments: vec![attached("db")],
            fences: Vec::new(),
            deletion: None,
            cluster: ClusterView { in_touch_for: long, calm_for: long, ..ClusterView::default() },
        };
        Self {
            view,
            policy: policy(mode),
            status: power.into(),
            disks: Ok(Vec::new()),
            alive: false,
            outcome: Outcome::Accepted,
            memory: Memory::default(),
            elapsed: Duration::ZERO,
        }
    }

    pub fn node(&mut self) -> &mut Node {
        self.view.node.as_mut().unwrap()
    }

    pub fn fence(&mut self) -> &mut Fence {
        self.view.fences.last_mut().expect("a Fence")
    }

    pub fn fence_status(&self) -> &FenceStatus {
        &self.view.fences.last().expect("a Fence").status
    }

    pub fn reason(&self) -> Option<WaitReason> {
        Some(self.view.fences.last()?.status.waiting.as_ref()?.reason)
    }

    pub fn now(&self) -> Now {
        Now { wall: Timestamp::UNIX_EPOCH + self.elapsed, moment: Moment::default() + self.elapsed }
    }

    /// Lets time pass, and returns what was done to anything but the Fence.
    pub fn run(&mut self, seconds: u64) -> Vec<String> {
        self.run_until(seconds, "")
    }

    /// The same, but stops right after the deed `last`.
    pub fn run_until(&mut self, seconds: u64, last: &str) -> Vec<String> {
        let mut deeds = Vec::new();
        for _ in 0..seconds {
            self.elapsed += secs(1);
            if self.alive {
                let now = self.now();
                self.view.heartbeat.observe(Some(now.wall), None, now.moment);
            }
            for count in 0.. {
                assert!(count < 50, "the planner never rests: {deeds:?}");
                let step = self.plan();
                if step == Step::Rest {
                    break;
                }
                deeds.extend(self.take(step));
                if deeds.last().is_some_and(|deed| deed == last) {
                    return deeds;
                }
            }
            self.detach_what_kubernetes_would();
        }
        deeds
    }

    pub fn plan(&mut self) -> Step {
        let now = self.now();
        self.memory.notice(&self.view, now.moment);
        plan(&self.view, &self.memory, &self.policy, now)
    }

    fn detach_what_kubernetes_would(&mut self) {
        let View { node, tenants, attachments, .. } = &mut self.view;
        let may_detach = node.as_ref().is_some_and(|n| n.has_taint(OwnTaint::OutOfService.key()));
        let is_needed = |volume: &String| tenants.iter().any(|t| t.volumes.contains(volume));
        attachments.retain(|a| !a.deleting && (!may_detach || is_needed(&a.volume)));
    }

    pub fn take(&mut self, step: Step) -> Option<String> {
        let now = self.now().moment;
        let names = |pods: &[Tenant]| Vec::from_iter(pods.iter().map(|pod| &*pod.name)).join(" ");
        match step {
            Step::Rest => None,
            Step::Ask(ask) => {
                let testimony = ask.inquiry.close(self.status.clone(), self.view.heartbeat, now);
                self.memory.heard(testimony, ask.disks.then(|| self.disks.clone()), now);
                None
            }
            Step::Open(name) => {
                let mut fence = Fence::default();
                (fence.metadata.uid, fence.metadata.name) = (name.clone(), name);
                self.view.fences.push(fence);
                None
            }
            Step::Record(fence) => {
                *self.fence() = *fence;
                None
            }
            Step::Call(fence, order) => {
                *self.fence() = *fence;
                self.obey(&order);
                Some(order.verb.to_string())
            }
            Step::Taint => self.set(OwnTaint::Fenced, "taint"),
            Step::Force(Force::OutOfService, _) => {
                self.set(OwnTaint::OutOfService, "out-of-service")
            }
            Step::Untaint(own) => {
                self.node().taints.retain(|taint| !own.is(taint));
                Some(format!("untaint {own:?}"))
            }
            Step::Gate(pods, _) => {
                self.view.tenants.iter_mut().for_each(|t| t.deleting |= pods.contains(t));
                Some(format!("gate {}", names(&pods)))
            }
            Step::Force(Force::Pods(pods), _) => {
                self.view.tenants.retain(|tenant| !pods.contains(tenant));
                Some(format!("force {}", names(&pods)))
            }
            Step::Force(Force::Attachments(all), _) => {
                self.view.attachments.iter_mut().for_each(|a| a.deleting |= all.contains(a));
                Some("delete attachments".into())
            }
            Step::Unhook => {
                self.view.deletion.iter_mut().for_each(|deletion| deletion.hooked = false);
                Some("unhook".into())
            }
        }
    }

    fn set(&mut self, own: OwnTaint, deed: &str) -> Option<String> {
        self.node().taints.push(taint(own.key(), OwnTaint::VALUE));
        Some(deed.into())
    }

    fn obey(&mut self, order: &Order) {
        self.memory.called(order.serial, self.outcome, String::new());
        match order.verb {
            _ if self.outcome != Outcome::Accepted => {}
            Verb::ShutDown if !self.alive => {}
            Verb::PowerOff | Verb::ShutDown => {
                (self.status.power, self.alive) = (PowerState::Off, false)
            }
            Verb::Start => self.status.power = PowerState::Running,
            Verb::Hold => self.status.restart = Restart::Held,
            Verb::ReleaseHold => self.status.restart = Restart::Automatic,
            Verb::Detach => self.disks = Ok(Vec::new()),
        }
    }
}

pub const NOTHING: [&str; 0] = [];

/// A change to the usual case, for a table's row.
pub type Change = fn(&mut Case);
