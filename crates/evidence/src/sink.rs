//! Where the readers of one file put what they find, and what they know about its surroundings.

use std::sync::Arc;

use jiff::Timestamp;
use unmoor_model::evidence::{Facts, Kind, Origin, Seen, When};
use unmoor_model::objects::{Meta, Object};

use crate::layout::{self, FileRole, Layout};
use crate::messages::{self, Line, Messages};
use crate::text::shell::Command;
use crate::unpack::Meter;
use crate::{cost, notes};

pub struct Sink<'a> {
    pub facts: &'a mut Facts,
    pub layout: &'a mut Layout,
    pub source: Arc<str>,
    pub role: FileRole,
    /// The command whose output is being read.
    pub command: Command,
    /// The machine that the text being read comes from.
    pub node: Option<String>,
    messages: Messages,
    meter: &'a Meter,
}

/// A message, and what its framing said.
#[derive(Default)]
pub struct Framed<'a> {
    pub text: &'a str,
    pub line: u64,
    /// Its place among the lines of its log, where that is not its line in the file.
    pub ordinal: Option<u64>,
    pub when: Option<When>,
    pub host: Option<&'a str>,
    pub pod: Option<&'a str>,
    pub logged: bool,
    pub is_error: bool,
    /// Another program copied it into an object, where it may have gone stale.
    pub is_secondhand: bool,
}

impl<'a> Sink<'a> {
    pub fn new(name: &str, facts: &'a mut Facts, layout: &'a mut Layout, meter: &'a Meter) -> Self {
        let (role, command) = (FileRole::of(name), layout::command_of(name));
        let node = layout.node_of(name, facts);
        Self {
            facts,
            layout,
            source: name.into(),
            role,
            command,
            node,
            messages: Messages::default(),
            meter,
        }
    }

    /// Counts work against the limit. Returns whether reading may go on.
    #[inline]
    pub fn charge(&self, cost: usize) -> bool {
        self.meter.charge(cost)
    }

    /// Whether the input has passed a limit, so that the run is about to be refused.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.meter.verdict().is_err()
    }

    pub fn origin(&self, line: u64) -> Origin {
        Origin { source: self.source.clone(), line }
    }

    pub fn seen<T>(&mut self, fact: T, line: u64) -> Seen<T> {
        self.facts.recognised = true;
        Seen { fact, origin: self.origin(line) }
    }

    pub fn object(&mut self, object: Object, line: u64) {
        if !self.charge(cost::fact(&object)) {
            return;
        }
        let recent = match &object {
            Object::Event(event) => event.last,
            Object::Node(node) if node.is_ready() => {
                node.ready.as_ref().and_then(|it| it.heartbeat)
            }
            _ => None,
        };
        recent.into_iter().for_each(|time| self.facts.clock.saw_recent(time.into()));
        let object = self.seen(object, line);
        messages::object(object, self.facts);
    }

    pub fn message(&mut self, message: &Framed) {
        let line = Line {
            text: message.text,
            source: &self.source,
            number: message.line,
            ordinal: message.ordinal.unwrap_or(message.line),
            when: message.when,
            // A folder named after the node beats the journal's short host name.
            host: self
                .node
                .as_deref()
                .filter(|_| self.role == FileRole::NodeFolder)
                .or(message.host)
                .or(self.node.as_deref()),
            pod: message.pod,
            logged: message.logged,
            is_error: message.is_error,
            is_secondhand: message.is_secondhand,
        };
        self.messages.line(&line, self.facts);
    }

    /// Forgets the call in progress, as the lines that follow are of another program.
    pub fn start_log(&mut self) {
        self.messages = Messages::default();
    }

    /// As [`Sink::start_log`], for another file in the output of the same command.
    pub fn start_file(&mut self) {
        self.messages.start_file();
    }

    /// Reads a command that was typed at a prompt.
    pub fn typed(&mut self, text: &str, number: u64) {
        let host = self.node.as_deref();
        let line = Line {
            text,
            source: &self.source,
            number,
            ordinal: number,
            when: None,
            host,
            pod: None,
            logged: false,
            is_error: false,
            is_secondhand: false,
        };
        self.messages.command(&line, self.facts);
    }

    /// Records that every object of a kind was seen, in one namespace or in all.
    pub fn listed(&mut self, kind: &str, namespace: Option<&str>) {
        if let Some((kind, namespaced)) = listable(kind) {
            self.facts.listed.insert((kind, namespace.filter(|_| namespaced).map(str::to_owned)));
        }
    }

    /// Reads a line of a file that describes its bundle. Returns whether it was one.
    pub fn describes_bundle(&mut self, line: &str) -> bool {
        if self.role == FileRole::Hostname && !line.is_empty() && !line.contains(' ') {
            self.layout.learn_hostname(&self.source, line);
            return true;
        }
        self.role.time_in(line).map(|time| self.collected(time)).is_some()
    }

    pub fn collected(&mut self, time: Timestamp) {
        self.facts.clock.collected = self.facts.clock.collected.max(Some(time));
    }

    pub fn note(&mut self, text: String) {
        notes::add(self.facts, &self.source, text);
    }

    /// Whether the last note is about this file.
    pub fn has_note(&self) -> bool {
        self.facts.notes.last().is_some_and(|note| *note.source == *self.source)
    }

    pub fn damaged(&mut self, why: &str) {
        notes::add_damage(self.facts, &self.source, why);
    }
}

/// The kinds whose absence means something, and whether they have namespaces.
pub fn listable(kind: &str) -> Option<(Kind, bool)> {
    Some(match kind {
        "Pod" => (Kind::Pod, true),
        "PersistentVolumeClaim" => (Kind::Claim, true),
        "Deployment" => (Kind::Workload, true),
        "Node" => (Kind::Node, false),
        "PersistentVolume" => (Kind::Volume, false),
        "VolumeAttachment" => (Kind::Attachment, false),
        "CSINode" => (Kind::CsiNode, false),
        "StorageClass" => (Kind::StorageClass, false),
        "CSIDriver" => (Kind::CsiDriver, false),
        "VolumeSnapshot" => (Kind::Snapshot, true),
        _ => return None,
    })
}

pub fn meta_of(object: &Object) -> Option<&Meta> {
    Some(match object {
        Object::Pod(it) => &it.meta,
        Object::Node(it) => &it.meta,
        Object::Claim(it) => &it.meta,
        Object::Volume(it) => &it.meta,
        Object::Attachment(it) => &it.meta,
        Object::Lease(it) => &it.meta,
        Object::CsiNode(it) => &it.meta,
        Object::Workload(it) => &it.meta,
        Object::Machine(it) => &it.meta,
        Object::StorageClass(it) => &it.meta,
        Object::CsiDriver(it) => &it.meta,
        Object::StorageCapacity(it) => &it.meta,
        Object::Snapshot(it) => &it.meta,
        Object::SnapshotContent(it) => &it.meta,
        Object::Event(_) => return None,
    })
}
