//! Learns where a thread usually sleeps. Between two pieces of work a looper goes back there, so the
//! time away from it is the length of one piece.

use crate::model::{IntHasher, IntMap, Nanos, SleepState, Span, Stack, MILLISECOND, SECOND};
use std::hash::{Hash, Hasher};

const MAX_SITES: usize = 64;
const MIN_USUAL_SLEEPS: u32 = 8;
/// One long wait must not outweigh a loop's many short sleeps.
const MAX_WEIGHT_OF_SLEEP: Nanos = 16 * MILLISECOND;
/// At this, all weights are halved, so that a new habit can overtake an old one.
const MAX_WEIGHT: Nanos = 20 * SECOND;
/// Away for this long, a thread has moved on to another loop.
const MAX_STALL: Nanos = 10 * SECOND;
/// A shorter sleep with no call stack is unlikely to be the usual one.
const MIN_UNKNOWN_SLEEP: Nanos = 2 * MILLISECOND;

/// A place to sleep: the callers in a call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(u64);

impl SiteId {
    pub fn of(stack: &Stack) -> Self {
        let mut hasher = IntHasher::default();
        // A C library may make the same call from another instruction once there are two threads.
        let callers = stack.user.iter().skip(usize::from(stack.user.len() > 1));
        callers.for_each(|address| address.hash(&mut hasher));
        Self(hasher.finish())
    }
}

#[derive(Default)]
struct Site {
    sleeps: u32,
    weight: Nanos,
    last_woke: Nanos,
    /// Whether its functions say that it waits for work. None until they have been asked for.
    is_idle: Option<bool>,
}

#[derive(Clone, Copy)]
struct Nap {
    since: Nanos,
    state: SleepState,
    site: Option<SiteId>,
}

#[derive(Default)]
pub struct Habits {
    sites: IntMap<SiteId, Site>,
    nap: Option<Nap>,
    /// Before this, it may have gone back unseen.
    known_since: Nanos,
}

impl Habits {
    /// Returns the time away that this ends, if it is the usual sleep.
    pub fn fall_asleep(
        &mut self,
        now: Nanos,
        state: SleepState,
        site: Option<SiteId>,
    ) -> Option<Span> {
        // Waiting for the disk is never a habit.
        let site = site.filter(|_| state == SleepState::Interruptible);
        self.nap = None;
        let away = self.away_since().filter(|_| site.is_some_and(|site| self.is_usual(site)));
        self.nap = Some(Nap { since: now, state, site });
        away.map(|from| Span { from, to: now })
    }

    pub fn wake(&mut self, now: Nanos) {
        let away_since = self.away_since().filter(|&since| now < since + MAX_STALL);
        let Some(nap) = self.nap.take().filter(|nap| nap.state == SleepState::Interruptible) else {
            return;
        };
        let length = now.saturating_sub(nap.since);
        let Some(id) = nap.site else {
            if length >= MIN_UNKNOWN_SLEEP {
                self.known_since = now;
            }
            return;
        };
        let site = self.site(id);
        // A stall that sleeps in a loop counts once.
        if away_since.is_none_or(|since| site.last_woke < since) {
            site.sleeps = site.sleeps.saturating_add(1);
            site.weight += length.min(MAX_WEIGHT_OF_SLEEP);
        }
        site.last_woke = now;
        if site.weight > MAX_WEIGHT {
            self.sites.values_mut().for_each(|site| site.weight /= 2);
        }
    }

    /// After a time in which the thread was not seen.
    pub fn lose_track(&mut self, until: Nanos) {
        self.known_since = until;
        self.nap = None;
    }

    fn site(&mut self, id: SiteId) -> &mut Site {
        if self.sites.len() >= MAX_SITES && !self.sites.contains_key(&id) {
            let worth = |site: &Site| (site.is_idle == Some(true), site.weight);
            let least = self.sites.iter().min_by_key(|(_, site)| worth(site)).map(|(&id, _)| id);
            self.sites.retain(|&id, _| Some(id) != least);
        }
        self.sites.entry(id).or_default()
    }

    fn usual_sites(&self) -> impl Iterator<Item = (&SiteId, &Site)> {
        let has_idle = self.sites.values().any(|site| site.is_idle == Some(true));
        let most = self.sites.values().map(|site| site.weight).max().unwrap_or(0);
        self.sites.iter().filter(move |(_, site)| match has_idle {
            true => site.is_idle == Some(true),
            false => site.sleeps >= MIN_USUAL_SLEEPS && 2 * site.weight >= most,
        })
    }

