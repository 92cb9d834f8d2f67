//! KubeVirt virtual machines and DataVolumes.

use std::sync::Arc;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Args {}

pub(crate) async fn power(_: &crate::Settings) -> crate::Result<Arc<dyn crate::Power>> {
    Err(crate::Error::unsupported("kubevirt is not built yet"))
}

pub(crate) async fn disks(_: &crate::DiskArgs) -> crate::Result<Arc<dyn crate::Disks>> {
    Err(crate::Error::unsupported("kubevirt is not built yet"))
}

pub(crate) fn node_profile(_: &crate::DiskArgs) -> crate::Result<Arc<dyn crate::NodeProfile>> {
    Err(crate::Error::unsupported("kubevirt is not built yet"))
}
