use crate::{TARGET, read};

#[test]
fn a_mount_reads_alike_in_every_form() {
    for (text, root) in [
        (format!("90 1 8:16 /sub {TARGET} ro,relatime shared:1 - ext4 /dev/sdb rw"), Some("/sub")),
        (format!("/proc/77/mountinfo:90 1 8:16 /sub {TARGET} ro - ext4 /dev/sdb rw"), Some("/sub")),
        (format!("/dev/sdb {TARGET} ext4 ro,relatime 0 0"), None),
        (format!("/dev/sdb on {TARGET} type ext4 (ro,relatime) [data]"), None),
        (format!("│ ├─{TARGET}   /dev/sdb[/sub]  ext4  ro,relatime"), Some("/sub")),
        (
            format!(
                "{:1$} SOURCE         FSTYPE OPTIONS\n{TARGET} /dev/sdb[/sub] ext4   ro",
                "TARGET",
                TARGET.len()
            ),
            Some("/sub"),
        ),
        (format!("TARGET SOURCE FSTYPE OPTIONS\n|-{TARGET} /dev/sdb ext4 ro"), None),
        (
            format!(
                r#"{{"filesystems": [{{"target": "{TARGET}", "source": "/dev/sdb", "fstype": "ext4", "options": "ro"}}]}}"#
            ),
            None,
        ),
    ] {
        let facts = read(&text);
        let [row] = facts.mount_tables[0].mounts.as_slice() else { panic!("{text}") };
        assert_eq!(
            (&*row.source, &*row.target, row.fs_type.as_deref()),
            ("/dev/sdb", TARGET, Some("ext4")),
            "{text}"
        );
        assert_eq!((row.root.as_deref(), row.read_only), (root, true), "{text}");
    }
}

#[test]
fn a_table_shown_twice_is_two_tables() {
    let mountinfo = format!("90 1 8:16 / {TARGET} rw - ext4 /dev/sdb rw\n");
    let mount = format!("/dev/sdb on {TARGET} type ext4 (rw)\n");
    for text in [
        mountinfo.repeat(2),
        format!("{mount}\n{mount}"),
        format!("$ mount\n{mount}$ mount\n{mount}"),
        format!("{mount}{mountinfo}"),
    ] {
        assert_eq!(
            Vec::from_iter(read(&text).mount_tables.iter().map(|table| table.mounts.len())),
            [1, 1],
            "{text}"
        );
    }
}

#[test]
fn the_node_comes_from_the_way_there() {
    for (before, node) in [
        (
            "$ oc debug node/w1.example.com\nStarting pod/w1-debug ...\nsh-4.4# chroot /host\nsh-5.1# mount",
            Some("w1.example.com"),
        ),
        ("me@laptop:~$ ssh -i key core@w1 mount", Some("w1")),
        ("$ ssh w1 true\n$ mount", None),
        ("me@laptop:~$ kubectl exec db-0 -- mount", None),
    ] {
        let facts = read(format!("{before}\n/dev/sdb on /data type ext4 (rw)\n"));
        assert_eq!(facts.mount_tables[0].node.as_deref(), node, "{before}");
    }
}

#[test]
fn a_claimed_disk_reads_alike_in_every_form() {
    for text in [
        "NAME     MAJ:MIN RM SIZE RO TYPE  MOUNTPOINT\nsdb        8:16   0  25G  0 disk\n`-mpatha 252:2    0  25G  0 mpath\n",
        "NAME MAJ:MIN RM SIZE RO TYPE MOUNTPOINTS\nsdb 8:16 0 25G 0 disk\n└─mpatha 252:2 0 25G 0 mpath\n",
        "sdb        8:16   0  25G  0 disk\n└─mpatha 252:2    0  25G  0 mpath\n",
        "NAME=\"sdb\" MAJ:MIN=\"8:16\" TYPE=\"disk\" PKNAME=\"\"\nNAME=\"mpatha\" MAJ:MIN=\"252:2\" TYPE=\"mpath\" PKNAME=\"sdb\"\n",
        r#"{"blockdevices": [{"name": "sdb", "maj:min": "8:16", "children": [{"name": "mpatha", "type": "mpath"}]}]}"#,
        "mpatha (360000000000000000e00000000010001) dm-2 IET,VIRTUAL-DISK\nsize=25G features='0'\n`-+- policy='service-time 0'\n  `- 3:0:0:1 sdb 8:16 active ready running\n",
    ] {
        let facts = read(text);
        let [disk, map] = facts.block_devices.as_slice() else { panic!("{text}") };
        assert_eq!((&*disk.name, disk.number), ("sdb", Some((8, 16))), "{text}");
        assert_eq!(
            (&*map.name, map.kind.as_deref(), map.parent.as_deref()),
            ("mpatha", Some("mpath"), Some("sdb")),
            "{text}"
        );
    }
}

#[test]
fn odd_tree_drawing_is_passed_over() {
    let facts = read(format!("| |\nNAME SERIAL\nsda  1\n{}sda1\n", "-".repeat(70_000)));
    assert_eq!(facts.block_devices[0].serial.as_deref(), Some("1"));
}

#[test]
fn serials_and_links_are_read_past_empty_cells() {
    let facts = read(
        "NAME      SIZE FSTYPE SERIAL     MOUNTPOINTS\n\
         nvme0n1    80G        vol0aaa\n\
         nvme1n1  1000G ext4   vol0bbb    /mnt/a\n\
         \x20                                /mnt/b\n\
         \n\
         lrwxrwxrwx 1 root root 13 Jun  3 14:00 nvme-Amazon_Elastic_Block_Store_vol0bbb -> ../../nvme1n1\n",
    );
    let devices = Vec::from_iter(
        facts
            .block_devices
            .iter()
            .map(|it| (it.fs_type.as_deref(), it.serial.as_deref(), it.mount_points.len())),
    );
    assert_eq!(devices, [(None, Some("vol0aaa"), 0), (Some("ext4"), Some("vol0bbb"), 2)]);
    assert_eq!(facts.device_aliases[0].device.as_deref(), Some("nvme1n1"));
}
