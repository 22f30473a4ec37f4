//! An explanation in a few kilobytes, which a capture keeps for its summary.

use super::{
    Basis, Blindness, Cause, Chain, CpuHolder, Evidence, Explanation, Function, Link, State, Wait,
};
use crate::model::proto::manifest::{Digest, DigestChain, DigestFunction, DigestLink, DigestStack};
use crate::model::{Nanos, Span, ASLEEP, RUNNABLE};
use protobuf::Message;
use std::collections::HashMap;

/// Of a longer one, the end is kept.
const MAX_PATH_FRAMES: usize = 12;
const MAX_STACK_FRAMES: usize = 32;
const MAX_OTHER_CHAINS: usize = 2;
const MAX_STUCK_THREADS: usize = 3;
const MAX_NAME_CHARS: usize = 200;

const BASES: [(&str, Basis); 3] =
    [("measured", Basis::Measured), ("assumed", Basis::Assumed), ("fitted", Basis::Fitted)];

/// As they are stored.
fn causes() -> [(&'static str, Cause); 19] {
    [
        ("running", Cause::Running),
        ("sleep", Cause::Blocked(Wait::Sleep)),
        ("lock", Cause::Blocked(Wait::Lock)),
        ("signal", Cause::Blocked(Wait::Signal)),
        ("io", Cause::Blocked(Wait::Io)),
        ("binder", Cause::Blocked(Wait::Binder)),
        ("poll", Cause::Blocked(Wait::Poll)),
        ("gc", Cause::Blocked(Wait::GarbageCollection)),
        ("stopped", Cause::Blocked(Wait::Stopped)),
        ("frozen", Cause::Blocked(Wait::Frozen)),
        ("page_fault", Cause::Blocked(Wait::PageFault)),
        ("other", Cause::Blocked(Wait::Other)),
        ("starved", Cause::Starved(None)),
        ("no_stall", Cause::NoStall),
        ("not_found", Cause::NotFound),
        ("too_few_samples", Cause::TooFewSamples),
        ("no_stack", Cause::Unseen(Blindness::NoStack)),
        ("no_history", Cause::Unseen(Blindness::NoHistory)),
        ("hidden", Cause::Unseen(Blindness::Hidden)),
    ]
}

#[derive(Clone, Default)]
struct DigestWriter {
    digest: Digest,
    functions: HashMap<Function, u32>,
}

impl DigestWriter {
    fn function(&mut self, function: &Function) -> u32 {
        let Digest { images, functions, .. } = &mut self.digest;
        *self.functions.entry(function.clone()).or_insert_with(|| {
            let path = format!("{:.MAX_NAME_CHARS$}", function.image);
            let image = images.iter().position(|known| *known == path).unwrap_or_else(|| {
                images.push(path);
                images.len() - 1
            });
            let name = Some(format!("{:.MAX_NAME_CHARS$}", function.name));
            functions.push(DigestFunction {
                name,
                image: Some(image as u32),
                ..Default::default()
            });
            functions.len() as u32 - 1
        })
    }

    fn end_of(&mut self, path: &[Function], frames: usize) -> Vec<u32> {
        path[path.len().saturating_sub(frames)..].iter().map(|it| self.function(it)).collect()
    }

    fn link(&mut self, link: &Link) -> DigestLink {
        let (cause, holder) = match &link.cause {
            Cause::Starved(holder) => (&Cause::Starved(None), holder.as_ref()),
            cause => (cause, None),
        };
        let in_user = link.path.iter().position(Function::is_kernel).unwrap_or(link.path.len());
        DigestLink {
            pid: Some(link.pid),
            tid: Some(link.tid),
            process: Some(super::words::short(&link.process_name)),
            thread: Some(super::words::short(&link.thread_name)),
            cause: causes().iter().find(|(_, known)| known == cause).map(|&(word, _)| word.into()),
            path: self.end_of(&link.path[..in_user], MAX_PATH_FRAMES),
            function: link.function.as_ref().map(|it| self.function(it)),
            is_at_wakeup: link.is_at_wakeup.then_some(true),
            is_unended: link.is_unended.then_some(true),
            length_ns: Some(link.time),
            waited_for_cpu_ns: Some(link.waited_for_cpu),
            holder: holder.map(|it| super::words::short(&it.name)),
            holder_pid: holder.map(|it| it.pid),
            holder_share: holder.map(|it| it.share as f32),
            ..Default::default()
        }
    }

    fn add_chain(&mut self, chain: &Chain) {
        let links = chain.links.iter().map(|link| self.link(link)).collect();
        self.digest.chains.push(DigestChain {
            links,
            length_ns: Some(chain.time),
            ..Default::default()
        });
    }

    fn add_stack(&mut self, heavy: &HeavyStack) {
        let cut = Function { name: "[truncated]".into(), image: "[truncated]".into() };
        let mut frames =
            Vec::from_iter((heavy.frames.len() > MAX_STACK_FRAMES).then(|| self.function(&cut)));
        frames.extend(self.end_of(heavy.frames, MAX_STACK_FRAMES));
        self.digest.stacks.push(DigestStack {
            link: heavy.link,
            event: Some(heavy.event.into()),
            frames,
            samples: Some(heavy.samples),
            length_ns: Some(heavy.time),
            ..Default::default()
        });
    }

    /// Says whether it fitted.
    fn try_adding(&mut self, max_bytes: u64, add: impl FnOnce(&mut Self)) -> bool {
        let mut larger = self.clone();
        add(&mut larger);
        let fits = larger.digest.compute_size() <= max_bytes;
        if fits {
            *self = larger;
        }
        fits
    }
}

struct HeavyStack<'a> {
    link: Option<u32>,
    event: &'static str,
    frames: &'a [Function],
    samples: u64,
    time: Nanos,
}

