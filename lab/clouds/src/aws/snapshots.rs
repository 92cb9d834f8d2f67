//! Snapshots, which hold the volume's contents as of the request and complete later.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::books::{Ec2, Snapshot, ZONES, new_id};
use super::describe;
use super::request::{Answer, Request, internal, refuse};

impl Ec2 {
    pub async fn create_snapshot(self: &Arc<Self>, request: &Request) -> Answer {
        let volume = self.books().volume(request.required("VolumeId")?)?;
        if volume.state != "available" {
            return refuse(
                "IncorrectState",
                format!("The volume '{}' is '{}'", volume.id, volume.state),
            );
        }
        let id = new_id("snap");
        let snapshot = Snapshot {
            id: id.clone(),
            volume: volume.id,
            gib: volume.shape.gib,
            state: "pending",
            started: Timestamp::now(),
            tags: request.tags("TagSpecification.1.Tag")?,
            lock: None,
        };
        self.hardware.copy_disk(&snapshot.volume, &id).await.map_err(internal)?;
        let (reply, ec2, mut books) = (describe::snapshot(&snapshot), self.clone(), self.books());
        books.snapshots.set(&id, Some(snapshot));
        books.later(self.delay / 2, async move {
            ec2.books().snapshots.edit(&id, |snapshot| snapshot.state = "completed");
            Ok(())
        });
        Ok(reply)
    }

    pub async fn delete_snapshot(&self, request: &Request) -> Answer {
        let snapshot = self.books().snapshot(request.required("SnapshotId")?)?;
        if snapshot.lock.is_some() {
            return refuse("SnapshotLocked", format!("The snapshot {} is locked", snapshot.id));
        }
        self.books().snapshots.set(&snapshot.id, None);
        self.hardware.delete_disk(&snapshot.id).await.map_err(internal)?;
        Ok(json!({"return": true}))
    }

    pub fn lock_snapshot(&self, request: &Request) -> Answer {
        let mut books = self.books();
        let (id, mode) =
            (books.snapshot(request.required("SnapshotId")?)?.id, request.required("LockMode")?);
        books.snapshots.edit(&id, |snapshot| snapshot.lock = Some(mode.into()));
        Ok(json!({"snapshotId": id, "lockState": mode}))
    }

    /// A wrong zone is reported inside a successful reply.
    pub fn enable_fast_restores(&self, request: &Request) -> Answer {
        let id = self.books().snapshot(request.required("SourceSnapshotId.1")?)?.id;
        let failure = |zone| {
            let error =
                json!({"code": "InvalidParameterValue", "message": "Invalid availability zone"});
            json!({"snapshotId": id, "fastSnapshotRestoreStateErrorSet": [{"availabilityZone": zone, "error": error}]})
        };
        let unknown =
            request.list("AvailabilityZone").into_iter().filter(|zone| !ZONES.contains(zone));
        Ok(json!({"unsuccessful": unknown.map(failure).collect::<Vec<_>>()}))
    }
}
