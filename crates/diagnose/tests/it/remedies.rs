//! The paths and nodes that a finding points at.

use unmoor_diagnose::{Fault, Finding, Page};

use crate::examine;

const POD: &str = "/var/lib/kubelet/pods/33333333-cccc-4ccc-8ccc-333333333333";

fn finding(fault: Fault, text: &str) -> Finding {
    let findings = examine(format!("{text}\n").as_bytes()).findings;
    findings.into_iter().find(|finding| finding.fault == fault).expect("a finding of this fault")
}

fn unmounted(text: &str) -> String {
    let remedy = finding(Fault::DeadMount, text).remedy;
    remedy.rsplit("umount --no-canonicalize ").next().unwrap_or_default().into()
}

#[test]
fn a_name_that_is_cut_off_is_in_no_command() {
    for end in ["", "...", "…"] {
        let text = format!(
            "UnmountVolume.NewUnmounter failed for volume \"logs-old\" : failed to load volume data file [{POD}/volumes/kubernetes.io~csi/logs{end}"
        );
        let remedy = finding(Fault::KubeletStateLost, &text).remedy;
        assert!(remedy.contains("umount PATH"), "{remedy}");
    }
}

#[test]
fn an_orphan_is_removed_as_what_it_is() {
    let remedy = |path: &str| {
        let text = format!(
            "orphaned pod \"33333333-cccc-4ccc-8ccc-333333333333\" found, but failed to rmdir() at path {POD}/{path}: not a directory"
        );
        finding(Fault::OrphanPodDir, &text).remedy
    };
    let file = remedy("volume-subpaths/conf/db/1");
    assert!(file.contains("/db/1 -maxdepth 0 -empty") && !file.contains("rmdir"), "{file}");
    let folder = remedy("volumes/kubernetes.io~csi/pv1/mount");
    assert!(folder.contains("rmdir /var") && !folder.contains("-delete"), "{folder}");
}

#[test]
fn only_a_mount_point_is_unmounted_and_by_the_nodes_name_for_it() {
    let binds = format!("{POD}/volume-subpaths/data/db");
    let stale = |path: &str| unmounted(&format!("lstat {path}: stale file handle"));
    assert_eq!(stale(&format!("{binds}: lstat {binds}/2")), format!("{binds}/2"));
    assert_eq!(stale(&binds), "PATH");
    let share = format!("{POD}/volumes/kubernetes.io~nfs/pv1");
    assert_eq!(stale(&format!("{share}/a/b")), share);
    assert_eq!(stale(&format!("/host{share}")), share);
}

#[test]
fn the_node_that_waits_is_not_marked_as_the_holder() {
    let events = r#"Normal   Scheduled           20m  default-scheduler        Successfully assigned shop/db-0 to w2
Warning  FailedAttachVolume  20m  attachdetach-controller  Multi-Attach error for volume "pv1" Volume is already exclusively attached to one node and can't be attached to another"#;
    let tree = finding(Fault::DeadNodeHoldsVolume, events).tree;
    let marked = tree.iter().find(|branch| branch.conflict.is_some()).unwrap();
    assert_eq!(marked.name, "(not named in the evidence)");
}

#[test]
fn a_reference_that_is_cut_off_is_in_no_command() {
    let remedy = |references: &str| {
        let text = format!(
            "GetDeviceMountRefs check failed for volume \"pv1\" : the device mount path \"/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pv1/globalmount\" is still mounted by other references [{references}"
        );
        finding(Fault::ForeignMountRef, &text).remedy
    };
    assert!(remedy("/mnt/data/backup]").contains("umount /mnt/data/backup"));
    assert!(remedy("/mnt/data").ends_with("umount PATH"));
}

