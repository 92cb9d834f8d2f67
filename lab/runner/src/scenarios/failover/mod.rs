//! A volume follows its pod off a machine that has lost power, and never leaves one that runs.

mod power_off;

use anyhow::Result;
use lab_rig::api::FENCES;
use lab_rig::{Harm, Json, Lab};

use crate::table::{Benchmark, CLOUDS, Scenario};

pub const SCENARIOS: &[Scenario] = &[Scenario {
    providers: CLOUDS,
    vm: true,
    control: Some(Harm::Stuck),
    ci: Some(100),
    ..Scenario::new("power-off", |run| Box::pin(power_off::run(run)))
}];
pub const BENCHMARKS: &[Benchmark] = &[];

/// Copies the Fences' timelines into the lab's until `work` is done.
pub async fn narrate<T>(lab: &Lab, work: impl Future<Output = Result<T>>) -> Result<T> {
    let telling = async {
        let mut fences = lab.api.mirror(FENCES);
        let mut told = std::collections::BTreeSet::new();
        loop {
            fences.changed().await;
            for fence in fences.objects().unwrap_or_default() {
                for entry in fence.items("/status/timeline") {
                    if told.insert(format!("{}{entry}", fence.uid())) {
                        lab.note(format!("unmoor: {}", entry.text("/message")));
                    }
                }
            }
        }
    };
    tokio::select! { result = work => result, never = telling => never }
}
