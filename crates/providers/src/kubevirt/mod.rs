//! KubeVirt virtual machines and DataVolumes, in one namespace of the infrastructure cluster.

mod disks;
mod enforcement;
mod hotplug;
mod infra;
mod node;
mod objects;
mod power;
mod snapshots;
mod volumes;
mod watch;
mod witness;

use std::sync::Arc;

use self::infra::Infra;
use crate::shared::kube::is_name;
use crate::shared::parse_pair;
use crate::{DiskArgs, Disks, NodeProfile, Power, Result, Settings};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Args {
    /// KubeVirt: the namespace of the virtual machines [default: the kubeconfig's]
    #[arg(long, value_name = "NAME")]
    infra_cluster_namespace: Option<String>,
    /// KubeVirt: the labels that mark this cluster's DataVolumes and snapshots
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = parse_pair)]
    infra_cluster_labels: Vec<(String, String)>,
}

pub(crate) async fn power(settings: &Settings) -> Result<Arc<dyn Power>> {
    Ok(Arc::new(power::Machines::new(Infra::connect(settings).await?)))
}

pub(crate) async fn disks(args: &DiskArgs) -> Result<Arc<dyn Disks>> {
    let labels = args.settings.kubevirt.infra_cluster_labels.iter().cloned().collect();
    Ok(Arc::new(disks::DataVolumes::new(Infra::connect(&args.settings).await?, labels)?))
}

pub(crate) fn node_profile(args: &DiskArgs) -> Result<Arc<dyn NodeProfile>> {
    Ok(Arc::new(node::Profile { as_vendor: args.driver_name() == node::VENDOR_DRIVER }))
}

/// The VM's name in a machine's or a CSI node's `namespace/name`.
fn vm_name(id: &str) -> &str {
    id.split_once('/').map_or(id, |(_, name)| name)
}
