//! `doctor` and `explain` as people and scripts run them.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

struct Run {
    status: i32,
    out: String,
    err: String,
}

fn unmoor(args: &[&str], input: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unmoor"));
    command
        .args(args)
        .current_dir(ROOT)
        .env("KUBECONFIG", "/nonexistent")
        .env_remove("CLICOLOR_FORCE")
        .env_remove("KUBERNETES_SERVICE_HOST");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("the binary runs");
    child.stdin.take().expect("a pipe").write_all(input.as_bytes()).expect("the input is read");
    let output = child.wait_with_output().expect("the binary ends");
    let text = |bytes| String::from_utf8(bytes).expect("UTF-8");
    Run {
        status: output.status.code().expect("no signal"),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

fn file(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).expect("a file of the repository")
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn each_example_gives_what_its_table_says() {
    let table = file("examples/README.md");
    let rows: Vec<Vec<&str>> = table
        .lines()
        .filter(|line| line.starts_with("| "))
        .skip(1)
        .map(|row| row.split('|').map(str::trim).collect())
        .collect();
    assert_eq!(rows.len(), std::fs::read_dir(format!("{ROOT}/examples")).unwrap().count() - 1);
    for row in rows {
        let run = unmoor(&["doctor", &format!("examples/{}", row[1]), "-o", "json"], "");
        let json: Value = serde_json::from_str(&run.out).unwrap();
        let faults: Vec<&str> = json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["fault"].as_str().unwrap())
            .collect();
        let expected = if row[3] == "none" { (0, vec![]) } else { (1, vec![row[3]]) };
        assert_eq!((run.status, faults), expected, "{}", row[1]);
    }
}

#[test]
fn json_has_the_documented_fields() {
    let json: Value = serde_json::from_str(
        &unmoor(&["doctor", "-", "-o", "json"], &file("examples/dead-node.yaml")).out,
    )
    .unwrap();
    let keys = |value: &Value| {
        let mut keys: Vec<String> = value.as_object().unwrap().keys().cloned().collect();
        keys.sort();
        keys
    };
    let finding = &json["findings"][0];
    assert_eq!(keys(&json), ["findings", "notes"]);
    assert_eq!(
        keys(finding),
        [
            "avoid", "evidence", "fault", "id", "missing", "remedy", "severity", "subjects",
            "summary"
        ]
    );
    assert_eq!(keys(&finding["subjects"][0]), ["kind", "name", "namespace", "uid"]);
    assert_eq!(keys(&finding["evidence"][0]), ["line", "source", "text"]);
    assert!(finding["remedy"].as_str().unwrap().contains("kubectl taint node worker-1 "));
}

#[test]
fn the_manual_shows_the_real_output() {
    let run = unmoor(&["doctor", "examples/dead-node.yaml"], "");
    assert!(file("docs/doctor.md").contains(&run.out), "docs/doctor.md should show:\n{}", run.out);
    assert_eq!(run.err, "");
}

#[test]
fn trouble_exits_2_and_says_what_it_is() {
    for (args, input, words) in [
        (&["doctor", "-"][..], "My pod is stuck, please help.\n", "journalctl -u kubelet"),
        (&["doctor", "-"], "", "nothing in the input was recognised"),
        (&["doctor", "no-such-file"], "", "cannot read no-such-file"),
        (&["doctor"], "", "cannot read the cluster"),
        (&["doctor", "examples/dead-node.yaml", "--pod", "nobody"], "", "nothing about pod nobody"),
        (&["doctor", "examples/dead-node.yaml", "--stuck-after", "soon"], "", "--stuck-after"),
        (&["doctor", "examples/dead-node.yaml", "--now", "today"], "", "--now"),
        (&["doctor", "examples/dead-node.yaml", "pod/nobody"], "", "nothing about pod nobody"),
        (&["doctor", "examples/dead-node.yaml", "pod/queue-0", "-n", "x"], "", "in namespace x"),
        (&["doctor", "examples/dead-node.yaml", "--pod", "x/queue-0"], "", "pod x/queue-0"),
        (&["doctor", "examples/dead-node.yaml", "-n", "x"], "", "nothing about namespace x"),
        (&["doctor", "examples/dead-node.yaml", "fence/f"], "", "nothing about fence/f"),
        (&["doctor", "examples/dead-node.yaml", "-w"], "", "a live cluster"),
        (&["doctor", "sts/db"], "", "the kinds are pod, pvc"),
        (&["doctor", "-w"], "", "cannot read the cluster"),
        (&["fix", "-w", "--apply"], "", "cannot be used with"),
        (&["fix", "-o", "markdown"], "", "text, json, yaml"),
        (&["release", "pod/db-0"], "", "expected NAME or node/NAME or fence/NAME"),
        (&["release", "node/"], "", "expected NAME"),
        (&["collect", "-f", "-", "-o", "json"], "", "leave out -o"),
        (&["explain", "pod/db-0"], "", "unmoor doctor pod/db-0"),
        (&["explain", "stacked"], "", "similar: stacked-mount"),
    ] {
        let run = unmoor(args, input);
        assert!(run.status == 2 && run.err.contains(words), "{args:?}: {} {}", run.status, run.err);
    }
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let hostile = r#""w\e[2J\u009b\u202e<img src=x>[a](http://b)`id`\n# c""#;
    let evidence = file("examples/dead-node.yaml")
        .replace("worker-1", hostile)
        .replace("queue-0,", "\"x; reboot\",");
    for format in ["text", "json", "yaml", "markdown"] {
        let run = unmoor(&["doctor", "-", "-o", format], &evidence);
        assert_eq!(run.status, 1, "{}", run.err);
        assert!(
            !run.out.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !run.out.contains("\n# c"),
            "{format}: {}",
            run.out
        );
        assert!(run.out.contains("kubectl taint node NODE "), "{format}");
    }
    let markdown = unmoor(&["doctor", "-", "-o", "markdown"], &evidence).out;
    let prose: String = markdown.split("\n```").step_by(2).collect();
    assert!(
        prose.contains("&lt;img") && !prose.contains("<img") && !prose.contains("[a]("),
        "{prose}"
    );
    let quoted = unmoor(
        &["doctor", "-"],
        &file("examples/dead-node.yaml").replace("worker-1", "\"w; reboot\""),
    );
    assert!(quoted.out.contains("kubectl taint node 'w; reboot' "), "{}", quoted.out);
}

#[test]
fn explain_agrees_with_the_manual() {
    let (manual, list) = (file("docs/faults.md"), unmoor(&["explain"], "").out);
    let sections: Vec<&str> = manual.split("\n### ").skip(1).collect();
    assert_eq!(sections.len(), unmoor_diagnose::Fault::ALL.len());
    for section in sections {
        let (fault, text) = section.split_once('\n').unwrap();
        let text = text.split("\n## ").next().unwrap().replace(".**", "").replace("**", "");
        let page = unmoor(&["explain", fault], "").out;
        assert!(words(&page).contains(&words(&text)), "{fault}:\n{page}");
        assert!(list.contains(fault));
    }
    assert!(unmoor(&["explain", "stacked-mount-5e19ed03"], "").out.starts_with("stacked-mount"));
}

#[test]
fn explain_knows_the_runbook() {
    let (runbook, list) = (file("docs/runbook.md"), unmoor(&["explain"], "").out);
    for section in runbook.split("\n### ").skip(1) {
        let (name, text) = section.split_once('\n').unwrap();
        let page = unmoor(&["explain", name], "").out;
        assert!(words(&page).contains(&words(text.split("\n## ").next().unwrap())), "{page}");
        assert!(list.contains(name));
    }
    let json = unmoor(&["explain", "nothing-movable", "-o", "json"], "").out;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["name"], "NothingMovable");
}

