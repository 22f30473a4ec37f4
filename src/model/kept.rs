//! Samples that are kept for later. Those with the same stack, or the same thread, share it.

use super::{AddressSpace, IntMap, IntSet, Sample, Stack, Tick};
use std::sync::{Arc, Weak};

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
    /// Each thread's last.
    latest: IntMap<u32, Arc<Identity>>,
    identities: Vec<Weak<Identity>>,
    stacks: IntSet<Arc<Stack>>,
    memory_bytes: usize,
}

fn memory_of_stack(stack: &Stack) -> usize {
    // The allocator's headers and the table's slot come to about as much as the struct.
    2 * size_of::<Stack>() + 8 * (stack.kernel.len() + stack.user.len())
}

fn memory_of_identity(identity: &Identity) -> usize {
    // Holding on to a space keeps alive about one chunk that the process has since replaced.
    const CHUNK_BYTES: usize = 1024;
    2 * size_of::<Identity>() + CHUNK_BYTES + size_of_val(identity.space.chunks())
}

impl Keeper {
    pub fn keep(&mut self, sample: &Sample) -> Kept {
        Kept { tick: sample.tick, identity: self.identity(sample), stack: self.share(sample.stack) }
    }

    pub fn share(&mut self, stack: &Stack) -> Arc<Stack> {
        self.stacks.get(stack).cloned().unwrap_or_else(|| {
            let stack = Arc::new(stack.clone());
            self.memory_bytes += memory_of_stack(&stack);
            self.stacks.insert(stack.clone());
            stack
        })
    }

    fn identity(&mut self, sample: &Sample) -> Arc<Identity> {
        let Sample { process_name, thread_name, space, stack, .. } = *sample;
        let serves = |known: &&Arc<Identity>| {
            (&*known.process_name, &*known.thread_name) == (process_name, thread_name)
                && (known.space.is_copy_of(space)
                    || stack.user.iter().all(|&at| known.space.find(at) == space.find(at)))
        };
        if let Some(known) = self.latest.get(&sample.tick.tid).filter(serves) {
            return known.clone();
        }
        if self.latest.len() >= MAX_THREADS {
            self.latest.clear();
        }
        let process_name = process_name.into();
        let thread_name = thread_name.into();
        let identity = Arc::new(Identity { process_name, thread_name, space: space.clone() });
        self.memory_bytes += memory_of_identity(&identity);
        self.identities.push(Arc::downgrade(&identity));
        self.latest.insert(sample.tick.tid, identity.clone());
        identity
    }

    /// Frees what no kept sample uses any more.
    pub fn sweep(&mut self) {
        self.latest.retain(|_, identity| Arc::strong_count(identity) > 1);
        self.identities.retain(|identity| identity.strong_count() > 0);
        self.stacks.retain(|stack| Arc::strong_count(stack) > 1);
        let identities =
            self.identities.iter().filter_map(Weak::upgrade).map(|it| memory_of_identity(&it));
        self.memory_bytes =
            identities.chain(self.stacks.iter().map(|stack| memory_of_stack(stack))).sum();
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }
}
