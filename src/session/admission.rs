//! How much may sample or count at once. All such work takes a place here first, and gives it up
//! when the daemon is past its budget.

use super::budget::{BudgetReport, Governor, OwnUsage, Shedding, Strain};
use super::Requester;
use crate::config::{DaemonBudget, Limit};
use crate::model::{lock, ErrorKind, Nanos, Result, MB, SECOND};
use crate::sys::clock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

const MAX_SECONDS_AFTER: u64 = 8;
/// The smallest session's memory limit.
const MIN_ROOM_BYTES: u64 = 4 * MB;
/// Also the time that shed work has to end in.
const CHECK: Nanos = SECOND;

/// In the order in which they are shed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Following a stall into other threads. It takes no place, and only asks whether it may.
    Alert,
    /// A process that nothing watches, sampled after a trigger.
    SecondsAfter,
    /// The list of watches bounds their number.
    Watch,
    Session,
    /// Shares its places with `Session`, and may go up to their ceiling.
    UrgentSession,
}

pub struct Admission {
    sessions: Limit,
    taken: Mutex<Taken>,
    freed: Condvar,
    check_due: AtomicU64,
}

struct Taken {
    /// Oldest first.
    holders: Vec<Holder>,
    governor: Governor,
    is_closed: bool,
}

struct Holder {
    class: Class,
    is_guest: bool,
    is_shed: Arc<AtomicBool>,
}

/// Dropping it frees the place.
pub struct Place {
    admission: Arc<Admission>,
    is_shed: Arc<AtomicBool>,
    /// What was left of the daemon's memory when it was admitted.
    pub room_bytes: u64,
}

impl Taken {
    /// Of all who share places with the class, and of the guests among them.
    fn counts(&self, class: Class) -> (u64, u64) {
        let shares = |it: &&Holder| it.class.min(Class::Session) == class.min(Class::Session);
        let holders = self.holders.iter().filter(shares);
        (holders.clone().count() as u64, holders.filter(|it| it.is_guest).count() as u64)
    }

    /// One step: alerts and the seconds after, then all watches, then one session at a time, guests'
    /// and the newest first.
    fn shed(&mut self, strain: Strain, now: Nanos) -> Option<Shedding> {
        let mut live: Vec<_> = self.holders.iter().filter(|it| !it.is_shed.load(Relaxed)).collect();
        live.reverse();
        live.sort_by_key(|holder| (holder.class, !holder.is_guest));
        let has_begun = self.governor.shedding(now).is_some_and(|it| it.class > Class::Alert);
        let class = match live.first() {
            Some(first) if has_begun => first.class,
            _ => Class::SecondsAfter,
        };
        let most = if class >= Class::Session { 1 } else { usize::MAX };
        let victims = live.iter().filter(|holder| holder.class == class).take(most);
        victims.for_each(|holder| holder.is_shed.store(true, Relaxed));
        self.governor.shed(class, strain, now)
    }
}

impl Admission {
    pub fn new(sessions: Limit, budget: DaemonBudget) -> Arc<Self> {
        let governor = Governor::new(budget, OwnUsage::now());
        let taken = Mutex::new(Taken { holders: Vec::new(), governor, is_closed: false });
        Arc::new(Self { sessions, taken, freed: Condvar::new(), check_due: AtomicU64::new(0) })
    }