impl Explanation {
    /// The main chain is kept whatever its size.
    pub fn digest(&self, evidence: &Evidence, max_bytes: u64) -> Digest {
        const MAX_STACKS: usize = 24;
        let mut writer = DigestWriter::default();
        let own = writer.link(&self.own);
        writer.digest = Digest {
            own: Some(own).into(),
            from_monotonic_ns: Some(self.stall.from),
            to_monotonic_ns: Some(self.stall.to),
            basis: BASES
                .iter()
                .find(|(_, basis)| *basis == self.basis)
                .map(|&(word, _)| word.into()),
            seen_ns: Some(self.seen),
            is_from_afterwards: Some(self.is_from_afterwards),
            in_stall_ns: self.in_stall.into(),
            normal_shares: self.normal_shares.map(|share| share as f32).into(),
            normal_ns: Some(self.normal_length),
            sees_off_cpu: Some(self.sees_off_cpu),
            evidence_samples: Some(self.evidence_samples),
            evidence_normal_share: Some(self.evidence_normal_share as f32),
            samples: Some(self.samples),
            unreadable_threads: Some(self.unreadable_threads as u32),
            is_traced: Some(evidence.is_traced()),
            ..writer.digest
        };
        self.chains.iter().take(1).for_each(|main| writer.add_chain(main));
        for other in self.chains.iter().skip(1).take(MAX_OTHER_CHAINS) {
            writer.try_adding(max_bytes, |writer| writer.add_chain(other));
        }
        for stuck in self.also_stuck.iter().take(MAX_STUCK_THREADS) {
            writer.try_adding(max_bytes, |writer| {
                let link = writer.link(stuck);
                writer.digest.also_stuck.push(link);
            });
        }
        let mut heaviest = self.heaviest_stacks(evidence).into_iter().take(MAX_STACKS);
        while heaviest
            .next()
            .is_some_and(|it| writer.try_adding(max_bytes, |writer| writer.add_stack(&it)))
        {
        }
        writer.digest
    }

