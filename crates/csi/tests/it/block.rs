//! Raw block volumes.

use std::fs::{self, File};
use std::io::Write;

use rustix::mount::{MountFlags, mount_bind, mount_remount};
use tonic::Code;

use crate::support::*;

#[test]
fn a_raw_volume_is_handed_over_as_it_is_and_a_reader_cannot_write() {
    for kernel in KERNELS {
        let driver = Driver::on(kernel);
        let volume = driver.volume("a", 2 * MIB, block());
        let (writer, reader) = (volume.mounted(), volume.target("reader"));
        assert!(fs::read(&writer).unwrap() == vec![0; 2 * MIB as usize]);
        let write = |path| {
            File::options()
                .write(true)
                .open(path)
                .and_then(|mut raw| raw.write_all(b"data").and(raw.sync_all()))
        };
        write(&writer).unwrap();

        volume.publish(&reader, true).and_then(|()| volume.publish(&reader, true)).unwrap();
        assert!(fs::read(&reader).unwrap().starts_with(b"data"));
        assert!(write(&reader).is_err());
        assert_refused(volume.publish(&reader, false), Code::AlreadyExists, "read-only");
        assert_refused(volume.publish(&writer, true), Code::AlreadyExists, "writable");

        volume
            .expand_disk(4 * MIB, 0)
            .and_then(|_| volume.expand_on_node(&reader, 4 * MIB))
            .unwrap();
        assert_eq!(
            (fs::read(&reader).unwrap().len() as u64, volume.total_bytes(&writer)),
            (4 * MIB, 4 * MIB)
        );

        volume
            .unpublish(&reader)
            .and_then(|()| volume.unpublish(&writer))
            .and_then(|()| volume.unstage())
            .unwrap();
        assert!(!reader.exists() && !writer.exists());
        wait_until("the view is gone", || driver.sandbox.loop_devices().len() == 1);
    }
}

#[test]
fn another_drivers_read_only_bind_is_taken_over() {
    let driver = Driver::start();
    let volume = driver.volume("a", MIB, block());
    let target = volume.target("pod");
    File::create(&target).unwrap();
    mount_bind(&volume.device, &target).unwrap();
    mount_remount(&target, MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
    volume.publish(&target, true).and_then(|()| volume.unpublish(&target)).unwrap();
    assert!(!target.exists());
}

#[test]
fn a_raw_volume_takes_no_link_and_no_other_volumes_place() {
    let driver = Driver::start();
    let (volume, other) = (driver.volume("a", MIB, block()), driver.volume("b", MIB, block()));
    let (link, victim) = (volume.target("link"), volume.target("victim"));
    fs::write(&victim, "data").and_then(|()| std::os::unix::fs::symlink(&victim, &link)).unwrap();
    assert_refused(volume.publish(&link, false), Code::FailedPrecondition, "symbolic link");
    assert_refused(volume.publish(&other.mounted(), false), Code::AlreadyExists, "another mount");
    assert_refused(
        volume.publish(&volume.staging, false),
        Code::FailedPrecondition,
        "no plain file",
    );
    assert_eq!((fs::read(victim).unwrap(), driver.sandbox.mounts().len()), (b"data".into(), 1));
}
