//! An explanation in plain words.

use super::{Basis, Blindness, Cause, Chain, Explanation, Link, Wait};
use crate::model::{printable, Nanos, MILLISECOND};

/// These keep a full store's list within one transaction.
const MAX_NAME_CHARS: usize = 120;
const MAX_VERDICT_CHARS: usize = 400;
/// Of a longer chain, a verdict has the first links and the root.
const MAX_TOLD_LINKS: usize = 4;
/// A lesser cause is in the verdict if it has one part in this many of the stall.
const TOLD_PART: Nanos = 6;

pub fn short(name: &str) -> String {
    format!("{name:.MAX_NAME_CHARS$}")
}

fn millis(time: Nanos) -> Nanos {
    time.saturating_add(MILLISECOND / 2) / MILLISECOND
}

/// As the number is spoken: an 80 ms stall, an 11000 ms stall, but a 110 ms stall.
fn article_for(number: u64) -> &'static str {
    match number {
        1000.. => article_for(number / 1000),
        8 | 11 | 18 | 80..=89 | 800..=899 => "an",
        _ => "a",
    }
}

impl Cause {
    /// The spelling in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked(_) => "blocked",
            Self::Starved(_) => "starved",
            Self::NoStall => "no_stall",
            Self::NotFound => "not_found",
            Self::TooFewSamples => "too_few_samples",
            Self::Unseen(_) => "unseen",
        }
    }

    pub fn wait_name(&self) -> Option<&'static str> {
        match self {
            Self::Blocked(wait) => Some(wait.name()),
            _ => None,
        }
    }

    fn words(&self) -> String {
        let words = match self {
            Self::Running => "ran",
            Self::Blocked(Wait::Sleep) => "slept",
            Self::Blocked(Wait::Lock) => "waited for a lock",
            Self::Blocked(Wait::Signal) => "waited for another thread",
            Self::Blocked(Wait::Io) => "waited for file I/O",
            Self::Blocked(Wait::Binder) => "waited for a binder call",
            Self::Blocked(Wait::Poll) => "waited for input",
            Self::Blocked(Wait::GarbageCollection) => "waited for garbage collection",
            Self::Blocked(Wait::Stopped) => "was stopped by a signal",
            Self::Blocked(Wait::Frozen) => "was frozen",
            Self::Blocked(Wait::PageFault) => "waited for page faults",
            Self::Blocked(Wait::Other) => "was blocked",
            Self::Starved(Some(holder)) => {
                return format!("waited for a CPU that {} held", short(&holder.name))
            }
            Self::Starved(None) => "waited for a CPU",
            Self::NoStall => "did nothing unusual",
            Self::NotFound => "has no stall like the reported one in its history",
            Self::TooFewSamples => "has too few samples to tell",
            Self::Unseen(Blindness::NoStack) => "was asleep with no call stack to tell why",
            Self::Unseen(Blindness::NoHistory) => "was not seen for long enough to tell",
            Self::Unseen(Blindness::Hidden) => "may not be shown",
        };
        words.into()
    }
}

impl Link {
    pub fn who(&self) -> String {
        printable(match (short(&self.process_name), short(&self.thread_name)) {
            (process, _) if process.is_empty() && self.pid == 0 => "the system".into(),
            (process, _) if process.is_empty() => format!("process {}", self.pid),
            (process, thread) if self.tid == self.pid || thread.is_empty() => process,
            (process, thread) if thread == process => format!("thread {} of {process}", self.tid),
            (process, thread) => format!("{thread} of {process}"),
        })
    }

    /// After a thread of the same process, its own name is enough.
    fn who_after(&self, earlier: &Link) -> String {
        match (self.pid == earlier.pid, self.tid == self.pid) {
            (true, true) => "its main thread".into(),
            (true, false) if self.thread_name != self.process_name => {
                printable(short(&self.thread_name))
            }
            _ => self.who(),
        }
    }

    /// What it did and where, the same for every capture that has this cause.
    pub fn deed(&self) -> String {
        let cause = self.cause.words();
        // Where these came upon the thread is chance.
        let has_place =
            !matches!(self.cause, Cause::Starved(_) | Cause::Blocked(Wait::Stopped | Wait::Frozen));
        printable(match self.function.as_ref().map(|function| short(&function.name)) {
            Some(function) if self.is_at_wakeup && has_place => {
                format!("{cause}, and ended the wait in {function}")
            }
            Some(function) if has_place => format!("{cause} in {function}"),
            _ => cause,
        })
    }

    /// What it waited for, where that was the next link.
    fn awaited(&self, next: &Link) -> String {
        let next = next.who_after(self);
        match self.cause {
            Cause::Blocked(Wait::Lock) => format!("for a lock that {next} held"),
            Cause::Blocked(Wait::Binder) => format!("for a binder call to {next}"),
            Cause::Blocked(Wait::GarbageCollection) => format!("for garbage collection by {next}"),
            _ => format!("for {next}"),
        }
    }
}

