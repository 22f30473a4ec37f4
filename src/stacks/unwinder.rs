//! Gives each sample its stack. One that needs tables which are still loading waits in a bounded
//! queue, and so do all after it, to keep their order.

use super::loader::Loader;
use super::views::Views;
use crate::model::{AddressSpace, Arch, CallGraph, Cut, Nanos, Sample, Stack, Tick};
use crate::perf::{RawSample, Tally};
use crate::process::Subject;
use crate::sys::perf::record::{CONTEXT_KERNEL, CONTEXT_USER};
use crate::sys::{clock, cpu};
use crate::unwind::{FrameMark, Joiner, Registers, StackCopy, TablesLoading, Walker};
use std::collections::VecDeque;

const ARCH: Arch = Arch::NATIVE;

/// What is left to do for a user stack, and what that takes.
enum Unfinished {
    Copy(Box<Registers>, Vec<u8>),
    Chain(Vec<u64>),
    /// It has been walked, but its thread's samples must be joined in their order.
    Join(Vec<FrameMark>),
}

struct Waiting {
    tick: Tick,
    process_name: Box<[u8]>,
    thread_name: Box<[u8]>,
    space: AddressSpace,
    blind: bool,
    stack: Stack,
    unfinished: Option<Unfinished>,
    memory_bytes: usize,
}

/// How deep the stacks have been, for fitting the copy to them.
#[derive(Clone, Copy, Default)]
pub struct Depths {
    pub walks: u64,
    pub deepest_bytes: u64,
}

impl Depths {
    fn add(&mut self, walker: &Walker) {
        self.walks += 1;
        self.deepest_bytes = self.deepest_bytes.max(walker.depth_bytes);
    }

    /// Whether a copy of this size has been coming close to its end.
    pub fn outgrow(self, stack_bytes: u32) -> bool {
        self.deepest_bytes > u64::from(stack_bytes) / 4 * 3
    }
}

pub struct Stacks {
    pub call_graph: CallGraph,
    pub depths: Depths,
    pub hide_kernel: bool,
    walker: Walker,
    joiner: Joiner,
    views: Views,
    loader: Loader,
    /// Reused for each sample.
    stack: Stack,
    queue: VecDeque<Waiting>,
    queue_bytes: usize,
    max_queue_bytes: usize,
    /// Whether some have waited since before this round.
    is_overdue: bool,
    blind_samples: u64,
    samples_without_memory: u64,
}

impl Stacks {
    pub fn new(call_graph: CallGraph, loader: Loader, max_queue_bytes: u64) -> Self {
        Self {
            call_graph,
            depths: Depths::default(),
            hide_kernel: false,
            walker: Walker::new(ARCH, cpu::code_address_mask()),
            joiner: Joiner::default(),
            views: Views::default(),
            loader,
            stack: Stack::default(),
            queue: VecDeque::new(),
            queue_bytes: 0,
            max_queue_bytes: max_queue_bytes as usize,
            is_overdue: false,
            blind_samples: 0,
            samples_without_memory: 0,
        }
    }

    /// Whether it will soon be able to load no more tables.
    pub fn is_crowded(&self) -> bool {
        self.loader.is_crowded()
    }

    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The time of the first sample that waits.
    pub fn waiting_since(&self) -> Option<Nanos> {
        self.queue.front().map(|first| first.tick.time)
    }

    /// Whether to catch up soon. Each round's JIT frames wait for a reading of ART's lists, and
    /// hurrying for those would make the rounds ever shorter.
    pub fn is_in_a_hurry(&self) -> bool {
        self.is_waiting() && (self.is_overdue || self.loader.is_loading_images())
    }

    /// Adds its counts to those of any snapshot that was replayed before it, and has been freed.
    pub fn count_in(&self, tally: &mut Tally) {
        tally.blind_samples += self.blind_samples;
        tally.samples_without_memory += self.samples_without_memory;
        tally.joined_stacks += self.joiner.joined;
        tally.table_bytes = tally.table_bytes.max(self.loader.memory_bytes);
    }