    fn heaviest_stacks<'a>(&self, evidence: &'a Evidence) -> Vec<HeavyStack<'a>> {
        let mut threads = HashMap::from([(self.own.tid, None)]);
        let links = self.chains.first().map_or(&[][..], |main| &main.links);
        threads.extend((0..).zip(links).map(|(index, link)| (link.tid, Some(index))));
        let mut stacks = HashMap::new();
        for (tid, link) in threads {
            for step in evidence.thread(tid) {
                let time = step.span().overlap(self.stall);
                let event = match step.moment.state {
                    _ if time == 0 || step.moment.stack.is_empty() => continue,
                    State::Asleep => ASLEEP,
                    State::Runnable => RUNNABLE,
                    State::Running | State::Waking => "cpu-clock",
                };
                let frames = &*step.moment.stack;
                let empty = HeavyStack { link, event, frames, samples: 0, time: 0 };
                let stack = stacks.entry((link, event, frames)).or_insert(empty);
                stack.samples += 1;
                stack.time = stack.time.saturating_add(time);
            }
        }
        let mut stacks: Vec<_> = stacks.into_values().collect();
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.time));
        stacks
    }

    /// None if it is damaged, or a later release's.
    #[cfg_attr(not(feature = "host"), allow(dead_code))]
    pub fn from_digest(digest: &Digest) -> Option<Self> {
        let links = |stored: &[DigestLink]| {
            stored.iter().map(|it| read_link(it, digest)).collect::<Option<Vec<_>>>()
        };
        let chain = |it: &DigestChain| {
            let links = links(&it.links).filter(|links| !links.is_empty())?;
            Some(Chain { links, time: it.length_ns(), weight: 0.0 })
        };
        let normal_shares: [f32; 3] = digest.normal_shares[..].try_into().ok()?;
        Some(Self {
            own: read_link(digest.own.as_ref()?, digest)?,
            chains: digest.chains.iter().map(chain).collect::<Option<_>>()?,
            stall: Span::ending_at(
                digest.to_monotonic_ns(),
                digest.to_monotonic_ns().checked_sub(digest.from_monotonic_ns())?,
            ),
            basis: BASES.iter().find(|(word, _)| *word == digest.basis())?.1,
            seen: digest.seen_ns(),
            is_from_afterwards: digest.is_from_afterwards(),
            in_stall: digest.in_stall_ns[..].try_into().ok()?,
            normal_shares: normal_shares.map(f64::from),
            normal_length: digest.normal_ns(),
            sees_off_cpu: digest.sees_off_cpu(),
            evidence_samples: digest.evidence_samples(),
            evidence_normal_share: digest.evidence_normal_share().into(),
            samples: digest.samples(),
            also_stuck: links(&digest.also_stuck)?,
            unreadable_threads: digest.unreadable_threads() as usize,
        })
    }
}

fn read_link(link: &DigestLink, digest: &Digest) -> Option<Link> {
    let function = |&index: &u32| {
        let stored = digest.functions.get(index as usize)?;
        let image = digest.images.get(stored.image() as usize)?;
        Some(Function { name: stored.name().into(), image: image.as_str().into() })
    };
    let holder = |name: &str| CpuHolder {
        name: name.into(),
        pid: link.holder_pid(),
        share: link.holder_share().into(),
    };
    Some(Link {
        pid: link.pid(),
        tid: link.tid(),
        process_name: link.process().into(),
        thread_name: link.thread().into(),
        cause: match causes().into_iter().find(|(word, _)| *word == link.cause())?.1 {
            Cause::Starved(_) => Cause::Starved(link.holder.as_deref().map(holder)),
            cause => cause,
        },
        path: link.path.iter().take(MAX_PATH_FRAMES).map(function).collect::<Option<_>>()?,
        function: link.function.as_ref().and_then(function),
        is_at_wakeup: link.is_at_wakeup(),
        is_unended: link.is_unended(),
        time: link.length_ns(),
        waited_for_cpu: link.waited_for_cpu_ns(),
    })
}
