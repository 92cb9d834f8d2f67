//! A watched collection, reduced to what the agent uses of each object.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use unmoor_cluster::{Change, Watch};

/// `None` until the first list is complete.
pub type Mirror<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// Follows `changes` in the background, and wakes `changed` only when a reduced object differs.
pub fn follow<T: PartialEq + Send + Sync + 'static>(
    mut changes: Watch,
    reduce: fn(&str) -> serde_json::Result<(String, T)>,
    changed: Arc<Notify>,
) -> Mirror<T> {
    let (current, mirror) = watch::channel(None::<BTreeMap<String, T>>);
    tokio::spawn(async move {
        let mut listing = None;
        loop {
            let (json, exists) = match changes.next().await {
                Change::Applied(json) => (json, true),
                Change::Deleted(json) => (json, false),
                Change::Listing => {
                    listing = Some(BTreeMap::new());
                    continue;
                }
                Change::Listed => {
                    current.send_replace(listing.take());
                    changed.notify_one();
                    continue;
                }
                Change::Failed(error) => {
                    tracing::warn!(%error, "a watch failed and will resume");
                    continue;
                }
            };
            match (reduce(&json), &mut listing) {
                (Err(error), _) => tracing::warn!(%error, "cannot read a watched object"),
                (Ok((key, value)), Some(listing)) => drop(listing.insert(key, value)),
                (Ok((key, value)), None) => {
                    let value = exists.then_some(value);
                    if current.send_if_modified(|objects| store(objects.as_mut(), key, value)) {
                        changed.notify_one();
                    }
                }
            }
        }
    });
    mirror
}

fn store<T: PartialEq>(
    objects: Option<&mut BTreeMap<String, T>>,
    key: String,
    new: Option<T>,
) -> bool {
    let Some(objects) = objects.filter(|it| it.get(&key) != new.as_ref()) else { return false };
    match new {
        Some(value) => objects.insert(key, value),
        None => objects.remove(&key),
    };
    true
}
