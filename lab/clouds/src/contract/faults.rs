//! Each operation with a fault in its way.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use tokio::sync::Notify;
use unmoor_model::power::{MachineId, PowerState};
use unmoor_providers::{Access, Disks, ErrorKind, GIB, Map, NewSnapshot, SizeRange};

use super::subject::{Subject, connect_disks, eventually, refused, unique};
use crate::{Fault, Observer};

#[derive(Clone, Copy)]
enum Trouble {
    /// The provider must get past these within one call.
    Faults(&'static [Fault]),
    ExpiredToken,
    /// The client dies once the platform has acted on its first change, and a new one repeats the call.
    Restart,
}

struct FirstChange(Notify);

#[async_trait]
impl Observer for FirstChange {
    async fn after(&self, _: &str, mutates: bool) {
        if mutates {
            self.0.notify_one();
        }
    }
}

impl Trouble {
    async fn strike<T>(
        self,
        it: &Subject,
        what: &str,
        call: impl AsyncFn(&dyn Disks) -> unmoor_providers::Result<T>,
    ) -> Result<T> {
        let traffic = it.cloud.traffic();
        match self {
            Self::Faults(faults) => faults.iter().for_each(|&fault| traffic.inject(fault)),
            Self::ExpiredToken => it.cloud.expire_sessions().await?,
            Self::Restart => {
                let (doomed, changed) = (
                    connect_disks(&it.cloud.csi_controller().args).await?,
                    Arc::new(FirstChange(Notify::new())),
                );
                traffic.observe(Some(changed.clone()));
                tokio::select! {
                    biased;
                    () = changed.0.notified() => traffic.observe(None),
                    result = call(&*doomed) => anyhow::bail!("{what} ended before it changed anything: {:?}", result.err()),
                }
            }
        }
        let result = call(it.disks()?).await.map_err(|error| error.context(what))?;
        ensure!(traffic.take_faults().is_empty(), "{what} never met its fault");
        Ok(result)
    }

    /// Takes a volume through its life, with this trouble at every step.
    async fn at_every_step(self, it: &Subject) -> Result<()> {
        let (node, can) = (it.add_node().await?, it.disks()?.capabilities());
        let counts = || async {
            anyhow::Ok((it.cloud.volumes().await?.len(), it.cloud.snapshots().await?.len()))
        };
        let (request, id, before) = (it.request(&node), &node.machine.node_id, counts().await?);

        let volume = self.strike(it, "create", async |disks| disks.create(&request).await).await?;
        ensure!(
            counts().await?.0 == before.0 + 1,
            "one create made {} volumes",
            counts().await?.0 - before.0
        );
        self.strike(it, "attach", async |disks| {
            disks.attach(&volume.id, id, Access::default(), &volume.context).await
        })
        .await?;
        it.expect_on(&volume, Some(&node)).await?;
        self.strike(it, "detach", async |disks| disks.detach(&volume.id, id).await).await?;
        it.expect_on(&volume, None).await?;
        if can.resize {
            self.strike(it, "resize", async |disks| {
                disks.resize(&volume.id, SizeRange::at_least(2 * GIB)).await
            })
            .await?;
            it.expect_size(&volume, 2 * GIB).await?;
        }
        if can.snapshots {
            let request = NewSnapshot {
                name: unique("snapshot"),
                volume: volume.id.clone(),
                parameters: Map::new(),
            };
            self.strike(it, "snapshot", async |disks| disks.create_snapshot(&request).await)
                .await?;
            let snapshot = it.ready_snapshot(&request).await?;
            ensure!(
                counts().await?.1 == before.1 + 1,
                "one request made {} snapshots",
                counts().await?.1 - before.1
            );
            self.strike(it, "delete snapshot", async |disks| {
                disks.delete_snapshot(&snapshot.id).await
            })
            .await?;
        }
        self.strike(it, "delete", async |disks| disks.delete(&volume.id).await).await?;
        eventually("nothing to be left", || async { Ok(counts().await? == before) }).await
    }
}

pub async fn lost_replies(it: &Subject) -> Result<()> {
    Trouble::Faults(&[Fault::LoseReply]).at_every_step(it).await
}

pub async fn restarts(it: &Subject) -> Result<()> {
    Trouble::Restart.at_every_step(it).await
}

pub async fn expired_token(it: &Subject) -> Result<()> {
    Trouble::ExpiredToken.at_every_step(it).await?;
    ensure!(
        it.state(&it.add_machine().await?).await? == PowerState::Running,
        "the guard's client did not recover"
    );
    Ok(())
}

pub async fn throttling(it: &Subject) -> Result<()> {
    Trouble::Faults(&[Fault::Throttle, Fault::ServerError]).at_every_step(it).await
}

pub async fn denied(it: &Subject) -> Result<()> {
    let request = it.request(&it.add_node().await?);
    it.cloud.traffic().inject(Fault::Deny);
    refused(it.disks()?.create(&request).await, ErrorKind::Denied, "a missing permission").map(drop)
}

pub async fn on_power(it: &Subject) -> Result<()> {
    let (machine, traffic) = (it.add_machine().await?, it.cloud.traffic());
    let id = MachineId::new(&machine.id);
    traffic.set_outage(true);
    let during_outage = it.state(&machine).await;
    traffic.set_outage(false);
    ensure!(
        !during_outage.as_ref().is_ok_and(PowerState::is_down),
        "an outage is taken for {during_outage:?}"
    );

    traffic.inject(Fault::LoseReply);
    if let Err(error) = it.power.power_off(&id).await {
        ensure!(
            error.may_have_acted(),
            "after a lost reply it claims that nothing was done: {error}"
        );
    }
    ensure!(traffic.take_faults().is_empty(), "the stop never met its fault");
    it.wait_for(&machine, PowerState::Off).await
}
