//! The readers, through their public interface.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod archives;
mod bundle;
mod kubectl;
mod logs;
mod messages;
mod node;
mod objects;
mod properties;

use unmoor_evidence::Reader;
use unmoor_model::evidence::{Facts, History, Message, Sign};

const VOLUME: &str = "pvc-11111111-2222-4333-8444-555555555555";
const TARGET: &str = "/var/lib/kubelet/pods/aaaaaaaa-bbbb-4ccc-8ddd-eeeeeeeeeeee/volumes/kubernetes.io~csi/pvc-11111111-2222-4333-8444-555555555555/mount";

/// A bug report with every form in it.
const REPORT: &str = include_str!("report.md");

fn read_as(name: &str, content: impl AsRef<[u8]>) -> Facts {
    let mut reader = Reader::new();
    reader.read_stream(name, content.as_ref()).unwrap();
    reader.finish()
}

fn read(content: impl AsRef<[u8]>) -> Facts {
    read_as("input", content)
}

/// The one symptom with this sign.
fn symptom(facts: &Facts, sign: Sign) -> (&Message, &History) {
    let found: Vec<_> =
        facts.symptoms.iter().filter(|(message, _)| message.signs.has(sign)).collect();
    assert_eq!(found.len(), 1, "{sign:?} in {:#?}", facts.symptoms);
    found[0]
}

/// What was found, without where.
fn gist(facts: &Facts) -> Vec<String> {
    let mut gist = Vec::new();
    gist.extend(facts.pods.iter().map(|seen| format!("{:?}", seen.fact)));
    gist.extend(facts.nodes.iter().map(|seen| format!("{:?}", seen.fact)));
    gist.extend(facts.claims.iter().map(|seen| format!("{:?}", seen.fact)));
    gist.extend(facts.volumes.iter().map(|seen| format!("{:?}", seen.fact)));
    gist.extend(facts.attachments.iter().map(|seen| format!("{:?}", seen.fact)));
    gist.extend(facts.block_devices.iter().map(|seen| format!("{:?}", seen.fact)));
    gist.extend(
        facts
            .mount_tables
            .iter()
            .map(|table| format!("{:?}", Vec::from_iter(table.mounts.iter().map(|row| &row.fact)))),
    );
    gist.extend(
        facts
            .symptoms
            .iter()
            .map(|(message, seen)| format!("{message:?} {} {:?}", seen.count, seen.last.when)),
    );
    gist.sort();
    gist
}

fn notes(facts: &Facts) -> String {
    facts.notes.iter().map(|note| format!("{} {}\n", note.source, note.text)).collect()
}
