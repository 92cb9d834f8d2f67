//! Cloud Native Storage: vCenter's register of first-class disks.

use std::collections::HashMap;

use super::inventory::TO_DATASTORES;
use super::soap::{Service, localized};
use super::vcenter::{MACHINE, UUID, VCenter, uuid_of};
use super::xml::{Element, Ref, Xml, element, id, text};
use crate::shared::Repeat;
use crate::{Error, ErrorKind, MIB, Result};

/// The most that a snapshot query takes at once.
const PAGE: usize = 128;

/// A `CnsVolume`.
pub struct Record(pub Element);

impl Record {
    pub fn id(&self) -> &str {
        self.0.text_at("volumeId/id")
    }

    pub fn datastore_url(&self) -> &str {
        self.0.text_at("datastoreUrl")
    }

    pub fn bytes(&self) -> u64 {
        self.0.text_at("backingObjectDetails/capacityInMb").parse().map_or(0, |mib: u64| mib * MIB)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let mut labels =
            self.0.at("metadata")?.all("entityMetadata").flat_map(|entity| entity.all("labels"));
        labels.find(|label| label.text_at("key") == key).map(|label| label.text_at("value"))
    }

    pub fn problem(&self) -> Option<String> {
        if self.0.text_at("datastoreAccessibilityStatus") == "notAccessible" {
            return Some(format!("its datastore, {}, is not accessible", self.datastore_url()));
        }
        (self.0.text_at("healthStatus") == "red").then(|| "its health in vCenter is red".to_owned())
    }
}

/// For [`crate::shared::converge`]: a "not found" may mean that an earlier request did the work, but may as well
/// be about a host or a file. Only looking again tells.
pub fn look_again(error: Error) -> Error {
    if error.is(ErrorKind::NotFound) { error.with_kind(ErrorKind::Busy) } else { error }
}

pub fn manager() -> Ref {
    Ref::new("CnsVolumeManager", "cns-volume-manager")
}

/// Reads every page of a query. `ask` takes the cursor; `key` names a page's items.
pub async fn all_pages<F>(key: &str, ask: impl Fn(Xml) -> F) -> Result<Vec<Element>>
where
    F: Future<Output = Result<Element>>,
{
    let mut all = Vec::new();
    loop {
        let page = ask(element("cursor", [text("offset", all.len()), text("limit", PAGE)])).await?;
        let total = page.text_at("cursor/totalRecords").parse().unwrap_or(0);
        let before = all.len();
        all.extend(page.children.into_iter().filter(|child| child.name == key));
        if all.len() == before || all.len() >= total {
            return Ok(all);
        }
    }
}

/// The machines in one disk's association. Of its faults, only "not found" means that there are none.
fn places(association: &Element) -> Result<Vec<Ref>> {
    match association.at("fault").map(localized) {
        Some(error) if !error.is(ErrorKind::NotFound) => {
            Err(error.context("finding the machines that have the volume"))
        }
        _ => Ok(association
            .all("vmDiskAssociations")
            .map(|on| Ref::new(MACHINE, on.text_at("vmId")))
            .collect()),
    }
}

impl VCenter {
    /// Runs a task on one volume. The task succeeds even when the volume's part of it fails.
    pub async fn cns(
        &self,
        method: &'static str,
        arguments: impl IntoIterator<Item = Xml>,
    ) -> Result<Element> {
        let call = Service::Cns.call(&manager(), method, arguments);
        let batch = self.run(&call).await?;
        let result = batch.need("volumeResults")?;
        match result.at("fault") {
            Some(fault) => Err(localized(fault).context(call.method)),
            None => Ok(result.clone()),
        }
    }

    pub async fn volumes(&self, filter: Xml) -> Result<Vec<Record>> {
        let ask = |cursor| {
            let call = Service::Cns.call(
                &manager(),
                "CnsQueryVolume",
                [element("filter", [filter.clone(), cursor])],
            );
            async move { self.soap.send(&call, Repeat::Safe).await?.need("returnval").cloned() }
        };
        Ok(all_pages("volumes", ask).await?.into_iter().map(Record).collect())
    }

    pub async fn volume(&self, volume: &str) -> Result<Option<Record>> {
        Ok(self
            .volumes(id("volumeIds", volume))
            .await?
            .into_iter()
            .find(|found| found.id() == volume))
    }

    /// The BIOS UUIDs of the machines that have each volume; empty for a machine that is unreadable.
    pub async fn holders(
        &self,
        volumes: &[Record],
    ) -> Result<HashMap<String, Result<Vec<String>>>> {
        let datastores = self
            .soap
            .retrieve(&self.roots().await?, TO_DATASTORES, "Datastore", &["summary.url"])
            .await?;
        let spec = |volume: &Record| {
            let datastore =
                datastores.iter().find(|d| d.text("summary.url") == volume.datastore_url())?;
            Some(element(
                "ids",
                [id("id", volume.id()), datastore.reference.as_element("datastore")],
            ))
        };
        let specs: Vec<_> = volumes.iter().filter_map(spec).collect();
        let (manager, mut associations) =
            (self.soap.manager("vStorageObjectManager").await?, Vec::new());
        for some in specs.chunks(PAGE) {
            let call =
                Service::Vim.call(&manager, "RetrieveVStorageObjectAssociations", some.to_vec());
            associations.extend(self.soap.send(&call, Repeat::Safe).await?.children);
        }
        let mut all_places: Vec<_> = associations.iter().flat_map(places).flatten().collect();
        all_places.sort();
        all_places.dedup();
        let machines = self.soap.retrieve(&all_places, &[], MACHINE, &[UUID]).await?;
        let uuids: HashMap<_, _> = machines.iter().map(|vm| (&vm.reference, uuid_of(vm))).collect();
        let holders = |association| {
            places(association)
                .map(|all| all.iter().filter_map(|vm| uuids.get(vm).cloned()).collect())
        };
        Ok(associations.iter().map(|a| (a.text_at("id/id").to_owned(), holders(a))).collect())
    }

    pub async fn extend(&self, volume: &Record, bytes: u64) -> Result<()> {
        if volume.bytes() >= bytes {
            return Ok(());
        }
        let spec = element(
            "extendSpecs",
            [id("volumeId", volume.id()), text("capacityInMb", bytes / MIB)],
        );
        self.cns("CnsExtendVolume", [spec]).await.map(drop)
    }

    /// Refuses what vSphere does not allow on a disk with snapshots, in plainer words than its own.
    pub async fn require_no_snapshots(&self, volume: &str, to: &str) -> Result<()> {
        match self.snapshots(Some(volume)).await {
            Ok(found) if !found.is_empty() => Err(Error::precondition(format!(
                "vSphere cannot {to} volume {volume} while it has snapshots: delete all {} first",
                found.len()
            ))),
            // Before 7.0 Update 3 there are none.
            Err(error) if !(error.is(ErrorKind::Unsupported) || error.code == "InvalidRequest") => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_cannot_be_read_is_not_taken_for_detached() {
        let read = |inner: &str| {
            places(&Element::parse(&format!("<a>{inner}</a>")).unwrap()).map_err(|error| error.kind)
        };
        let on = "<vmDiskAssociations><vmId>vm-1</vmId></vmDiskAssociations>";
        assert_eq!(read(on), Ok(vec![Ref::new(MACHINE, "vm-1")]));
        assert_eq!(read(r#"<fault><fault type="NotFound"/></fault>"#), Ok(Vec::new()));
        assert_eq!(read(r#"<fault><fault type="NoPermission"/></fault>"#), Err(ErrorKind::Denied));
    }
}
