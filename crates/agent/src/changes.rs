//! Wakes the agent when the mount table changes or a pod's folder comes or goes.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use tokio::sync::Notify;

use crate::node::MOUNTINFO;

/// Gathers a burst of changes into one wake-up.
const PAUSE: std::time::Duration = std::time::Duration::from_millis(200);

pub fn watch(root: &str, changed: Arc<Notify>) -> io::Result<()> {
    let mountinfo = File::open(MOUNTINFO)?;
    // Nodes do run out of inotify instances. The periodic look then finds the folders.
    let folders = watch_folder(&format!("{root}/pods"))
        .inspect_err(|error| tracing::warn!(%error, "cannot watch the pods' folders"))
        .ok();
    std::thread::Builder::new().name("changes".into()).spawn(move || {
        loop {
            let mut watched = vec![PollFd::new(&mountinfo, PollFlags::PRI)];
            watched.extend(folders.iter().map(|folders| PollFd::new(folders, PollFlags::IN)));
            if let Err(error) = poll(&mut watched, None)
                && error != Errno::INTR
            {
                return tracing::warn!(%error, "cannot watch the mount table");
            }
            while folders.as_ref().is_some_and(|it| rustix::io::read(it, &mut [0; 4096]).is_ok()) {}
            changed.notify_one();
            std::thread::sleep(PAUSE);
        }
    })?;
    Ok(())
}

fn watch_folder(path: &str) -> io::Result<OwnedFd> {
    let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    inotify::add_watch(&watcher, path, WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE)?;
    Ok(watcher)
}
