//! EC2 instances and EBS volumes.

use std::sync::Arc;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct DiskArgs {}

pub(crate) async fn power(_: &crate::Settings) -> crate::Result<Arc<dyn crate::Power>> {
    Err(crate::Error::unsupported("aws is not built yet"))
}

pub(crate) async fn disks(_: &crate::DiskArgs) -> crate::Result<Arc<dyn crate::Disks>> {
    Err(crate::Error::unsupported("aws is not built yet"))
}

pub(crate) fn node_profile(_: &crate::DiskArgs) -> crate::Result<Arc<dyn crate::NodeProfile>> {
    Err(crate::Error::unsupported("aws is not built yet"))
}
