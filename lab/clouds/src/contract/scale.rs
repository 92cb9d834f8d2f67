//! How many requests large clusters cost.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use unmoor_model::power::{MachineId, PowerState};
use unmoor_providers::Access;

use super::subject::Subject;
use crate::PowerAction;

pub async fn thousand_machines(it: &Subject) -> Result<()> {
    let machines: Vec<_> =
        stream::iter(0..1_000).map(|_| it.add_machine()).buffered(8).try_collect().await?;
    let ids = Vec::from_iter(machines.iter().map(|machine| MachineId::new(&machine.id)));
    it.cloud.power(&machines[777].name, PowerAction::Off).await?;
    it.wait_for(&machines[777], PowerState::Off).await?;

    let before = it.cloud.traffic().total();
    let states = it.power.states(&ids).await?;
    let requests = it.cloud.traffic().total() - before;
    let others = Vec::from_iter(
        ids.iter()
            .filter(|id| states.get(id).is_none_or(|status| status.power != PowerState::Running)),
    );
    ensure!(others == [&ids[777]], "{} machines are not running", others.len());
    println!("  one round for 1,000 machines took {requests} requests");
    ensure!(requests <= 20, "that is more than a request for each page");
    Ok(())
}

/// Attaches 200 volumes at once to ten machines. Returns the requests per volume, throttled ones
/// included, and fails if any attach does.
pub async fn attach_storm(it: &Subject) -> Result<f64> {
    const VOLUMES: usize = 200;
    let (disks, nodes) = (it.disks()?, try_join_all((0..10).map(|_| it.add_node())).await?);
    let requests = Vec::from_iter((0..VOLUMES).map(|_| it.request(&nodes[0])));
    let volumes = try_join_all(requests.iter().map(|request| disks.create(request))).await?;
    let pairs = || volumes.iter().zip(nodes.iter().cycle());

    let before = it.cloud.traffic().total();
    try_join_all(pairs().map(|(volume, node)| {
        disks.attach(&volume.id, &node.machine.node_id, Access::default(), &volume.context)
    }))
    .await?;
    let per_volume = (it.cloud.traffic().total() - before) as f64 / VOLUMES as f64;
    try_join_all(pairs().map(|(volume, node)| it.expect_on(volume, Some(node)))).await?;
    Ok(per_volume)
}
