//! The marker that says "this disk was blank, and unmoor began to format it".
//!
//! It is written before mkfs and erased before the first mount, so a disk that bears it holds nobody's data. There is
//! no place that every mkfs leaves alone, so it stands in three, and any one counts.

use crate::device::{BLOCK, Buffer};
use crate::{Device, Result};

pub(crate) struct Marker(Vec<u8>);

impl Marker {
    /// A marker names its volume, so that a copy of it on another volume permits nothing.
    pub(crate) fn new(volume: &str) -> Self {
        let mut text = format!("unmoor is formatting {volume}\n").into_bytes();
        // One sector, which is written whole or not at all.
        text.resize(512, 0);
        Self(text)
    }

    fn places(device: &Device) -> Vec<u64> {
        let block = BLOCK as u64;
        let end = device.size() / block * block;
        // Past ext4's first group descriptors, past its first inode tables, and before the tail that mkfs wipes.
        let mut places = vec![(7 << 20) - block, (45 << 20) - block, end.saturating_sub(256 << 10)];
        places.retain(|&place| place > 0 && place < end);
        places
    }

    /// Where it stands on the device.
    pub(crate) fn find(&self, device: &Device) -> Result<Vec<u64>> {
        let mut buffer = Buffer::new(BLOCK);
        let mut found = Vec::new();
        for place in Self::places(device) {
            if device.read(place, BLOCK, &mut buffer)?.starts_with(&self.0) {
                found.push(place);
            }
        }
        Ok(found)
    }

    pub(crate) fn write(&self, device: &Device) -> Result<()> {
        device.claim()?.write_durably(&Self::places(device), &self.0)
    }

    /// Zeroes only the blocks that still hold it: mkfs may have put the others to use.
    pub(crate) fn erase(&self, device: &Device) -> Result<()> {
        let claimed = device.claim()?;
        // The filesystem must be on the disk before the permission to make it again is gone.
        claimed.write_durably(&[], &[])?;
        claimed.write_durably(&self.find(&claimed)?, &[])
    }
}
