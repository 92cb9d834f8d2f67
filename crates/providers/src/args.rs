//! The command-line flags that choose and configure a provider.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;

use crate::{Disks, Error, NodeProfile, Power, Result};
use crate::{aws, fence_agent, kubevirt, local, openstack, vsphere};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum PowerProvider {
    Aws,
    Openstack,
    Vsphere,
    Kubevirt,
    FenceAgent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DiskProvider {
    Aws,
    Openstack,
    Vsphere,
    Kubevirt,
    Local,
}

/// The flags that the guard and the driver have in common.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Provider", about = None, long_about = None)]
pub struct Settings {
    /// The provider's address and credentials: an AWS config file, cloud.conf or clouds.yaml,
    /// csi-vsphere.conf, the infrastructure cluster's kubeconfig, or the fence agents' options
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<PathBuf>,
    #[command(flatten)]
    pub openstack: openstack::Args,
    #[command(flatten)]
    pub vsphere: vsphere::Args,
    #[command(flatten)]
    pub kubevirt: kubevirt::Args,
}

impl Settings {
    /// The path in `--cloud-config`, for a provider that cannot do without it.
    pub fn required_config(&self, what: &str) -> Result<&Path> {
        let path = self.cloud_config.as_deref();
        path.ok_or_else(|| Error::invalid(format!("--cloud-config must name {what}")))
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct PowerArgs {
    /// The platform that the machines run on
    #[arg(long, value_name = "NAME")]
    pub provider: PowerProvider,
    #[command(flatten)]
    pub settings: Settings,
}

impl PowerArgs {
    /// Reads the configuration. [`Power::check`] then tries it.
    pub async fn connect(&self) -> Result<Arc<dyn Power>> {
        match self.provider {
            PowerProvider::Aws => aws::power(&self.settings).await,
            PowerProvider::Openstack => openstack::power(&self.settings).await,
            PowerProvider::Vsphere => vsphere::power(&self.settings).await,
            PowerProvider::Kubevirt => kubevirt::power(&self.settings).await,
            PowerProvider::FenceAgent => fence_agent::power(&self.settings).await,
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct DiskArgs {
    /// The platform that holds the volumes
    #[arg(long, value_name = "NAME")]
    pub provider: DiskProvider,
    /// The name to serve under; the vendor's name takes over its volumes [default: PROVIDER.csi.unmoor.io]
    #[arg(long, value_name = "NAME")]
    driver_name: Option<String>,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub aws: aws::DiskArgs,
    #[command(flatten)]
    pub local: local::Args,
}

impl DiskArgs {
    pub fn driver_name(&self) -> &str {
        self.driver_name.as_deref().unwrap_or(match self.provider {
            DiskProvider::Aws => "aws.csi.unmoor.io",
            DiskProvider::Openstack => "openstack.csi.unmoor.io",
            DiskProvider::Vsphere => "vsphere.csi.unmoor.io",
            DiskProvider::Kubevirt => "kubevirt.csi.unmoor.io",
            DiskProvider::Local => "local.csi.unmoor.io",
        })
    }

    /// Reads the configuration. [`Disks::check`] then tries it.
    pub async fn connect(&self) -> Result<Arc<dyn Disks>> {
        match self.provider {
            DiskProvider::Aws => aws::disks(self).await,
            DiskProvider::Openstack => openstack::disks(self).await,
            DiskProvider::Vsphere => vsphere::disks(self).await,
            DiskProvider::Kubevirt => kubevirt::disks(self).await,
            DiskProvider::Local => local::disks(self).await,
        }
    }

    /// The node's side, which reads no credentials.
    pub fn node_profile(&self) -> Result<Arc<dyn NodeProfile>> {
        match self.provider {
            DiskProvider::Aws => aws::node_profile(self),
            DiskProvider::Openstack => openstack::node_profile(self),
            DiskProvider::Vsphere => vsphere::node_profile(self),
            DiskProvider::Kubevirt => kubevirt::node_profile(self),
            DiskProvider::Local => local::node_profile(self),
        }
    }
}
