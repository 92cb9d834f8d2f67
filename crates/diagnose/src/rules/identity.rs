//! Whether each pod's path leads to its own volume.

use std::collections::{BTreeMap, BTreeSet};

use unmoor_model::evidence::Sign::*;
use unmoor_model::evidence::{MountRow, Seen};
use unmoor_model::fault::Fault::*;
use unmoor_model::kubelet::handle_hash;

use super::writers::is_share;
use crate::cases::{Cases, Rule, device_anchor};
use crate::world::{
    MaybeName, Mount, MountKind, PodId, World, is_whole_data_disk, kernel_name, known,
    same_or_unknown,
};

pub const ON_ROOT: &str = "{pod} writes to the node's own disk, not to {volume}: an unmounted folder was bound in its place.";
pub const SHARED_DEVICE: &str = "{device} is mounted as more than one volume ({volume}), so at least one pod has another's data.";
pub const WRONG_SERIAL: &str =
    "the path of {volume} leads to {device}, whose serial is another disk's.";

/// Drivers that hand out folders of the node's disk on purpose.
const LOCAL_DRIVERS: [&str; 5] = ["hostpath", "host-path", "local", "directpv", "secrets-store"];

pub fn is_local_driver<'n>(driver: impl MaybeName<'n>) -> bool {
    driver.known().is_some_and(|driver| LOCAL_DRIVERS.iter().any(|name| driver.contains(name)))
}

pub fn run(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    for table in world.mounts.chunk_by(|a, b| a.table == b.table) {
        root_disk(cases, table);
        shared_devices(cases, table);
    }
    root_disk_inside_pods(cases);
    serials(cases);
    let refused = "{device} should be {volume}, but the driver found another disk's serial on it. It refused the device, so this shows no loss yet.";
    cases.judge_refusals(Rule::on_repeat(WrongDevice, refused), world.with(WrongSerial));
}

fn same_device(a: &MountRow, b: &MountRow) -> bool {
    a.device.zip(b.device).map_or(a.source == b.source, |(a, b)| a == b)
}

/// The mounts of the node's own filesystems, in any table of the same node.
fn system_mounts<'a, 'w>(
    world: &'a World<'w>,
    node: Option<&'a str>,
) -> impl Iterator<Item = &'a Mount<'w>> {
    let is_system = |path: &str| {
        ["/", "/var", "/var/lib", "/sysroot", "/etc"].contains(&path) || path.ends_with("/kubelet")
    };
    world.mounts.iter().filter(move |mount| {
        mount.place == MountKind::Elsewhere
            && same_or_unknown(mount.node, node)
            && is_system(&mount.row.target)
    })
}

fn root_disk<'w>(cases: &mut Cases<'_, 'w>, table: &[Mount<'w>]) {
    let world = cases.world;
    let system: Vec<_> =
        system_mounts(world, table[0].node).filter(|mount| mount.disk().is_some()).collect();
    for mount in table
        .iter()
        .filter(|mount| mount.place == MountKind::Publish && mount.row.target.contains("~csi/"))
    {
        let on_system = system.iter().find(|system| same_device(system.row, mount.row));
        let is_wrong = match mount.row.root.as_deref() {
            // The bound folder's path within its filesystem shows that nothing was mounted on it.
            Some(root) if root != "/" => {
                root.contains("/globalmount") || root.contains("kubernetes.io~csi/")
            }
            _ => on_system.is_some() && !is_local_driver(world.driver(mount.volume)),
        };
        if is_wrong {
            let case = cases.open(RootDiskWrite, mount.volume, ON_ROOT).mount(mount);
            if let Some(system) = on_system {
                case.cite(
                    &system.row.origin,
                    format!("{} on {}", system.row.source, system.row.target),
                );
            }
        }
    }
}

/// `df` in a pod whose only claim is a disk, and which shows no device but the node's own.
fn root_disk_inside_pods(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    for table in &world.facts.mount_tables {
        let Some(name) = &table.inside_pod else { continue };
        let id = world.complete(PodId::parse(name));
        let pod = world.pod(id);
        let is_runtimes = |row: &Seen<MountRow>| {
            ["/etc/hosts", "/dev/termination-log"].contains(&row.target.as_str())
        };
        let system = system_mounts(world, pod.and_then(|pod| known(&pod.fact.node)))
            .map(|mount| mount.row)
            .chain(table.mounts.iter().filter(|row| is_runtimes(row)));
        let system: BTreeSet<&str> = system.map(|row| row.source.as_str()).collect();
        let data: Vec<_> = table
            .mounts
            .iter()
            .filter(|row| {
                row.source.starts_with("/dev/")
                    && !row.target.starts_with("/etc/")
                    && !is_runtimes(row)
                    && row.target != "/"
            })
            .collect();
        if data.is_empty() || !data.iter().all(|row| system.contains(row.source.as_str())) {
            continue;
        }
        let evidence = format!("in pod {id}, {} is on {}", data[0].target, data[0].source);
        let is_disk = |&volume: &&str| {
            !world.attachments(volume).is_empty()
                || world.driver(volume).is_some()
                    && !is_local_driver(world.driver(volume))
                    && !is_share(world, volume)
        };
        if let Some(volume) = pod.and_then(|pod| world.volumes_of(pod).find(is_disk)) {
            cases
                .open(RootDiskWrite, volume, ON_ROOT)
                .volume(volume)
                .pod(id)
                .cite(&data[0].origin, evidence);
        } else if let [case] = &mut cases.of(RootDiskWrite).collect::<Vec<_>>()[..] {
            match &mut case.pods[..] {
                [only] if only.may_be(id) => only.fill_from(id),
                _ => continue,
            }
            case.cite(&data[0].origin, evidence);
        }
    }
}

