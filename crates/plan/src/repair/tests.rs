use unmoor_model::report::{Holder, Identity, Record, Target, Volume};

use super::*;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn at(seconds: i64) -> Timestamp {
    later(START, SignedDuration::from_secs(seconds))
}

fn identity() -> Identity {
    Identity { driver: "disk.example.com".into(), handle: "vol-1".into(), ephemeral: false }
}

fn layers(layers: u32) -> Mounted {
    Mounted { layers, device: "259:1".into(), fs_type: "ext4".into(), ..Mounted::default() }
}

fn dead() -> Mounted {
    Mounted { health: Some(Health::Dead { error: "ENOTCONN".into() }), ..layers(1) }
}

fn node(standing: Standing, target: Target) -> Report {
    let record = Record::Intact(identity());
    let staged = Staged { folder: identity().staging_folder(), record, ..Staged::default() };
    let volume = Volume {
        name: "pv".into(),
        record: Record::Intact(identity()),
        target,
        since: Some(START),
        ..Volume::default()
    };
    let pod = Pod {
        uid: "uid".into(),
        standing,
        containers: Some(0),
        volumes: vec![volume],
        ..Pod::default()
    };
    let drivers = Some(vec![identity().driver]);
    Report { pods: vec![pod], staged: vec![staged], drivers, ..Report::default() }
}

fn volume(report: &mut Report) -> &mut Volume {
    &mut report.pods[0].volumes[0]
}

#[track_caller]
fn only(report: &Report, seconds: i64) -> (Fault, Result<Step, Wait>) {
    let [repair] = &plan(report, at(seconds), Pace::Patient)[..] else { panic!("not one repair") };
    (repair.fault, repair.next.clone().map(|action| action.step().clone()))
}

#[test]
fn an_unmounted_target_gets_a_tmpfs_for_two_retries_and_then_a_pause() {
    let mut report = node(Standing::Terminating, Target::Empty);
    assert_eq!(only(&report, 1).1, Err(Wait::KubeletsTurn { until: at(5) }));
    assert_eq!(only(&report, 5), (Fault::UnpublishNotIdempotent, Ok(Step::PlaceDecoy)));
    volume(&mut report).target = Target::Decoy { placed: at(5) };
    assert_eq!(only(&report, 249).1, Err(Wait::DriverExpected { until: at(255) }));
    assert_eq!(only(&report, 255).1, Ok(Step::WithdrawDecoy));
    volume(&mut report).target = Target::Empty;
    volume(&mut report).decoy_withdrawn = Some(at(255));
    assert_eq!(only(&report, 300).1, Err(Wait::DriverNeverCame { until: at(855) }));
    assert_eq!(only(&report, 855).1, Ok(Step::PlaceDecoy));
}

#[test]
fn a_gone_pods_folder_stays_while_the_kubelet_may_still_need_its_record() {
    let mut report = node(Standing::Gone, Target::Empty);
    assert_eq!(only(&report, 60).1, Ok(Step::PlaceDecoy));
    volume(&mut report).decoy_withdrawn = Some(START);
    assert_eq!(only(&report, 60), (Fault::OrphanPodDir, Ok(Step::RemoveOrphan)));
    report.drivers = Some(Vec::new());
    assert_eq!(only(&report, 60).1, Err(Wait::DriverAbsent { driver: identity().driver }));
    report.staged.clear();
    assert_eq!(only(&report, 60), (Fault::OrphanPodDir, Ok(Step::RemoveOrphan)));
}

#[test]
fn the_last_layer_of_a_stack_goes_soon_and_any_other_mount_after_a_full_retry() {
    let mut report = node(Standing::Terminating, Target::Mounted(layers(1)));
    assert_eq!(only(&report, 60).1, Err(Wait::KubeletsTurn { until: at(127) }));
    assert_eq!(only(&report, 127), (Fault::TeardownUnexplained, Ok(Step::Unmount { layers: 1 })));
    volume(&mut report).was_stacked = true;
    assert_eq!(only(&report, 5), (Fault::StackedMount, Ok(Step::Unmount { layers: 1 })));
}

#[test]
fn a_stack_under_a_live_pod_is_named_and_left() {
    let report = node(Standing::Live, Target::Mounted(layers(2)));
    assert_eq!(only(&report, 9999), (Fault::StackedMount, Err(Wait::PodIsLive)));
    assert_eq!(plan(&node(Standing::Live, Target::Mounted(layers(1))), START, Pace::Asked), []);
}

#[test]
fn a_lost_record_is_rebuilt_only_from_its_persistent_volume() {
    let mut report = node(Standing::Gone, Target::Empty);
    volume(&mut report).record = Record::Damaged { why: "empty".into() };
    assert_eq!(only(&report, 60), (Fault::KubeletStateLost, Err(Wait::IdentityUnknown)));
    volume(&mut report).persistent_volume = Some(identity());
    assert_eq!(only(&report, 60).1, Ok(Step::RebuildRecord(identity())));
}

#[test]
fn sub_paths_go_before_their_volume() {
    let mut report = node(Standing::Terminating, Target::Mounted(layers(1)));
    let sub_path = SubPath { path: "pv/app/0".into(), mounted: layers(1), since: Some(START) };
    report.pods[0].sub_paths.push(sub_path);
    assert_eq!(only(&report, 999), (Fault::SubpathTeardown, Ok(Step::Unmount { layers: 1 })));
}

