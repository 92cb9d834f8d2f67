use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use unmoor_model::power::PowerState;
use unmoor_plan::failover::{Now, View};
use unmoor_plan::machine::HOOK_ANNOTATION;
use unmoor_providers::NodeIdentity;

use super::*;

fn at(seconds: u64) -> Moment {
    Moment::default() + Duration::from_secs(seconds)
}

impl Store {
    fn put(&mut self, kind: Kind, name: &str, mut object: Value, second: u64) {
        object["metadata"]["name"] = name.into();
        object["metadata"]["uid"] = name.into();
        let identify = |node: NodeIdentity| node.provider_id_under("lab").map(MachineId::new);
        self.take_in(kind, &object.to_string(), Source::Watch, &identify, at(second)).unwrap();
    }

    fn renew(&mut self, node: usize, second: u64) {
        let renewed = Timestamp::UNIX_EPOCH + Duration::from_secs(second);
        self.put(Kind::Lease, &format!("n{node}"), json!({"spec": {"renewTime": renewed}}), second);
    }

    fn view_at(&mut self, node: &str, second: u64) -> View {
        self.count(at(second));
        self.view(node, Now { wall: Timestamp::UNIX_EPOCH, moment: at(second) })
    }
}

fn node(number: usize, zone: &str) -> Value {
    json!({
        "metadata": {"labels": {"zone": zone}},
        "spec": {"providerID": format!("lab://m{number}")},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Nodes `n0`, `n1` and so on in zone `a`, which have all renewed at second 0.
fn cluster(nodes: usize) -> Store {
    let mut store = Store::default();
    for number in 0..nodes {
        store.put(Kind::Node, &format!("n{number}"), node(number, "a"), 0);
        store.renew(number, 0);
    }
    store
}

fn pod() -> Value {
    json!({"metadata": {"namespace": "ns"}, "spec": {
        "nodeName": "n0", "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    }})
}

fn volume() -> Value {
    let in_zone = json!({"key": "zone", "operator": "In", "values": ["a"]});
    json!({"status": {"phase": "Bound"}, "spec": {
        "claimRef": {"namespace": "ns", "name": "data"},
        "csi": {"driver": "any", "volumeHandle": "vol-1"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
    }})
}

fn with(mut object: Value, section: &str, key: &str, value: Value) -> Value {
    object[section][key] = value;
    object
}

#[test]
fn a_pod_is_placeable_only_if_another_healthy_node_takes_it_and_its_volumes() {
    let taint = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    let local =
        with(with(volume(), "spec", "csi", Value::Null), "spec", "local", json!({"path": "/d"}));
    for (kind, name, object, expected) in [
        (Kind::Node, "n1", node(1, "a"), true),
        (Kind::Node, "n1", node(1, "b"), false),
        (Kind::Node, "n1", with(node(1, "a"), "spec", "unschedulable", true.into()), false),
        (Kind::Node, "n1", with(node(1, "a"), "spec", "taints", taint), false),
        (Kind::Node, "n1", with(node(1, "a"), "status", "conditions", json!([])), false),
        (Kind::Volume, "pv", local, false),
        (Kind::Volume, "pv", with(volume(), "status", "phase", "Released".into()), false),
        (Kind::Pod, "db", with(pod(), "spec", "nodeSelector", json!({"disk": "ssd"})), false),
    ] {
        let mut store = cluster(2);
        store.put(Kind::Pod, "db", pod(), 0);
        store.put(Kind::Volume, "pv", volume(), 0);
        store.renew(1, 10);
        store.put(kind, name, object.clone(), 10);
        assert_eq!(store.view_at("n0", 11).tenants[0].placeable, expected, "{object}");
        assert!(!store.view_at("n0", 21).tenants[0].placeable, "the other node is late too");
    }
}

#[test]
fn a_gate_has_grace_and_an_ignored_namespace_covers_pods_and_volumes() {
    let mut store = cluster(2);
    store.put(Kind::Pod, "db", pod(), 0);
    store.put(Kind::Volume, "pv", volume(), 0);
    let attachment = json!({"spec": {"nodeName": "n0", "source": {"persistentVolumeName": "pv"}}});
    store.put(Kind::Attachment, "va", attachment, 0);
    let view = store.view_at("n0", 1);
    assert_eq!(view.tenants[0].grace_seconds, 1);
    assert!(!view.tenants[0].ignored && !view.attachments[0].ignored);

    store.put(Kind::IgnoredNamespace, "ns", json!({}), 1);
    let view = store.view_at("n0", 1);
    assert!(view.tenants[0].ignored && view.attachments[0].ignored);

    store.put(Kind::Pod, "db", with(pod(), "status", "phase", "Succeeded".into()), 1);
    assert_eq!(store.view_at("n0", 1).tenants, []);
}

#[test]
fn the_first_node_to_be_late_reveals_a_mass_outage() {
    for (nodes, off, expected) in [(6, 3, true), (6, 2, false), (1000, 500, true), (1000, 4, false)]
    {
        let mut store = cluster(nodes);
        (1..nodes).for_each(|number| store.renew(number, if number < off { 5 } else { 9 }));
        assert!(!store.view_at("n0", 11).cluster.mass_outage);

        let sample = store.next_to_be_late(at(11));
        for (node, _) in &sample {
            let is_off = node[1..].parse::<usize>().unwrap() < off;
            store.saw(node, if is_off { &PowerState::Off } else { &PowerState::Running });
        }
        store.sampled(sample.len(), at(11));
        assert_eq!(store.view_at("n0", 11).cluster.mass_outage, expected, "{off} of {nodes}");
    }
}

#[test]
fn calm_starts_anew_after_a_mass_outage_or_a_gap_in_contact() {
    let mut store = cluster(3);
    (0..=20).step_by(2).for_each(|second| store.touch(at(second)));
    assert!(store.view_at("n0", 20).cluster.mass_outage);
    (1..3).for_each(|number| store.renew(number, 21));
    let cluster = store.view_at("n0", 25).cluster;
    assert_eq!((cluster.in_touch_for.as_secs(), cluster.calm_for.as_secs()), (25, 5));

    assert_eq!(store.view_at("n0", 31).cluster.in_touch_for, Duration::ZERO);
    store.touch(at(40));
    assert_eq!(store.view_at("n0", 41).cluster.in_touch_for.as_secs(), 1);
}

#[test]
fn other_clusters_machines_are_not_ours() {
    let mut store = cluster(1);
    store.owner = "us".into();
    for (name, node, provider_id, owner) in [
        ("by-node", "n0", "lab://M0", None),
        ("by-hook", "gone", "lab://m7", Some("us")),
        ("namesake", "n0", "lab://m8", None),
        ("theirs", "other", "lab://m9", Some("them")),
    ] {
        let annotations = owner.map(|owner| json!({HOOK_ANNOTATION: owner}));
        let machine = json!({
            "metadata": {"annotations": annotations},
            "spec": {"providerID": provider_id}, "status": {"nodeRef": {"name": node}},
        });
        store.put(Kind::Machine(Flavour::ClusterApi), name, machine, 0);
    }
    let mut ours = Vec::from_iter(store.machines().map(|(.., machine)| machine.meta.name.as_str()));
    ours.sort();
    assert_eq!(ours, ["by-hook", "by-node"]);
    assert_eq!(store.machine_id("gone"), Some(&MachineId::new("m7")));
}

#[test]
fn a_machines_deletion_is_not_taken_for_that_of_its_replacement() {
    let machine = |provider_id: &str| {
        json!({
            "metadata": {"annotations": {HOOK_ANNOTATION: "us"}},
            "spec": {"providerID": provider_id}, "status": {"nodeRef": {"name": "n0"}},
        })
    };
    // Whether the Node is there, and the deleting Machine's provider ID.
    for (has_node, deleting, expected) in [
        (true, "lab://M0", true),
        (true, "lab://m7", false),
        (true, "", true),
        (false, "lab://m0", true),
        (false, "lab://m7", false),
    ] {
        let mut store = cluster(usize::from(has_node));
        store.owner = "us".into();
        let kind = Kind::Machine(Flavour::ClusterApi);
        store.put(kind, "current", machine("lab://m0"), 0);
        let since = json!(Timestamp::UNIX_EPOCH);
        store.put(kind, "old", with(machine(deleting), "metadata", "deletionTimestamp", since), 0);
        let view = store.view_at("n0", 1);
        assert_eq!(view.machine, Some(MachineId::new("m0")));
        assert_eq!(view.deletion.is_some(), expected, "{has_node} {deleting}");
        assert_eq!(store.machines().count(), 2, "both keep their hooks");
    }
}
