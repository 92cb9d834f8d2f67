//! lsblk, blkid, `nvme list`, `multipath -ll`, and listings of /dev.

use serde_json::Value;
use unmoor_model::evidence::{BlockDevice, DeviceAlias};

use super::{TREE, device_number};
use crate::pattern::pattern;
use crate::sink::Sink;
use crate::text::columns::{Columns, Row};

#[derive(Default)]
pub struct Devices {
    /// lsblk's headings, while its rows last.
    columns: Option<Columns>,
    /// The branch of the tree that leads to the last row: each device's indentation and name.
    branch: Vec<(usize, String)>,
    /// The map whose paths `multipath -ll` is listing.
    map: Option<BlockDevice>,
}

impl Devices {
    /// Starts lsblk's table, if these are its headings.
    pub fn headings(&mut self, columns: Columns) -> Option<Columns> {
        let named = ["NAME", "KNAME", "PATH"].iter().any(|name| columns.has(name));
        let telling = ["MAJ:MIN", "SERIAL", "WWN", "FSTYPE", "MOUNTPOINT", "MOUNTPOINTS"]
            .iter()
            .any(|name| columns.has(name));
        if !(named && (telling || columns.has("SIZE") && columns.has("TYPE"))) || columns.has("AGE")
        {
            return Some(columns);
        }
        *self = Self { columns: Some(columns), ..Self::default() };
        None
    }

    pub fn end(&mut self) {
        *self = Self::default();
    }

    /// Returns whether the line was about a device.
    pub fn feed(&mut self, line: &str, number: u64, sink: &mut Sink) -> bool {
        let text = line.trim_start_matches(TREE);
        let depth = line[..line.len() - text.len()].chars().count();
        if let Some(columns) = &self.columns {
            let blanked = " ".repeat(depth) + text;
            if text.starts_with('/') && depth > 10 && !text.contains(' ') {
                // A further mount point of the device above.
                return sink
                    .facts
                    .block_devices
                    .last_mut()
                    .map(|device| device.fact.mount_points.push(text.into()))
                    .is_some();
            }
            if let Some(device) = device(&columns.nearest(&blanked)).filter(|device| {
                depth > 0 || is_kernel_name(&device.name) || text.starts_with("/dev/")
            }) {
                self.add(device, depth, number, sink);
                return true;
            }
            self.columns = None;
        }
        let bare = pattern!(
            r"^(?<NAME>\S+)\s+(?<NUMBER>\d+:\d+)\s+[01]\s+\d\S*\s+[01]\s+(?<TYPE>[a-z]\w+)(?:\s+(?<MOUNTPOINT>/.*))?$",
        );
        let nvme = pattern!(
            r"^(?<NAME>/dev/nvme\d+n\d+)\s+(?:/dev/ng\S+\s+)?(?<SERIAL>\w{8,})\s+[A-Za-z].* [KMGT]?B +/"
        );
        let row = [bare, nvme]
            .into_iter()
            .find_map(|shape| Row::matching(shape, text))
            .or_else(|| pairs(text));
        if let Some(device) = row.as_ref().and_then(device) {
            self.add(device, depth, number, sink);
            return true;
        }
        self.multipath(text, number, sink) || alias(text, number, sink)
    }

    fn add(&mut self, mut device: BlockDevice, depth: usize, number: u64, sink: &mut Sink) {
        self.branch.retain(|(above, _)| *above < depth);
        device.parent = device.parent.or_else(|| self.branch.last().map(|(_, name)| name.clone()));
        self.branch.push((depth, device.name.clone()));
        keep(device, number, sink);
    }

    fn multipath(&mut self, text: &str, number: u64, sink: &mut Sink) -> bool {
        if let Some(map) =
            Row::matching(pattern!(r"^(?<NAME>[\w-]+) (?:\((?<WWN>\S+)\) )?dm-\d+ \S+.*,"), text)
        {
            self.map = device(&map).map(|map| BlockDevice { kind: Some("mpath".into()), ..map });
            return true;
        }
        let Some(map) = &self.map else { return false };
        let path = Row::matching(
            pattern!(r"^\d+:\d+:\d+:\d+\s+(?<NAME>\w+)\s+(?<NUMBER>\d+:\d+)\s"),
            text,
        );
        let Some(path) = path.as_ref().and_then(device) else { return false };
        let map = BlockDevice { parent: Some(path.name.clone()), ..map.clone() };
        keep(path, number, sink);
        keep(map, number, sink);
        true
    }
}

fn keep(device: BlockDevice, number: u64, sink: &mut Sink) {
    let device = sink.seen(BlockDevice { node: sink.node.clone(), ..device }, number);
    sink.facts.block_devices.push(device);
}

