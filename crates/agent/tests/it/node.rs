//! A kubelet's folder on tmpfs, with scripted witnesses and a clock that the test turns.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use unmoor_agent::{
    ApiPod, Attempt, Depth, Keeper, KubeletRoot, Mode, RuntimePod, Testimony, Witnesses,
};
use unmoor_api::node_report::{Answer, Request};
use unmoor_model::kubelet::{self, VOL_DATA};
use unmoor_model::mountinfo::MountEntry;
use unmoor_model::report::{Identity, Standing};
use unmoor_plan::repair::{Fault, Pace, Wait};

pub const DRIVER: &str = "disk.example.com";
pub const DATA: &str = "rows that must survive";

pub struct Script {
    pub now: Timestamp,
    pub testimony: Testimony,
    /// What a live read says, where the cache is behind.
    pub live: Option<Testimony>,
    pub has_persistent_volume: bool,
    pub attempts: Vec<Attempt>,
    /// What happens on the node right after the next step.
    pub meanwhile: Option<Box<dyn FnOnce()>>,
}

impl Witnesses for Script {
    fn now(&self) -> Timestamp {
        self.now
    }

    async fn testimony(&mut self, depth: Depth) -> Testimony {
        self.live.as_ref().filter(|_| depth == Depth::Proof).unwrap_or(&self.testimony).clone()
    }

    async fn persistent_volume(&mut self, _: &str, _: &str) -> Option<Identity> {
        let identity = Identity { driver: DRIVER.into(), handle: "vol-1".into(), ephemeral: false };
        self.has_persistent_volume.then_some(identity)
    }

    async fn record(&mut self, attempt: &Attempt) {
        self.attempts.push(attempt.clone());
        if let Some(happen) = self.meanwhile.take() {
            happen();
        }
    }
}

pub struct Node {
    pub keeper: Keeper<Script>,
    /// Outside the kubelet's folder.
    pub top: PathBuf,
    pub root: PathBuf,
    /// Where the volume `vol-1` is staged. It holds the file `data`.
    pub staging: PathBuf,
    _folder: tempfile::TempDir,
}

impl Node {
    pub fn new() -> Self {
        Self::rooted("var/lib/kubelet")
    }

    pub fn rooted(root: &str) -> Self {
        // SAFETY: only CLONE_FILES makes unshare unsafe, and descriptors stay shared here.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }
            .expect("these tests mount, and need root");
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        tmpfs(&top);
        let root = top.join(root);
        fs::create_dir_all(root.join("pods")).unwrap();
        let staging = kubelet::staging_path(&root, DRIVER, "vol-1");
        tmpfs(&staging);
        write_record(&staging);
        fs::write(staging.join("data"), DATA).unwrap();

        let drivers = Some(vec![DRIVER.to_owned()]);
        let script = Script {
            now: Timestamp::constant(1_800_000_000, 0),
            testimony: Testimony {
                api: Ok(BTreeMap::new()),
                runtime: Ok(BTreeMap::new()),
                drivers,
                node_is_ignored: false,
                ignored_namespaces: [].into(),
            },
            live: None,
            has_persistent_volume: true,
            attempts: Vec::new(),
            meanwhile: None,
        };
        let keeper = Keeper::new(script, KubeletRoot::open(&root, false).unwrap(), "node-a", None);
        Self { keeper, top, root, staging, _folder: folder }
    }

    pub fn script(&mut self) -> &mut Script {
        &mut self.keeper.witnesses
    }

    /// Gives a pod a folder for the volume, mounted `layers` times, and returns the mount point.
    pub fn publish(&mut self, uid: &str, standing: Standing, layers: usize) -> PathBuf {
        let target = kubelet::publish_path(&self.root, uid, "pv");
        fs::create_dir_all(&target).unwrap();
        write_record(&target);
        (0..layers).for_each(|_| mount::mount_bind(&self.staging, &target).unwrap());
        self.set(uid, standing, u32::from(standing == Standing::Live));
        target
    }

    pub fn set(&mut self, uid: &str, standing: Standing, running: u32) {
        let testimony = &mut self.script().testimony;
        let api = testimony.api.as_mut().unwrap();
        match standing {
            Standing::Gone => api.remove(uid),
            _ => api.insert(uid.into(), ApiPod { standing, name: uid.into(), ..ApiPod::default() }),
        };
        let runtime = testimony.runtime.as_mut().unwrap();
        runtime.insert(uid.into(), RuntimePod { running, ..RuntimePod::default() });
    }

    /// Runs the agent for `seconds` of its clock.
    pub async fn run(&mut self, mode: Mode, seconds: i64) {
        let step = (seconds / 12).max(5);
        self.keeper.round(mode).await.unwrap();
        for _ in 0..seconds / step {
            self.script().now += SignedDuration::from_secs(step);
            self.keeper.round(mode).await.unwrap();
        }
    }

    pub async fn ask(&mut self, uid: &str) -> Answer {
        let pods = vec![uid.to_owned()];
        let request =
            Request { pods, staged: Vec::new(), look_only: false, expires: Timestamp::MAX };
        self.keeper.answer(&request).await.unwrap()
    }

    /// The faults of the steps recorded so far, none of which may have failed.
    pub fn repaired(&self) -> Vec<Fault> {
        let attempts = &self.keeper.witnesses.attempts;
        assert!(attempts.iter().all(|attempt| attempt.error.is_none()), "{attempts:?}");
        attempts.iter().map(|attempt| attempt.fault).collect()
    }

    pub fn waits(&self) -> Vec<Wait> {
        self.keeper.repairs(Pace::Patient).into_iter().filter_map(|it| it.next.err()).collect()
    }

    pub fn assert_data_intact(&self) {
        assert_eq!(fs::read_to_string(self.staging.join("data")).unwrap(), DATA);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        mount::unmount(&self.top, UnmountFlags::DETACH).unwrap();
    }
}

pub fn tmpfs(path: &Path) {
    fs::create_dir_all(path).unwrap();
    mount::mount("test", path, "tmpfs", MountFlags::empty(), None).unwrap();
}

pub fn record_of(target: &Path) -> PathBuf {
    target.with_file_name(VOL_DATA)
}

fn write_record(target: &Path) {
    let record = serde_json::json!({"driverName": DRIVER, "volumeHandle": "vol-1"});
    fs::write(record_of(target), record.to_string()).unwrap();
}

/// How many lines of the mount table name `path`.
pub fn mounts_on(path: &Path) -> usize {
    let table = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    table
        .lines()
        .filter_map(MountEntry::parse)
        .filter(|it| Path::new(&*it.mount_point) == path)
        .count()
}

/// What a driver does to unpublish.
pub fn unmount(path: &Path) -> rustix::io::Result<()> {
    mount::unmount(path, UnmountFlags::empty())
}
