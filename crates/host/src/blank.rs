//! Positive evidence that a disk has never been written to.

use std::ops::Range;

use unmoor_model::device::NewDisk;

use crate::device::{BLOCK, Buffer};
use crate::{Device, Result, loopdev};

const MIB: u64 = 1 << 20;
/// Filesystems, volume managers and databases all write near a disk's start or its end.
const HEAD: u64 = 8 * MIB;
const TAIL: u64 = MIB;
const SAMPLES: u64 = 128;
const SAMPLE: u64 = 64 << 10;
/// A disk up to this size is read whole.
const SMALL: u64 = 64 * MIB;
/// Noise scores 255 on average, and more than this once in 10¹² blocks.
const MAX_CHI_SQUARED: usize = 450;

/// The offset of a block that shows that the disk was written to, or `None` if all that was read is as on a new disk.
pub(crate) fn first_data(device: &Device, new_disk: NewDisk) -> Result<Option<u64>> {
    static ZEROS: [u8; BLOCK] = [0; BLOCK];
    let mut buffer = Buffer::new(MIB as usize);
    // A new disk is all zeros or all noise. Noise among zeros is someone's ciphertext.
    let noisy =
        new_disk == NewDisk::ZerosOrNoise && is_noise(device.read(0, BLOCK, &mut buffer)?);
    for region in regions(device) {
        for start in region.clone().step_by(MIB as usize) {
            let bytes = device.read(start, (region.end - start).min(MIB) as usize, &mut buffer)?;
            let is_blank =
                |block: &[u8]| if noisy { is_noise(block) } else { *block == ZEROS[..block.len()] };
            if let Some(index) = bytes.chunks(BLOCK).position(|block| !is_blank(block)) {
                return Ok(Some(start + (index * BLOCK) as u64));
            }
        }
    }
    Ok(None)
}

fn regions(device: &Device) -> Vec<Range<u64>> {
    let size = device.size();
    // The file behind a loop device knows which of its parts were ever written, so nothing can hide between samples.
    let mut regions = loopdev::written_parts(device);
    if size <= SMALL {
        regions.push(0..size);
    } else {
        regions.extend([0..HEAD, size - TAIL..size]);
        let evenly = (1..SAMPLES).map(|index| size / SAMPLES * index);
        let doubling = (HEAD.ilog2()..=size.ilog2()).map(|power| 1 << power);
        regions.extend(evenly.chain(doubling).map(|start| start..start + SAMPLE));
    }
    let block = BLOCK as u64;
    regions
        .into_iter()
        .map(|region| region.start / block * block..region.end.next_multiple_of(block))
        .collect()
}

/// Whether every byte value is about as frequent as every other.
fn is_noise(block: &[u8]) -> bool {
    let mut counts = [0_usize; 256];
    for &byte in block {
        counts[usize::from(byte)] += 1;
    }
    let squares: usize = counts.iter().map(|count| count * count).sum();
    !block.is_empty() && squares * 256 / block.len() - block.len() <= MAX_CHI_SQUARED
}
