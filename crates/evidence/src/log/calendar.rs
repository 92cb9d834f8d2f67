//! Gives a log's stamps the year and zone that they lack, where the log itself shows them.

use jiff::{SignedDuration, Timestamp};
use memchr::memmem;
use unmoor_model::evidence::{Clock, When};

use super::frame::Frame;
use super::stamp;

/// The kubelet and the controller manager go on with a full date, at most 122 seconds ahead.
const RETRY: &str = "No retries permitted until ";
/// Every zone is a whole number of these from UTC.
const ZONE_STEP: i64 = 15 * 60;

#[derive(Default)]
pub struct Calendar {
    /// A time near those of the log, and how far its stamps are ahead of UTC.
    known: Option<(Timestamp, SignedDuration)>,
}

impl Calendar {
    /// Learns from the first telling line of a block.
    pub fn preview(&mut self, block: &[u8]) {
        let Some(at) = memmem::find(block, RETRY.as_bytes()) else { return };
        let start = memchr::memrchr(b'\n', &block[..at]).map_or(0, |end| end + 1);
        let end = memchr::memchr(b'\n', &block[at..]).map_or(block.len(), |length| at + length);
        self.known = learn(&crate::text::paste::tidy(&block[start..end])).or(self.known);
    }

    pub fn date(&self, when: When) -> When {
        let dated = match (when, self.known) {
            (When::Yearless(_), Some((near, ahead))) => {
                Clock::place(when, near).and_then(|local| local.checked_sub(ahead).ok())
            }
            _ => None,
        };
        dated.map_or(when, When::At)
    }
}

fn learn(line: &str) -> Option<(Timestamp, SignedDuration)> {
    let frame = Frame::of(line.trim_start());
    let written = frame.when.filter(|when| matches!(when, When::Yearless(_)))?;
    let (retry, _) = stamp::dated(frame.message.split_once(RETRY)?.1)?;
    let ahead = Clock::place(written, retry)?.duration_since(retry).as_secs();
    let rounded = (ahead + ZONE_STEP / 2).div_euclid(ZONE_STEP) * ZONE_STEP;
    ((ahead - rounded).abs() < 180 && rounded.abs() <= 14 * 3600)
        .then_some((retry, SignedDuration::from_secs(rounded)))
}