#[test]
fn a_dead_staging_mount_goes_only_when_no_pod_could_be_given_the_empty_folder() {
    let mut report = node(Standing::Live, Target::Mounted(layers(1)));
    report.staged[0].target = Target::Mounted(dead());
    report.staged[0].since = Some(START);
    assert_eq!(only(&report, 60), (Fault::DeadMount, Err(Wait::PodIsLive)));
    report.pods[0].volumes.clear();
    assert_eq!(only(&report, 60), (Fault::DeadMount, Ok(Step::Unmount { layers: 1 })));
    report.pods[0].standing = Standing::Starting;
    assert!(matches!(only(&report, 60).1, Err(Wait::PodStarting { .. })));
}

#[test]
fn a_dead_staging_mount_stays_under_a_live_pod_whose_record_cannot_be_read() {
    let mut report = node(Standing::Live, Target::Mounted(layers(1)));
    report.staged[0].target = Target::Mounted(dead());
    volume(&mut report).record = Record::Missing;
    let staging = |report: &Report| plan(report, START, Pace::Asked).pop().unwrap().next;
    assert_eq!(staging(&report), Err(Wait::PodIsLive));
    volume(&mut report).target = Target::Mounted(Mounted { device: "259:2".into(), ..layers(1) });
    assert!(staging(&report).is_ok());

    let pod = &mut report.pods[0];
    (pod.volumes, pod.mounts, pod.problem) = (Vec::new(), 1, Some("a symlink".into()));
    assert_eq!(staging(&report), Err(Wait::Unreadable { problem: "a symlink".into() }));
}

#[test]
fn no_state_and_no_hurry_gives_an_action_without_its_proof() {
    use Standing::*;
    let mut random = fastrand::Rng::with_seed(4);
    let mut actions = 0;
    for _ in 0..20_000 {
        let mut mounted = if random.bool() { dead() } else { layers(random.u32(1..4)) };
        mounted.nested = random.u32(0..4) / 3;
        mounted.holders = vec![Holder::default(); random.usize(0..4) / 3];
        let targets = [Target::Absent, Target::Empty, Target::HoldsFiles, Target::Mounted(mounted)];
        let standings = [Unknown, Starting, Live, Finished, Terminating, Gone];
        let mut report = node(random.choice(standings).unwrap(), random.choice(targets).unwrap());
        let records =
            [Record::Intact(identity()), Record::Missing, Record::Damaged { why: "".into() }];
        volume(&mut report).record = random.choice(records).unwrap();
        volume(&mut report).persistent_volume = random.bool().then(identity);
        volume(&mut report).decoy_withdrawn = random.bool().then_some(START);
        report.pods[0].containers = random.choice([None, Some(0), Some(0), Some(1)]).unwrap();
        report.pods[0].problem = (random.u8(0..8) == 0).then(|| "a symlink".into());
        report.staged.truncate(random.usize(0..2));
        let pace = random.choice([Pace::Patient, Pace::Asked]).unwrap();

        let (pod, volume) = (&report.pods[0], &report.pods[0].volumes[0]);
        let is_bare = matches!(volume.target, Target::Absent | Target::Empty);
        for action in plan(&report, at(random.i64(0..999)), pace).into_iter().flat_map(|it| it.next)
        {
            actions += 1;
            assert!(pod.has_ended() && pod.problem.is_none(), "{action} in {report:?}");
            let is_safe = match action.step() {
                Step::Unmount { .. } => volume
                    .target
                    .mounted()
                    .is_some_and(|it| it.nested == 0 && it.holders.is_empty()),
                Step::PlaceDecoy => is_bare,
                Step::RemoveOrphan => {
                    is_bare && is_gone(pod) && !matches!(volume.record, Record::Damaged { .. })
                }
                Step::RebuildRecord(_) => volume.record.identity().is_none(),
                Step::WithdrawDecoy => false,
            };
            assert!(is_safe, "{action} in {report:?}");
        }
    }
    assert!(actions > 1000, "only {actions} cases reached an action");
}

#[test]
fn a_pod_is_deleted_only_on_a_fresh_look_without_containers_or_mounts() {
    let empty = node(Standing::Terminating, Target::Empty).pods.remove(0);
    let prove = |pod: Pod, seconds| PodIsEmpty::prove(&pod, START, at(seconds)).err();
    assert_eq!(prove(empty.clone(), 1), None);
    assert_eq!(prove(empty.clone(), 31), Some(NotEmpty::Stale));
    assert_eq!(prove(Pod { mounts: 1, ..empty.clone() }, 1), Some(NotEmpty::Mounts(1)));
    assert_eq!(
        prove(Pod { containers: Some(2), ..empty.clone() }, 1),
        Some(NotEmpty::Containers(2))
    );
    assert_eq!(prove(Pod { containers: None, ..empty.clone() }, 1), Some(NotEmpty::RuntimeSilent));
    assert_eq!(prove(Pod { standing: Standing::Live, ..empty }, 1), Some(NotEmpty::NotTerminating));
}
