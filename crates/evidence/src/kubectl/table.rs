//! The tables of `kubectl get`: with headings, or as rows that `grep` left.

use std::collections::HashSet;

use super::{events, time};
use crate::pattern::pattern;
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
    ("ROLE", "ROLES"),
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
    (&["NAME", "STATUS", "STORAGECLASS"], "PersistentVolumeClaim"),
    (&["ATTACHER", "ATTACHED"], "VolumeAttachment"),
    (&["DESIRED", "NODE_SELECTOR"], "DaemonSet"),
    (&["READY", "UP-TO-DATE", "AVAILABLE"], "Deployment"),
    (&["PHASE", "REGION", "ZONE"], "Machine"),
    (&["PHASE", "PROVIDERID"], "Machine"),
    (&["NAME", "DRIVERS"], "CSINode"),
    (&["NAME", "PROVISIONER"], "StorageClass"),
    (&["READYTOUSE", "SOURCEPVC"], "VolumeSnapshot"),
    (&["READYTOUSE", "VOLUMESNAPSHOT"], "VolumeSnapshotContent"),
];

pub struct Table {
    pub kind: &'static str,
    columns: Columns,
    /// The command asked for all objects, and no row is missing.
    pub complete: bool,
    /// The namespace that it is of; `None` for all.
    pub scope: Option<String>,
    pub names: HashSet<Key>,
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
            // The rows of `clusterctl describe` are known by their looks.
            Some((_, "Event")) if columns.has("SINCE") => return None,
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
        // A paste may end before the last columns.
        let is_cut_off = |row: &Row| {
            let cells = row.0.iter().map(|(_, cell)| cell).filter(|cell| !cell.is_empty());
            row.get("AGE").is_empty()
                && cells.clone().count() >= 3
                && cells.clone().all(|cell| !cell.contains(' ') && super::age(cell).is_none())
        };
        // Or its headings may, and then the last cell holds all the rest.
        let aligned = self.columns.aligned(line).filter(|row| !row.get("STATUS").contains("  "));
        aligned.filter(|row| has_age(row) || is_cut_off(row)).or_else(|| {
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
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+(?<READY>\d+/\d+)\s+(?<STATUS>[A-Z]\S+)\s+\d+(?: \([^)]*\))?",
                r"(?:\s*$|\s+(?<AGE>{age})(?:\s+(?:[\da-f]+[.:]\S+|<none>)\s+(?<NODE>\S+))?)",
            ),
        ),
        // As k9s shows it: a dot for port forwards, usage in the middle, and the age last.
        (
            "Pod",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+[●Ⓕ]\s+(?<READY>\d+/\d+)\s+(?:\d+\s+)?(?<STATUS>[A-Z]\S+)",
                r"\s.*\s(?<NODE>\S+)\s+(?<AGE>{age})$",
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
                r"^(?<NAME>\S+)\s+(?<CAPACITY>\d\S*)\s+(?<ACCESS_MODES>R[WO]\S+)\s+(?<RECLAIM_POLICY>Delete|Retain|Recycle)\s+",
                r"(?<STATUS>\w+)(?:\s+(?<CLAIM>\S+/\S+))?(?:.*?\s(?<AGE>{age})(?:\s|$)|(?:\s+\S+)?$)",
            ),
        ),
        (
            "PersistentVolumeClaim",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+(?<STATUS>Bound|Terminating|Lost)\s+(?<VOLUME>\S+)\s+",
                r"(?:0\s|(?<CAPACITY>\d\S*)\s+(?<ACCESS_MODES>R[WO]\S+))(?:.*?\s(?<AGE>{age})(?:\s|$)|(?:\s+\S+)?$)",
            ),
        ),
        (
            "PersistentVolumeClaim",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+(?<STATUS>Terminating|Lost)\s+(?<VOLUME>pvc-[0-9a-f-]{36})\s*$"
            ),
        ),
        // A Pending claim's row is known by its class, by the gap of its empty cells, or by its name's prefix.
        (
            "PersistentVolumeClaim",
            pattern!(
                r"^(?<NAME>\S+)\s\s+(?<STATUS>Pending)\s\s+(?<STORAGECLASS>[a-z]\S*)\s\s+(?<AGE>{age})$"
            ),
        ),
        (
            "PersistentVolumeClaim",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+(?<STATUS>Pending) {8,}",
                r"(?:(?<STORAGECLASS>[a-z]\S*)\s+)?(?:<unset>\s+)?(?<AGE>{age})(?:\s|$)",
            ),
        ),
        (
            "PersistentVolumeClaim",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?:persistentvolumeclaim|pvc)/(?<NAME>\S+)\s+(?<STATUS>Pending)\s+",
                r"(?:(?<STORAGECLASS>[a-z]\S*)\s+)?(?:<unset>\s+)?(?<AGE>{age})(?:\s|$)",
            ),
        ),
        (
            "VolumeSnapshotContent",
            pattern!(
                r"^(?<NAME>snapcontent-\S+)\s+(?<READYTOUSE>true|false)\s+(?:\d+\s+)?(?:Delete|Retain)\s+\S+\s+\S+\s+",
                r"(?<VOLUMESNAPSHOT>\S+)\s+(?:(?<VOLUMESNAPSHOTNAMESPACE>\S+)\s+)?(?<AGE>{age})$",
            ),
        ),
        (
            "VolumeSnapshot",
            pattern!(
                r"^(?:(?<NAMESPACE>\S+)\s+)?(?<NAME>\S+)\s+(?<READYTOUSE>true|false)\s+(?<SOURCEPVC>\S+)\s.*?",
                r"(?<SNAPSHOTCONTENT>snapcontent-\S+)\s.*?(?<AGE>{age})$",
            ),
        ),
        (
            "VolumeAttachment",
            pattern!(
                r"^(?<NAME>(?:\S+/)?csi-[0-9a-f]{4,64})\S*\s+(?<ATTACHER>\S+)\s+(?<PV>\S+)\s+(?<NODE>\S+)\s+",
                r"(?<ATTACHED>true|false)\s+(?<AGE>{age})",
            ),
        ),
    ];
    shapes.into_iter().find_map(|(kind, shape)| Some((kind, Row::matching(shape, text)?)))
}

/// Kind, namespace and name.
pub type Key = (&'static str, String, String);
