//! Volumes that a mount table shows to be full or read-only.

use unmoor_model::evidence::{MountRow, MountTable, Seen};
use unmoor_model::fault::Fault::*;

use crate::cases::{Cases, blocks_pods};
use crate::note::NoteKind;
use crate::words::place;
use crate::world::{Mount, MountKind, PodId, World, is_whole_data_disk, kernel_name};

const FULL: &str = "{volume} has no space left{detail}.";
const NEARLY_FULL: &str = "{volume} has almost no space left{detail}.";
/// Whoever pastes this much use has seen it matter. Databases stop writing before the last block.
const NEARLY_FULL_PERCENT: u8 = 98;

/// A node may have a disk of its own for its images.
const RUNTIMES_FOLDERS: [&str; 3] =
    ["/var/lib/containerd", "/var/lib/containers", "/var/lib/docker"];

const MAYBE_READ_ONLY: &str = "{volume} is mounted read-only on {node}. Either its pod or its PersistentVolume asks for that, or the kernel made it so after an error; `journalctl -k` tells which.";

pub fn run(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    for mount in world.mounts.iter().filter(|mount| mount.is_volume() || is_staged(mount)) {
        if let Some(cause) = lack_of_space(world, mount.row) {
            cases.open(VolumeFull, mount.volume, cause).mount(mount);
        }
    }
    full_in_containers(cases);
    read_only(cases);
}

fn lack_of_space(world: &World<'_>, row: &Seen<MountRow>) -> Option<&'static str> {
    let cause = match row.used_percent? {
        100.. => FULL,
        NEARLY_FULL_PERCENT.. if world.is_paste() => NEARLY_FULL,
        _ => return None,
    };
    (!world.is_paste() || !has_grown(world, row)).then_some(cause)
}

/// Whether a later `df` in the transcript shows the same filesystem larger.
fn has_grown(world: &World<'_>, row: &Seen<MountRow>) -> bool {
    let mut rows = world.facts.mount_tables.iter().flat_map(|table| &table.mounts);
    rows.any(|later| {
        (&later.source, &later.target) == (&row.fact.source, &row.target)
            && later.origin.source == row.origin.source
            && later.origin.line > row.origin.line
            && later.size.zip(row.size).is_some_and(|(now, before)| now > before)
    })
}

fn full_in_containers(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    for table in &world.facts.mount_tables {
        let is_in_container = table.is_in_container();
        // Whoever pastes the row of a whole data disk takes it for a volume.
        let may_be_volume = |row: &MountRow| {
            is_in_container
                || world.is_paste()
                    && is_whole_data_disk(kernel_name(&row.source))
                    && !RUNTIMES_FOLDERS.contains(&row.target.as_str())
        };
        let pod = table.inside_pod.as_deref().map(PodId::parse).unwrap_or_default();
        if is_in_container && world.is_paste() {
            note_folders_on_node_disk(cases, table);
        }
        let rows = table.mounts.iter().filter(|row| !row.target.contains("/kubelet/"));
        let full =
            rows.filter_map(|row| Some((row, lack_of_space(world, row)?, row.used_percent?)));
        for (row, cause, used) in
            full.filter(|(row, ..)| may_be_volume(row) && table.is_volume(row))
        {
            cases
                .open(VolumeFull, &row.source, cause)
                .detail(format!(" at {}", row.target))
                .pod(world.complete(pod))
                .cite(&row.origin, format!("{} on {} is {used}% used", row.source, row.target));
        }
    }
}

/// An emptyDir or a hostPath looks the same, so this is no finding.
fn note_folders_on_node_disk(cases: &mut Cases<'_, '_>, table: &MountTable) {
    let is_data = |row: &MountRow| {
        row.source.starts_with("/dev/")
            && !row.is_runtimes()
            && !["/run/", "/proc/", "/var/lib/kubelet"].iter().any(|it| row.target.starts_with(it))
    };
    for row in table.mounts.iter().filter(|row| is_data(row) && !table.is_volume(row)) {
        let text = format!(
            "{} is on the node's own disk ({}). If a volume is meant to be there, see `unmoor explain root-disk-write`.",
            row.target,
            place(&row.origin)
        );
        cases.note(NoteKind::Unclear, text);
    }
}

/// Whether someone has pasted no disk's mounts but read-only ones.
fn is_picked_out(table: &MountTable) -> bool {
    table.mounts.iter().all(|row| row.read_only || row.source == "tmpfs")
}

/// An in-tree plugin stages in a folder of its own.
fn is_staged(mount: &Mount<'_>) -> bool {
    mount.place == MountKind::Stage
        || mount.row.target.contains("/plugins/kubernetes.io/") && mount.place == MountKind::Kubelet
}

/// A mount as a container sees it, of a device that is named after its volume.
fn is_pods_view(mount: &Mount<'_>) -> bool {
    mount.place == MountKind::Elsewhere && mount.row.source.contains("/pvc-")
}

/// A pod that asks for `readOnly` gets a read-only bind, and the staging mount stays writable.
fn read_only(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let explained = cases.explained(blocks_pods);
    let tables = world.facts.mount_tables.iter();
    let picked_out: Vec<_> = tables.map(|table| world.is_paste() && is_picked_out(table)).collect();
    let staged = world.mounts.iter().filter(|mount| {
        mount.row.read_only
            && (is_staged(mount)
                || (mount.place == MountKind::Publish || is_pods_view(mount))
                    && picked_out[mount.table])
    });
    for mount in staged.filter(|mount| mount.disk().is_some() && !explained.contains(mount.volume))
    {
        match world.is_exclusive(mount.volume) {
            Some(true) if is_staged(mount) => {
                let cause = "{volume} is meant to be written, and is staged read-only on {node}.";
                cases.open(VolumeReadOnly, mount.volume, cause).mount(mount);
            }
            Some(false) => {}
            _ if (is_staged(mount) || is_pods_view(mount)) && picked_out[mount.table] => {
                cases.open(VolumeReadOnly, mount.volume, MAYBE_READ_ONLY).mount(mount);
            }
            _ => {
                let at = place(&mount.row.origin);
                let text = format!(
                    "A volume is mounted read-only ({at}). If it is meant to be written, see `unmoor explain volume-read-only`."
                );
                cases.note(NoteKind::Unclear, text);
            }
        }
    }
}
