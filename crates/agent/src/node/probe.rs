//! Asks mounts whether they are alive, on threads that may never come back.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use unmoor_model::report::Health;

const DEADLINE: Duration = Duration::from_secs(1);
/// Bounds the threads that a node full of hung mounts can cost.
const MAX_OUTSTANDING: usize = 64;
const STACK_BYTES: usize = 64 * 1024;

/// At most one probe is outstanding for a path.
#[derive(Default)]
pub struct Prober {
    outstanding: HashMap<PathBuf, Receiver<Health>>,
}

impl Prober {
    /// Each path's health, or `None` where no thread could be spared.
    pub fn probe(&mut self, paths: &[PathBuf]) -> Vec<Option<Health>> {
        self.probe_with(paths, ask)
    }

    fn probe_with(&mut self, paths: &[PathBuf], ask: fn(&Path) -> Health) -> Vec<Option<Health>> {
        // A late answer may be about a mount that has been replaced since.
        self.outstanding.retain(|_, answer| answer.try_recv().is_err());
        let deadline = Instant::now() + DEADLINE;
        let mut waiting = Vec::new();
        for path in paths {
            let is_new = !self.outstanding.contains_key(path);
            if is_new && self.outstanding.len() < MAX_OUTSTANDING {
                let ((sender, answer), owned) = (channel(), path.clone());
                let thread =
                    std::thread::Builder::new().name("probe".into()).stack_size(STACK_BYTES);
                if thread.spawn(move || sender.send(ask(&owned))).is_ok() {
                    self.outstanding.insert(path.clone(), answer);
                }
            }
            waiting.push(is_new);
        }
        let collect = |(path, is_new): (&PathBuf, bool)| {
            let patience = deadline.saturating_duration_since(Instant::now());
            let patience = if is_new { patience } else { Duration::ZERO };
            match self.outstanding.get(path)?.recv_timeout(patience) {
                Err(RecvTimeoutError::Timeout) => Some(Health::Hung),
                answer => self.outstanding.remove(path).and(answer.ok()),
            }
        };
        paths.iter().zip(waiting).map(collect).collect()
    }
}

/// FUSE and NFS may answer `stat` from their cache, and a shut-down XFS still answers `statfs`.
fn ask(path: &Path) -> Health {
    match rustix::fs::lstat(path).and_then(|_| rustix::fs::statfs(path)) {
        Err(errno @ (Errno::NOTCONN | Errno::STALE | Errno::IO | Errno::HOSTDOWN)) => {
            Health::Dead { error: errno.to_string() }
        }
        _ => Health::Answers,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_probe_that_never_returns_holds_up_no_other_and_is_not_repeated() {
        static HUNG: AtomicUsize = AtomicUsize::new(0);
        fn ask(path: &Path) -> Health {
            if path.ends_with("hung") {
                HUNG.fetch_add(1, Ordering::SeqCst);
                loop {
                    std::thread::park();
                }
            }
            Health::Answers
        }
        let (mut prober, paths) = (Prober::default(), ["hung".into(), "well".into()]);
        let expected = [Some(Health::Hung), Some(Health::Answers)];
        for _ in 0..3 {
            assert!((0..30).any(|_| prober.probe_with(&paths, ask) == expected));
        }
        assert!(HUNG.load(Ordering::SeqCst) <= 1);
    }
}
