//! The machines and disks behind a platform's bookkeeping.

use anyhow::Result;
use async_trait::async_trait;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bus {
    Nvme,
    Virtio,
    Scsi,
}

/// How a disk shows inside a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plug {
    pub bus: Bus,
    /// Exactly what the guest reads, already cut to the bus's length.
    pub serial: String,
    /// 32 hex digits, which the guest sees as `naa.…`.
    pub wwn: Option<String>,
}

/// Every call is idempotent, and returns when it is done. Disk names are safe as file names.
/// A snapshot is a disk that is never plugged.
#[async_trait]
pub trait Hardware: Send + Sync {
    /// Starts the boot, with the disks that are plugged.
    async fn power_on(&self, machine: &str) -> Result<()>;

    /// Cuts the power. Disks stay plugged.
    async fn power_off(&self, machine: &str) -> Result<()>;

    /// Shuts the operating system down, then cuts the power.
    async fn shut_down(&self, machine: &str) -> Result<()> {
        self.power_off(machine).await
    }

    async fn create_disk(&self, disk: &str, bytes: u64) -> Result<()>;

    /// Creates `to` with the size and the present contents of `from`.
    async fn copy_disk(&self, from: &str, to: &str) -> Result<()>;

    /// A machine that has it plugged sees the new size.
    async fn grow_disk(&self, disk: &str, bytes: u64) -> Result<()>;

    /// The machine may be off.
    async fn plug(&self, machine: &str, disk: &str, how: &Plug) -> Result<()>;

    /// Pulls the disk, whether or not the machine is using it.
    async fn unplug(&self, machine: &str, disk: &str) -> Result<()>;

    /// Someone asked for this disk to be deleted.
    async fn delete_disk(&self, disk: &str) -> Result<()>;

    /// The platform destroyed this disk along with a machine: nobody asked for that.
    async fn destroy_disk(&self, disk: &str) -> Result<()> {
        self.delete_disk(disk).await
    }
}

/// For tests of the bookkeeping alone.
pub struct NoHardware;

#[async_trait]
impl Hardware for NoHardware {
    async fn power_on(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn power_off(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn create_disk(&self, _: &str, _: u64) -> Result<()> {
        Ok(())
    }

    async fn copy_disk(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn grow_disk(&self, _: &str, _: u64) -> Result<()> {
        Ok(())
    }

    async fn plug(&self, _: &str, _: &str, _: &Plug) -> Result<()> {
        Ok(())
    }

    async fn unplug(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn delete_disk(&self, _: &str) -> Result<()> {
        Ok(())
    }
}
