//! The one loan of counters that sessions share: when it began, what it freed, and how it ended.

use super::trial::{self, Census};
use super::{Lenders, Returned};
use crate::model::proto::manifest as proto;
use crate::model::{spelled, Nanos, Result, MILLISECOND, SECOND};
use crate::sys::clock;
use std::time::Duration;

/// How long a driver gets to let go of its counters.
const RELEASE_PATIENCE: Nanos = SECOND;

spelled! {
    pub enum LoanEnding {
        Finished = "finished",
        TimeLimit = "time_limit",
        Interrupted = "interrupted",
        Retry = "retry",
        Recovery = "recovery",
        Failure = "failure",
    }
}

pub struct Loans {
    pub lenders: Lenders,
    max_time: Nanos,
    /// The latest loan. It is out until it has an end.
    latest: Option<proto::Loan>,
    /// Why nodes of a loan that has ended are still owed.
    pub faults: Vec<String>,
}

#[derive(Default)]
pub struct LoanView {
    latest: Option<proto::Loan>,
    pub faults: Vec<String>,
}

impl LoanView {
    /// The loan that was out at any moment from `time` on.
    pub fn since(&self, time: Nanos) -> Option<proto::Loan> {
        self.latest.clone().filter(|loan| loan.to_monotonic_ns.is_none_or(|end| end >= time))
    }
}

impl Loans {
    /// Returns what an earlier daemon left owed.
    pub fn new(lenders: Lenders, max_time: Nanos) -> Self {
        let mut loans = Self { lenders, max_time, latest: None, faults: Vec::new() };
        loans.give_back(LoanEnding::Recovery);
        loans
    }

    pub fn out(&self) -> Option<&proto::Loan> {
        self.latest.as_ref().filter(|loan| !loan.has_to_monotonic_ns())
    }

    pub fn view(&self) -> LoanView {
        LoanView { latest: self.latest.clone(), faults: self.faults.clone() }
    }

    /// Borrows, unless the loan is out already, and says whether that freed any counter.
    pub fn take(&mut self) -> Result<bool> {
        if self.out().is_none() {
            let before = trial::census();
            let from = clock::monotonic();
            self.lenders.borrow().inspect_err(|_| self.give_back(LoanEnding::Failure))?;
            let after = wait_for_release(&before);
            let freed = |(cpu, stock): (&u32, &trial::Stock)| {
                Some(stock.free.saturating_sub(before.get(cpu)?.free))
            };
            let loan = proto::Loan {
                nodes: self.lenders.owed(),
                free_before: Some(trial::scarcest(&before).free as u32),
                freed: Some(after.iter().filter_map(freed).max().unwrap_or(0) as u32),
                from_monotonic_ns: Some(from),
                ..Default::default()
            };
            log::info!("borrowed {} counters a core from {}", loan.freed(), loan.nodes.join(", "));
            self.latest = Some(loan);
            self.faults = Vec::new();
        }
        Ok(self.out().is_some_and(|loan| loan.freed() > 0))
    }

    /// Harmless when nothing is owed.
    pub fn give_back(&mut self, ending: LoanEnding) {
        if self.lenders.owed().is_empty() {
            return;
        }
        let Returned { left_alone, faults } = self.lenders.give_back();
        for node in &left_alone {
            log::warn!("left {node} alone: someone else has changed it");
        }
        match faults.is_empty() {
            true => log::info!("returned the borrowed counters ({ending})"),
            false if faults != self.faults => log::error!("{}", faults.join("; ")),
            false => {}
        }
        self.faults = faults;
        if let Some(loan) = self.latest.as_mut().filter(|loan| !loan.has_to_monotonic_ns()) {
            loan.set_to_monotonic_ns(clock::monotonic());
            loan.set_ending(ending.to_string());
            loan.left_alone = left_alone;
            loan.faults = self.faults.clone();
        }
    }

    /// Ends a loan whose time is up, or tries again to end one. Returns when to call next.
    pub fn keep(&mut self) -> Option<Duration> {
        let due = self.out().map(|loan| loan.from_monotonic_ns() + self.max_time);
        match due.and_then(|due| due.checked_sub(clock::monotonic())) {
            Some(left) => return Some(Duration::from_nanos(left)),
            None => self.give_back(if due.is_some() {
                LoanEnding::TimeLimit
            } else {
                LoanEnding::Retry
            }),
        }
        (!self.faults.is_empty()).then_some(Duration::from_secs(1))
    }
}

/// Waits until every CPU has gained counters and the numbers have settled.
fn wait_for_release(before: &Census) -> Census {
    let deadline = clock::monotonic() + RELEASE_PATIENCE;
    let mut last = trial::census();
    loop {
        let has_all = |(cpu, stock): (&u32, &trial::Stock)| {
            stock.free == stock.total || before.get(cpu).is_none()
        };
        if last.iter().all(has_all) || clock::monotonic() >= deadline {
            return last;
        }
        std::thread::sleep(Duration::from_nanos(20 * MILLISECOND));
        let previous = std::mem::replace(&mut last, trial::census());
        if last == previous
            && last
                .iter()
                .all(|(cpu, stock)| before.get(cpu).is_none_or(|was| stock.free > was.free))
        {
            return last;
        }
    }
}

/// What a result says of a loan that was out while it ran.
pub fn notes(loan: &proto::Loan) -> Vec<String> {
    let mut notes = vec![format!(
        "Counters were on loan from {}, which freed {} a core. Memory-latency scaling was off \
         meanwhile, so memory timing differs from normal.",
        loan.nodes.join(", "),
        loan.freed()
    )];
    if LoanEnding::named(loan.ending()) == Some(LoanEnding::TimeLimit) {
        notes.push(
            "The loan reached its time limit and was returned early. Raise \
             counters.max_loan_seconds in the config."
                .into(),
        );
    }
    notes.extend(
        loan.left_alone.iter().map(|node| {
            format!("Someone else changed {node} during the loan, so it was left alone.")
        }),
    );
    notes.extend(loan.faults.iter().map(|fault| {
        format!("The loan is not fully returned, and the daemon keeps trying: {fault}.")
    }));
    notes
}
