//! A finding claims a loss of data only where its evidence shows more than a refused try.

use unmoor_diagnose::Severity::{self, *};

use crate::examine;

const VOLUME: &str = "pvc-11111111-aaaa-4aaa-8aaa-111111111111";

fn severities(lines: &[&str]) -> Vec<Severity> {
    let text = lines.join("\n").replace("{pv}", VOLUME);
    examine(text.as_bytes()).findings.iter().map(|finding| finding.severity).collect()
}

#[test]
fn a_refused_device_is_a_risk_and_comes_after_a_loss() {
    let refused = r#"E0309 03:14:01.000000       1 a.go:7] MountVolume.MountDevice failed for volume "{pv}" : Refusing to mount /dev/nvme1n1 because it claims to be vol0a but should be vol-0b"#;
    assert_eq!(severities(&[refused]), [DataAtRisk]);
    let twice = "[   91.000000] EXT4-fs warning (device sdb): kmmpd:2: The filesystem seems to have been multiply mounted.";
    let secret = r#"E0309 03:14:01.000000       1 a.go:7] MountVolume.SetUp failed for volume "tls" : secret "tls" not found"#;
    assert_eq!(severities(&[secret, refused, twice]), [DataLoss, DataAtRisk, Stuck]);
}

#[test]
fn a_second_mount_that_ext4_refused_is_a_risk() {
    let refused = "[   91.000000] EXT4-fs warning (device sdb): ext4_multi_mount_protect:3: Device is already active on another node.";
    assert_eq!(severities(&[refused]), [DataAtRisk]);
}

#[test]
fn a_format_that_failed_may_have_written() {
    let used =
        r#"I0302 09:00:11.000000       1 a.go:7] MountVolume.SetUp succeeded for volume "{pv}""#;
    let fails = r#"E0309 03:14:02.000000       1 a.go:7] format of disk "/dev/longhorn/{pv}" failed: signal: killed"#;
    assert_eq!(severities(&[used, fails]), [DataLoss]);
}
