//! An unwinder that can run for months. Its tables are only ever added, so it starts afresh when
//! they near their limit.

use crate::model::{CallGraph, Nanos, Result, MB, SECOND};
use crate::perf::Tally;
use crate::process::MapSources;
use crate::stacks::{Loader, Stacks};
use crate::sys::clock::{self, CpuAccount};
use std::sync::Arc;

const TABLE_BYTES: u64 = 64 * MB;
const QUEUE_BYTES: u64 = 8 * MB;
const MIN_LIFE: Nanos = 10 * SECOND;
/// So that files which nobody maps any more are let go.
const MAX_LIFE: Nanos = 3600 * SECOND;

pub struct Unwinding {
    pub stacks: Stacks,
    /// What loading its tables has cost.
    pub account: CpuAccount,
    call_graph: CallGraph,
    sources: Arc<MapSources>,
    began: Nanos,
}

impl Unwinding {
    pub fn start(
        call_graph: CallGraph,
        sources: Arc<MapSources>,
        account: CpuAccount,
    ) -> Result<Self> {
        let loader =
            Loader::start(sources.passing_images(), sources.clone(), TABLE_BYTES, account.clone())?;
        let stacks = Stacks::new(call_graph, loader, QUEUE_BYTES);
        Ok(Self { stacks, account, call_graph, sources, began: clock::monotonic() })
    }

    /// What the old one has counted goes to `tally`.
    pub fn renew_if_due(&mut self, now: Nanos, tally: &mut Tally) {
        let life = if self.stacks.is_crowded() { MIN_LIFE } else { MAX_LIFE };
        if now > self.began + life && !self.stacks.is_waiting() {
            // With no thread to be had, the old one goes on.
            if let Ok(new) =
                Self::start(self.call_graph, self.sources.clone(), self.account.clone())
            {
                self.stacks.count_in(tally);
                *self = new;
            }
        }
    }
}
