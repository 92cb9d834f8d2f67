//! Real incidents, cases and bundles, which are kept in a folder `shared` beside the repository.

use std::path::{Path, PathBuf};

use unmoor_diagnose::Fault;

use crate::{check, examine, faults, names};

fn shared(folder: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(folder);
    if !path.is_dir() {
        eprintln!("skipped: {} is missing", path.display());
    }
    path.is_dir().then_some(path)
}

#[test]
fn cases_give_what_is_expected() {
    let Some(cases) = shared("cases") else { return };
    let expected = std::fs::read_to_string(cases.join("expected.tsv")).unwrap();
    let wrong = expected.lines().skip(1).filter_map(|row| {
        let [file, faults, name] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let text = std::fs::read_to_string(cases.join(file)).unwrap();
        check(file, &text, faults, &Vec::from_iter(Some(name).filter(|name| *name != "-")))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn incidents_give_what_is_expected() {
    let Some(incidents) = shared("incidents") else { return };
    let text = |file: &str| std::fs::read_to_string(incidents.join(file)).unwrap();
    let looping = [
        "pvc-52a2c31a-0f30-4eb4-8292-51468483b477",
        "a8dbd5a3-0920-4982-9796-78b03672bd27",
        "305b40be-5f8b-422c-9fe5-00d4789a8ab9",
        "faee5c8c-011c-4ca1-aabc-e64dfe68fde5",
    ];
    let stacked = [
        "pvc-a5d41617-c9ca-4156-b6ec-12371c643afb",
        "pvc-d65166a3-2719-478e-95da-5f06a922026e",
        "test-gp2-csi",
    ];
    for (file, faults, named) in [
        ("kubevirt-unpublish-loop.txt", "unpublish-not-idempotent", &looping[..]),
        ("ebs-stacked-mount.txt", "stacked-mount", &stacked),
        (
            "pod-terminating-for-days.txt",
            "teardown-unexplained",
            &["pvc-volume-tester-dkp9s", "pvc-zmb4r"],
        ),
        ("vsphere-machine-deleted.txt", "none", &[]),
        ("cinder-downed-vm.txt", "none", &[]),
    ] {
        assert_eq!(check(file, &text(file), faults, named), None);
    }
    assert!(!names(
        &examine(text("ebs-stacked-mount.txt").as_bytes()),
        "pvc-63919ef5-ada9-44dd-accd-cfd381edfd8d"
    ));
    assert!(!crate::read(text("cinder-downed-vm.txt").as_bytes()).recognised);
}

#[test]
fn healthy_bundles_give_no_finding() {
    let Some(bundles) = shared("bundles") else { return };
    for file in
        ["openshift-must-gather", "troubleshoot-support-bundle", "sosreport-charmed-kubernetes"]
    {
        let diagnosis = examine(&std::fs::read(bundles.join(format!("{file}.tar.gz"))).unwrap());
        assert!(diagnosis.findings.is_empty(), "{file}: {:#?}", diagnosis.findings);
    }
}

#[test]
fn the_harvester_bundle_has_dead_mounts_under_claims_that_cannot_go() {
    let Some(bundles) = shared("bundles") else { return };
    let diagnosis =
        examine(&std::fs::read(bundles.join("harvester-support-bundle.tar.gz")).unwrap());
    assert_eq!(faults(&diagnosis), ["dead-mount", "delete-blocked"].into());
    for fault in [Fault::DeadMount, Fault::DeleteBlocked] {
        let found: Vec<_> =
            diagnosis.findings.iter().filter(|finding| finding.fault == fault).collect();
        assert_eq!(found.len(), 2, "{fault}");
        for kind in ["Pod", "PersistentVolumeClaim", "PersistentVolume", "Node"] {
            assert!(
                found
                    .iter()
                    .all(|finding| finding.subjects.iter().any(|subject| subject.kind == kind)),
                "{fault} {kind}"
            );
        }
    }
}
