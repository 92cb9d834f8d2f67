//! A volume's type, IOPS and throughput, as classes ask for them and as EBS limits them.

use super::wire::Volume;
use crate::shared::Params;
use crate::{Error, GIB, Map, Result};

const TYPES: &[&str] = &["gp3", "gp3a", "gp2", "io2", "io2a", "io1", "st1", "sc1", "standard"];
/// The EBS driver keeps these two parameters as tags, for the next resize.
const PER_GIB_TAG: &str = "ebs.csi.aws.com/IOPSPerGb";
const FOLLOW_SIZE_TAG: &str = "ebs.csi.aws.com/AllowAutoIOPSIncreaseOnModify";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Performance {
    pub kind: Option<&'static str>,
    pub iops: Option<u64>,
    pub throughput: Option<u64>,
    iops_per_gib: Option<u64>,
    follow_size: Option<bool>,
}

impl Performance {
    pub fn read(params: &mut Params) -> Result<Self> {
        let older_name = params.one_of("volumeType", TYPES)?;
        let positive = |number: Option<u32>| number.filter(|&n| n > 0).map(u64::from);
        let read = Self {
            kind: params.one_of("type", TYPES)?.or(older_name),
            iops: positive(params.number("iops")?),
            throughput: positive(params.number("throughput")?),
            iops_per_gib: positive(params.number("iopsPerGB")?),
            follow_size: params.flag("allowAutoIOPSIncreaseOnModify")?,
        };
        if read.iops.is_some() && read.iops_per_gib.is_some() {
            return Err(Error::invalid("give the parameter iops or iopsPerGB, not both"));
        }
        Ok(read)
    }

    /// `self` where it says something, and `base` elsewhere.
    pub fn over(self, base: Self) -> Self {
        let sets_iops = self.iops.or(self.iops_per_gib).is_some();
        let (iops, iops_per_gib) =
            if sets_iops { (self.iops, self.iops_per_gib) } else { (base.iops, base.iops_per_gib) };
        Self {
            kind: self.kind.or(base.kind),
            throughput: self.throughput.or(base.throughput),
            follow_size: self.follow_size.or(base.follow_size),
            iops,
            iops_per_gib,
        }
    }

    /// What a volume's tags ask for when it grows.
    pub fn on_growth(volume: &Volume) -> Self {
        let follows = volume.tag_set.get(FOLLOW_SIZE_TAG) == Some("true");
        let per_gib = volume.tag_set.get(PER_GIB_TAG).and_then(|text| text.parse().ok());
        Self { iops_per_gib: per_gib.filter(|_| follows), ..Self::default() }
    }

    pub fn tags(&self) -> Map {
        let per_gib = self.iops_per_gib.map(|n| (PER_GIB_TAG.to_owned(), n.to_string()));
        per_gib
            .into_iter()
            .chain(self.follow_size.map(|on| (FOLLOW_SIZE_TAG.to_owned(), on.to_string())))
            .collect()
    }

    /// The IOPS to ask for, cut to what the type allows at this size. Too few are raised only if
    /// `may_raise`, since that costs money; EC2 then names the minimum.
    pub fn iops_at(&self, kind: &str, gib: u64, may_raise: bool) -> Option<u64> {
        let wanted = self.iops.or(self.iops_per_gib.map(|per_gib| per_gib.saturating_mul(gib)))?;
        let (least, most, per_gib) = match kind {
            "gp3" => (3_000, 80_000, 500),
            "gp3a" => (1_000, 80_000, 500),
            "io1" => (100, 64_000, 50),
            "io2" | "io2a" => (100, 256_000, 1_000),
            _ => return Some(wanted),
        };
        let capped = wanted.min(gib.saturating_mul(per_gib).clamp(least, most));
        // gp3's minimum is included in its price.
        Some(if may_raise || kind == "gp3" { capped.max(least) } else { capped })
    }
}

/// The size in GiB, if a volume of this type can have it.
pub fn check_size(kind: &str, bytes: u64) -> Result<u64> {
    let (least, most) = match kind {
        "gp3" | "gp3a" => (1, 65_536),
        "io2" | "io2a" => (4, 65_536),
        "gp2" => (1, 16_384),
        "io1" => (4, 16_384),
        "st1" | "sc1" => (125, 16_384),
        "standard" => (1, 1_024),
        _ => (1, u64::MAX),
    };
    let gib = bytes / GIB;
    if !(least..=most).contains(&gib) {
        return Err(Error::out_of_range(format!(
            "a {kind} volume holds {least} to {most} GiB, not {gib}"
        )));
    }
    Ok(gib)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iops_follow_the_size_within_the_types_limits() {
        let per_gib = |n| Performance { iops_per_gib: Some(n), ..Performance::default() };
        assert_eq!(per_gib(10).iops_at("io1", 100, false), Some(1_000));
        assert_eq!(per_gib(90).iops_at("io1", 100, false), Some(5_000));
        assert_eq!(per_gib(50).iops_at("io1", 16_000, false), Some(64_000));
        assert_eq!(per_gib(10).iops_at("io2", 4, false), Some(40));
        assert_eq!(per_gib(10).iops_at("io2", 4, true), Some(100));
        assert_eq!(per_gib(10).iops_at("gp3", 4, false), Some(3_000));
        assert_eq!(Performance::default().iops_at("gp3", 4, true), None);
    }

    #[test]
    fn an_attributes_class_replaces_either_way_of_giving_iops() {
        let class =
            Performance { kind: Some("io2"), iops_per_gib: Some(10), ..Performance::default() };
        let merged = Performance { iops: Some(500), ..Performance::default() }.over(class);
        assert_eq!(
            merged,
            Performance { kind: Some("io2"), iops: Some(500), ..Performance::default() }
        );
    }
}