fn is_kernel_name(name: &str) -> bool {
    pattern!(r"^(?:(?:s|v|xv|h|das)d[a-z]{1,3}\d*|[a-z]+-?\d[\w-]*|mpath\w+|[\w-]+-[\w-]+)$")
        .is_match(name)
}

fn device(row: &Row) -> Option<BlockDevice> {
    let first = |headings: &[&str]| headings.iter().find_map(|heading| row.owned(heading));
    let short = |path: String| {
        path.rsplit('/').next().unwrap_or_default().split(' ').next().unwrap_or_default().to_owned()
    };
    Some(BlockDevice {
        node: None,
        name: short(first(&["NAME", "KNAME", "PATH"])?),
        parent: row.owned("PKNAME").map(short),
        number: first(&["MAJ:MIN", "MAJ_MIN", "NUMBER"]).and_then(|number| device_number(&number)),
        kind: row.owned("TYPE"),
        serial: row.owned("SERIAL"),
        wwn: row.owned("WWN"),
        fs_type: row.owned("FSTYPE"),
        mount_points: first(&["MOUNTPOINTS", "MOUNTPOINT"])
            .iter()
            .flat_map(|points| points.split(r"\x0a"))
            .map(str::to_owned)
            .collect(),
    })
}

/// A line of `lsblk --pairs` or of blkid.
fn pairs(text: &str) -> Option<Row<'_>> {
    let blkid = text.split_once(": ").filter(|(name, rest)| {
        name.starts_with("/dev/") && !name.contains(' ') && rest.contains("TYPE=\"")
    });
    if blkid.is_none()
        && !(text.contains("NAME=\"")
            && (text.contains("MAJ") || text.contains("SERIAL=\"") || text.contains("FSTYPE=\"")))
    {
        return None;
    }
    let found =
        pattern!(r#"([A-Z_:%-]+)="([^"]*)""#).captures_iter(text).map(|pair| pair.extract::<2>().1);
    let cells = found
        .map(|[key, value]| (if blkid.is_some() && key == "TYPE" { "FSTYPE" } else { key }, value));
    Some(Row(blkid.map(|(name, _)| ("NAME", name)).into_iter().chain(cells).collect()))
}

/// A line of `ls -l` that shows a device file, or a link to one.
fn alias(text: &str, number: u64, sink: &mut Sink) -> bool {
    let link =
        pattern!(r"^l[rwx-]{9}\S* .* (?<NAME>\S+) -> (?:(?:\.\./)+|/dev/)(?<DEVICE>[a-z][\w-]*)$");
    let file = pattern!(r"^b[rwx-]{9}\S* .* (?<MAJOR>\d+), +(?<MINOR>\d+) .* (?<NAME>\S+)$");
    let Some(row) = [link, file].into_iter().find_map(|shape| Row::matching(shape, text)) else {
        return false;
    };
    if !row.get("DEVICE").is_empty() && !is_kernel_name(row.get("DEVICE")) {
        return false;
    }
    let alias = DeviceAlias {
        node: sink.node.clone(),
        name: row.get("NAME").rsplit('/').next().unwrap_or_default().into(),
        device: row.owned("DEVICE"),
        number: row.get("MAJOR").parse().ok().zip(row.get("MINOR").parse().ok()),
    };
    let alias = sink.seen(alias, number);
    sink.facts.device_aliases.push(alias);
    true
}

/// The output of `lsblk --json`.
pub fn read_json(devices: &Value, line: u64, sink: &mut Sink) {
    walk_json(devices, None, &mut |row, parent| {
        if let Some(device) = device(row) {
            keep(BlockDevice { parent: parent.map(str::to_owned), ..device }, line, sink);
        }
    });
}

/// Visits the rows of util-linux's JSON, each with the name of its parent.
pub(super) fn walk_json(
    rows: &Value,
    parent: Option<&str>,
    visit: &mut dyn FnMut(&Row, Option<&str>),
) {
    for fields in rows.as_array().into_iter().flatten().filter_map(Value::as_object) {
        let text = |value: &Value| match value {
            Value::Array(items) => {
                items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(r"\x0a")
            }
            value => value.as_str().unwrap_or_default().to_owned(),
        };
        let cells: Vec<_> =
            fields.iter().map(|(key, value)| (key.to_uppercase(), text(value))).collect();
        let row = Row(cells.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect());
        visit(&row, parent);
        walk_json(
            fields.get("children").unwrap_or(&Value::Null),
            row.get("NAME").rsplit('/').next(),
            visit,
        );
    }
}
