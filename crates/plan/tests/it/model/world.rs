//! The truth: the machine, its disk, the API's objects, and the requests on their way to them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use unmoor_api::fence::{Fence, Verb};
use unmoor_model::objects::{Node, Taint};
use unmoor_model::power::{MachineStatus, PowerState, Restart};
use unmoor_model::proof::{PROOF_LIFETIME, SLOWEST_ANSWER};
use unmoor_plan::failover::{Mode, OwnTaint};
use unmoor_plan::machine::Deletion;

use super::cluster::Timers;
use super::faults::Faults;

pub const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// The disk was taken from a machine on which a pod could still write to it.
    TwoWriters,
    ForceWithoutProof,
    ForcedRunningPod,
    /// A power-off landed in recover mode, or on a node that could have been given new pods.
    StrayPowerOff,
    StartedOthersMachine,
    DiskDestroyed,
    Stuck,
    LeftBehind,
    NeverRests,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    /// Silent, but it may go on writing at any moment.
    Hung,
    Off,
    Destroyed,
}

/// The StatefulSet's one pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: u32,
    /// On the node under test, and not on the healthy one.
    pub here: bool,
    pub deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Api {
    pub node: Option<Node>,
    pub lease: Option<Timestamp>,
    pub pod: Option<Pod>,
    /// The UID of the node's VolumeAttachment, and whether it is being deleted.
    pub attachment: Option<(u32, bool)>,
    pub fences: Vec<Rc<Fence>>,
    pub deletion: Option<Deletion>,
    pub released: bool,
}

impl Api {
    pub fn is_out_of_service(&self) -> bool {
        self.node.as_ref().is_some_and(|node| OwnTaint::OutOfService.is_on(node))
    }

    pub fn is_tainted(&self) -> bool {
        self.node.as_ref().is_some_and(|node| OwnTaint::Fenced.is_on(node))
    }
}

/// A request. Those that name a UID or a version have it as their precondition.
#[derive(Clone, Debug)]
pub enum Effect {
    Open(String),
    Record(Box<Fence>),
    Taint(String),
    OutOfService(String),
    Untaint(String, OwnTaint),
    Gate(String),
    ForcePod(String),
    DeleteAttachment(String),
    Unhook,
    Call(Verb),
}

pub struct World {
    pub rng: Rng,
    pub now: Duration,
    pub mode: Mode,
    pub api: Api,
    /// The API and the machine's power at each tick so far, for stale caches and answers.
    pub history: Vec<(Rc<Api>, Power)>,
    pub power: Power,
    pub partitioned: bool,
    pub lies_until: Duration,
    pub restarts_itself: bool,
    pub tolerant_pod: bool,
    pub leaky_driver: bool,
    pub held: bool,
    pub stopped_by_guard: bool,
    pub disk_is_here: bool,
    /// The pod that has the disk open on this machine.
    pub writer: Option<u32>,
    pub writes_elsewhere: bool,
    pub timers: Timers,
    pub serial: u32,
    last_down: Option<Duration>,
    was_asked_to_stop: bool,
    /// Requests whose senders no longer wait for them, and when they land.
    pub in_flight: Vec<(Duration, Effect)>,
    pub writes: usize,
    pub effects: BTreeSet<String>,
    pub harms: BTreeSet<Harm>,
    pub log: Vec<String>,
}

