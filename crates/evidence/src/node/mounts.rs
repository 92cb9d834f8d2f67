//! mountinfo, /proc/mounts, mount, findmnt and df.

use std::collections::HashSet;

use serde_json::Value;
use unmoor_model::evidence::{MountRow, MountTable};
use unmoor_model::mountinfo::{MountEntry, unescape};
use unmoor_model::objects::Bytes;

use super::{TREE, device_number};
use crate::pattern::pattern;
use crate::sink::Sink;
use crate::text::columns::{Columns, Row};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Mountinfo,
    Mount,
    ProcMounts,
    Findmnt,
    Df,
}

/// Gathers consecutive lines of one form into a table.
#[derive(Default)]
pub struct Mounts {
    open: Option<Open>,
    /// findmnt's headings, while its rows last.
    columns: Option<Columns>,
}

struct Open {
    form: Form,
    /// What `grep` put before each line: several processes' tables may follow one another.
    file: String,
    ids: HashSet<u64>,
    table: MountTable,
}

impl Mounts {
    /// Starts findmnt's table, if these are its headings.
    pub fn headings(&mut self, columns: Columns) -> Option<Columns> {
        if !columns.has("TARGET") {
            return Some(columns);
        }
        self.columns = Some(columns);
        None
    }

    /// Returns whether the line was a mount. Any other ends the table.
    pub fn feed(&mut self, line: &str, number: u64, sink: &mut Sink) -> bool {
        let text = line.trim_start();
        let file = if text.starts_with("/proc/") {
            text.split_once(':').map_or("", |(file, _)| file)
        } else {
            ""
        };
        let file = if file.contains(' ') { "" } else { file };
        let text = text[file.len()..].trim_start_matches(':');
        let by_columns =
            self.columns.as_ref().and_then(|columns| from_cells(&columns.nearest(line)));
        let Some((form, id, row)) =
            by_columns.map(|row| (Form::Findmnt, None, row)).or_else(|| parse(text))
        else {
            self.end(sink);
            return false;
        };
        let goes_on = |open: &Open| {
            open.form == form && open.file == file && id.is_none_or(|id| !open.ids.contains(&id))
        };
        if !self.open.as_ref().is_some_and(goes_on) {
            self.close(sink);
        }
        let open = self.open.get_or_insert_with(|| Open {
            form,
            file: file.into(),
            ids: HashSet::new(),
            table: table(number, sink),
        });
        open.ids.extend(id);
        open.table.mounts.push(sink.seen(row, number));
        true
    }

    pub fn end(&mut self, sink: &mut Sink) {
        self.columns = None;
        self.close(sink);
    }

    fn close(&mut self, sink: &mut Sink) {
        if let Some(Open { form, file, table, .. }) = self.open.take() {
            keep(table, form != Form::Df && file.is_empty(), sink);
        }
    }
}

fn table(line: u64, sink: &Sink) -> MountTable {
    let command = &sink.command;
    let inside_pod =
        command.subject().filter(|_| matches!(command.verb.as_str(), "exec" | "rsh")).map(|pod| {
            if command.namespace.is_empty() {
                pod.to_owned()
            } else {
                format!("{}/{pod}", command.namespace)
            }
        });
    let node = sink.node.clone().filter(|_| inside_pod.is_none());
    MountTable { origin: sink.origin(line), node, inside_pod, complete: false, mounts: Vec::new() }
}

fn keep(mut table: MountTable, lists_all: bool, sink: &mut Sink) {
    // A sosreport has the table of every process, and those of containers are not the node's.
    if pattern!(r"/proc/(?:[2-9]|\d\d+)/mount").is_match(&sink.source) {
        return;
    }
    let has = |target: &str| table.mounts.iter().any(|mount| mount.target == target);
    table.complete = lists_all
        && !sink.command.filtered
        && table.inside_pod.is_none()
        && ["/", "/proc", "/sys"].into_iter().all(has);
    sink.facts.mount_tables.push(table);
}

