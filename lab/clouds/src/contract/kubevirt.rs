//! What only KubeVirt's provider must do.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use unmoor_model::power::{MachineId, PowerState, Restart};
use unmoor_providers::{ErrorKind, PageRequest};

use super::settings::ConfigFile;
use super::subject::{Subject, connect_disks, connect_power, refused};

pub async fn mistakes(it: &Subject) -> Result<()> {
    let file = ConfigFile::of(it)?;
    let config: Value = serde_json::from_str(&file.text)?;
    let text = |pointer| config.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (token, authority) =
        (text("/users/0/user/token"), text("/clusters/0/cluster/certificate-authority-data"));
    let stranger = BASE64_STANDARD.encode(rcgen::generate_simple_self_signed([])?.cert.pem());
    file.refuses(token, "secret", "credentials in --cloud-config").await?;
    file.refuses(token, "secret\"[", "no kubeconfig").await?;
    file.refuses(authority, &stranger, "certificate-authority").await?;
    file.refuses("\"tenant\"", "\"default\"", "forbidden").await?;
    let from_windows = format!("\u{feff}# infrastructure\n{config:#}\n").replace('\n', "\r\n");
    connect_disks(&file.holding(&from_windows)?).await.map(drop)
}

/// A guard that did not see a VM end may trust only a hold that was placed on proof.
pub async fn later_guard(it: &Subject) -> Result<()> {
    let machine = it.add_machine().await?;
    let id = MachineId::new(&machine.id);
    it.power.power_off(&id).await?;
    it.wait_for(&machine, PowerState::Off).await?;
    let gone = || async { Ok(!it.cloud.is_running(&machine.name).await?) };
    super::subject::eventually("its launcher to be deleted", gone).await?;

    let later = connect_power(&it.cloud.guard().args).await?;
    let status = async || anyhow::Ok(later.states(std::slice::from_ref(&id)).await?[&id].clone());
    let unseen = status().await?;
    ensure!(
        !unseen.power.is_down() && unseen.restart == Restart::Held,
        "at first it is {unseen:?}"
    );
    it.power.hold_off(&id).await?;
    ensure!(status().await?.power == PowerState::Off, "the hold did not pass the proof on");
    later.release_hold(&id).await?;
    it.wait_for(&machine, PowerState::Running).await?;
    ensure!(status().await?.restart == Restart::Automatic, "its run strategy was not restored");
    Ok(())
}

pub async fn others_volumes(it: &Subject) -> Result<()> {
    let volume = it.disks()?.create(&it.request(&it.add_node().await?)).await?;
    let args = Vec::from_iter(
        it.cloud
            .csi_controller()
            .args
            .iter()
            .map(|arg| arg.replace("cluster=lab", "cluster=other")),
    );
    let other = connect_disks(&args).await?;
    refused(
        other.delete(&volume.id).await,
        ErrorKind::Denied,
        "deleting another cluster's volume",
    )?;
    ensure!(
        other.list(&PageRequest::default()).await?.items.is_empty(),
        "it lists another cluster's volume"
    );
    it.delete(&volume).await
}
