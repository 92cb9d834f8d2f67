//! Changing a volume's size, performance and tags. EBS allows four changes in 24 hours, so none is
//! spent on what is already so.

use super::client::Query;
use super::disks::{Ebs, PATIENCE};
use super::performance::{Performance, check_size};
use super::{tags, wire};
use crate::shared::{Params, Repeat, create_once, wait_until};
use crate::{Error, GIB, Map, Result, SizeRange};

/// What a volume is, or is to become. `None` asks for nothing.
#[derive(Default)]
struct Shape<'a> {
    gib: Option<u64>,
    kind: Option<&'a str>,
    iops: Option<u64>,
    throughput: Option<u64>,
}

impl Shape<'_> {
    fn is_met_by(&self, other: &Shape) -> bool {
        other.gib >= self.gib
            && self.kind.is_none_or(|_| self.kind == other.kind)
            && self.iops.is_none_or(|_| self.iops == other.iops)
            && self.throughput.is_none_or(|_| self.throughput == other.throughput)
    }

    fn is_shape_of(&self, volume: &wire::Volume) -> bool {
        let (iops, throughput) = (volume.iops, volume.throughput);
        self.is_met_by(&Shape {
            gib: Some(volume.size),
            kind: Some(&volume.volume_type),
            iops,
            throughput,
        })
    }

    fn is_target_of(&self, change: &wire::Modification) -> bool {
        let (iops, throughput) = (change.target_iops, change.target_throughput);
        self.is_met_by(&Shape {
            gib: change.target_size,
            kind: Some(&change.target_volume_type),
            iops,
            throughput,
        })
    }
}

impl Ebs {
    pub async fn resize_volume(&self, id: &str, size: SizeRange) -> Result<u64> {
        let volume = self.volume(id).await?;
        let now = volume.size.saturating_mul(GIB);
        let gib = check_size(&volume.volume_type, size.grow_from(GIB, now)?)?;
        let iops = Performance::on_growth(&volume)
            .iops_at(&volume.volume_type, gib, true)
            .filter(|_| gib > volume.size);
        let grown = self.reshape(id, &Shape { gib: Some(gib), iops, ..Shape::default() }).await?;
        Ok(grown.size.saturating_mul(GIB))
    }

    pub async fn modify_volume(&self, id: &str, parameters: &Map) -> Result<()> {
        let mut params = Params::new([parameters]);
        let wanted = Performance::read(&mut params)?;
        let mut added = tags::from_specs(&params.take_prefixed("tagSpecification"), parameters)?;
        added.extend(wanted.tags());
        let removed = params
            .take_prefixed("tagDeletion")
            .into_iter()
            .map(tags::users_key)
            .collect::<Result<Vec<_>>>()?;
        params.finish()?;

        let volume = self.volume(id).await?;
        let iops = wanted.iops_at(wanted.kind.unwrap_or(&volume.volume_type), volume.size, true);
        self.reshape(
            id,
            &Shape { gib: None, kind: wanted.kind, iops, throughput: wanted.throughput },
        )
        .await?;
        if !removed.is_empty() {
            let query = Query::new("DeleteTags").list("ResourceId", [id]);
            self.ec2
                .act(
                    &(1..)
                        .zip(removed)
                        .fold(query, |query, (n, key)| query.with(format!("Tag.{n}.Key"), key)),
                )
                .await?;
        }
        if !added.is_empty() {
            self.ec2
                .act(&Query::new("CreateTags").list("ResourceId", [id]).tags("Tag", &added))
                .await?;
        }
        Ok(())
    }

    async fn with_last_change(&self, id: &str) -> Result<(wire::Volume, wire::Modification)> {
        let (volume, changes) = tokio::try_join!(self.volume(id), self.modifications.all(id))?;
        Ok((volume, changes.into_iter().max_by_key(|change| change.start_time).unwrap_or_default()))
    }

    /// Returns once the change is usable, which is when EBS begins to optimize.
    async fn reshape(&self, id: &str, shape: &Shape<'_>) -> Result<wire::Volume> {
        let query = Query::new("ModifyVolume")
            .with("VolumeId", id)
            .maybe("Size", shape.gib)
            .maybe("VolumeType", shape.kind)
            .maybe("Iops", shape.iops)
            .maybe("Throughput", shape.throughput);
        let begun = || async {
            let (volume, last) = self.with_last_change(id).await?;
            let under_way = last.modification_state == "modifying" && shape.is_target_of(&last);
            Ok((under_way || shape.is_shape_of(&volume)).then_some(last.start_time))
        };
        let begin = || async {
            let reply: wire::Modified = self.ec2.call(&query, Repeat::IfRefused).await?;
            Ok(reply.volume_modification.start_time)
        };
        let started = create_once(begun, begin).await?;
        let usable = || async {
            let (volume, last) = self.with_last_change(id).await?;
            match last.modification_state.as_str() {
                _ if last.start_time < started => Ok(None),
                "modifying" => Ok(None),
                "failed" if !shape.is_shape_of(&volume) => Err(Error::failed(format!(
                    "EBS failed to modify {id}: {}",
                    last.status_message
                ))),
                _ => Ok(shape.is_shape_of(&volume).then_some(volume)),
            }
        };
        wait_until(format!("{id} to be modified"), PATIENCE, usable).await
    }
}
