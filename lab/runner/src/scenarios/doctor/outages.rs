//! Large outages, in which the doctor has much to join. Each returns the names that it must report.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::json;

use super::kubelet_log::{Journal, Pod, uid};

pub type Outage = fn(usize, &mut dyn Write) -> io::Result<BTreeSet<String>>;

pub const ALL: [(&str, Outage); 6] = [
    ("pods_on_one_volume", pods_on_one_volume),
    ("failing_volumes", failing_volumes),
    ("alternating", failures_and_successes),
    ("orphans", orphans),
    ("pods_on_one_claim", pods_on_one_claim),
    ("below_sparse_yaml", below_sparse_yaml),
];

const DRIVER_MISSING: &str = "kubernetes.io/csi: mounter.SetUpAt failed to get CSI client: driver name ebs.csi.aws.com not found in the list of registered CSI drivers";

fn set_up(outcome: &str, pod: &Pod, (volume, unique): &(String, String)) -> String {
    let Pod { name, uid, .. } = pod;
    format!(
        r#"MountVolume.SetUp {outcome} for volume "{volume}" (UniqueName: "{unique}") pod "{name}" (UID: "{uid}")"#
    )
}

fn fail_set_up(journal: &mut Journal, pod: &Pod, disk: &(String, String)) -> io::Result<()> {
    journal.failure(pod, &disk.1, &format!("{} : {DRIVER_MISSING}", set_up("failed", pod, disk)))
}

fn pods_on_one_volume(count: usize, out: &mut dyn Write) -> io::Result<BTreeSet<String>> {
    let mut journal = Journal::brief(out);
    let disk = journal.disk();
    for _ in 0..count {
        let pod = journal.pod();
        fail_set_up(&mut journal, &pod, &disk)?;
    }
    Ok([disk.0].into())
}

/// One failure, below an object that is not read and repeats one key, with blank lines between.
fn below_sparse_yaml(count: usize, out: &mut dyn Write) -> io::Result<BTreeSet<String>> {
    writeln!(out, "apiVersion: v1\nkind: ConfigMap\n{}---", "metadata: {}\n\n".repeat(7 * count))?;
    pods_on_one_volume(10, out)
}

fn failing_volumes(count: usize, out: &mut dyn Write) -> io::Result<BTreeSet<String>> {
    let mut journal = Journal::brief(out);
    let mut volumes = BTreeSet::new();
    for _ in 0..count {
        let (pod, disk) = (journal.pod(), journal.disk());
        journal.failed_unmount(&pod, &disk)?;
        volumes.insert(disk.0);
    }
    Ok(volumes)
}

/// One volume fails and then mounts for pod after pod, and stays broken for the last.
fn failures_and_successes(count: usize, out: &mut dyn Write) -> io::Result<BTreeSet<String>> {
    let mut journal = Journal::brief(out);
    let disk = journal.disk();
    for left in (0..count).rev() {
        let pod = journal.pod();
        fail_set_up(&mut journal, &pod, &disk)?;
        if left > 0 {
            journal.line(
                &pod.node,
                'I',
                "operation_generator.go:637",
                &set_up("succeeded", &pod, &disk),
            )?;
        }
    }
    Ok([disk.0].into())
}

fn orphans(count: usize, out: &mut dyn Write) -> io::Result<BTreeSet<String>> {
    let mut journal = Journal::brief(out);
    let pods = Vec::from_iter((0..count).map(|_| journal.pod()));
    for _ in 0..2 {
        journal.wait_minutes(6);
        for Pod { uid, node, .. } in &pods {
            let error = format!(
                r#""There were many similar errors. Turn up verbosity to see them." err="orphaned pod \"{uid}\" found, but error occurred when trying to remove the volumes dir: not a directory" numErrs={count}"#
            );
            journal.line(node, 'E', "kubelet_volumes.go:263", &error)?;
        }
    }
    Ok(pods.into_iter().map(|pod| pod.uid).collect())
}

/// A node has died under half of a claim's pods, and the other half wait on a second node.
fn pods_on_one_claim(count: usize, out: &mut dyn Write) -> io::Result<BTreeSet<String>> {
    let mut random = fastrand::Rng::with_seed(7);
    let volume = format!("pvc-{}", uid(&mut random));
    let (then, now) = ("2025-03-05T03:00:00Z", "2025-03-05T04:00:00Z");
    let node = |name, ready, time| {
        let ready = json!({"type": "Ready", "status": ready, "lastHeartbeatTime": time, "lastTransitionTime": then});
        json!({"kind": "Node", "metadata": {"name": name}, "status": {"conditions": [ready]}})
    };
    let mut items = vec![
        node("worker-1", "Unknown", then),
        node("worker-2", "True", now),
        json!({"kind": "PersistentVolumeClaim", "metadata": {"namespace": "batch", "name": "data"},
            "spec": {"accessModes": ["ReadWriteOnce"], "volumeName": volume}, "status": {"phase": "Bound"}}),
        json!({"kind": "VolumeAttachment", "metadata": {"name": "csi-4f1b9e"}, "status": {"attached": true},
            "spec": {"attacher": "ebs.csi.aws.com", "nodeName": "worker-1", "source": {"persistentVolumeName": volume}}}),
    ];
    for index in 0..count {
        let is_stranded = index % 2 == 0;
        let (node, phase) =
            if is_stranded { ("worker-1", "Running") } else { ("worker-2", "Pending") };
        let metadata = json!({"namespace": "batch", "name": format!("job-{index:05x}"), "uid": uid(&mut random),
            "creationTimestamp": then, "deletionTimestamp": is_stranded.then_some(then)});
        if !is_stranded {
            let about = json!({"kind": "Pod", "namespace": "batch", "name": metadata["name"], "uid": metadata["uid"]});
            let message = format!(
                r#"Multi-Attach error for volume "{volume}" Volume is already exclusively attached to one node and can't be attached to another"#
            );
            items.push(json!({"kind": "Event", "involvedObject": about, "type": "Warning",
                "reason": "FailedAttachVolume", "message": message, "lastTimestamp": then}));
        }
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        items.push(json!({"kind": "Pod", "metadata": metadata,
            "spec": {"nodeName": node, "volumes": volumes}, "status": {"phase": phase}}));
    }
    serde_json::to_writer_pretty(
        out,
        &json!({"apiVersion": "v1", "kind": "List", "items": items}),
    )?;
    Ok([volume].into())
}
