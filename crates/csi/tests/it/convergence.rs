//! Promise 10: node calls that are repeated, reordered or killed at any step converge, and keep the data.
//!
//! `UNMOOR_SEED` picks another run of the random test.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tonic::{Code, Status};

use crate::support::*;

/// Tells a driver that died from one that answered.
fn was_killed(outcome: &Result<(), Status>) -> bool {
    outcome.as_ref().is_err_and(|status| std::error::Error::source(status).is_some())
}

/// Makes `call` on a driver that dies after `steps` changes, then on a new one. Says whether the first one died.
fn killed_then_retried(
    driver: &Driver,
    steps: usize,
    call: impl Fn() -> Result<(), Status>,
) -> bool {
    driver.restart(Some(steps));
    let killed = was_killed(&call());
    driver.restart(None);
    call().unwrap();
    killed
}

#[test]
fn a_format_that_is_cut_off_at_any_point_is_finished_by_the_next_try() {
    let driver = Driver::start();
    for (fs_type, size, check) in
        [("ext4", 64 * MIB, "e2fsck -fn"), ("xfs", XFS_SIZE, "xfs_repair -n")]
    {
        let killed_at = |steps: usize| {
            let mut volume = driver.volume(&format!("{fs_type}{steps}"), size, filesystem(fs_type));
            let killed = killed_then_retried(&driver, steps, || volume.stage());
            volume.unstage().unwrap();
            run(check, &volume.device);
            // No marker is left to permit another mkfs.
            volume.write_raw(0, &[0; 4096]);
            assert_refused(volume.stage(), Code::FailedPrecondition, "remains of");
            volume.detach().and_then(|()| driver.delete(&volume.id)).unwrap();
            killed
        };
        // Ever longer strides through mkfs, then a search for the last step, which probes the steps around it.
        let (mut dies, mut survives) = (0, 2);
        while killed_at(survives) {
            (dies, survives) = (survives, survives * 3);
        }
        while survives - dies > 1 {
            let middle = dies.midpoint(survives);
            *if killed_at(middle) { &mut dies } else { &mut survives } = middle;
        }
        assert!(dies > 20 && [3, 5, 8].iter().all(|back| killed_at(dies - back)));
    }
}

#[test]
fn publishing_and_unpublishing_converge_from_a_kill_at_every_step() {
    for kernel in KERNELS {
        let driver = Driver::on(kernel);
        for (name, capability) in [("files", filesystem("")), ("raw", block())] {
            let volume = driver.volume(name, 16 * MIB, capability);
            let target = volume.target("pod");
            volume.stage().unwrap();
            let before = (driver.sandbox.mounts(), driver.sandbox.loop_devices());
            for steps in 0.. {
                let mut killed =
                    killed_then_retried(&driver, steps, || volume.publish(&target, true));
                assert_eq!(
                    driver.sandbox.mounts(),
                    [&before.0[..], std::slice::from_ref(&target)].concat()
                );
                assert!(write(&target, name == "raw", 1).is_err());
                killed |= killed_then_retried(&driver, steps, || volume.unpublish(&target));
                wait_until("all is as before", || {
                    (driver.sandbox.mounts(), driver.sandbox.loop_devices()) == before
                });
                assert_eq!(fs::read_dir(volume.target("")).unwrap().count(), 1);
                if !killed {
                    assert!(steps > 2);
                    break;
                }
            }
        }
    }
}

fn open(target: &Path, raw: bool, write: bool) -> std::io::Result<File> {
    File::options().read(true).write(write).create(write && !raw).open(if raw {
        target.into()
    } else {
        target.join("data")
    })
}

fn write(target: &Path, raw: bool, value: u64) -> std::io::Result<()> {
    let file = open(target, raw, true)?;
    file.write_all_at(&value.to_le_bytes(), 0).and_then(|()| file.sync_all())
}

