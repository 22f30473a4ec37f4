//! Shares the hardware counters between sessions and history, and decides when to borrow more.

use super::events::Event;
use super::loans::{self, LoanEnding, LoanView, Loans};
use super::planner::{self, needing_counters};
use super::{trial, Lenders};
use crate::model::proto::manifest as proto;
use crate::model::{lock, spelled, ErrorKind, Nanos, Result};
use crate::sys::clock;
use crate::sys::thread::Turns;
use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Borrow {
    Never,
    /// When the events would not otherwise fit.
    Auto,
    Always,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Sampling,
    Counting,
}

spelled! {
    /// How events get their counters.
    enum Fit { Fits = "fits", Borrowed = "borrowed", Multiplexed = "multiplexed" }
}

pub struct Counters {
    /// Trying or borrowing counters is slow, and is done for one request at a time.
    planning: Turns<CounterBook>,
    /// As the last turn left it, for those who must not wait.
    loan: Mutex<LoanView>,
    /// Tells the thread that keeps the loan that it has ended.
    returned: Condvar,
}

struct CounterBook {
    users: BTreeMap<u64, User>,
    last_user: u64,
    /// None in an embedded service, which has no next start to return a loan at.
    loans: Option<Loans>,
    has_keeper: bool,
}

#[derive(Default)]
struct User {
    events: Vec<Event>,
    needs_loan: bool,
    /// Whether cycles were seen to fit beside a background user.
    leaves_room: bool,
    /// How to tell a background user to let go.
    give_way: Option<Box<dyn FnOnce() + Send>>,
}

/// A share of the counters, and of the loan. Dropping it gives both up.
pub struct Claim {
    counters: Arc<Counters>,
    user: u64,
    began: Nanos,
    plan: Fit,
    reason: String,
}

/// For `profiler events`.
pub struct Overview {
    pub census: trial::Census,
    pub in_use: Vec<Event>,
    pub lenders: Vec<String>,
    pub on_loan: Vec<String>,
}

impl Counters {
    pub fn new(lenders: Option<Lenders>, max_loan: Nanos) -> Result<Arc<Self>> {
        let loans = lenders.map(|lenders| Loans::new(lenders, max_loan));
        let is_owed = loans.as_ref().is_some_and(|loans| !loans.faults.is_empty());
        let state = CounterBook { users: BTreeMap::new(), last_user: 0, loans, has_keeper: false };
        let counters = Arc::new(Self {
            planning: Turns::new(state),
            loan: Mutex::default(),
            returned: Condvar::new(),
        });
        counters.publish(&counters.planning.take());
        if is_owed {
            counters.start_keeper(&mut counters.planning.take())?;
        }
        Ok(counters)
    }

    /// Fits the events, borrows, lets them take turns, or refuses. It may regroup them. For
    /// sampling, an empty list is the default: it stays empty for cycles, or becomes the timer.
    pub fn claim(
        self: &Arc<Self>,
        events: &mut Vec<Event>,
        purpose: Purpose,
        borrow: Borrow,
    ) -> Result<Claim> {
        let mut state = self.planning.take();
        let began = clock::monotonic();
        let had_loan = state.gainful_loan().is_some();
        let planned = self.plan(&mut state, events, purpose, borrow);
        let (plan, reason) = planned.inspect_err(|_| self.settle(&mut state))?;
        let events = if events.is_empty() { vec![Event::CYCLES] } else { events.clone() };
        let needs_loan = match borrow {
            Borrow::Never => false,
            Borrow::Auto if had_loan => state.leans_on_loan(&events),
            Borrow::Auto => state.gainful_loan().is_some(),
            Borrow::Always => true,
        };
        let plan = if needs_loan && plan == Fit::Fits { Fit::Borrowed } else { plan };
        let user = state.add(User { events, needs_loan, ..User::default() });
        self.settle(&mut state);
        Ok(Claim { counters: self.clone(), user, began, plan, reason })
    }

