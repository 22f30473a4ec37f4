//! Reads the drivers' nodes, on a thread that can be left behind if one of them hangs.

use super::gauges::{Gauges, Slot};
use super::nodes::{self, FoundNodes};
use super::series::Poll;
use crate::model::{lock, printable_path, Nanos, MILLISECOND, SECOND};
use crate::sys::clock::{self, CpuAccount};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A poll waits this long for its readings. Those that come later go into the next.
const PATIENCE: Duration = Duration::from_millis(10);
/// A round that takes longer is left to its thread, and another takes over the other nodes.
const HUNG: Nanos = 500 * MILLISECOND;
const MAX_THREADS: usize = 4;
/// Drivers load late, and a refusal may be lifted.
const SEARCH_PAUSE: Nanos = 120 * SECOND;
const SLOW_NODE_POLLS: u64 = 5;
/// A node is left alone for this many times as long as it takes to read, up to `MAX_REST`.
const REST_FACTOR: u64 = 50;
const MAX_REST: Nanos = 10 * SECOND;

pub struct Sensors {
    sysfs: PathBuf,
    gauges: Arc<Gauges>,
    account: CpuAccount,
    /// They outlast the polling, so that one that hangs takes one thread and no more.
    nodes: Mutex<Vec<Arc<SensorNode>>>,
    /// Each reading thread holds a copy.
    threads: Arc<()>,
}

struct SensorNode {
    found: FoundNodes,
    slot: Slot,
    /// Held while the driver is being asked.
    access: Mutex<NodeAccess>,
    /// The value, and when it will be too old.
    latest: Mutex<(f32, Nanos)>,
}

#[derive(Default)]
struct NodeAccess {
    file: Option<File>,
    read_at: Nanos,
    took: Nanos,
    rest: Nanos,
}

impl Sensors {
    pub fn new(sysfs: &Path, gauges: Arc<Gauges>, account: CpuAccount) -> Arc<Self> {
        Arc::new(Self {
            sysfs: sysfs.into(),
            gauges,
            account,
            nodes: Mutex::default(),
            threads: Arc::default(),
        })
    }

    pub fn latest(&self, poll: &mut Poll) {
        for node in lock(&self.nodes).iter() {
            let (value, expiry) = *lock(&node.latest);
            poll.set(node.slot, if poll.time < expiry { value } else { f32::NAN });
        }
    }

    fn search(&self) {
        let found = nodes::find(&self.sysfs);
        let mut nodes = lock(&self.nodes);
        let node = |found: FoundNodes| {
            let is_it = |it: &&Arc<SensorNode>| {
                (&it.found.path, &it.found.name) == (&found.path, &found.name)
            };
            nodes.iter().find(is_it).cloned().or_else(|| {
                let slot = self.gauges.slot(found.group, &found.name)?;
                Some(Arc::new(SensorNode {
                    found,
                    slot,
                    access: Mutex::default(),
                    latest: Mutex::default(),
                }))
            })
        };
        *nodes = found.into_iter().filter_map(node).collect();
    }

    fn each(&self, mut visit: impl FnMut(&SensorNode, &mut NodeAccess)) {
        let nodes = lock(&self.nodes).clone();
        for node in nodes {
            if let Ok(mut access) = node.access.try_lock() {
                visit(&node, &mut access);
            }
        }
    }

    fn serve(&self, asked: Receiver<Round>, done: Sender<()>) {
        for Round { interval, must_search } in asked {
            if must_search {
                self.search();
            }
            self.each(|node, access| node.read(access, interval));
            self.account.charge();
            // Nobody waits for a thread that was left behind.
            let _ = done.send(());
        }
        self.each(|_, access| *access = NodeAccess::default());
    }
}

impl SensorNode {
    fn read(&self, access: &mut NodeAccess, interval: Nanos) {
        let pause = if self.found.is_slow { SLOW_NODE_POLLS * interval } else { interval };
        let began = clock::monotonic();
        if access.read_at > 0 && began + interval / 2 < access.read_at + access.rest.max(pause) {
            return;
        }
        let file = access.file.take().or_else(|| File::open(&self.found.path).ok());
        let number = file.as_ref().and_then(first_number);
        let ended = clock::monotonic();
        if ended - began > HUNG && access.took <= HUNG {
            let path = printable_path(&self.found.path);
            log::info!("reading {path} took {} ms", (ended - began) / MILLISECOND);
        }
        // Once may be this thread's own wait for a CPU.
        let rest = (REST_FACTOR * access.took.min(ended - began)).min(MAX_REST);
        *access = NodeAccess { file: number.and(file), read_at: ended, took: ended - began, rest };
        let value = number.map_or(f32::NAN, |number| (number as f64 / self.found.divisor) as f32);
        *lock(&self.latest) = (value, ended + rest.max(pause) + interval);
    }
}

/// kgsl follows its number with a percent sign.
pub(super) fn first_number(file: &File) -> Option<i64> {
    let mut bytes = [0; 32];
    let length = file.read_at(&mut bytes, 0).ok()?;
    std::str::from_utf8(&bytes[..length]).ok()?.split_ascii_whitespace().next()?.parse().ok()
}

struct Round {
    interval: Nanos,
    must_search: bool,
}

/// The polling thread's side. The reading thread ends when this is dropped.
pub struct SensorReader {
    sensors: Arc<Sensors>,
    thread: Option<(Sender<Round>, Receiver<()>)>,
    /// When the round that has not ended began.
    asked_at: Option<Nanos>,
    search_due: Nanos,
}

impl SensorReader {
    pub fn new(sensors: Arc<Sensors>) -> Self {
        Self { sensors, thread: None, asked_at: None, search_due: 0 }
    }

    pub fn read(&mut self, interval: Nanos) {
        let now = clock::monotonic();
        let is_done = self.thread.as_ref().is_some_and(|(_, done)| done.try_recv().is_ok());
        match self.asked_at.filter(|_| !is_done) {
            Some(asked_at) if now < asked_at + HUNG => return,
            Some(_) => (self.thread, self.asked_at) = (None, None),
            None => self.asked_at = None,
        }
        let must_search = now >= self.search_due;
        if !must_search && lock(&self.sensors.nodes).is_empty() {
            return;
        }
        self.thread = self.thread.take().or_else(|| self.spawn());
        if let Some((ask, done)) = &self.thread {
            self.search_due = if must_search { now + SEARCH_PAUSE } else { self.search_due };
            // The thread lives until this end is dropped.
            let _ = ask.send(Round { interval, must_search });
            self.asked_at = done.recv_timeout(PATIENCE).is_err().then_some(now);
        }
    }

    fn spawn(&self) -> Option<(Sender<Round>, Receiver<()>)> {
        let sensors = self.sensors.clone();
        let counted = self.sensors.threads.clone();
        if Arc::strong_count(&counted) > MAX_THREADS + 1 {
            return None;
        }
        let (ask, asked) = channel();
        let (finish, done) = channel();
        let serve = move || {
            sensors.serve(asked, finish);
            drop(counted);
        };
        crate::sys::thread::spawn("sensors", serve).ok().map(|_| (ask, done))
    }
}
