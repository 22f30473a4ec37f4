//! `mark`: checks a caller's marker, and gives it to the timeline.

use crate::model::{lock, ErrorKind, Nanos, Result, Trigger, SECOND};
use crate::platform::binder::Marker;
use crate::service::access::Access;
use crate::sys::{clock, procfs};
use crate::timeline::{Mark, Timeline};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// An app may mark every frame, which is too often to read the list of packages.
const ADMISSION: Nanos = 10 * SECOND;

pub struct Markers {
    access: Arc<Access>,
    timeline: Arc<Timeline>,
    /// The uids that have been let in, and when.
    admitted: Mutex<BTreeMap<u32, Nanos>>,
    refused: AtomicU64,
}

impl Markers {
    pub fn new(access: Arc<Access>, timeline: Arc<Timeline>) -> Self {
        Self { access, timeline, admitted: Mutex::default(), refused: AtomicU64::default() }
    }

    /// The call is one-way, so a refusal can only be logged. A burst gets a few lines.
    pub fn add(&self, uid: u32, marker: &Marker) {
        match self.timeline.is_kept().then(|| self.check(uid, marker)) {
            Some(Ok(mark)) => self.timeline.mark(&mark),
            Some(Err(error)) => {
                let count = self.refused.fetch_add(1, Relaxed) + 1;
                if count.is_power_of_two() {
                    log::warn!("refused mark for uid {uid}: {error}; {count} so far");
                }
            }
            None => {}
        }
    }

    fn check(&self, uid: u32, marker: &Marker) -> Result<Mark> {
        let now = clock::monotonic();
        self.admit(uid, now)?;
        let invalid = |message| ErrorKind::InvalidArgument.because(message);
        let [Ok(pid), Ok(tid)] = [marker.pid, marker.tid].map(u32::try_from) else {
            return Err(invalid("a pid or a tid is negative; give 0 for none"));
        };
        let (began, lasted) = match [marker.monotonicNanos, marker.durationNanos].map(u64::try_from)
        {
            [Ok(0), Ok(lasted)] if lasted <= now => (now - lasted, lasted),
            [Ok(began @ 1..), Ok(lasted)] if began + lasted <= now + SECOND => (began, lasted),
            _ => return Err(invalid("it is not in the past; give times on CLOCK_MONOTONIC")),
        };
        let name = Some(Trigger::tag_from(&marker.name)).filter(|name| !name.trim().is_empty());
        let name = name.ok_or(invalid("it has no name; give one"))?;
        let is_platforms = self.access.is_platform(uid);
        // A one-way call carries no pid, so the owner is what can be checked.
        if pid != 0 && !is_platforms && !procfs::uid(pid).is_ok_and(|owner| owner == uid) {
            return Err(ErrorKind::PermissionDenied.because("it may mark only its own processes"));
        }
        let is_thread = tid != 0 && (is_platforms || procfs::has_thread(pid, tid));
        let pid = (pid != 0).then_some(pid);
        let tid = is_thread.then_some(tid);
        Ok(Mark { name, began, lasted, pid, tid, uid, is_platforms })
    }

    fn admit(&self, uid: u32, now: Nanos) -> Result<()> {
        let mut admitted = lock(&self.admitted);
        admitted.retain(|_, since| now < *since + ADMISSION);
        if !admitted.contains_key(&uid) {
            drop(admitted);
            self.access.admit_for_itself(uid)?;
            lock(&self.admitted).insert(uid, now);
        }
        Ok(())
    }
}