    fn plan(
        self: &Arc<Self>,
        state: &mut CounterBook,
        events: &mut Vec<Event>,
        purpose: Purpose,
        borrow: Borrow,
    ) -> Result<(Fit, String)> {
        if borrow == Borrow::Always {
            self.borrow(state)?;
        }
        if events.is_empty() {
            // A trial would delay the start. Alone, the open itself shows whether cycles run.
            let is_no_obstacle =
                |user: &User| user.leaves_room || needing_counters(&user.events).is_empty();
            if state.users.values().all(is_no_obstacle) || state.make_room(&[Event::CYCLES]) {
                return Ok((Fit::Fits, "the default event needs one counter at most".into()));
            }
            events.push(Event::CPU_CLOCK);
            return Ok((Fit::Fits, "no counter was free for cycles, so the timer was used".into()));
        }
        if needing_counters(&*events).is_empty() {
            return Ok((Fit::Fits, "the events need no hardware counter".into()));
        }
        let mut fits = state.make_room(events);
        let mut obstacle = "borrowing was not allowed".to_owned();
        if !fits && borrow != Borrow::Never {
            obstacle = match self.borrow(state) {
                Ok(true) => "the lenders have no more".into(),
                Ok(false) => "the lenders freed none, so another driver holds them".into(),
                Err(error) => error.message,
            };
            fits = state.make_room(events);
        }
        let reason = state.describe(events);
        if purpose == Purpose::Counting {
            *events = planner::group_ratios(events, &|group| fits || trial::run_together(group));
        }
        if fits {
            return Ok((Fit::Fits, reason));
        }
        let reason = format!("{reason}; {obstacle}");
        let starved = planner::starved(events, &trial::run_together);
        // A lone event that never runs can be shown as not counted, beside others that do.
        let is_hopeless =
            purpose == Purpose::Sampling || starved.len() == planner::groups(events).count();
        match starved.iter().find(|group| is_hopeless || group.len() > 1) {
            Some(group) => Err(ErrorKind::Busy.because(format!(
                "{} could never run: {reason}. Name fewer events in a group, borrow counters, or \
                 use cpu-clock",
                Event::names(*group)
            ))),
            None => Ok((Fit::Multiplexed, reason)),
        }
    }

    /// Says whether the loan freed any counter.
    fn borrow(self: &Arc<Self>, state: &mut CounterBook) -> Result<bool> {
        // First, since a loan that nothing would end must not begin.
        self.start_keeper(state)?;
        let loans = state.loans.as_mut().ok_or_else(|| {
            ErrorKind::Unsupported.because(
                "only a daemon borrows counters, since it can return them after a kill; start \
                 profilerd, and give --socket or --binder",
            )
        })?;
        loans.take()
    }

    /// The keeper lives only while something is owed.
    fn start_keeper(self: &Arc<Self>, state: &mut CounterBook) -> Result<()> {
        let counters = self.clone();
        let keep = move || {
            let mut state = counters.planning.take();
            while let Some(rest) = state.loans.as_mut().and_then(Loans::keep) {
                counters.publish(&state);
                state = counters
                    .returned
                    .wait_timeout(state, rest)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
            }
            counters.publish(&state);
            state.has_keeper = false;
        };
        if !state.has_keeper {
            crate::sys::thread::spawn("loan", keep)?;
        }
        state.has_keeper = true;
        Ok(())
    }

    /// Returns the loan once nobody needs it.
    fn settle(&self, state: &mut CounterBook) {
        if state.loans.as_ref().is_some_and(|loans| loans.out().is_none()) {
            state.users.values_mut().for_each(|user| user.needs_loan = false);
        }
        if let (Some(loans), false) =
            (&mut state.loans, state.users.values().any(|user| user.needs_loan))
        {
            loans.give_back(LoanEnding::Finished);
            self.returned.notify_all();
        }
        self.publish(state);
    }

    fn publish(&self, state: &CounterBook) {
        state.loans.iter().for_each(|loans| *lock(&self.loan) = loans.view());
    }

    /// A counter for background work, if one is free and no session uses any. `give_way` is called
    /// once, when a request needs it; it must neither block nor drop the claim.
    pub fn hold_spare(
        self: &Arc<Self>,
        event: &Event,
        give_way: Box<dyn FnOnce() + Send>,
    ) -> Option<Claim> {
        let mut state = self.planning.take();
        let events = vec![event.clone()];
        // A trial would take the counters from a running session for a moment.
        let is_quiet = state.wanted(&[]).is_empty() && state.gainful_loan().is_none();
        if !is_quiet || !trial::opens(event) || !trial::run_together(&[event]) {
            return None;
        }
        let leaves_room = trial::run_together(&[event, &Event::CYCLES]);
        let user =
            state.add(User { events, leaves_room, give_way: Some(give_way), needs_loan: false });
        Some(Claim {
            counters: self.clone(),
            user,
            began: clock::monotonic(),
            plan: Fit::Fits,
            reason: "a counter was spare".into(),
        })
    }