    /// On a user build, all but the system are guests: they are never urgent, and together they get
    /// half of the places and leave a quarter of the memory.
    pub fn admit(self: &Arc<Self>, class: Class, requester: Requester) -> Result<Place> {
        let is_guest = requester.restricted;
        let class = if is_guest { class.min(Class::Session) } else { class };
        let usage = OwnUsage::now();
        let mut taken = lock(&self.taken);
        let budget_bytes = taken.governor.budget.memory_bytes;
        let kept_bytes = usage.memory_bytes + if is_guest { budget_bytes / 4 } else { 0 };
        let room_bytes = budget_bytes.saturating_sub(kept_bytes);
        // Someone is waiting for a session, so it gets its chance.
        let keeps_out = |it: &Shedding| class <= it.class && class < Class::Session;
        let refusal = if taken.is_closed {
            Some("the daemon is shutting down; try again when it is back".into())
        } else if let Some(shedding) = taken.governor.shedding(usage.at).filter(keeps_out) {
            Some(shedding.to_string())
        } else if room_bytes < MIN_ROOM_BYTES {
            Some(no_room(budget_bytes))
        } else {
            self.lack_of_places(&taken, class, is_guest)
        };
        refusal.map_or(Ok(()), |refusal| Err(ErrorKind::Busy.because(refusal)))?;
        let is_shed = Arc::<AtomicBool>::default();
        taken.holders.push(Holder { class, is_guest, is_shed: is_shed.clone() });
        Ok(Place { admission: self.clone(), is_shed, room_bytes })
    }

    fn lack_of_places(&self, taken: &Taken, class: Class, is_guest: bool) -> Option<String> {
        let (all, guests) = taken.counts(class);
        let usual = match class {
            Class::Alert | Class::Watch => return None,
            Class::SecondsAfter => MAX_SECONDS_AFTER,
            Class::Session => self.sessions.default,
            Class::UrgentSession => self.sessions.ceiling,
        };
        let (count, limit) = match is_guest {
            true if all < usual => (guests, (usual / 2).max(1)),
            true => (all, usual),
            false => (all, usual.max(guests + 1)),
        };
        (count >= limit).then(|| match class {
            Class::SecondsAfter => {
                format!("{limit} processes are being sampled after other triggers; watch this one")
            }
            _ => format!(
                "the limit of {limit} sessions at once is reached; wait, stop one, or raise \
                 limits.sessions in the config"
            ),
        })
    }

    /// Whatever costs calls this as it goes, so that a daemon with nothing to do need not wake.
    pub fn keep_to_budget(&self, now: Nanos) {
        let take_turn = |due| (now >= due).then_some(now + CHECK);
        if self.check_due.fetch_update(Relaxed, Relaxed, take_turn).is_ok() {
            self.judge(OwnUsage::now());
        }
    }

    fn judge(&self, usage: OwnUsage) {
        let mut taken = lock(&self.taken);
        let shed = taken.governor.strain(usage).and_then(|strain| taken.shed(strain, usage.at));
        drop(taken);
        shed.iter().for_each(|shedding| log::warn!("shedding work: {shedding}"));
    }

    pub fn note_short_memory(&self) {
        let now = clock::monotonic();
        let shed = lock(&self.taken).governor.shed(Class::Alert, Strain::DeviceMemory, now);
        shed.iter().for_each(|shedding| log::warn!("shedding work: {shedding}"));
    }

    pub fn shedding(&self, now: Nanos) -> Option<Shedding> {
        lock(&self.taken).governor.shedding(now)
    }

    pub fn set_budget(&self, budget: DaemonBudget) {
        let usage = OwnUsage::now();
        lock(&self.taken).governor.set_budget(budget, usage);
    }

    pub fn report(&self) -> BudgetReport {
        let usage = OwnUsage::now();
        lock(&self.taken).governor.report(usage)
    }

    /// Lets nothing more in.
    pub fn close(&self) {
        lock(&self.taken).is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.taken).is_closed
    }

    pub fn wait_for_sessions(&self, patience: Duration) {
        let has_sessions = |taken: &mut Taken| taken.counts(Class::Session).0 > 0;
        drop(self.freed.wait_timeout_while(lock(&self.taken), patience, has_sessions));
    }
}

fn no_room(budget_bytes: u64) -> String {
    format!(
        "too little is left of the daemon's {} MB; wait, stop a session or a watch, or raise \
         budget.memory_mb in the config",
        budget_bytes / MB
    )
}

