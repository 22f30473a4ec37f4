//! Samples that are kept for later. Those with the same stack, or the same thread, share it.

use super::{AddressSpace, IntMap, IntSet, Sample, Stack, Tick};
use std::sync::Arc;

const MAX_THREADS: usize = 1 << 12;

/// A thread's names and mappings at one moment.
pub struct Identity {
    pub process_name: Box<[u8]>,
    pub thread_name: Box<[u8]>,
    pub space: AddressSpace,
}

#[derive(Clone)]
pub struct Kept {
    pub tick: Tick,
    pub identity: Arc<Identity>,
    pub stack: Arc<Stack>,
}

impl Kept {
    pub fn sample(&self) -> Sample<'_> {
        let Identity { process_name, thread_name, space } = &*self.identity;
        Sample { tick: self.tick, process_name, thread_name, space, stack: &self.stack }
    }
}

#[derive(Default)]
pub struct Keeper {
    identities: IntMap<u32, Arc<Identity>>,
    stacks: IntSet<Arc<Stack>>,
    stack_bytes: usize,
}

fn memory_of(stack: &Stack) -> usize {
    // The allocator's headers and the table's slot come to about as much as the struct.
    2 * size_of::<Stack>() + 8 * (stack.kernel.len() + stack.user.len())
}

impl Keeper {
    pub fn keep(&mut self, sample: &Sample) -> Kept {
        let stack = self.stacks.get(sample.stack).cloned().unwrap_or_else(|| {
            let stack = Arc::new(sample.stack.clone());
            self.stack_bytes += memory_of(&stack);
            self.stacks.insert(stack.clone());
            stack
        });
        Kept { tick: sample.tick, identity: self.identity(sample), stack }
    }

    fn identity(&mut self, sample: &Sample) -> Arc<Identity> {
        let Sample { process_name, thread_name, space, .. } = *sample;
        match self.identities.get(&sample.tick.tid) {
            Some(known)
                if (&*known.process_name, &*known.thread_name) == (process_name, thread_name)
                    && known.space.is_copy_of(space) =>
            {
                known.clone()
            }
            _ => {
                if self.identities.len() >= MAX_THREADS {
                    self.identities.clear();
                }
                let (process_name, thread_name) = (process_name.into(), thread_name.into());
                let identity =
                    Arc::new(Identity { process_name, thread_name, space: space.clone() });
                self.identities.insert(sample.tick.tid, identity.clone());
                identity
            }
        }
    }

    /// Frees what no kept sample uses any more.
    pub fn sweep(&mut self) {
        self.identities.retain(|_, identity| Arc::strong_count(identity) > 1);
        self.stacks.retain(|stack| Arc::strong_count(stack) > 1);
        self.stack_bytes = self.stacks.iter().map(|stack| memory_of(stack)).sum();
    }

    pub fn memory_bytes(&self) -> usize {
        self.stack_bytes
    }
}
