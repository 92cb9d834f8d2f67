//! The guard's own Lease. Its annotations carry what operators tell the guard and what the guard
//! tells the doctor. No chart contains it, so no GitOps sync undoes a pause.

use jiff::Timestamp;
use serde_json::{Value, json};
use unmoor_plan::failover::Mode;

pub const NAME: &str = "unmoor-guard";
pub const DEFAULT_NAMESPACE: &str = "unmoor-system";

pub const PAUSED_UNTIL: &str = "unmoor.io/paused-until";
pub const RELEASED: &str = "unmoor.io/released";
/// The UID of the guard's service account, which changes when unmoor is installed anew.
const INSTALLATION: &str = "unmoor.io/installation";

const LISTED_NAMES: usize = 50;

/// What operators have told the guard.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Orders {
    pub paused_until: Option<Timestamp>,
    pub released: bool,
}

impl Orders {
    pub fn read(annotations: &Value) -> Self {
        // Whoever wrote an unreadable time still meant to pause.
        let until = annotations[PAUSED_UNTIL].as_str().map(|t| t.parse().unwrap_or(Timestamp::MAX));
        Self { paused_until: until, released: !annotations[RELEASED].is_null() }
    }

    pub fn is_paused(&self, now: Timestamp) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }
}

/// What would keep a failover from working, found ahead of one.
#[derive(Clone, Debug, Default)]
pub struct Audit {
    pub provider_trouble: Option<String>,
    /// Nodes that name no machine of this provider.
    pub foreign_nodes: Vec<String>,
    pub nodes_not_found: Vec<String>,
    /// `node/volume` for each disk that the platform would delete with its machine.
    pub deleted_with_machine: Vec<String>,
}

impl Audit {
    pub fn unmatched_nodes(&self) -> Vec<String> {
        [&self.foreign_nodes[..], &self.nodes_not_found].concat()
    }
}

/// The leader's merge patch of the annotations `current`.
pub fn annotate(current: &Value, installation: &str, mode: Mode, audit: &Audit) -> Value {
    let list = |names: &[String]| {
        (!names.is_empty()).then(|| names[..names.len().min(LISTED_NAMES)].join(","))
    };
    let mut patch = json!({
        INSTALLATION: installation,
        "unmoor.io/mode": format!("{mode:?}").to_lowercase(),
        "unmoor.io/provider-trouble": audit.provider_trouble,
        "unmoor.io/unmatched-nodes": list(&audit.unmatched_nodes()),
        "unmoor.io/deleted-with-machine": list(&audit.deleted_with_machine),
    });
    // The Lease outlives an uninstall, whose release must not silence the next install.
    if current[INSTALLATION].as_str().is_some_and(|earlier| earlier != installation) {
        patch[RELEASED] = Value::Null;
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_outlasts_a_restart_but_not_a_reinstall() {
        let current = json!({INSTALLATION: "first", RELEASED: "2026-01-01T00:00:00Z"});
        let patch = |installation| annotate(&current, installation, Mode::Fence, &Audit::default());
        assert_eq!(patch("first").get(RELEASED), None);
        assert_eq!(patch("second").get(RELEASED), Some(&Value::Null));
    }

    #[test]
    fn a_pause_ends_by_itself_unless_its_time_is_unreadable() {
        let now = "2026-01-01T12:00:00Z".parse().unwrap();
        let is_paused = |until: &str| Orders::read(&json!({PAUSED_UNTIL: until})).is_paused(now);
        assert!(is_paused("2026-01-01T12:00:01Z"));
        assert!(!is_paused("2026-01-01T12:00:00Z"));
        assert!(is_paused("tomorrow"));
        assert!(!Orders::read(&Value::Null).is_paused(now));
    }
}
