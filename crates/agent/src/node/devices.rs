//! Block devices as sysfs shows them. No request is ever sent to one.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use unmoor_model::report::Device;

const BY_NUMBER: &str = "/sys/dev/block";
const STALLED_AFTER: SignedDuration = SignedDuration::from_secs(20);

/// Remembers, for each device with requests outstanding, since when none has completed.
#[derive(Default)]
pub struct Devices {
    waiting: HashMap<String, (u64, Timestamp)>,
}

impl Devices {
    /// Those of `numbers` that are block devices. Empty where sysfs is not mounted.
    pub fn describe(&mut self, numbers: Vec<String>, now: Timestamp) -> Vec<Device> {
        let before = std::mem::take(&mut self.waiting);
        if !Path::new(BY_NUMBER).is_dir() {
            return Vec::new();
        }
        let describe = |number: String| {
            let folder = Path::new(BY_NUMBER).join(&number);
            let name = fs::read_link(&folder).ok().and_then(file_name).unwrap_or_default();
            let stalled = completed_while_busy(&folder).is_some_and(|completed| {
                let unchanged = before.get(&number).filter(|(earlier, _)| *earlier == completed);
                let since = unchanged.map_or(now, |(_, since)| *since);
                self.waiting.insert(number.clone(), (completed, since));
                now.duration_since(since) >= STALLED_AFTER
            });
            Device { number, name, serial: serial(&folder), claimed_by: holders(&folder), stalled }
        };
        // Major 0 is what the kernel gives to filesystems that have no device.
        numbers.into_iter().filter(|number| !number.starts_with("0:")).map(describe).collect()
    }
}

/// Leaves out virtio's `serial`: reading that asks the disk, which may be the one that hangs.
fn serial(folder: &Path) -> String {
    let disk = if folder.join("partition").exists() { folder.join("..") } else { folder.into() };
    let files = ["device/serial", "device/wwid", "wwid", "dm/uuid", "loop/backing_file"];
    let marks = files.iter().filter_map(|file| fs::read_to_string(disk.join(file)).ok());
    marks.map(|mark| mark.trim().to_owned()).find(|mark| !mark.is_empty()).unwrap_or_default()
}

fn holders(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder.join("holders")).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| file_name(entry.path())).collect();
    names.sort_unstable();
    names
}

/// How many reads and writes have completed, if any request is in flight.
fn completed_while_busy(folder: &Path) -> Option<u64> {
    let stat = fs::read_to_string(folder.join("stat")).ok()?;
    let fields: Vec<u64> = stat.split_whitespace().map_while(|it| it.parse().ok()).collect();
    let [reads, _, _, _, writes, _, _, _, in_flight, ..] = fields[..] else { return None };
    (in_flight > 0).then_some(reads.wrapping_add(writes))
}

fn file_name(path: PathBuf) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}
