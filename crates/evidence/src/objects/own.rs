//! unmoor's own objects.

use serde_json::Value;
use unmoor_api::fence::Fence;
use unmoor_api::node_report::{self, NodeReport};
use unmoor_model::evidence::{AgentReport, FenceState};

use crate::bundle::{self, Manifest};
use crate::sink::Sink;

pub fn is_own(api_version: &str) -> bool {
    api_version.starts_with("unmoor.io/")
}

pub fn read(kind: &str, object: Value, line: u64, sink: &mut Sink) -> serde_json::Result<()> {
    match kind {
        bundle::KIND => serde_json::from_value::<Manifest>(object)?.apply(sink),
        node_report::KIND => {
            let NodeReport { metadata, status, .. } = serde_json::from_value(object)?;
            if let Some(status) = status {
                let report =
                    sink.seen(AgentReport { node: metadata.name, report: status.report }, line);
                sink.facts.reports.push(report);
            }
        }
        "Fence" => {
            let fence: Fence = serde_json::from_value(object)?;
            let state = FenceState {
                open: fence.is_open(),
                name: fence.metadata.name,
                node: fence.spec.node,
                phase: format!("{:?}", fence.status.phase),
                waiting: fence.status.waiting.map(|waiting| waiting.message).unwrap_or_default(),
            };
            let state = sink.seen(state, line);
            sink.facts.fences.push(state);
        }
        _ => {}
    }
    Ok(())
}