    pub fn is_usual(&self, site: SiteId) -> bool {
        self.usual_sites().any(|(&usual, _)| usual == site)
    }

    pub fn has_usual_sleep(&self) -> bool {
        self.usual_sites().next().is_some()
    }

    /// When it left its usual sleep. None while it is there, or may be.
    pub fn away_since(&self) -> Option<Nanos> {
        let may_be_usual = |nap: Nap| {
            nap.state == SleepState::Interruptible && nap.site.is_none_or(|it| self.is_usual(it))
        };
        if self.nap.is_some_and(may_be_usual) {
            return None;
        }
        let left = self.usual_sites().map(|(_, site)| site.last_woke).max()?;
        (left > self.known_since).then_some(left)
    }

    /// Whether it is in a sleep that may be any.
    pub fn is_in_unknown_sleep(&self) -> bool {
        self.nap.is_some_and(|nap| nap.state == SleepState::Interruptible && nap.site.is_none())
    }

    pub fn asleep_since(&self) -> Option<Nanos> {
        self.nap.map(|nap| nap.since)
    }

    /// The site that it sleeps at, once, if its functions are worth looking up.
    pub fn site_to_name(&mut self, now: Nanos) -> Option<SiteId> {
        let nap = self.nap?;
        let id = nap.site?;
        let is_long = now >= nap.since + MAX_WEIGHT_OF_SLEEP;
        let is_worth_it = is_long || !self.has_usual_sleep() || self.is_usual(id);
        let site = self.site(id);
        (is_worth_it && site.is_idle.is_none()).then(|| {
            site.is_idle = Some(false);
            id
        })
    }

    pub fn set_idle(&mut self, site: SiteId) {
        self.site(site).is_idle = Some(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOP: Option<SiteId> = Some(SiteId(1));
    const LOCK: Option<SiteId> = Some(SiteId(2));

    #[derive(Default)]
    struct Thread {
        habits: Habits,
        now: Nanos,
    }

    impl Thread {
        /// Works for 2 ms first. Returns the milliseconds away that the sleep ended.
        fn sleep(&mut self, site: Option<SiteId>, millis: u64) -> Option<u64> {
            self.now += 2 * MILLISECOND;
            let away = self.habits.fall_asleep(self.now, SleepState::Interruptible, site);
            self.now += millis * MILLISECOND;
            self.habits.wake(self.now);
            away.map(|away| away.length() / MILLISECOND)
        }

        fn after_frames(frames: u32) -> Self {
            let mut thread = Self::default();
            (0..frames).for_each(|_| _ = thread.sleep(LOOP, 14));
            thread
        }
    }

    #[test]
    fn the_same_stall_never_becomes_a_habit() {
        let mut thread = Thread::after_frames(20);
        for _ in 0..200 {
            assert_eq!(thread.sleep(LOCK, 400), None);
            assert_eq!(thread.sleep(LOOP, 14), Some(404));
            (0..5).for_each(|_| assert_eq!(thread.sleep(LOOP, 14), Some(2)));
        }
    }

    #[test]
    fn a_stall_that_polls_is_one_stall_but_a_new_loop_is_learnt() {
        let mut thread = Thread::after_frames(20);
        (0..100).for_each(|_| assert_eq!(thread.sleep(LOCK, 8), None));
        assert_eq!(thread.sleep(LOOP, 14), Some(1002));
        (0..1100).for_each(|_| _ = thread.sleep(LOCK, 8));
        assert_eq!(thread.sleep(LOCK, 8), Some(2));
    }

    #[test]
    fn an_idle_thread_and_one_that_was_not_seen_are_never_away() {
        let mut thread = Thread::after_frames(20);
        assert_eq!(thread.sleep(LOOP, 60_000), Some(2));
        assert_eq!(thread.sleep(None, 500), None);
        assert_eq!(thread.sleep(LOOP, 14), None);
        thread.habits.lose_track(thread.now + SECOND);
        thread.now += SECOND;
        assert_eq!(thread.sleep(LOOP, 14), None);
        assert_eq!(thread.sleep(LOOP, 14), Some(2));
    }

    #[test]
    fn a_wait_for_work_is_usual_from_the_first_time() {
        let mut thread = Thread::default();
        thread.habits.set_idle(SiteId(1));
        thread.sleep(LOOP, 5000);
        (0..50).for_each(|_| _ = thread.sleep(LOCK, 8));
        assert_eq!(thread.sleep(LOOP, 1), Some(502));
    }
}
