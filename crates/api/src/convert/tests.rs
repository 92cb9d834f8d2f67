use serde_json::{Value, json};
use unmoor_model::objects::{Event, Node, Pod, Volume, VolumeSource};

use super::*;

fn read<T: FromKube>(object: Value) -> T {
    serde_json::from_value::<Kube<T>>(object).unwrap().0
}

#[test]
fn a_pod_keeps_its_claims_owner_and_placement() {
    let pod: Pod = read(json!({
        "metadata": {
            "name": "db-0", "creationTimestamp": "null", "deletionTimestamp": "2025-01-01T00:00:30Z",
            "labels": {"unmoor.io/ignore": "", "team": "x"}, "annotations": {"a": "b"},
            "ownerReferences": [{"kind": "X"}, {"kind": "StatefulSet", "name": "db", "controller": true}],
        },
        "spec": {
            "volumes": [
                {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
                {"name": "tmp", "ephemeral": {}},
                {"name": "c", "configMap": {}},
            ],
            "nodeSelector": {"pool": "db"},
            "tolerations": [{"key": "db", "operator": "Exists"}],
        },
        "status": {"conditions": null, "containerStatuses": [{"state": {"running": {}}}]},
    }));
    assert_eq!(pod.claims, ["data", "db-0-tmp"]);
    assert_eq!(pod.meta.controller.as_ref().unwrap().name, "db");
    assert_eq!((pod.meta.created, pod.meta.deleted.is_some()), (None, true));
    assert!(pod.meta.is_ignored() && pod.meta.labels.0.len() == 1);
    assert_eq!(pod.running_containers, Some(1));

    let node = |pool: &str, taint: &str| -> Node {
        read(json!({
            "metadata": {"labels": {"pool": pool}},
            "spec": {"taints": [{"key": taint, "value": "v", "effect": "NoSchedule"}]},
        }))
    };
    let placement = pod.placement.unwrap();
    assert!(placement.admits(&node("db", "db")));
    assert!(!placement.admits(&node("web", "db")));
    assert!(!placement.admits(&node("db", "gpu")));
}

#[test]
fn in_tree_volumes_read_as_the_driver_they_migrate_to() {
    let source = |spec| read::<Volume>(json!({"spec": spec})).source;
    assert_eq!(
        source(json!({"awsElasticBlockStore": {"volumeID": "aws://eu-west-1a/vol-1"}})),
        VolumeSource::Csi { driver: "ebs.csi.aws.com".into(), handle: "vol-1".into() }
    );
    assert_eq!(source(json!({"local": {"path": "/d"}})), VolumeSource::Local);
    assert_eq!(source(json!({"nfs": {}})), VolumeSource::Other);
}

#[test]
fn both_event_apis_read_alike() {
    let (first, last) = ("2025-01-01T00:00:00Z", "2025-01-01T00:10:00Z");
    let core: Event = read(json!({
        "involvedObject": {"name": "p"}, "message": "m", "count": 3, "eventTime": null,
        "firstTimestamp": first, "lastTimestamp": last,
    }));
    let newer: Event = read(json!({
        "regarding": {"name": "p"}, "note": "m", "eventTime": first,
        "series": {"count": 3, "lastObservedTime": last},
    }));
    assert_eq!(core, newer);
    assert_eq!(core.count, 3);
}

#[test]
fn a_namesake_from_another_group_is_no_fact() {
    assert_eq!(Kind::of("longhorn.io/v1beta2", "Node"), None);
    assert_eq!(Kind::of("v1", "Node"), Some(Kind::Node));
}