impl Chain {
    /// All that follows the first link's "waited".
    fn rest(&self) -> Option<String> {
        let hops: Vec<_> = self.links.windows(2).map(|pair| pair[0].awaited(&pair[1])).collect();
        let root = self.links.last().filter(|_| !hops.is_empty())?;
        let mut text = match hops.len() < MAX_TOLD_LINKS {
            true => hops.join(", which waited "),
            false => format!(
                "{}, which waited through {} more for {}",
                hops[0],
                hops.len() - 2,
                root.who()
            ),
        };
        if root.cause != Cause::Unseen(Blindness::Hidden) {
            text += &format!(", which {}", root.deed());
        }
        Some(text)
    }
}

impl Explanation {
    /// The stalled thread's own part in the cause.
    #[cfg(any(test, feature = "host"))]
    pub fn cause_text(&self) -> String {
        self.own.deed()
    }

    /// The root cause alone, the same for every capture that has it.
    #[cfg(feature = "host")]
    pub fn root_text(&self) -> String {
        match self.root().filter(|root| root.tid != self.own.tid) {
            Some(root) if root.cause == Cause::Unseen(Blindness::Hidden) => {
                "waited for another process".into()
            }
            // A pool's threads differ only in their numbers.
            Some(root) => format!(
                "waited for {}, which {}",
                printable(short(&root.process_name)),
                root.deed()
            ),
            None => self.cause_text(),
        }
    }

    pub fn verdict(&self) -> String {
        let who = self.own.who();
        let deed = self.own.deed();
        let verdict = match self.own.cause {
            Cause::Unseen(Blindness::NoStack) if self.is_from_afterwards => {
                format!(
                    "{who} was not watched. It is asleep now, and these rights cannot read where"
                )
            }
            _ if self.is_from_afterwards => {
                format!("{who} {deed} just after the report; the stall itself was not recorded")
            }
            Cause::NoStall => format!("No stall: {who} {deed}"),
            Cause::NotFound => format!("{who} {deed}"),
            Cause::TooFewSamples => format!("{who} {deed} ({} in the stall)", self.samples),
            Cause::Unseen(_) if self.stall.length() == 0 => format!("{who} {deed}"),
            Cause::Unseen(Blindness::NoStack) => format!(
                "{who} was asleep for {}, with no call stack to tell whether idle or blocked",
                self.share_of_stall(self.in_stall[1])
            ),
            Cause::Unseen(_) => format!(
                "{who} was seen for only {}, and did nothing unusual then",
                self.share_of_stall(self.seen)
            ),
            _ => self.headline() + &self.reservations() + &self.other_causes(),
        };
        format!("{verdict:.MAX_VERDICT_CHARS$}")
    }

    fn share_of_stall(&self, time: Nanos) -> String {
        let stall = millis(self.stall.length());
        let article =
            if self.basis == Basis::Measured { article_for(stall) } else { "an estimated" };
        format!("{} ms of {article} {stall} ms stall", millis(time).min(stall))
    }

    fn headline(&self) -> String {
        let Link { function, time, .. } = &self.own;
        let share = self.share_of_stall(*time);
        let Some(rest) = self.chains.first().and_then(Chain::rest) else {
            return format!("{} {} for {share}", self.own.who(), self.own.deed());
        };
        let main_thread = if self.own.tid == self.own.pid { "'s main thread" } else { "" };
        let place = function.as_ref().map(|it| format!(", in {},", printable(short(&it.name))));
        format!(
            "{}{main_thread} waited {share}{} {rest}",
            self.own.who(),
            place.unwrap_or_default()
        )
    }

    fn reservations(&self) -> String {
        let mut text = String::new();
        let root = self.root().unwrap_or(&self.own);
        if root.waited_for_cpu > root.time / TOLD_PART {
            text += &format!(", {} ms of it waiting for a CPU", millis(root.waited_for_cpu));
        }
        if self.own.is_unended {
            text += ", and was still waiting";
        }
        if self.seen < self.stall.length() / 10 * 9 {
            text += &format!("; history covers only {} ms of it", millis(self.seen));
        }
        text
    }

    fn other_causes(&self) -> String {
        let told = self.chains.iter().skip(1).filter(|chain| chain.time >= self.seen / TOLD_PART);
        let words = |chain: &Chain| {
            let root = chain.links.last()?;
            let time = millis(chain.time);
            Some(match (&chain.links[..], self.root().is_some_and(|it| it.tid == root.tid)) {
                ([_], true) => format!("; it also {} for {time} ms", root.deed()),
                ([_], false) => format!("; the stalled thread also {} for {time} ms", root.deed()),
                (_, true) => format!("; that thread also {} for {time} ms", root.deed()),
                (_, false) => format!("; it also waited {time} ms {}", chain.rest()?),
            })
        };
        told.take(2).filter_map(words).collect()
    }
}
