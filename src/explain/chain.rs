//! Follows a wait to the thread that ended it, and that thread's waits in turn.

use super::compare::{Comparison, Times};
use super::evidence::{Evidence, Step};
use super::frames::{is_sending, own_function};
use super::parts::{self, Part};
use super::{Blindness, Cause, Chain, Link};
use crate::model::{Nanos, SleepState, Waker, WakerKind, MILLISECOND};
use std::collections::BTreeMap;

const MAX_LINKS: usize = 12;
/// A branch that explains less of the stall than this is not followed, which also bounds the search.
const MIN_BRANCH_SHARE: f64 = 0.03;
/// What a waker did is told only if this much of it was seen, and either a fifth of the wait or
/// half a second.
const MIN_SEEN: Nanos = 8 * MILLISECOND;
const AMPLY_SEEN: Nanos = 500 * MILLISECOND;

pub struct ChainFollower<'a> {
    evidence: &'a Evidence,
    min_branch: f64,
}

/// The sleeps of a wait that one waker ended.
#[derive(Default)]
struct Branch<'a> {
    times: Times,
    longest: Option<&'a Step>,
}

impl<'a> ChainFollower<'a> {
    pub fn new(evidence: &'a Evidence, stall_length: Nanos) -> Self {
        Self { evidence, min_branch: MIN_BRANCH_SHARE * stall_length as f64 }
    }

    /// The chains that start with this part of a thread's time, which lies within `times`. The
    /// threads that led here are `waiting`.
    pub fn chains(&self, part: &Part, times: &Times, waiting: &[u32]) -> Vec<Chain> {
        let waiting = [waiting, &[part.link.tid]].concat();
        let mut branches = BTreeMap::<Waker, Branch>::new();
        for &step in part.sleeps.iter().filter(|step| self.is_to_follow(step, &waiting)) {
            let branch = branches.entry(step.sleep.waker).or_default();
            branch.times.0.extend(times.cut(step.span()));
            branch.longest = branch.longest.filter(|it| it.length >= step.length).or(Some(step));
        }
        branches.retain(|_, branch| branch.times.length() as f64 >= self.min_branch);

        let weight_of_time = part.finding.excess / part.link.time.max(1) as f64;
        let mut chains = Vec::new();
        let mut unfollowed = part.link.time;
        for (waker, branch) in branches {
            let waited = branch.times.length();
            unfollowed = unfollowed.saturating_sub(waited);
            let link = Link { time: waited, is_unended: false, ..part.link.clone() };
            for mut chain in self.chains_of_waker(waker, &branch, &waiting) {
                chain.links.insert(0, link.clone());
                chain.weight *= weight_of_time;
                chains.push(chain);
            }
        }
        if unfollowed > 0 {
            let links = vec![Link { time: unfollowed, ..part.link.clone() }];
            chains.push(Chain {
                links,
                time: unfollowed,
                weight: weight_of_time * unfollowed as f64,
            });
        }
        chains
    }

    /// A timer's or a disk's wakeup happens in whichever thread it interrupts.
    fn is_to_follow(&self, step: &Step, waiting: &[u32]) -> bool {
        let sleep = &step.sleep;
        let is_deliberate = match sleep.waker.kind {
            WakerKind::Thread | WakerKind::Hidden => true,
            WakerKind::SoftInterrupt => {
                self.evidence.wakeup(sleep).is_some_and(|it| is_sending(&it.stack))
            }
            _ => false,
        };
        is_deliberate
            && step.wait.is_for_a_thread()
            && sleep.state != SleepState::Uninterruptible
            && waiting.len() < MAX_LINKS
            && !waiting.contains(&sleep.waker.tid)
    }

    /// Their times add up to the branch's: the part that was not seen is taken to be like the rest.
    fn chains_of_waker(&self, waker: Waker, branch: &Branch, waiting: &[u32]) -> Vec<Chain> {
        let waited = branch.times.length();
        let thread = self.evidence.thread(waker.tid);
        let comparison = Comparison::new(thread, branch.times.clone(), Times::default());
        let seen = comparison.of(|_| true).time;
        let mut chains = Vec::new();
        if seen >= MIN_SEEN && seen >= AMPLY_SEEN.min(waited / 5) {
            for part in parts::split(&comparison, |_| true, self.evidence) {
                chains.extend(self.chains(&part, &branch.times, waiting));
            }
        }
        if chains.is_empty() {
            let links = vec![self.unseen(waker, waited)];
            chains.push(Chain { links, time: waited, weight: waited as f64 });
        }
        let scale = waited as f64 / chains.iter().map(|chain| chain.time as f64).sum::<f64>();
        let wakeup = branch.longest.and_then(|step| self.evidence.wakeup(&step.sleep));
        for chain in &mut chains {
            chain.time = (chain.time as f64 * scale) as Nanos;
            chain.weight *= scale;
            let first = chain.links.first_mut().filter(|link| link.function.is_none());
            if let Some((link, wakeup)) = first.zip(wakeup.filter(|it| it.has_stack())) {
                link.path = wakeup.user_stack().to_vec();
                link.function = own_function(&link.path).map(|index| link.path[index].clone());
                link.is_at_wakeup = true;
            }
        }
        chains
    }

    fn unseen(&self, waker: Waker, time: Nanos) -> Link {
        if waker.kind == WakerKind::Hidden {
            let process_name = "another process".into();
            return Link {
                process_name,
                cause: Cause::Unseen(Blindness::Hidden),
                time,
                ..Link::default()
            };
        }
        let nameless = || Link { pid: waker.pid, tid: waker.tid, ..Link::default() };
        let who = self.evidence.any_step(waker.tid).map_or_else(nameless, Step::link);
        Link { cause: Cause::Unseen(Blindness::NoHistory), time, ..who }
    }
}
