use unmoor_model::evidence::Sign;

use crate::{VOLUME, read, symptom};

fn logged(message: &str) -> String {
    format!("I0603 14:09:12.000001       1 main.go:7] {message}\n")
}

#[test]
fn unstructured_controllers_name_what_they_delete() {
    let facts = read(logged("deleting node since it is no longer present in cloud provider: w1"));
    assert_eq!(symptom(&facts, Sign::NodeRemoved).0.names.node.as_deref(), Some("w1"));

    let facts = read(logged("PodGC is force deleting Pod: shop/db-0"));
    assert_eq!(symptom(&facts, Sign::PodForceDeleted).0.names.pod.as_deref(), Some("db-0"));
}

#[test]
fn a_kubelet_may_reject_a_pod_for_want_of_a_slot() {
    let facts = read(logged(
        r#""Rejected" err="Node has reached its volume attachment limit, rejecting pod. unmounted volumes=[data]" pod="shop/db-0""#,
    ));
    assert_eq!(symptom(&facts, Sign::NoFreeSlot).0.names.pod.as_deref(), Some("db-0"));
}

#[test]
fn a_command_counts_only_if_it_acts_on_the_cluster() {
    for transcript in [
        "$ kubectl delete node w1 --dry-run=client\n",
        "$ kubectl delete pod db-0 --force --dry-run=server\npod \"db-0\" force deleted (server dry run)\n",
        "$ aws ec2 terminate-instances --dry-run --instance-ids i-0123\n",
        "$ kubectl delete nodes.longhorn.io w1\n",
    ] {
        assert!(read(transcript).symptoms.is_empty(), "{transcript}");
    }
    symptom(&read("$ kubectl delete node w1 --dry-run=none\n"), Sign::NodeRemoved);
    symptom(&read("$ kubectl delete pod db-0 --force=true\n"), Sign::PodForceDeleted);
}

#[test]
fn a_line_full_of_markers_is_read_to_its_end() {
    let markers = "/mounts/".repeat(1 << 15);
    let facts = read(logged(&format!(
        "UnmountVolume.TearDown failed for volume \"{VOLUME}\" : {markers}: not mounted"
    )));
    assert_eq!(symptom(&facts, Sign::NotMounted).0.names.volume.as_deref(), Some(VOLUME));
}