fn shared_devices<'w>(cases: &mut Cases<'_, 'w>, table: &[Mount<'w>]) {
    let world = cases.world;
    let mut by_device: BTreeMap<&str, Vec<&Mount<'w>>> = BTreeMap::new();
    for mount in table.iter().filter(|mount| mount.disk().is_some()) {
        by_device.entry(&mount.row.source).or_default().push(mount);
    }
    for (device, mounts) in by_device {
        // Where a table hides which folder is bound, volumes may be folders of one disk of the node's.
        let is_disk = is_whole_data_disk(kernel_name(device))
            || device.contains("mpath")
            || mounts.iter().any(|mount| mount.place == MountKind::Stage);
        let may_be_folders =
            !is_disk || mounts.iter().any(|mount| mount.place == MountKind::Elsewhere);
        let is_whole =
            |mount: &Mount<'_>| {
                mount.row.root.as_deref().map_or(
                    !may_be_folders && !is_local_driver(world.driver(mount.volume)),
                    |root| root == "/",
                )
            };
        let whole: Vec<_> =
            mounts.iter().filter(|mount| mount.is_volume() && is_whole(mount)).collect();
        // A volume known only by a hash may be any of those that are known by name.
        let (named, hashed): (BTreeSet<&str>, BTreeSet<&str>) = whole
            .iter()
            .filter_map(|mount| mount.volume)
            .partition(|volume| world.is_persistent_volume(volume));
        let disks: BTreeSet<&str> = named
            .iter()
            .map(|volume| world.aliases.disk(*volume).handle.unwrap_or(volume))
            .collect();
        if disks.len() > 1 || hashed.len() > 1 {
            let case =
                cases.open(WrongDevice, &device_anchor(table[0].node, device), SHARED_DEVICE);
            for mount in whole {
                case.mount(mount);
            }
        }
    }
}

/// Whether a serial, a WWN or a by-id name carries a handle. Serials drop dashes, and virtio cuts them to 20 characters.
pub fn carries<'n>(serial: &str, handle: impl MaybeName<'n>) -> bool {
    let Some(handle) = handle.known() else { return false };
    let plain = |text: &str| {
        text.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
    };
    let (serial, handle) = (plain(serial), plain(kernel_name(handle)));
    handle.len() >= 6
        && (serial.contains(&handle)
            || handle.get(..16).is_some_and(|start| handle.len() >= 32 && serial.contains(start)))
}

/// Whether the serial's form shows that it is made from a handle, and not from this one.
pub fn is_anothers(serial: &str, handle: &str) -> bool {
    serial.starts_with("vol") && handle.starts_with("vol-") && !carries(serial, handle)
}

fn serials(cases: &mut Cases<'_, '_>) {
    let world = cases.world;
    let facts = world.facts;
    fn host(node: Option<&str>) -> Option<&str> {
        node?.split('.').next()
    }
    let listed = facts.block_devices.iter().filter(|device| device.parent.is_none());
    let listed = listed.flat_map(|device| {
        [&device.serial, &device.wwn].into_iter().flatten().map(move |serial| {
            (&device.node, device.name.as_str(), serial.as_str(), &device.origin)
        })
    });
    let linked = facts.device_aliases.iter().filter_map(|alias| {
        Some((&alias.node, alias.device.as_deref()?, alias.name.as_str(), &alias.origin))
    });
    let names: Vec<_> =
        listed.chain(linked).filter(|(_, device, ..)| is_whole_data_disk(device)).collect();
    if names.is_empty() {
        return;
    }
    for mount in world.mounts.iter().filter(|mount| mount.is_volume()) {
        let Some(disk) = mount.disk().filter(|disk| is_whole_data_disk(disk)) else { continue };
        let Some(volume) = mount.volume else { continue };
        let handle = world.aliases.disk(volume).handle;
        let here = || {
            names.iter().filter(|(node, ..)| same_or_unknown(host(known(*node)), host(mount.node)))
        };
        // lsblk reads the device itself, and comes before links that may be stale.
        let own = here().find(|(_, device, ..)| *device == disk);
        let is_wrong = |serial: &str| match serial
            .strip_prefix("vol")
            .filter(|_| handle.is_none() && volume.len() == 64)
        {
            Some(digits) => {
                handle_hash(&format!("vol-{}", digits.trim_start_matches('-'))) != volume
                    && mount.row.target.contains("ebs.csi")
            }
            None => {
                !carries(serial, handle)
                    && handle.is_some_and(|handle| {
                        is_anothers(serial, handle)
                            || world.aliases.disks().any(|(_, other)| carries(serial, other.handle))
                    })
            }
        };
        let is_confirmed = own.is_some_and(|(.., serial, _)| carries(serial, handle));
        let elsewhere =
            here().find(|(_, device, serial, _)| *device != disk && carries(serial, handle));
        let elsewhere = elsewhere.filter(|_| {
            !here().any(|(_, device, serial, _)| *device == disk && carries(serial, handle))
        });
        let Some((_, device, serial, origin)) =
            own.filter(|(.., serial, _)| is_wrong(serial)).or(elsewhere).filter(|_| !is_confirmed)
        else {
            continue;
        };
        let case =
            cases.open(WrongDevice, &device_anchor(mount.node, &mount.row.source), WRONG_SERIAL);
        case.mount(mount).cite(origin, format!("{device} is {serial}"));
        if let Some((object, handle)) = world.volume(volume).zip(handle) {
            case.cite(&object.origin, format!("{volume} is {handle}"));
        }
    }
}