#[test]
fn a_deleting_claims_disk_is_kept_before_anything_lets_the_claim_go() {
    let claim = "Name: data\nStatus: Terminating (lasts 2h)\nUsed By: db-0
Finalizers: [kubernetes.io/pvc-protection snapshot.storage.kubernetes.io/pvc-as-source-protection provisioner.storage.kubernetes.io/cloning-protection]";
    let remedy = finding(Fault::DeleteBlocked, claim).remedy;
    let (before, _) = remedy.split_once("Retain").expect("the step that keeps the disk");
    assert!(["remove", "delete ", "Let "].iter().all(|verb| !before.contains(verb)), "{before}");
    assert!(before.contains("A VolumeSnapshot of the claim is not ready"), "{before}");
}

#[test]
fn lines_below_an_error_are_not_quoted_with_it() {
    let event = r#"  Warning  FailedMount  2m  kubelet  MountVolume.SetUp failed for volume "pv1" : access denied"#;
    for below in [
        "\n      - name: PASS\n        value: Hunter2",
        "\nmc alias set store https://store.example.com admin Hunter2",
        ": Traceback (most recent call last):\n  File \"a.py\", line 1\n    login(\"Hunter2\")\nOSError: no",
    ] {
        let finding = finding(Fault::AccessDenied, &format!("{event}{below}"));
        assert!(!format!("{finding:?}").contains("Hunter2"), "{finding:#?}");
    }
}

#[test]
fn a_devices_link_is_whole_in_a_command() {
    let link = "/dev/disk/by-path/ip-192.0.2.1:3260-iscsi-iqn.2026-01.example:data-lun-0";
    for device in [link, "/dev/sdb"] {
        let text = format!(
            "MountVolume.MountDevice failed for volume \"pv1\" : {device}: UNEXPECTED INCONSISTENCY"
        );
        let remedy = finding(Fault::FsRefusesMount, &text).remedy.replace('\'', "");
        assert!(remedy.ends_with(&format!("MOUNTPOINT {device}")), "{remedy}");
    }
}

#[test]
fn a_login_in_a_handle_is_not_shown() {
    let volume = r#"{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv1"},
        "spec": {"csi": {"driver": "a", "volumeHandle": "redis://bob:Hunter2@nas/share"}}, "status": {"phase": "Failed"}}"#;
    let shown = format!("{:?}", finding(Fault::ReclaimFailed, volume));
    assert!(shown.contains("@nas/share") && !shown.contains("Hunter2"), "{shown}");
}

#[test]
fn a_filesystem_that_is_too_new_is_not_called_damaged() {
    let kernel = "[7.2] XFS (sdf): Superblock has unknown incompatible features (0x20) enabled.";
    let summary = finding(Fault::FsRefusesMount, kernel).summary;
    assert!(summary.contains("newer kernel") && !summary.contains("damaged"), "{summary}");
}

#[test]
fn only_a_rolling_deployment_is_patched() {
    let patches = |holder: &str, waiter: &str| {
        let event = format!(
            "9m  Warning  FailedAttachVolume  pod/{waiter}  Multi-Attach error for volume \"pv1\" Volume is already used by pod(s) {holder}"
        );
        finding(Fault::RwoRolloutDeadlock, &event).remedy.contains("patch deployment")
    };
    assert!(patches("web-5d84b7c9f6-h8wlk", "web-7f6c8d9b55-q2zxm"));
    assert!(!patches("web-5d84b7c9f6-h8wlk", "backup-29471040-q2zxm"));
    assert!(!patches("db-0", "db-1"));
}

#[test]
fn a_remedy_asks_for_no_repair_but_its_own() {
    let lost = format!(
        "failed to open volume data file [{POD}/volumes/kubernetes.io~csi/pv1/vol_data.json]: EOF"
    );
    assert!(
        finding(Fault::KubeletStateLost, &lost).remedy.contains("unmoor fix FINDING_ID --apply")
    );
    for &fault in Fault::ALL {
        assert!(!format!("{:?}", Page::of(fault).remedy).contains("fix --apply"), "{fault}");
    }
}
