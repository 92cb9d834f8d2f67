//! The tables of `kubectl get`: with headings, or as rows that `grep` left.

use std::collections::{HashMap, HashSet};

use unmoor_model::objects::Object;

use super::{events, rows, time};
use crate::pattern::pattern;
use crate::sink::{Sink, meta_of};
use crate::text::columns::{Columns, Row};
use crate::text::shell::Command;

/// The usual heading for the field that a custom column's path ends in.
const FIELDS: &[(&str, &str)] = &[
    ("metadata.name", "NAME"),
    ("namespace", "NAMESPACE"),
    ("uid", "UID"),
    ("creationTimestamp", "AGE"),
    ("deletionTimestamp", "DELETED"),
    ("finalizers", "FINALIZERS"),
    ("phase", "STATUS"),
    ("nodeName", "NODE"),
    ("claimRef.name", "CLAIM"),
    ("claimName", "CLAIM"),
    ("volumeName", "VOLUME"),
    ("persistentVolumeName", "PV"),
    ("volumeHandle", "HANDLE"),
    ("volumeID", "HANDLE"),
    ("driver", "DRIVER"),
    ("attacher", "ATTACHER"),
    ("attached", "ATTACHED"),
    ("attachError.message", "ATTACH_ERROR"),
    ("detachError.message", "DETACH_ERROR"),
    ("accessModes", "ACCESS_MODES"),
    ("ReclaimPolicy", "RECLAIM_POLICY"),
    ("strategy.type", "STRATEGY"),
    ("renewTime", "RENEWED"),
    ("taints", "TAINTS"),
    ("taints.key", "TAINTS"),
    ("drivers.name", "DRIVERS"),
    ("lastTimestamp", "LAST_SEEN"),
    ("firstTimestamp", "FIRST_SEEN"),
    ("involvedObject.name", "OBJECT"),
    ("involvedObject.kind", "KIND"),
    ("reason", "REASON"),
    ("message", "MESSAGE"),
    ("count", "COUNT"),
];

/// What people call such columns when the command is not shown.
const SYNONYMS: &[(&str, &str)] = &[
    ("VOLUMEHANDLE", "HANDLE"),
    ("VOLUME-HANDLE", "HANDLE"),
    ("VOLUME_HANDLE", "HANDLE"),
    ("VOLUMEID", "HANDLE"),
    ("PVC", "CLAIM"),
    ("ACCESSMODES", "ACCESS_MODES"),
    ("RECLAIMPOLICY", "RECLAIM_POLICY"),
    ("LASTSEEN", "LAST_SEEN"),
    ("FIRSTSEEN", "FIRST_SEEN"),
];

/// Headings that only one kind's table has together. The first match counts.
const KINDS: &[(&[&str], &str)] = &[
    (&["REASON", "MESSAGE"], "Event"),
    (&["READY", "STATUS", "RESTARTS"], "Pod"),
    (&["STATUS", "ROLES"], "Node"),
    (&["RECLAIM_POLICY", "STATUS"], "PersistentVolume"),
    (&["NAME", "HANDLE"], "PersistentVolume"),
    (&["STATUS", "VOLUME", "CAPACITY"], "PersistentVolumeClaim"),
    (&["ATTACHER", "ATTACHED"], "VolumeAttachment"),
    (&["DESIRED", "NODE_SELECTOR"], "DaemonSet"),
    (&["READY", "UP-TO-DATE", "AVAILABLE"], "Deployment"),
    (&["PHASE", "REGION", "ZONE"], "Machine"),
    (&["PHASE", "PROVIDERID"], "Machine"),
    (&["NAME", "DRIVERS"], "CSINode"),
];

pub struct Table {
    pub kind: &'static str,
    columns: Columns,
    /// The command asked for all objects, and no row is missing.
    pub complete: bool,
    /// The namespace that it is of; `None` for all.
    scope: Option<String>,
    names: HashSet<Key>,
}

impl Table {
    pub fn new(mut columns: Columns, command: &Command) -> Option<Self> {
        for heading in &mut columns.headings {
            let path =
                command.columns.iter().find(|(name, _)| name == heading).map(|(_, path)| path);
            let path = path.map(|path| pattern!(r"\[[^\]]*\]|[{}]").replace_all(path, ""));
            let by_path = FIELDS
                .iter()
                .find(|(end, _)| path.as_ref().is_some_and(|path| path.ends_with(end)));
            if let Some((_, usual)) =
                by_path.or_else(|| SYNONYMS.iter().find(|(name, _)| name == heading))
            {
                *heading = (*usual).to_owned();
            }
        }
        let by_headings =
            KINDS.iter().find(|(headings, _)| headings.iter().all(|heading| columns.has(heading)));
        let kind = match by_headings {
            _ if !command.columns.is_empty() && !command.kind.is_empty() => command.kind,
            Some((_, kind)) => kind,
            None if command.verb == "get" && columns.has("NAME") && !command.kind.is_empty() => {
                command.kind
            }
            None => return None,
        };
        let scope = Some(command.namespace.clone()).filter(|_| !command.all_namespaces);
        Some(Self {
            kind,
            columns,
            complete: command.lists_all(kind),
            scope,
            names: HashSet::new(),
        })
    }

