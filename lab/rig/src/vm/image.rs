//! The guests' disk images.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::Lab;
use crate::process::Program;

pub const ROOT_PARTITION: &str = "756e6d72-01";

#[derive(Clone)]
pub(crate) struct Image {
    pub qemu: Program,
    pub kernel: PathBuf,
    pub root: PathBuf,
    pub programs: PathBuf,
}

impl Image {
    pub async fn build(_: &Lab) -> Result<Self> {
        bail!("the guests' image is not built yet")
    }
}
