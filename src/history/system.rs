//! Keeps the system-wide ring buffers alive, on cycles while a counter is spare and else on the
//! timer. One thread owns them.

use super::background::{Background, Snapshot};
use crate::model::{lock, Nanos, Result, SECOND};
use crate::platform::screen::Screen;
use crate::pmu::{Claim, Counters, Event};
use crate::sampler::Plan;
use crate::session::Sessions;
use crate::sys::cpu::Upkeep;
use crate::sys::wait::{self, Address, Mailbox};
use crate::sys::{clock, thread};
use crate::timeline::Track;
use std::os::fd::AsFd;
use std::sync::mpsc::{channel, Sender};
use std::sync::{Arc, Mutex};

/// Looking for a spare counter takes a trial on every CPU.
const COUNTER_RETRY: Nanos = 60 * SECOND;
const POLL: Nanos = 10 * SECOND;
const MAX_LETTERS: usize = 16;

enum RingLetter {
    /// A request needs the counter.
    GiveWay,
    ScreenChanged,
    Copy(Sender<Vec<Snapshot>>),
}

#[derive(Clone)]
pub struct SystemRings {
    pub event: Event,
    pub bytes: u64,
}

pub struct SystemHistory {
    keeper: Address<RingLetter>,
    state: Arc<Mutex<Result<SystemRings>>>,
}

impl SystemHistory {
    /// It is sampling when this returns, or `state` says why not.
    pub fn start(plan: Plan, seconds: u64, sessions: &Sessions) -> Result<Self> {
        let (address, mailbox) = wait::mailbox(MAX_LETTERS)?;
        let rings = Background::open(&plan, Event::CPU_CLOCK, seconds);
        let state = Arc::new(Mutex::new(describe(&rings)));
        let mut keeper = RingKeeper {
            plan,
            seconds,
            rings,
            state: state.clone(),
            counters: sessions.counters.clone(),
            claim: None,
            counter_try_due: 0,
            address: address.clone(),
            screen: sessions.timeline.screen.clone(),
            _past: sessions.timeline.keep_past(seconds * SECOND),
        };
        let listener = address.clone();
        keeper.screen.listen(move || _ = listener.send(RingLetter::ScreenChanged));
        keeper.tend();
        thread::spawn("history", move || keeper.run(&mailbox))?;
        Ok(Self { keeper: address, state })
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        let (answer, answered) = channel();
        self.keeper.send(RingLetter::Copy(answer));
        answered.recv().unwrap_or_default()
    }

    pub fn state(&self) -> Result<SystemRings> {
        lock(&self.state).clone()
    }
}

fn describe(rings: &Result<Background>) -> Result<SystemRings> {
    let rings = rings.as_ref().map_err(Clone::clone)?;
    Ok(SystemRings { event: rings.event().clone(), bytes: rings.memory_bytes() })
}

struct RingKeeper {
    plan: Plan,
    seconds: u64,
    rings: Result<Background>,
    state: Arc<Mutex<Result<SystemRings>>>,
    counters: Arc<Counters>,
    claim: Option<Claim>,
    counter_try_due: Nanos,
    address: Address<RingLetter>,
    screen: Arc<Screen>,
    _past: Option<Arc<Track>>,
}

impl RingKeeper {
    fn run(&mut self, mailbox: &Mailbox<RingLetter>) {
        let mut upkeep = Upkeep::every(POLL);
        loop {
            upkeep.wait([mailbox.as_fd()]);
            for letter in mailbox.take() {
                match letter {
                    RingLetter::GiveWay => self.give_way(),
                    RingLetter::ScreenChanged => upkeep.next_turn_in(0),
                    RingLetter::Copy(answer) => {
                        let snapshots = self.rings.iter_mut().flat_map(Background::snapshots);
                        // The asker never leaves.
                        let _ = answer.send(snapshots.collect());
                    }
                }
            }
            if upkeep.take_turn() {
                self.tend();
            }
        }
    }

    fn give_way(&mut self) {
        self.counter_try_due = clock::monotonic() + COUNTER_RETRY;
        self.sample_with(Event::CPU_CLOCK);
        self.claim = None;
    }

    fn tend(&mut self) {
        if self.claim.is_none() && clock::monotonic() >= self.counter_try_due {
            self.counter_try_due = clock::monotonic() + COUNTER_RETRY;
            let address = self.address.clone();
            let give_way = move || _ = address.send(RingLetter::GiveWay);
            let claim = self.counters.hold_spare(&Event::CYCLES, Box::new(give_way));
            self.claim = claim.filter(|_| self.sample_with(Event::CYCLES));
        }
        match &mut self.rings {
            Ok(rings) => {
                // A timer wakes an idle CPU at its full rate, which is not worth it while nobody
                // can see a stall.
                rings.set_paused(rings.event().is_timer() && self.screen.is_off());
                rings.revive();
                self.publish();
            }
            Err(_) => _ = self.sample_with(Event::CPU_CLOCK),
        }
    }

    /// What has been kept stays, across the change.
    fn sample_with(&mut self, event: Event) -> bool {
        let is_done = match &mut self.rings {
            Ok(rings) => rings.switch_to(&self.plan, event).is_ok(),
            Err(_) => {
                self.rings = Background::open(&self.plan, event, self.seconds);
                self.rings.is_ok()
            }
        };
        self.publish();
        is_done
    }

    fn publish(&self) {
        *lock(&self.state) = describe(&self.rings);
    }
}
