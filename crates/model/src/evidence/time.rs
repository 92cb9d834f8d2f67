//! Times as evidence writes them, and the clock that puts them on one line.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};

/// A leap year, so that every day of a log without years has a place in it.
const YEARLESS: i16 = 2000;

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    /// Seconds since boot, as dmesg has it. It orders the lines of one log and no more.
    Uptime(SignedDuration),
    /// A day and time with no year, as syslog and klog have it. Build it with [`When::yearless`].
    Yearless(Timestamp),
    /// An offset from the evidence's "now", negative for the past. It comes from [`ago`].
    FromNow(SignedDuration),
    At(Timestamp),
}

/// Stands in an object's time field where only an age is known: `AGE 5m`, `lasts 2d7h`.
pub fn ago(age: SignedDuration) -> Timestamp {
    Timestamp::UNIX_EPOCH.checked_sub(age.abs()).unwrap_or(Timestamp::MIN)
}

impl When {
    pub fn yearless(month: i8, day: i8, time: civil::Time) -> Option<Self> {
        let date = civil::Date::new(YEARLESS, month, day).ok()?;
        TimeZone::UTC.to_timestamp(date.to_datetime(time)).ok().map(Self::Yearless)
    }
}

/// Reads an object's time field, which may have come from [`ago`].
impl From<Timestamp> for When {
    fn from(time: Timestamp) -> Self {
        if time <= Timestamp::UNIX_EPOCH {
            Self::FromNow(time.as_duration())
        } else {
            Self::At(time)
        }
    }
}

/// What the evidence says about "now".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clock {
    /// When the evidence was collected, if it says so: a bundle's timestamp, or the live cluster's time.
    pub collected: Option<Timestamp>,
    latest: Option<Timestamp>,
    /// The latest time without a year in each half of the year, which shows a log that crosses New Year.
    latest_yearless: [Option<Timestamp>; 2],
}

impl Clock {
    /// Notes a time that has certainly passed. A deadline, such as a pod's deletionTimestamp, is not one.
    pub fn saw(&mut self, when: When) {
        match when {
            When::At(time) => self.latest = self.latest.max(Some(time)),
            When::Yearless(time) => {
                let half = &mut self.latest_yearless[usize::from(utc(time).month() > 6)];
                *half = (*half).max(Some(time));
            }
            When::Uptime(_) | When::FromNow(_) => {}
        }
    }

    /// The latest time in the evidence. With no year anywhere, the year is arbitrary.
    pub fn now(&self) -> Timestamp {
        if let Some(collected) = self.collected {
            return collected;
        }
        let yearless = match self.latest_yearless {
            [Some(spring), Some(autumn)] if autumn.duration_since(spring) > HALF_A_YEAR => {
                Some(spring)
            }
            [spring, autumn] => autumn.or(spring),
        };
        match (self.latest, yearless) {
            (Some(latest), Some(yearless)) => latest.max(nearest(yearless, latest)),
            (latest, yearless) => {
                latest.or(yearless).unwrap_or(Timestamp::constant(946_684_800, 0))
            }
        }
    }

    /// Places a written time on the line that ends at `now`.
    pub fn place(when: When, now: Timestamp) -> Option<Timestamp> {
        match when {
            When::At(time) => Some(time),
            When::Yearless(time) => Some(nearest(time, now)),
            When::FromNow(offset) => now.checked_add(offset).ok(),
            When::Uptime(_) => None,
        }
    }
}

const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(183 * 24);

fn utc(time: Timestamp) -> civil::DateTime {
    TimeZone::UTC.to_datetime(time)
}

/// Gives `time` the year that brings it closest to `anchor`.
fn nearest(time: Timestamp, anchor: Timestamp) -> Timestamp {
    let year = utc(anchor).year();
    (year - 1..=year + 1)
        .filter_map(|year| {
            TimeZone::UTC.to_timestamp(utc(time).with().year(year).build().ok()?).ok()
        })
        .min_by_key(|candidate| candidate.duration_since(anchor).abs())
        .unwrap_or(anchor)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(month: i8, day: i8) -> When {
        When::yearless(month, day, civil::time(12, 0, 0, 0)).unwrap()
    }

    #[test]
    fn a_log_without_years_may_cross_new_year() {
        let mut clock = Clock::default();
        clock.saw(day(12, 31));
        clock.saw(day(1, 1));
        let now = clock.now();
        assert_eq!(Clock::place(day(1, 1), now), Some(now));
        assert_eq!(
            now.duration_since(Clock::place(day(12, 31), now).unwrap()),
            SignedDuration::from_hours(24)
        );
    }

    #[test]
    fn a_dated_line_lends_its_year() {
        let mut clock = Clock::default();
        clock.saw(When::At("2025-06-03T10:00:00Z".parse().unwrap()));
        clock.saw(day(6, 3));
        assert_eq!(clock.now().to_string(), "2025-06-03T12:00:00Z");
    }

    #[test]
    fn an_age_survives_an_object_field() {
        let age = SignedDuration::from_mins(5);
        assert_eq!(When::from(ago(age)), When::FromNow(-age));
    }
}