    /// The cells of a line, if it is a row of this table.
    pub fn row<'a>(&'a self, line: &'a str) -> Option<Row<'a>> {
        if self.kind == "Event" {
            return self.columns.aligned(line).filter(events::is_row);
        }
        let has_age = |row: &Row| {
            !self.columns.has("AGE")
                || time(row.get("AGE")).is_some()
                || row.get("AGE").starts_with('<')
        };
        self.columns.aligned(line).filter(has_age).or_else(|| {
            // Empty cells shift the rest to the left: the age is known by its looks.
            let mut row = self.columns.in_order(line)?;
            if !has_age(&row) {
                let shifted = row.0.iter().rposition(|(_, cell)| super::age(cell).is_some())?;
                row.0[shifted].0 = "AGE";
                row.0.truncate(shifted + 1);
            }
            let exact = self.columns.has("AGE")
                || row.0.len() == self.columns.headings.len()
                    && row.0.iter().all(|(_, cell)| !cell.contains(' '));
            exact.then_some(row)
        })
    }
}

/// A row without headings, known by its looks.
pub fn bare_row(text: &str) -> Option<(&'static str, Row<'_>)> {
    let shapes = [
        (
            "Pod",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+(?<READY>\d+/\d+)\s+(?<STATUS>[A-Z]\S+)\s+\d+(?: \([^)]*\))?\s+",
                r"(?<AGE>{age})(?:\s+(?:[\da-f]+[.:]\S+|<none>)\s+(?<NODE>\S+))?",
            ),
        ),
        (
            "Node",
            pattern!(
                r"^(?<NAME>\S+)\s+(?<STATUS>(?:Ready|NotReady|Unknown)\S*)\s+(?:(?<ROLES>\S+)\s+)?(?<AGE>{age})\s+v\d"
            ),
        ),
        (
            "PersistentVolume",
            pattern!(
                r"^(?<NAME>\S+)\s+\d\S*\s+(?<ACCESS_MODES>R[WO]\S+)\s+(?<RECLAIM_POLICY>Delete|Retain|Recycle)\s+",
                r"(?<STATUS>\w+)(?:\s+(?<CLAIM>\S+/\S+))?.*?\s(?<AGE>{age})(?:\s|$)",
            ),
        ),
        (
            "PersistentVolumeClaim",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+(?<STATUS>Bound|Terminating|Lost)\s+(?<VOLUME>\S+)\s+\d\S*\s+",
                r"(?<ACCESS_MODES>R[WO]\S+).*?\s(?<AGE>{age})(?:\s|$)",
            ),
        ),
        (
            "VolumeAttachment",
            pattern!(
                r"^(?<NAME>(?:\S+/)?csi-[0-9a-f]{8,64})\S*\s+(?<ATTACHER>\S+)\s+(?<PV>\S+)\s+(?<NODE>\S+)\s+",
                r"(?<ATTACHED>true|false)\s+(?<AGE>{age})",
            ),
        ),
    ];
    shapes.into_iter().find_map(|(kind, shape)| Some((kind, Row::matching(shape, text)?)))
}

/// Kind, namespace and name.
type Key = (&'static str, String, String);

/// The rows of one file. A transcript shows the same objects as time passes, and the last word counts.
#[derive(Default)]
pub struct Listings {
    rows: HashMap<Key, Vec<Listed>>,
}

struct Listed {
    object: Object,
    status: String,
    line: u64,
}

impl Listings {
    pub fn add(
        &mut self,
        kind: &'static str,
        row: &Row,
        line: u64,
        namespace: &str,
    ) -> Option<Key> {
        let object = rows::object(kind, row, namespace)?;
        let meta = meta_of(&object)?;
        let key = (kind, meta.namespace.clone(), meta.name.clone());
        let status = ["STATUS", "PHASE", "ATTACHED"].map(|heading| row.get(heading)).concat();
        let earlier = self.rows.entry(key.clone()).or_default();
        earlier.retain(|row| row.status == status || row.status.is_empty() || status.is_empty());
        earlier.truncate(3);
        earlier.push(Listed { object, status, line });
        Some(key)
    }

    /// Returns whether the line was a row of the table.
    pub fn add_to(&mut self, table: &mut Table, text: &str, line: u64, namespace: &str) -> bool {
        let row = table.row(text).or_else(|| {
            bare_row(text.trim_start()).filter(|(kind, _)| *kind == table.kind).map(|(_, row)| row)
        });
        let Some(row) = row else { return false };
        let (is_row, key) =
            (super::is_name(row.get("NAME")), self.add(table.kind, &row, line, namespace));
        let added = key.is_some();
        table.complete &= added || !is_row;
        table.names.extend(key);
        added || is_row
    }

    /// Forgets the objects that a complete listing no longer has.
    pub fn end(&mut self, table: &Table, sink: &mut Sink) {
        if !table.complete || table.names.is_empty() {
            return;
        }
        self.rows.retain(|key, _| {
            let in_scope =
                key.1.is_empty() || table.scope.as_ref().is_none_or(|scope| *scope == key.1);
            key.0 != table.kind || !in_scope || table.names.contains(key)
        });
        sink.listed(table.kind, table.scope.as_deref());
    }

    /// Forgets what a command asked for and did not find.
    pub fn forget(&mut self, command: &Command) {
        self.rows.retain(|(kind, namespace, name), _| {
            let in_scope =
                command.all_namespaces || namespace.is_empty() || *namespace == command.namespace;
            let asked_for = command.lists_all(kind)
                || command.verb == "get" && command.subject() == Some(name.as_str());
            !(*kind == command.kind && in_scope && asked_for)
        });
    }

    pub fn finish(self, sink: &mut Sink) {
        let mut rows: Vec<_> = self
            .rows
            .into_iter()
            .flat_map(|(key, rows)| rows.into_iter().map(move |row| (key.clone(), row)))
            .collect();
        rows.sort_by(|(a_key, a), (b_key, b)| (a.line, a_key).cmp(&(b.line, b_key)));
        rows.into_iter().for_each(|(_, row)| sink.object(row.object, row.line));
    }
}