fn parse(text: &str) -> Option<(Form, Option<u64>, MountRow)> {
    if !text.contains('/') {
        return None;
    }
    if let Some(entry) = text
        .starts_with(|first: char| first.is_ascii_digit())
        .then(|| MountEntry::parse(text))
        .flatten()
    {
        let row = MountRow {
            source: entry.source.into(),
            target: entry.mount_point.into(),
            fs_type: Some(entry.fs_type.into()),
            root: Some(entry.root.into()),
            device: Some(entry.device),
            read_only: is_read_only(entry.options) || is_read_only(entry.super_options),
            used_percent: None,
            size: None,
        };
        return Some((Form::Mountinfo, Some(entry.id), row));
    }
    let shapes = [
        (
            Form::Mount,
            pattern!(
                r"^(?<SOURCE>\S+) on (?<TARGET>/.*?) type (?<FSTYPE>\S+)(?: \((?<OPTIONS>[^)]*)|$)"
            ),
        ),
        (
            Form::ProcMounts,
            pattern!(r"^(?<SOURCE>\S+) (?<TARGET>/\S*) (?<FSTYPE>\S+) (?<OPTIONS>r[wo]\S*) 0 0$"),
        ),
        // What `grep` leaves of findmnt's chosen columns, in either order. A bind's source ends in a path too.
        (
            Form::Findmnt,
            pattern!(
                r"^(?<SOURCE>\S*/\S*)\s+(?<TARGET>/[^ \[]*/kubelet/\S*)\s+(?<FSTYPE>[a-z][a-z\d.]*)(?:\s+(?<OPTIONS>r[wo]\S*))?$"
            ),
        ),
        (
            Form::Findmnt,
            pattern!(
                r"^(?<TARGET>[ │├└─|`-]*/\S*/kubelet/\S*)\s+(?<SOURCE>\S*/\S*)\s+(?<FSTYPE>[a-z][a-z\d.]*)$"
            ),
        ),
        (
            Form::Findmnt,
            pattern!(
                r"^(?<TARGET>[ │├└─|`-]*/\S*)\s+(?<SOURCE>\S+)\s+(?<FSTYPE>[a-z]\S*)\s+(?<OPTIONS>r[wo](?:,\S*)?)$"
            ),
        ),
        (
            Form::Df,
            pattern!(
                r"^(?<SOURCE>\S+)\s+(?:(?<FSTYPE>[a-z]\S*)\s+)?(?<SIZE>[\d.,-]+\w*)\s+(?:[\d.,-]+\w*\s+){2}(?<USE>\d+%|-)\s+(?<TARGET>/.*)"
            ),
        ),
    ];
    shapes
        .into_iter()
        .find_map(|(form, shape)| Some((form, None, from_cells(&Row::matching(shape, text)?)?)))
}

fn from_cells(row: &Row) -> Option<MountRow> {
    let target = row.get("TARGET").trim_start_matches(TREE);
    let (source, root) =
        match row.get("SOURCE").strip_suffix(']').and_then(|source| source.split_once("[/")) {
            Some((source, root)) => (source, Some(format!("/{root}"))),
            None => (row.get("SOURCE"), row.owned("FSROOT")),
        };
    target.starts_with('/').then(|| MountRow {
        source: unescape(source).into(),
        target: unescape(target).into(),
        fs_type: row.owned("FSTYPE"),
        root,
        device: device_number(row.get("MAJ:MIN")),
        read_only: is_read_only(row.get("OPTIONS")),
        used_percent: row.get("USE").strip_suffix('%').and_then(|number| number.parse().ok()),
        // Without a unit it counts blocks or inodes.
        size: row
            .get("SIZE")
            .ends_with(['M', 'G', 'T'])
            .then(|| Bytes::parse(&format!("{}i", row.get("SIZE"))))
            .flatten(),
    })
}

fn is_read_only(options: &str) -> bool {
    // Since Linux 6.15, ext4 stays `rw` after an error, and adds a word of its own.
    options.split(',').any(|option| option == "ro" || option == "emergency_ro")
}

/// The output of `findmnt --json`.
pub fn read_json(filesystems: &Value, line: u64, sink: &mut Sink) {
    let mut table = table(line, sink);
    super::devices::walk_json(filesystems, None, &mut |row, _| {
        table.mounts.extend(from_cells(row).map(|row| sink.seen(row, line)));
    });
    keep(table, true, sink);
}