    pub fn add(&mut self, raw: &RawSample, subject: Subject, sink: &mut dyn FnMut(&Sample)) {
        self.set_kernel_frames(raw);
        let mut unfinished = self.set_user_frames(raw, &subject);
        let Subject { space, process_name, thread_name, blind, .. } = subject;
        let tick = raw.tick;
        let stack = &mut self.stack;
        if self.queue.is_empty() && join(&mut self.joiner, &mut unfinished, tick, space, stack) {
            let view = self.views.of(space, stack, &mut self.loader);
            if !view.is_early {
                self.blind_samples += u64::from(blind && stack.cut == Some(Cut::NoMapping));
                self.samples_without_memory += u64::from(view.lacks_memory);
                return sink(&Sample { tick, process_name, thread_name, space: view.space, stack });
            }
        }
        self.enqueue(tick, unfinished, subject, sink);
    }

    /// For a stack that was not copied by the kernel.
    pub fn add_copy(
        &mut self,
        tick: Tick,
        registers: Registers,
        bytes: Vec<u8>,
        subject: Subject,
        sink: &mut dyn FnMut(&Sample),
    ) {
        self.stack = Stack::default();
        self.enqueue(tick, Some(Unfinished::Copy(Box::new(registers), bytes)), subject, sink);
    }

    /// For one that has all of its frames.
    pub fn add_walked(&mut self, sample: Sample, sink: &mut dyn FnMut(&Sample)) {
        let Sample { tick, process_name, thread_name, space, stack } = sample;
        self.stack.clone_from(stack);
        let subject = Subject { space, process_name, thread_name, blind: false, has_exited: false };
        self.enqueue(tick, None, subject, sink);
    }

    fn enqueue(
        &mut self,
        tick: Tick,
        unfinished: Option<Unfinished>,
        Subject { space, process_name, thread_name, blind, .. }: Subject,
        sink: &mut dyn FnMut(&Sample),
    ) {
        let copied = match &unfinished {
            Some(Unfinished::Copy(registers, bytes)) => size_of_val(&**registers) + bytes.len(),
            Some(Unfinished::Join(marks)) => size_of_val(&marks[..]),
            _ => 0,
        };
        let words = self.stack.kernel.len() + 2 * self.stack.user.len() + space.chunks().len();
        let memory_bytes = 2 * size_of::<Waiting>() + 8 * words + copied;
        self.queue_bytes += memory_bytes;
        self.queue.push_back(Waiting {
            tick,
            process_name: process_name.into(),
            thread_name: thread_name.into(),
            space: space.clone(),
            blind,
            stack: self.stack.clone(),
            unfinished,
            memory_bytes,
        });
        while self.queue_bytes > self.max_queue_bytes {
            self.loader.receive(0);
            self.retry_first();
            self.release_first(sink);
        }
    }

    fn set_kernel_frames(&mut self, raw: &RawSample) {
        let frames = &mut self.stack.kernel;
        frames.clear();
        if raw.in_user_mode {
            return;
        }
        frames.push(if self.hide_kernel { Stack::HIDDEN_KERNEL } else { raw.address });
        if !self.hide_kernel {
            frames.extend(raw.chain(CONTEXT_KERNEL).skip(1).map(|address| ARCH.call_site(address)));
        }
    }

    fn set_user_frames(&mut self, raw: &RawSample, subject: &Subject) -> Option<Unfinished> {
        let stack = &mut self.stack;
        let space = subject.space;
        stack.user.clear();
        stack.cut = None;
        self.loader.tick = raw.tick;
        match (self.call_graph, raw.user_state(ARCH)) {
            (CallGraph::FramePointers, _) => {
                stack.user.extend(raw.chain(CONTEXT_USER));
                let walked = self.walker.check_chain(space, &mut self.loader, stack);
                walked.err().map(|_| Unfinished::Chain(raw.chain(CONTEXT_USER).collect()))
            }
            (_, None) => {
                stack.user.extend(raw.in_user_mode.then_some(raw.address));
                None
            }
            // In an exit or an exec its user memory is gone, and the kernel's frames are all it
            // has.
            (_, Some(user))
                if user.stack.is_empty()
                    && !raw.in_user_mode
                    && (subject.has_exited || space.find(user.registers.pc).is_none()) =>
            {
                None
            }
            (_, Some(user)) if !user.can_be_walked => {
                stack.user.push(if raw.in_user_mode { raw.address } else { user.registers.pc });
                stack.cut = Some(Cut::Not64Bit);
                None
            }
            (_, Some(user)) => {
                let Self { walker, joiner, loader, call_graph, depths, .. } = self;
                let is_deep = 2 * user.stack.len() > call_graph.stack_bytes() as usize;
                walker.marks_frames = joiner.wants(raw.tick, is_deep);
                let copy = StackCopy::new(user.registers.sp(), user.stack);
                match walker.walk(&user.registers, copy, space, loader, stack) {
                    Ok(()) => {
                        depths.add(walker);
                        walker.marks(stack, copy).map(Unfinished::Join)
                    }
                    Err(_) => Some(Unfinished::Copy(Box::new(user.registers), user.stack.to_vec())),
                }
            }
        }
    }

