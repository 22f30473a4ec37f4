//! Gives each sample its stack. One that needs tables which are still loading waits in a bounded
//! queue, and so do all after it, to keep their order.

use super::loader::Loader;
use super::record::RawSample;
use super::scope::Subject;
use crate::model::{AddressSpace, Arch, CallGraph, Cut, Nanos, Sample, Stack, Tick};
use crate::sys::perf::record::{CONTEXT_KERNEL, CONTEXT_USER};
use crate::sys::{clock, cpu};
use crate::unwind::{Registers, StackCopy, TablesLoading, Walker};
use std::collections::VecDeque;

const ARCH: Arch = Arch::NATIVE;

/// What it takes to walk a user stack again.
enum Unfinished {
    Copy(Box<Registers>, Vec<u8>),
    Chain(Vec<u64>),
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

pub struct Stacks {
    call_graph: CallGraph,
    pub hide_kernel: bool,
    walker: Walker,
    pub loader: Loader,
    /// Reused for each sample.
    stack: Stack,
    queue: VecDeque<Waiting>,
    queue_bytes: usize,
    max_queue_bytes: usize,
    pub blind_samples: u64,
}

impl Stacks {
    pub fn new(call_graph: CallGraph, loader: Loader, max_queue_bytes: u64) -> Self {
        Self {
            call_graph,
            hide_kernel: false,
            walker: Walker::new(ARCH, cpu::code_address_mask()),
            loader,
            stack: Stack::default(),
            queue: VecDeque::new(),
            queue_bytes: 0,
            max_queue_bytes: max_queue_bytes as usize,
            blind_samples: 0,
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn add(&mut self, raw: &RawSample, subject: Subject, sink: &mut dyn FnMut(&Sample)) {
        self.set_kernel_frames(raw);
        let unfinished = self.set_user_frames(raw, &subject);
        let Subject { space, process_name, thread_name, blind, .. } = subject;
        if unfinished.is_none() && self.queue.is_empty() {
            self.blind_samples += u64::from(blind && self.stack.cut == Some(Cut::NoMapping));
            return sink(&Sample {
                tick: raw.tick,
                process_name,
                thread_name,
                space,
                stack: &self.stack,
            });
        }
        let copied = match &unfinished {
            Some(Unfinished::Copy(registers, bytes)) => size_of_val(&**registers) + bytes.len(),
            _ => 0,
        };
        let words = self.stack.kernel.len() + 2 * self.stack.user.len() + space.chunks().len();
        let memory_bytes = 2 * size_of::<Waiting>() + 8 * words + copied;
        self.queue_bytes += memory_bytes;
        self.queue.push_back(Waiting {
            tick: raw.tick,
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
        let (stack, space) = (&mut self.stack, subject.space);
        stack.user.clear();
        stack.cut = None;
        self.loader.pid = raw.tick.pid;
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
            // In an exit or an exec its user memory is gone, and the kernel's frames are all it has.
            (_, Some(user))
                if user.stack.is_empty()
                    && !raw.in_user_mode
                    && (subject.has_exited || space.find(user.registers.pc).is_none()) =>
            {
                None
            }
            (_, Some(user)) if !user.is_64_bit => {
                stack.user.push(user.registers.pc);
                stack.cut = Some(Cut::Not64Bit);
                None
            }
            (_, Some(user)) => {
                let copy = StackCopy::new(user.registers.sp(ARCH), user.stack);
                let walked =
                    self.walker.walk(&user.registers, copy, space, &mut self.loader, stack);
                walked
                    .err()
                    .map(|_| Unfinished::Copy(Box::new(user.registers), user.stack.to_vec()))
            }
        }
    }

    /// Releases those whose tables have arrived.
    pub fn catch_up(&mut self, sink: &mut dyn FnMut(&Sample)) {
        self.loader.receive(0);
        while self.retry_first() {
            self.release_first(sink);
        }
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

    /// Whether the first in the queue now has its whole stack.
    fn retry_first(&mut self) -> bool {
        let Some(Waiting { tick, space, stack, unfinished, .. }) = self.queue.front_mut() else {
            return false;
        };
        self.loader.pid = tick.pid;
        let walked: Result<(), TablesLoading> = match unfinished {
            None => Ok(()),
            Some(Unfinished::Copy(registers, bytes)) => {
                let copy = StackCopy::new(registers.sp(ARCH), bytes);
                self.walker.walk(registers, copy, space, &mut self.loader, stack)
            }
            Some(Unfinished::Chain(chain)) => {
                stack.user.clone_from(chain);
                self.walker.check_chain(space, &mut self.loader, stack)
            }
        };
        walked.is_ok()
    }

    fn release_first(&mut self, sink: &mut dyn FnMut(&Sample)) {
        let Some(first) = self.queue.pop_front() else { return };
        let Waiting { tick, process_name, thread_name, space, stack, .. } = &first;
        self.queue_bytes -= first.memory_bytes;
        self.blind_samples += u64::from(first.blind && stack.cut == Some(Cut::NoMapping));
        sink(&Sample { tick: *tick, process_name, thread_name, space, stack });
    }
}
