//! Gives a stack that outgrew its copy the root of its thread's previous sample.
//!
//! Equal addresses and depths prove little: two callers with frames of one size give the same.
//! So the two samples must be consecutive, and the frames at the cut must hold the same bytes in
//! both. A thread that is ever seen to repeat such frames under another root is not joined again.

use super::StackCopy;
use crate::model::{Cut, IntHasher, IntMap, Stack, Tick};
use std::hash::Hasher;

/// Either of these, in whole frames just inside the cut, is enough.
const SHARED_FRAMES: usize = 4;
const SHARED_BYTES: u64 = 4096;
const MAX_THREADS: usize = 1024;
/// In all threads together: 1.5 MB.
const MAX_MARKS: usize = 1 << 16;

/// One frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FrameMark {
    address: u64,
    sp: u64,
    /// A hash of its bytes. None for the last, which has no known end.
    contents: Option<std::num::NonZeroU64>,
}

impl FrameMark {
    /// For each of a stack's frames, given their stack pointers.
    pub(super) fn all(addresses: &[u64], sps: &[u64], copy: StackCopy) -> Vec<Self> {
        let contents = |index: usize| {
            let into = |index: usize| Some(sps.get(index)?.checked_sub(copy.start)? as usize);
            let mut hasher = IntHasher::default();
            for word in copy.bytes.get(into(index)?..into(index + 1)?)?.chunks_exact(8) {
                hasher.write_u64(u64::from_le_bytes(*word.first_chunk()?));
            }
            (hasher.finish() | 1).try_into().ok()
        };
        let mark = |(index, (&address, &sp))| Self { address, sp, contents: contents(index) };
        addresses.iter().zip(sps).enumerate().map(mark).collect()
    }

    fn place(&self) -> (u64, u64) {
        (self.address, self.sp)
    }
}

#[derive(Default)]
struct DeepThread {
    /// Its previous sample, leaf first, if that reached the root.
    previous: Vec<FrameMark>,
    epoch: u64,
    is_ambiguous: bool,
}

#[derive(Default)]
pub struct Joiner {
    threads: IntMap<(u32, u32), DeepThread>,
    marks: usize,
    pub joined: u64,
}

impl Joiner {
    /// Whether this sample's frames are worth marking. Shallow threads' never are.
    #[inline]
    pub fn wants(&mut self, tick: Tick, fills_half_its_copy: bool) -> bool {
        if fills_half_its_copy && self.threads.len() < MAX_THREADS {
            self.threads.entry((tick.pid, tick.tid)).or_default();
        }
        !self.threads.is_empty() && self.threads.contains_key(&(tick.pid, tick.tid))
    }

    /// Takes each wanted sample in turn. `epoch` is that of its address space.
    pub fn join(&mut self, tick: Tick, epoch: u64, mut marks: Vec<FrameMark>, stack: &mut Stack) {
        if self.marks > MAX_MARKS || self.threads.len() >= MAX_THREADS {
            self.threads.retain(|_, thread| thread.is_ambiguous);
            self.threads.values_mut().for_each(|thread| thread.previous = Vec::new());
            self.marks = 0;
        }
        let Some(thread) = self.threads.get_mut(&(tick.pid, tick.tid)) else { return };
        let previous = std::mem::take(&mut thread.previous);
        self.marks -= previous.len();
        if thread.is_ambiguous {
            return;
        } else if std::mem::replace(&mut thread.epoch, epoch) != epoch {
            // Its addresses may have meant something else.
        } else if stack.cut.is_none() {
            let from_root = marks.iter().rev().zip(previous.iter().rev());
            let common = from_root.take_while(|(new, old)| new.place() == old.place()).count();
            thread.is_ambiguous =
                (1..=marks.len() - common).any(|end| find(&marks[..end], &previous).is_some());
        } else if stack.cut == Some(Cut::StackCopyEnded) {
            let fits = |at: &usize| marks.len() + previous.len() - at <= super::MAX_FRAMES;
            if let Some(at) = find(&marks, &previous).filter(fits) {
                marks.pop();
                marks.extend(&previous[at..]);
                stack.user.extend(previous[at + 1..].iter().map(|mark| mark.address));
                stack.cut = None;
                self.joined += 1;
            }
        }
        if stack.cut.is_none() {
            self.marks += marks.len();
            thread.previous = marks;
        }
    }
}

/// Where the last of `marks` is in `previous`, if enough of the frames inside it are the same.
fn find(marks: &[FrameMark], previous: &[FrameMark]) -> Option<usize> {
    let (last, inner) = marks.split_last()?;
    let first = previous.partition_point(|mark| mark.sp < last.sp);
    // A frame of bytecode has the stack pointer of its interpreter.
    let at = first + previous[first..].iter().take(2).position(|it| it.place() == last.place())?;
    let pairs = inner.iter().rev().zip(previous[..at].iter().rev());
    let mut shared = (1..).zip(pairs.take_while(|(new, old)| new == old && new.contents.is_some()));
    shared
        .any(|(frames, (new, _))| frames >= SHARED_FRAMES || last.sp - new.sp >= SHARED_BYTES)
        .then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::fixture::words;

    /// How many 16-byte frames fit a copy.
    const COPY: u64 = 10;

    /// A recursion `depth` frames deep under `root`, whose frames all hold `argument`. Returns the
    /// outermost frame and the depth, unless the stack stays cut.
    fn sample(joiner: &mut Joiner, root: u64, argument: u64, depth: u64) -> Option<(u64, u64)> {
        let sps: Vec<_> = (0..depth.min(COPY)).map(|frame| 0x1000 - 16 * (depth - frame)).collect();
        let user = sps.iter().map(|&sp| if sp == 0x1000 - 16 { root } else { 7 }).collect();
        let cut = (depth > COPY).then_some(Cut::StackCopyEnded);
        let mut stack = Stack { user, cut, ..Stack::default() };
        let bytes = words(&[argument; 20]);
        assert!(joiner.wants(Tick::default(), true));
        let marks = FrameMark::all(&stack.user, &sps, StackCopy::new(sps[0], &bytes));
        joiner.join(Tick::default(), 1, marks, &mut stack);
        stack.cut.is_none().then(|| (*stack.user.last().unwrap(), stack.user.len() as u64))
    }

    #[test]
    fn a_descent_is_joined_step_by_step() {
        let mut joiner = Joiner::default();
        for depth in [9, 13, 18, 23, 12] {
            assert_eq!(sample(&mut joiner, 1, 0, depth), Some((1, depth)));
        }
        assert_eq!(joiner.joined, 4);
    }

    #[test]
    fn too_small_an_overlap_breaks_the_chain() {
        let mut joiner = Joiner::default();
        let found = [9, 15, 13].map(|depth| sample(&mut joiner, 1, 0, depth));
        assert_eq!(found, [Some((1, 9)), None, None]);
    }

    #[test]
    fn the_same_addresses_with_other_contents_are_another_call() {
        let mut joiner = Joiner::default();
        sample(&mut joiner, 1, 100, 9);
        assert_eq!(sample(&mut joiner, 2, 200, 13), None);
    }

    #[test]
    fn a_thread_that_repeats_its_frames_under_two_roots_is_never_joined() {
        let mut joiner = Joiner::default();
        let found = [(1, 9), (2, 9), (2, 9), (2, 13)];
        let found = found.map(|(root, depth)| sample(&mut joiner, root, 0, depth));
        assert_eq!(found, [Some((1, 9)), Some((2, 9)), Some((2, 9)), None]);
    }
}