    /// Releases those whose tables have arrived.
    pub fn catch_up(&mut self, sink: &mut dyn FnMut(&Sample)) {
        self.loader.receive(0);
        while self.retry_first() {
            self.release_first(sink);
        }
        self.is_overdue = !self.queue.is_empty();
        self.queue.shrink_to(64);
    }

    /// Releases all, waiting for tables until the deadline.
    pub fn flush(&mut self, deadline: Nanos, sink: &mut dyn FnMut(&Sample)) {
        while self.is_waiting() {
            if self.retry_first()
                || !self.loader.receive(deadline.saturating_sub(clock::monotonic()))
            {
                self.release_first(sink);
            }
        }
    }

    /// Whether the first in the queue now has its whole stack, and its frames' names.
    fn retry_first(&mut self) -> bool {
        let Some(Waiting { tick, space, stack, unfinished, .. }) = self.queue.front_mut() else {
            return false;
        };
        self.loader.tick = *tick;
        let Self { walker, joiner, loader, depths, .. } = self;
        let walked: Result<_, TablesLoading> = match unfinished {
            None | Some(Unfinished::Join(_)) => Ok(unfinished.take()),
            Some(Unfinished::Copy(registers, bytes)) => {
                walker.marks_frames = joiner.wants(*tick, false);
                let copy = StackCopy::new(registers.sp(), bytes);
                let walked = walker.walk(registers, copy, space, loader, stack);
                let walked = walked.inspect(|()| depths.add(walker));
                walked.map(|()| walker.marks(stack, copy).map(Unfinished::Join))
            }
            Some(Unfinished::Chain(chain)) => {
                stack.user.clone_from(chain);
                walker.check_chain(space, loader, stack).map(|()| None)
            }
        };
        walked.is_ok_and(|rest| {
            *unfinished = rest;
            join(joiner, unfinished, *tick, space, stack)
                && !self.views.of(space, stack, loader).is_early
        })
    }

    fn release_first(&mut self, sink: &mut dyn FnMut(&Sample)) {
        let Some(mut first) = self.queue.pop_front() else { return };
        self.queue_bytes -= first.memory_bytes;
        let Waiting { tick, process_name, thread_name, space, blind, stack, unfinished, .. } =
            &mut first;
        if unfinished.is_some() {
            // Its thread's next sample must not be joined to the one before this.
            self.joiner.join(*tick, space.epoch(), Vec::new(), stack);
        }
        self.blind_samples += u64::from(*blind && stack.cut == Some(Cut::NoMapping));
        self.loader.tick = *tick;
        let view = self.views.of(space, stack, &mut self.loader);
        self.samples_without_memory += u64::from(view.lacks_memory);
        sink(&Sample { tick: *tick, process_name, thread_name, space: view.space, stack });
    }
}

/// Does the join, if that is all that is left. False if the stack has yet to be walked.
#[inline]
fn join(
    joiner: &mut Joiner,
    unfinished: &mut Option<Unfinished>,
    tick: Tick,
    space: &AddressSpace,
    stack: &mut Stack,
) -> bool {
    if let Some(Unfinished::Join(marks)) = unfinished {
        joiner.join(tick, space.epoch(), std::mem::take(marks), stack);
        *unfinished = None;
    }
    unfinished.is_none()
}

#[cfg(test)]
#[test]
fn a_second_snapshot_adds_to_the_counts_of_the_first() {
    let mut tally = Tally::default();
    for (blind_samples, table_bytes) in [(3, 900), (4, 100)] {
        let loader = Loader::start(Default::default(), Default::default(), 0, Default::default());
        let mut stacks = Stacks::new(CallGraph::FramePointers, loader.unwrap(), 0);
        stacks.blind_samples = blind_samples;
        stacks.loader.memory_bytes = table_bytes;
        stacks.count_in(&mut tally);
    }
    assert_eq!((tally.blind_samples, tally.table_bytes), (7, 900));
}
