//! Raw block volumes: the device's node, bound onto a file in the pod's folder.
//!
//! A read-only bind of a device node still lets a process write to the device. So a reader gets a view instead: a
//! read-only loop device on top of the disk, labelled with the target that it serves. The target's file is made before
//! the view and removed after it, so whatever is interrupted, unpublishing finds the view.

use std::os::unix::ffi::OsStrExt;

use sha2::{Digest, Sha256};
use tonic::Status;
use unmoor_host::loopdev::Loop;
use unmoor_host::{Device, DeviceNumber, Kind, Mount, Place};

use super::host::{mount_at, same_access, something_else};
use crate::calls::Failure;

pub(super) fn publish(device: &Device, target: &Place, read_only: bool) -> Result<(), Failure> {
    if let Some(mount) = mount_at(target, Kind::File)? {
        let viewed = viewed_device(target, &mount)?;
        if mount.kind != Kind::BlockDevice || viewed.unwrap_or(mount.device) != device.number() {
            return Err(Status::already_exists(something_else(target, &mount, device)).into());
        }
        // Another driver's idea of read-only is a read-only bind, which is taken over as it is.
        let is_read_only = viewed.is_some() || mount.restrictions()?.read_only();
        return Ok(same_access(target, is_read_only, read_only)?);
    }
    target.make_file()?;
    if !read_only {
        return Ok(target.bind_device(device.path())?);
    }
    remove_views(target)?;
    let view = Loop::attach(device.path(), true, &label(target))?;
    Ok(target.bind_device(view.node()).or_else(|error| view.detach().and(Err(error)))?)
}

fn label(target: &Place) -> String {
    format!(
        "unmoor view {}",
        hex::encode(&Sha256::digest(target.path().as_os_str().as_bytes())[..20])
    )
}

/// The view that `mount` shows at `target`, if it shows one.
pub(super) fn view(target: &Place, mount: &Mount) -> Result<Option<Loop>, Failure> {
    if mount.kind != Kind::BlockDevice {
        return Ok(None);
    }
    Ok(Loop::labelled(&label(target))?
        .into_iter()
        .find(|view| view.number().is_ok_and(|number| number == mount.device)))
}

/// The disk under that view.
pub(super) fn viewed_device(
    target: &Place,
    mount: &Mount,
) -> Result<Option<DeviceNumber>, Failure> {
    Ok(view(target, mount)?.map(|view| view.backing_device()).transpose()?)
}

pub(super) fn remove_views(target: &Place) -> Result<(), Failure> {
    Ok(Loop::labelled(&label(target))?.iter().try_for_each(Loop::detach)?)
}
