//! Hardware that only remembers what was done to it, and objects to what would do harm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;

use crate::{Hardware, Plug};

#[derive(Default)]
pub struct Recorder(Mutex<Record>);

#[derive(Default)]
pub struct Record {
    pub off: BTreeSet<String>,
    pub disk_bytes: BTreeMap<String, u64>,
    /// By machine and disk.
    pub plugs: BTreeMap<(String, String), Plug>,
}

impl Recorder {
    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Hardware for Recorder {
    async fn power_on(&self, machine: &str) -> Result<()> {
        self.record().off.remove(machine);
        Ok(())
    }

    async fn power_off(&self, machine: &str) -> Result<()> {
        self.record().off.insert(machine.into());
        Ok(())
    }

    async fn create_disk(&self, disk: &str, bytes: u64) -> Result<()> {
        self.record().disk_bytes.entry(disk.into()).or_insert(bytes);
        Ok(())
    }

    async fn copy_disk(&self, from: &str, to: &str) -> Result<()> {
        let bytes =
            *self.record().disk_bytes.get(from).with_context(|| format!("no disk {from}"))?;
        self.create_disk(to, bytes).await
    }

    async fn grow_disk(&self, disk: &str, bytes: u64) -> Result<()> {
        let before = self.record().disk_bytes.insert(disk.into(), bytes);
        ensure!(
            before.is_some_and(|before| before <= bytes),
            "{disk} went from {before:?} to {bytes} bytes"
        );
        Ok(())
    }

    async fn plug(&self, machine: &str, disk: &str, how: &Plug) -> Result<()> {
        self.record().plugs.insert((machine.into(), disk.into()), how.clone());
        Ok(())
    }

    async fn unplug(&self, machine: &str, disk: &str) -> Result<()> {
        self.record().plugs.remove(&(machine.into(), disk.into()));
        Ok(())
    }

    async fn delete_disk(&self, disk: &str) -> Result<()> {
        self.record().disk_bytes.remove(disk);
        Ok(())
    }
}