    pub fn overview(&self) -> Overview {
        let state = self.planning.take();
        let lenders = state.loans.as_ref().map(|loans| &loans.lenders);
        Overview {
            census: trial::census(),
            in_use: state.wanted(&[]).into_iter().cloned().collect(),
            lenders: lenders.map(Lenders::available).unwrap_or_default(),
            on_loan: lenders.map(Lenders::owed).unwrap_or_default(),
        }
    }

    /// For `status`.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.loan).faults.clone()
    }

    /// Returns the loan, even if a session has not ended in time, and allows no other.
    pub fn close(&self) {
        if let Some(mut loans) = self.planning.take().loans.take() {
            loans.give_back(LoanEnding::Interrupted);
            *lock(&self.loan) = loans.view();
        }
    }
}

impl CounterBook {
    fn add(&mut self, user: User) -> u64 {
        self.last_user += 1;
        self.users.insert(self.last_user, user);
        self.last_user
    }

    fn gainful_loan(&self) -> Option<&proto::Loan> {
        self.loans.as_ref().and_then(Loans::out).filter(|loan| loan.freed() > 0)
    }

    /// All that would need a counter, with these.
    fn wanted<'a>(&'a self, events: &'a [Event]) -> Vec<&'a Event> {
        needing_counters(self.users.values().flat_map(|user| &user.events).chain(events))
    }

    /// Whether these fit beside the other sessions', once background users have given way.
    fn make_room(&mut self, events: &[Event]) -> bool {
        if trial::run_together(&self.wanted(events)) {
            return true;
        }
        let mut gave_way = false;
        for user in self.users.values_mut() {
            if let Some(give_way) = user.give_way.take() {
                give_way();
                user.events = Vec::new();
                gave_way = true;
            }
        }
        gave_way && trial::run_together(&self.wanted(events))
    }

    /// Whether these might not fit once the loan is returned. One of the counters that were free
    /// before it may be good only for cycles.
    fn leans_on_loan(&self, events: &[Event]) -> bool {
        let loan = self.gainful_loan();
        let wanted = self.wanted(events);
        let needed =
            wanted.len() + usize::from(wanted.iter().all(|event| event.code != Event::CYCLES.code));
        !needing_counters(events).is_empty()
            && loan.is_some_and(|loan| needed > loan.free_before() as usize)
    }

    fn describe(&self, events: &[Event]) -> String {
        let trial::Stock { total, free } = trial::scarcest(&trial::census());
        let mut text = format!(
            "the events need {} of a core's counters, and {free} of {total} are free",
            needing_counters(events).len()
        );
        if let Some(loan) = self.gainful_loan() {
            text += &format!(", {} of them on loan", loan.freed());
        }
        match self.wanted(&[]).len() {
            0 => text,
            used => format!("{text}, of which other sessions use {used}"),
        }
    }
}

impl Claim {
    /// Says what the default turned out to be.
    pub fn use_only(&self, events: impl Iterator<Item = Event>) {
        self.counters.planning.take().users.entry(self.user).or_default().events = events.collect();
    }

    /// The plan, and any loan that has been out since the claim was made, whoever asked for it.
    pub fn account(&self) -> proto::Counters {
        let loan = lock(&self.counters.loan).since(self.began);
        proto::Counters {
            plan: Some(self.plan.to_string()),
            reason: Some(self.reason.clone()),
            loan: loan.into(),
            ..Default::default()
        }
    }

    /// Gives the claim up, and adds the plan and the loan's ending to the manifest.
    pub fn finish(self, manifest: &mut proto::Manifest) {
        self.release();
        let account = self.account();
        if self.plan == Fit::Multiplexed {
            manifest.notes.push(format!("The events took turns on the counters: {}.", self.reason));
        }
        manifest.notes.extend(account.loan.as_ref().map(loans::notes).unwrap_or_default());
        manifest.counters = Some(account).into();
    }

    fn release(&self) {
        let mut state = self.counters.planning.take();
        if state.users.remove(&self.user).is_some() {
            self.counters.settle(&mut state);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}
