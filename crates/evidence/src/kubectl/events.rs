//! Events as `kubectl get events`, `kubectl events`, `describe` and the e2e framework print them.
//! A Machine's row in `clusterctl describe` is read as an event that has gone on until now.

use jiff::SignedDuration;
use unmoor_model::evidence::ago;
use unmoor_model::objects::{Event, ObjectRef};

use super::time;
use crate::pattern::pattern;
use crate::text::columns::Row;
use crate::text::shell::kind_of;

/// Whether a row under events' headings is one, and not a further line of a message.
pub fn is_row(row: &Row) -> bool {
    let reason = row.get("REASON");
    !reason.is_empty()
        && reason.chars().all(char::is_alphanumeric)
        && matches!(row.get("TYPE"), "Normal" | "Warning" | "")
        && row.0.len() > 2
}

/// A row without headings, or one that lost its alignment.
pub fn bare_row(text: &str) -> Option<Row<'_>> {
    // Consoles and notes keep only the reason and the message.
    let short = pattern!(
        r"^(?<REASON>Scheduled|Pulling|Pulled|Created|Started|Killing|FailedKillPod|Resizing|SnapshotReady|\w+Successful): ",
        r"+(?<MESSAGE>(?:[a-z][\w./-]+\s\s+)?(?:Success|Pulling|Container|Created|Started|Stopping|error kill|External|Snapshot|Resize|Mount).*)",
    );
    let elided =
        pattern!(r"^(?<REASON>Failed[A-Z]\w+|[A-Z]\w+Failed):? +(?:…|\.\.\.) *(?<MESSAGE>.+)");
    // Every line of plain text gets here, and capturing allocates even where nothing matches.
    if let Some(shape) = [short, elided].into_iter().find(|shape| shape.is_match(text)) {
        return Row::matching(shape, text);
    }
    if !["Normal", "Warning", " - event for ", "Machine/"].iter().any(|word| text.contains(word)) {
        return None;
    }
    let shapes = [
        pattern!(
            r"^(?:(?<NAMESPACE>[a-z0-9-]+)\s+)??(?<LAST_SEEN>{age}(?: \(x\d+ over \S+\))?|\d{4}-\S+)\s+(?<TYPE>Normal|Warning)\s+",
            r"(?<REASON>\S+)\s+(?:(?<OBJECT>[A-Za-z.]+/\S+)\s+)?(?<MESSAGE>.*)",
        ),
        pattern!(
            r"^(?<TYPE>Normal|Warning)\s+(?<REASON>\S+)\s+(?<LAST_SEEN>{age}(?: \(x\d+ over \S+\))?)(?:\s+|$)",
            r"(?:(?<SOURCE>[a-z][\w./-]*(?:,(?: [^A-Z ]\S*)?)?)\s+)?(?<MESSAGE>.*)",
        ),
        // People cut the ages out, to make the rows fit.
        pattern!(
            r"^(?<TYPE>Normal|Warning)\s+(?<REASON>[A-Z][a-z][A-Za-z]+)\s\s+",
            r"(?:(?<OBJECT>(?:pod|persistentvolume(?:claim)?)/\S+)|(?<SOURCE>[a-z][\w./-]*(?:, \S+)?))",
            r"(?:\s\s+|$)(?<MESSAGE>.*)",
        ),
        // And their sources too.
        pattern!(
            r"^(?<TYPE>Normal|Warning):?\s+",
            r"(?<REASON>\w*Failed\w*|Successful\w+|\w*Provisioning\w*|Scheduled|Pull\w+|Created|Started):?\s+(?<MESSAGE>.*)"
        ),
        // Before Kubernetes 1.8: first and last seen, in either order, and a count.
        pattern!(
            r"^(?<FIRST_SEEN>{age})\s+(?<LAST_SEEN>{age})\s+(?<COUNT>\d+)\s+",
            r"(?:(?<NAME>[a-z0-9][\w.-]*)\s+(?<KIND>Pod|PersistentVolumeClaim|PersistentVolume|Node)\s)?",
            r".*?(?<TYPE>Normal|Warning)\s+(?<REASON>\S+)\s+",
            r"(?<MESSAGE>.*)",
        ),
        pattern!(
            r"At (?<LAST_SEEN>\d{4}-\S+ \S+ \S+) \S+ - event for (?<OBJECT>\S+): \{(?<SOURCE>[^}]*)\} (?<REASON>\w+): ",
            r"(?<MESSAGE>.*)",
        ),
        pattern!(
            r"^[│├└─ ]*(?:!! DELETED !! )?(?<OBJECT>Machine/\S+)\s+(?:\d+(?:/\d+)?\s+)*(?:True|False|Unknown)\s+",
            r"(?:(?:Info|Warning|Error)\s+)?(?<REASON>[A-Z]\w+)\s+(?<SINCE>{age})\s+(?<MESSAGE>.*)",
        ),
    ];
    let item = text.strip_prefix("- ").map_or(text, str::trim_start);
    shapes.into_iter().find_map(|shape| Row::matching(shape, item))
}

/// `subject` is the object that is being described, for rows that name none.
pub fn event(row: &Row, subject: &ObjectRef) -> Event {
    let seen = row.get("LAST_SEEN");
    let (last, series) = seen.split_once(" (x").unwrap_or((seen, ""));
    let (count, first) = series
        .trim_end_matches(')')
        .split_once(" over ")
        .unwrap_or((row.get("COUNT"), row.get("FIRST_SEEN")));
    let (last, first) = match time(row.get("SINCE")) {
        Some(since) => (Some(ago(SignedDuration::ZERO)), Some(since)),
        None => (time(last), time(first)),
    };
    let namespace = row.owned("NAMESPACE").unwrap_or_else(|| subject.namespace.clone());
    let named = match row.get("OBJECT").split_once('/') {
        Some(named) => Some(named),
        None if !row.get("OBJECT").is_empty() => Some((
            Some(row.get("KIND")).filter(|kind| !kind.is_empty()).unwrap_or("Pod"),
            row.get("OBJECT"),
        )),
        None => {
            Some((row.get("KIND"), object_of(row.get("NAME")))).filter(|(kind, _)| !kind.is_empty())
        }
    };
    let about = named.map_or_else(
        || subject.clone(),
        |(kind, name)| ObjectRef {
            kind: Some(kind_of(kind)).filter(|kind| !kind.is_empty()).unwrap_or(kind).into(),
            namespace,
            name: name.into(),
            uid: String::new(),
        },
    );
    Event {
        about,
        reason: row.get("REASON").into(),
        message: row.get("MESSAGE").into(),
        warning: row.get("TYPE") == "Warning" || row.get("REASON").starts_with("Failed"),
        count: count.parse().unwrap_or(1),
        first: first.into_iter().chain(last).min(),
        last: first.max(last),
        host: row
            .get("SOURCE")
            .strip_prefix("kubelet")
            .unwrap_or_default()
            .trim_start_matches([',', ' '])
            .into(),
    }
}

/// An event is named after its object and the time, in 16 hexadecimal digits.
fn object_of(event: &str) -> &str {
    pattern!(r"\.[0-9a-f]{16}$").find(event).map_or(event, |time| &event[..time.start()])
}
