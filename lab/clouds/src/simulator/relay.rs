//! Takes a simulator's orders over HTTP and passes them to the lab's hardware.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use axum::http::StatusCode;
use axum::{Json, Router, routing::post};
use serde::Deserialize;

use super::{lock, until};
use crate::server::Server;
use crate::{Bus, Hardware, Plug};

/// virtio-blk shows no more of a serial than this.
const VIRTIO_SERIAL: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    action: String,
    machine: String,
    disk: String,
    source: String,
    bytes: u64,
    /// Given for a SCSI disk. Others are virtio disks with their name as the serial.
    wwn: Option<String>,
}

pub struct Relay {
    pub hardware: Arc<dyn Hardware>,
    /// How long plugging and unplugging take.
    delay: Duration,
    /// The lab's names for machines that the simulator calls something else.
    pub names: Mutex<HashMap<String, String>>,
    /// Machines whose host is out of reach: an order to stop one hangs, and then comes to nothing.
    pub cut_off: Mutex<HashSet<String>>,
    /// Disks whose deletion would be the platform's doing.
    pub doomed: Mutex<HashSet<String>>,
}

impl Relay {
    pub async fn start(
        hardware: Arc<dyn Hardware>,
        delay: Duration,
    ) -> Result<(Arc<Self>, Server)> {
        let (names, cut_off, doomed) = Default::default();
        let relay = Arc::new(Self { hardware, delay, names, cut_off, doomed });
        let serving = relay.clone();
        let take = |Json(order)| async move {
            let done = serving.carry_out(order).await;
            done.map_err(|error| {
                (StatusCode::INTERNAL_SERVER_ERROR, eprintln!("hardware: {error:#}"))
            })
        };
        Ok((relay, Server::start(Router::new().route("/", post(take))).await?))
    }

    async fn carry_out(
        &self,
        Order { action, machine, disk, source, bytes, wwn }: Order,
    ) -> Result<()> {
        let machine = lock(&self.names).get(&machine).cloned().unwrap_or(machine);
        let is_cut_off = || lock(&self.cut_off).contains(&machine);
        let doomed = lock(&self.doomed).contains(&disk);
        let hardware = &self.hardware;
        if action.ends_with("plug") {
            tokio::time::sleep(self.delay).await;
        }
        match action.as_str() {
            "stop" if is_cut_off() => until("the host", || async { Ok(!is_cut_off()) }).await,
            "start" if is_cut_off() => Ok(()),
            "stop" => hardware.shut_down(&machine).await,
            "cut" => hardware.power_off(&machine).await,
            "start" => hardware.power_on(&machine).await,
            "create" => hardware.create_disk(&disk, bytes).await,
            "copy" => {
                hardware.copy_disk(&source, &disk).await?;
                hardware.grow_disk(&disk, bytes).await
            }
            "grow" => hardware.grow_disk(&disk, bytes).await,
            "plug" => {
                let (bus, serial) = match &wwn {
                    Some(wwn) => (Bus::Scsi, wwn.clone()),
                    None => (Bus::Virtio, disk.chars().take(VIRTIO_SERIAL).collect()),
                };
                hardware.plug(&machine, &disk, &Plug { bus, serial, wwn }).await
            }
            "unplug" => hardware.unplug(&machine, &disk).await,
            "delete" if !doomed => hardware.delete_disk(&disk).await,
            "delete" | "lose" => hardware.destroy_disk(&disk).await,
            _ => bail!("unknown order {action:?}"),
        }
    }
}