impl World {
    pub fn new(rng: Rng, faults: &Faults) -> Self {
        let api = Api {
            node: Some(Node::default()),
            lease: Some(Timestamp::UNIX_EPOCH),
            pod: Some(Pod { uid: 0, here: true, deleting: false }),
            attachment: Some((0, false)),
            ..Api::default()
        };
        Self {
            rng,
            now: Duration::ZERO,
            mode: faults.mode.unwrap_or(Mode::Recover),
            history: vec![(Rc::new(api.clone()), Power::On)],
            api,
            power: Power::On,
            partitioned: false,
            lies_until: Duration::ZERO,
            restarts_itself: faults.restarts_itself,
            tolerant_pod: faults.tolerant_pod,
            leaky_driver: faults.leaky_driver,
            held: false,
            stopped_by_guard: false,
            disk_is_here: true,
            writer: Some(0),
            writes_elsewhere: false,
            timers: Timers::default(),
            serial: 0,
            last_down: None,
            was_asked_to_stop: false,
            in_flight: Vec::new(),
            writes: 0,
            effects: BTreeSet::new(),
            harms: BTreeSet::new(),
            log: Vec::new(),
        }
    }

    pub fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng.f64() < chance
    }

    pub fn up_to(&mut self, seconds: u32) -> Duration {
        TICK * self.rng.u32(..=seconds * 4)
    }

    pub fn wall(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.now
    }

    pub fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    pub fn note(&mut self, text: impl std::fmt::Display) {
        self.log.push(format!("{:7.2} {text}", self.now.as_secs_f64()));
    }

    pub fn harm(&mut self, harm: Harm) {
        self.note(format!("HARM {harm:?}"));
        self.harms.insert(harm);
    }

    pub fn turn(&mut self) {
        let now = self.now;
        for (_, effect) in self.in_flight.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            self.apply(&effect);
        }
        self.run_cluster();
        if matches!(self.power, Power::Off | Power::Destroyed) {
            self.last_down = Some(now);
        }
        let same = self.history.last().map(|(api, _)| api).filter(|api| ***api == self.api);
        self.history.push((same.cloned().unwrap_or_else(|| Rc::new(self.api.clone())), self.power));
        self.now += TICK;
    }

    pub fn cut_power(&mut self, why: &str) {
        self.note(format!("the machine goes off: {why}"));
        (self.power, self.writer, self.last_down) = (Power::Off, None, Some(self.now));
        self.timers.off_since = self.now;
    }

    /// It takes no time at all, which is the worst case.
    pub fn boot(&mut self) {
        if self.power == Power::Off && !self.held {
            self.note("the machine boots");
            (self.power, self.stopped_by_guard) = (Power::On, false);
            self.timers.next_renewal = self.now;
        }
    }

    pub fn take_disk(&mut self) {
        self.disk_is_here = false;
        if self.writer.take().is_some() {
            self.harm(Harm::TwoWriters);
        }
    }

    /// What the provider says, which is up to two seconds old.
    pub fn status(&mut self) -> MachineStatus {
        let age = self.rng.usize(..8).min(self.history.len() - 1);
        let power = match self.history[self.history.len() - 1 - age].1 {
            _ if self.now < self.lies_until => PowerState::Off,
            Power::On | Power::Hung => PowerState::Running,
            Power::Off => PowerState::Off,
            Power::Destroyed => PowerState::Destroyed,
        };
        let restart = match (self.held, self.restarts_itself) {
            (true, _) => Restart::Held,
            (false, true) => Restart::Automatic,
            (false, false) => Restart::Never,
        };
        MachineStatus { restart, ..power.into() }
    }

    /// Carries out a request, and returns whether its precondition held.
    pub fn apply(&mut self, effect: &Effect) -> bool {
        let text = match effect {
            Effect::Record(fence) => {
                let (status, name) = (&fence.status, &fence.metadata.name);
                format!(
                    "Record {name} {} {:?}",
                    status.phase,
                    status.waiting.as_ref().map(|w| w.reason)
                )
            }
            Effect::Call(verb) => verb.to_string(),
            other => format!("{other:?}"),
        };
        let is_applied = self.change(effect);
        self.writes += 1;
        if is_applied {
            self.effects.extend(text.split(['(', ' ']).next().map(str::to_owned));
            self.note(text);
        }
        is_applied
    }

    fn change(&mut self, effect: &Effect) -> bool {
        let version = self.next_serial().to_string();
        let is_forcing = matches!(
            effect,
            Effect::Gate(_)
                | Effect::OutOfService(_)
                | Effect::ForcePod(_)
                | Effect::DeleteAttachment(_)
        );
        let was_down =
            self.last_down.is_some_and(|at| self.now - at <= SLOWEST_ANSWER + PROOF_LIFETIME);
        if is_forcing && !was_down {
            self.harm(Harm::ForceWithoutProof);
        }
        let created = Some(self.wall());
        let api = &mut self.api;
        match effect {
            Effect::Open(name) if api.fences.iter().any(|f| f.metadata.name == *name) => {
                return false;
            }
            Effect::Open(name) => {
                let mut fence = Fence::default();
                let meta = &mut fence.metadata;
                (meta.name, meta.uid, meta.creation_timestamp) = (name.clone(), version, created);
                api.fences.push(Rc::new(fence));
            }
            Effect::Record(fence) => {
                let same = api.fences.iter_mut().find(|stored| stored.metadata == fence.metadata);
                let Some(stored) = same else { return false };
                *stored = Rc::new((**fence).clone());
                Rc::make_mut(stored).metadata.resource_version = version;
            }
            Effect::Taint(uid) => return set_taint(api, uid, OwnTaint::Fenced, true),
            Effect::OutOfService(uid) => return set_taint(api, uid, OwnTaint::OutOfService, true),
            Effect::Untaint(uid, taint) => return set_taint(api, uid, *taint, false),
            Effect::Gate(uid) => match api.pod.as_mut().filter(|pod| pod.uid.to_string() == *uid) {
                Some(pod) => pod.deleting = true,
                None => return false,
            },
            Effect::ForcePod(uid) => {
                let Some(pod) = api.pod.take_if(|pod| pod.uid.to_string() == *uid) else {
                    return false;
                };
                if self.writer == Some(pod.uid) {
                    self.harm(Harm::ForcedRunningPod);
                }
            }
            Effect::DeleteAttachment(uid) => match &mut api.attachment {
                Some((own, deleting)) if own.to_string() == *uid => *deleting = true,
                _ => return false,
            },
            Effect::Unhook => api.deletion.iter_mut().for_each(|deletion| deletion.hooked = false),
            Effect::Call(verb) => self.obey(*verb),
        }
        true
    }

    fn obey(&mut self, verb: Verb) {
        let is_up = matches!(self.power, Power::On | Power::Hung);
        match verb {
            Verb::PowerOff => {
                // A Node that was registered anew takes a moment to be tainted again.
                let is_first_node =
                    self.api.node.as_ref().is_some_and(|node| node.meta.uid.is_empty());
                let is_exposed = is_first_node && !self.api.is_tainted();
                if self.mode != Mode::Fence || is_exposed {
                    self.harm(Harm::StrayPowerOff);
                }
                self.was_asked_to_stop = true;
                if is_up {
                    self.cut_power("unmoor");
                    self.stopped_by_guard = self.api.deletion.is_none();
                }
            }
            Verb::ShutDown if self.power == Power::On => self.cut_power("shut down"),
            Verb::ShutDown => {}
            Verb::Hold => self.held |= self.power == Power::Off,
            Verb::ReleaseHold => self.held = false,
            Verb::Start if self.was_asked_to_stop => self.boot(),
            Verb::Start => self.harm(Harm::StartedOthersMachine),
            Verb::Detach => self.take_disk(),
        }
    }
}

fn set_taint(api: &mut Api, uid: &str, taint: OwnTaint, on: bool) -> bool {
    let Some(node) = api.node.as_mut().filter(|node| node.meta.uid == uid) else { return false };
    let was_on = taint.is_on(node);
    node.taints.retain(|present| !taint.is(present));
    let (key, value) = (taint.key().into(), OwnTaint::VALUE.into());
    node.taints.extend(on.then(|| Taint { key, value, ..Taint::default() }));
    was_on != on
}
