use unmoor_diagnose::{Fault, Severity, Subject};
use unmoor_model::evidence::{AgentReport, Facts, Origin, Seen};
use unmoor_model::objects::{self, Meta};
use unmoor_model::report::{Identity, Mounted, Pod, PodState, Record, Report, Target, Volume};

use super::*;

fn seen<T>(fact: T) -> Seen<T> {
    Seen { fact, origin: Origin::default() }
}

fn finding(fault: Fault) -> Finding {
    let subject = |kind: &str, name: &str, uid: &str| Subject {
        kind: kind.into(),
        name: name.into(),
        uid: uid.into(),
        ..Subject::default()
    };
    Finding {
        id: format!("{fault}-1"),
        fault,
        severity: Severity::Stuck,
        summary: String::new(),
        subjects: vec![subject("Pod", "db-0", "uid"), subject("Node", "node-a", "")],
        evidence: Vec::new(),
        remedy: "the manual steps".into(),
        avoid: String::new(),
        missing: Vec::new(),
        steps: Vec::new(),
        tree: Vec::new(),
    }
}

/// An overdue pod whose volume is mounted `layers` times.
fn cluster(containers: u32, layers: u32) -> Facts {
    let volume = Volume {
        record: Record::Intact(Identity::default()),
        target: Target::Mounted(Mounted { layers, ..Mounted::default() }),
        ..Volume::default()
    };
    let pod = Pod {
        uid: "uid".into(),
        standing: PodState::Terminating,
        containers: Some(containers),
        mounts: layers,
        volumes: if layers > 0 { vec![volume] } else { Vec::new() },
        ..Pod::default()
    };
    let report = Report { pods: vec![pod], ..Report::default() };
    let meta = Meta { uid: "uid".into(), deleted: Some(jiff::Timestamp::MIN), ..Meta::default() };
    Facts {
        pods: vec![seen(objects::Pod { meta, node: "node-a".into(), ..Default::default() })],
        reports: vec![seen(AgentReport { node: "node-a".into(), report })],
        ..Facts::default()
    }
}

fn labels(fault: Fault, facts: &Facts) -> Vec<&'static str> {
    let finding = finding(fault);
    Plan::of(&finding, facts).describe(&finding).iter().map(|line| line.parts().0).collect()
}

#[test]
fn each_step_is_shown_with_its_proof_or_what_is_missing() {
    assert_eq!(labels(Fault::StackedMount, &cluster(0, 2)), ["plan", "proof", "plan", "proof"]);
    assert_eq!(labels(Fault::StackedMount, &cluster(1, 2)), ["no proof"]);
    assert_eq!(labels(Fault::TeardownUnexplained, &cluster(0, 0)), ["plan", "proof"]);
    assert_eq!(labels(Fault::TeardownUnexplained, &cluster(1, 0)), ["no proof"]);
}

#[test]
fn with_no_agent_or_guard_the_manual_steps_are_shown() {
    let mut facts = Facts::default();
    facts.listed.insert((unmoor_model::evidence::Kind::Lease, None));
    for fault in [Fault::StackedMount, Fault::DeadNodeHoldsVolume] {
        assert_eq!(labels(fault, &facts), ["no proof", "by hand"]);
    }
}

#[test]
fn a_guard_whose_lease_could_not_be_listed_is_still_asked() {
    assert_eq!(labels(Fault::DeadNodeHoldsVolume, &Facts::default()), ["plan", "proof"]);
}

#[test]
fn a_node_that_only_looks_dead_is_left_to_its_agent() {
    let mut facts = cluster(0, 0);
    assert_eq!(labels(Fault::DeadNodeHoldsVolume, &facts), ["plan", "proof"]);
    facts.reports[0].fact.report.pods[0].standing = PodState::Live;
    facts.listed.insert((unmoor_model::evidence::Kind::Lease, None));
    assert_eq!(labels(Fault::DeadNodeHoldsVolume, &facts), ["no proof", "by hand"]);
}

#[test]
fn a_fault_that_loses_data_is_never_repaired() {
    assert_eq!(labels(Fault::RootDiskWrite, &cluster(0, 1)), ["by hand"]);
}

#[test]
fn a_pod_within_its_grace_period_is_not_deleted() {
    let mut facts = cluster(0, 0);
    facts.pods[0].fact.meta.deleted = Some(jiff::Timestamp::MAX);
    assert_eq!(labels(Fault::TeardownUnexplained, &facts), ["by hand"]);
}

#[test]
fn an_unknown_id_is_an_error_and_not_everything() {
    let findings = || vec![finding(Fault::StackedMount), finding(Fault::DeadMount)];
    assert_eq!(choose(findings(), &[]).unwrap().len(), 2);
    assert_eq!(choose(findings(), &["dead-mount-1".into()]).unwrap().len(), 1);
    assert!(choose(findings(), &["dead-mount".into()]).is_err());
}
