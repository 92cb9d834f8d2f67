//! Volumes of the in-tree plugin, whose handle is a file's path. CNS serves them once registered.

use super::cns::Record;
use super::devices::DiskPath;
use super::disks::Storage;
use super::inventory::TO_DATASTORES;
use super::soap::Service;
use super::vcenter::VCenter;
use super::xml::{element, text, typed};
use crate::shared::{Repeat, converge};
use crate::{Error, ErrorKind, Result};

/// A label on the volumes that we registered.
pub const IN_TREE_PATH: &str = "unmoor.io/in-tree-path";

impl Storage {
    /// Registers the file if nobody has. `None` if it does not exist.
    pub(super) async fn registered(
        &self,
        handle: &str,
        path: &DiskPath<'_>,
    ) -> Result<Option<(&VCenter, Record)>> {
        if let Some(id) = self.cluster.migrated().await?.remove(handle) {
            return self.find_by_id(&id).await;
        }
        for vcenter in &self.fleet.0 {
            for (datacenter, root) in vcenter.datacenters().await? {
                let datastores = vcenter
                    .soap
                    .retrieve(std::slice::from_ref(root), TO_DATASTORES, "Datastore", &["name"])
                    .await?;
                if datastores.iter().any(|datastore| datastore.text("name") == path.datastore) {
                    let found =
                        converge(|| self.register(vcenter, datacenter, handle, path)).await?;
                    return Ok(found.map(|record| (vcenter, record)));
                }
            }
        }
        // Not "gone": the file may well exist where we cannot see.
        Err(Error::invalid(format!(
            "{handle}: `datacenters` holds no datastore named {:?}",
            path.datastore
        )))
    }

    async fn register(
        &self,
        vcenter: &VCenter,
        datacenter: &str,
        handle: &str,
        path: &DiskPath<'_>,
    ) -> Result<Option<Record>> {
        let mut url = vcenter.soap.server.url.clone();
        url.set_path(&format!("folder/{}.vmdk", path.stem.replace('%', "%25")));
        url.query_pairs_mut()
            .append_pair("dcPath", datacenter)
            .append_pair("dsName", path.datastore);
        // vCenter reads a plus as itself.
        url.set_query(url.query().map(|query| query.replace('+', "%20")).as_deref());
        let name = path.stem.rsplit('/').next().unwrap_or_default();
        let manager = vcenter.soap.manager("vStorageObjectManager").await?;
        let call =
            Service::Vim.call(&manager, "RegisterDisk", [text("path", url), text("name", name)]);
        let id = match vcenter.soap.send(&call, Repeat::Safe).await {
            Ok(reply) => reply.need("returnval/config/id/id")?.text.clone(),
            Err(error) if error.is(ErrorKind::AlreadyExists) => {
                error.message.rsplit(' ').next().unwrap_or_default().to_owned()
            }
            Err(error) if error.code == "FileNotFound" => return Ok(None),
            Err(error) => return Err(error),
        };
        if let Some(known) = vcenter.volume(&id).await? {
            return Ok(Some(known));
        }
        let backing =
            typed("backingObjectDetails", "CnsBlockBackingDetails", [text("backingDiskId", &id)]);
        let spec = [
            text("name", name),
            text("volumeType", "BLOCK"),
            self.metadata(vcenter, name, Some((IN_TREE_PATH, handle))),
            backing,
        ];
        match vcenter.cns("CnsCreateVolume", [element("createSpecs", spec)]).await {
            Err(error) if !error.is(ErrorKind::AlreadyExists) => return Err(error),
            _ => {}
        }
        let unlisted = || Error::unresolved(format!("CNS does not list {id} yet"));
        vcenter.volume(&id).await?.ok_or_else(unlisted).map(Some)
    }
}