fn read(target: &Path, raw: bool) -> u64 {
    let mut bytes = [0; 8];
    let file = open(target, raw, false).unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    file.read_exact_at(&mut bytes, 0).unwrap();
    u64::from_le_bytes(bytes)
}

/// A volume, and what must be true of it.
struct Model<'a> {
    volume: Volume<'a>,
    raw: bool,
    value: u64,
    /// Each target, and whether it is published read-only. `None` while it is not published.
    targets: [(PathBuf, Option<bool>); 2],
}

impl<'a> Model<'a> {
    fn new(volume: Volume<'a>, raw: bool) -> Self {
        let target = volume.mounted();
        write(&target, raw, 1).unwrap();
        Self {
            targets: [(target, Some(false)), (volume.target("other"), None)],
            volume,
            raw,
            value: 1,
        }
    }

    fn step(&mut self, driver: &Driver, rng: &mut Rng) {
        let (volume, index, read_only, kind) =
            (&self.volume, rng.usize(..2), rng.bool(), rng.u8(..6));
        let (target, state) = &mut self.targets[index];
        let call = |kind| match kind {
            0 => volume.stage(),
            1 => volume.unstage(),
            2 | 3 => volume.publish(target, read_only),
            _ => volume.unpublish(target),
        };
        if rng.u8(..4) == 0 {
            // What is cut off is followed by the same call, or by the one that undoes it.
            driver.restart(Some(rng.usize(..10)));
            let _ = call(if kind < 2 {
                rng.u8(..2)
            } else if kind > 3 {
                rng.u8(2..6)
            } else {
                kind
            });
            driver.restart(None);
        }
        for _ in 0..rng.u8(1..3) {
            match (kind, call(kind)) {
                (2 | 3, outcome) if *state == Some(!read_only) => {
                    assert_refused(outcome, Code::AlreadyExists, "read-only")
                }
                (_, Err(status)) => panic!("call {kind}: {status:?}"),
                (0 | 1, _) => assert_eq!(
                    driver.sandbox.mounts_at(&volume.staging),
                    usize::from(kind == 0 && !self.raw)
                ),
                (2 | 3, _) => *state = Some(read_only),
                _ => *state = None,
            }
        }
        for (target, state) in &self.targets {
            assert_eq!(
                (driver.sandbox.mounts_at(target), target.exists()),
                (state.is_some().into(), state.is_some())
            );
            let Some(read_only) = *state else { continue };
            assert_eq!(read(target, self.raw), self.value);
            assert_eq!(write(target, self.raw, self.value + 1).is_err(), read_only);
            self.value += u64::from(!read_only);
        }
    }
}

#[test]
fn random_calls_with_repeats_reorderings_and_kills_converge_and_keep_the_data() {
    let seed = std::env::var("UNMOOR_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    for kernel in KERNELS {
        let driver = Driver::on(kernel);
        let mut models = [
            Model::new(driver.volume("ext4", 16 * MIB, filesystem("ext4")), false),
            Model::new(driver.volume("xfs", XFS_SIZE, filesystem("xfs")), false),
            Model::new(driver.volume("raw", MIB, block()), true),
        ];
        for step in 0..120 {
            println!("seed {seed}, {kernel:?}, step {step}");
            models[rng.usize(..3)].step(&driver, &mut rng);
        }
        for Model { volume, raw, value, targets } in &mut models {
            targets.iter().try_for_each(|(target, _)| volume.unpublish(target)).unwrap();
            assert_eq!(read(&volume.mounted(), *raw), *value);
            volume
                .unpublish(&targets[0].0)
                .and_then(|()| volume.unstage())
                .and_then(|()| volume.detach())
                .unwrap();
            assert_eq!(fs::read_dir(volume.target("")).unwrap().count(), 1);
        }
        assert!(driver.sandbox.mounts().is_empty());
        wait_until("no loop device is left", || driver.sandbox.loop_devices().is_empty());
    }
}