impl Place {
    /// Whether its work is to end now.
    pub fn is_shed(&self, now: Nanos) -> bool {
        self.admission.keep_to_budget(now);
        self.is_shed.load(Relaxed)
    }

    /// For work whose size is fixed.
    pub fn require(&self, bytes: u64) -> Result<()> {
        let budget_bytes = lock(&self.admission.taken).governor.budget.memory_bytes;
        let refusal = || ErrorKind::Busy.because(no_room(budget_bytes));
        (bytes <= self.room_bytes).then_some(()).ok_or_else(refusal)
    }

    /// Why it has been shed.
    pub fn eviction(&self) -> crate::model::Error {
        let shedding = self.admission.shedding(clock::monotonic());
        let unknown = || "the daemon was past its budget".into();
        ErrorKind::Busy.because(shedding.map_or_else(unknown, |shedding| shedding.to_string()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let is_another = |holder: &Holder| !Arc::ptr_eq(&holder.is_shed, &self.is_shed);
        lock(&self.admission.taken).holders.retain(is_another);
        self.admission.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYSTEM: Requester =
        Requester { uid: 1000, open_to_shell: false, hide_kernel: true, restricted: false };
    const SHELL: Requester = Requester { uid: 2000, restricted: true, ..SYSTEM };
    const AMPLE: DaemonBudget = DaemonBudget { memory_bytes: 1 << 40, cpu_percent: 100 };

    fn take_all(admission: &Arc<Admission>, class: Class, requester: Requester) -> Vec<Place> {
        (0..20).map_while(|_| admission.admit(class, requester).ok()).collect()
    }

    #[test]
    fn each_class_has_its_own_places_and_none_outlasts_closing() {
        let admission = Admission::new(Limit::new(1, 2), AMPLE);
        let classes = [Class::Session, Class::UrgentSession, Class::SecondsAfter];
        let held = classes.map(|class| take_all(&admission, class, SYSTEM));
        assert_eq!(held.each_ref().map(Vec::len), [1, 1, MAX_SECONDS_AFTER as usize]);
        drop(held);
        assert!(admission.admit(Class::Session, SYSTEM).is_ok());
        admission.close();
        assert!(admission.admit(Class::Watch, SYSTEM).is_err());
    }

    #[test]
    fn guests_leave_the_system_places_however_urgent_they_are() {
        for (limit, places) in [(Limit::new(4, 6), [2, 2]), (Limit::new(1, 1), [1, 1])] {
            let admission = Admission::new(limit, AMPLE);
            let guests = take_all(&admission, Class::UrgentSession, SHELL);
            let system = take_all(&admission, Class::Session, SYSTEM);
            assert_eq!([guests.len(), system.len()], places);
        }
    }

    #[test]
    fn work_is_shed_in_its_order_and_what_nobody_asked_for_stays_out() {
        let admission = Admission::new(Limit::new(9, 9), AMPLE);
        let places = [
            (Class::UrgentSession, SYSTEM),
            (Class::Session, SHELL),
            (Class::Session, SYSTEM),
            (Class::Session, SYSTEM),
            (Class::Watch, SYSTEM),
            (Class::Watch, SHELL),
            (Class::SecondsAfter, SYSTEM),
        ]
        .map(|(class, requester)| admission.admit(class, requester).unwrap());
        let step = |_| {
            admission.judge(OwnUsage { memory_bytes: u64::MAX, ..OwnUsage::now() });
            places.iter().map(|it| if it.is_shed.load(Relaxed) { 'x' } else { '-' }).collect()
        };
        let steps: Vec<String> = (0..6).map(step).collect();
        assert_eq!(steps, ["------x", "----xxx", "-x--xxx", "-x-xxxx", "-xxxxxx", "xxxxxxx"]);
        let refusal = admission.admit(Class::Watch, SYSTEM).err().unwrap();
        assert!(refusal.message.contains("budget.memory_mb"), "{refusal}");
        assert!(admission.admit(Class::Session, SYSTEM).is_ok());
    }
}