#[test]
fn objects_and_flags_may_be_written_as_for_kubectl() {
    let evidence = file("examples/dead-node.yaml");
    let expected = unmoor(&["doctor", "-", "--pod", "queue-0", "-o", "json"], &evidence).out;
    assert!(expected.contains("dead-node-holds-volume"));
    for line in [
        "doctor - pod/queue-0 -o json",
        "doctor - --pod pod/queue-0 -ojson",
        "doctor po queue-0 - -o json",
        "doctor - Pods/queue-0 pod/shop/queue-0 -o=json",
        "-n shop --output json doctor - pod/queue-0",
        "-n doctor -Ao json --context=fix doctor - pod/queue-0",
        "--context fix -nshop -ojson doctor - pod/queue-0",
    ] {
        let run = unmoor(&Vec::from_iter(line.split(' ')), &evidence);
        assert_eq!((run.status, &run.out), (1, &expected), "{line}: {}", run.err);
    }
    let expected: Value = serde_json::from_str(&expected).unwrap();
    for object in ["pvc/data-queue-0", "pv/pvc-a3c8f1d7-0b62-4e95-b7a4-d91e5c20f8b3", "no/worker-1"]
    {
        let run = unmoor(&["doctor", "-", object, "-o", "yaml"], &evidence);
        let report: Value = serde_saphyr::from_str(&run.out).expect(&run.err);
        assert_eq!(report["findings"], expected["findings"], "{object}");
    }
}

#[test]
fn every_command_for_people_takes_kubectls_flags_before_its_name() {
    for command in [
        "doctor pod/a",
        "fix pod/a",
        "fix --pod a",
        "collect",
        "explain fence/a",
        "attest fence.unmoor.io/a --machine m --reason unplugged",
        "pause --end",
        "release node/a",
    ] {
        let line = format!("--kubeconfig /no/such/file --context c -n a -A -o json {command}");
        let run = unmoor(&Vec::from_iter(line.split(' ')), "");
        assert!(run.status == 2 && run.err.contains("/no/such/file"), "{command}: {}", run.err);
    }
}

#[test]
fn no_output_quotes_a_secret() {
    let mount = format!(
        "Warning FailedMount 3m (x40 over 2h) kubelet MountVolume.MountDevice failed for volume \
         \"pvc-1\" : rpc error: code = Internal desc = mount failed: exit status 32 Mounting \
         arguments: -t cifs -o username=ops,password={},vers=3.0 //nas/x /mnt Output: mount \
         error(13): Permission denied",
        "a CANARY,".repeat(150)
    );
    let volume = serde_json::json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": "pv-1", "creationTimestamp": "2025-01-01T00:00:00Z"},
        "spec": {"persistentVolumeReclaimPolicy": "Delete"},
        "status": {"phase": "Failed", "message": "dial redis://:CANARY@cache:6379: refused"},
    });
    for input in [mount, volume.to_string()] {
        for format in ["text", "json", "markdown"] {
            let run = unmoor(&["doctor", "-", "--now=2025-06-01T00:00:00Z", "-o", format], &input);
            assert_eq!(run.status, 1, "{}{}", run.out, run.err);
            assert!(!run.out.contains("CANARY") && !run.err.contains("CANARY"), "{}", run.out);
        }
    }
}
