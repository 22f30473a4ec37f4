//! Counts calls for a session that samples nothing.

use crate::model::proto::manifest::Manifest;
use crate::model::{Nanos, Result, KB};
use crate::perf::{read_in_order, refusal, Changes, OpenFault, Reach, Tally};
use crate::process::{MapSources, Scope};
use crate::sampler::{CallCounter, CallPlan, Plan};
use crate::sys::clock;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

const CHANGE_RING_BYTES: u64 = 256 * KB;

pub struct CallMeter {
    counter: CallCounter,
    scope: Scope,
    tally: Tally,
}

impl CallMeter {
    pub fn start(calls: CallPlan, plan: &Plan, sources: Arc<MapSources>) -> Result<Self> {
        let counter = CallCounter::start(calls)?;
        let changes = Changes::open(Reach::PerCpu, CHANGE_RING_BYTES);
        let changes =
            changes.and_then(|mut it| it.channel.enable().map(|()| it).map_err(OpenFault::Event));
        let changes = changes.map_err(|fault| refusal::of_cpu_channel(fault, CHANGE_RING_BYTES))?;
        let scope = Scope::new(changes, sources, plan.aim.clone(), plan.gate.clone());
        Ok(Self { counter, scope, tally: Tally::default() })
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.counter.wakers().chain(self.scope.changes.channel.wakers())
    }

    pub fn read(&mut self, now: Nanos) {
        self.counter.refresh();
        let Self { counter: CallCounter { channels, tally: calls, .. }, scope, tally } = self;
        scope.begin_round(tally);
        read_in_order(&mut channels.each_mut(), now, tally, |pass, entry, tally| {
            _ = calls.take(pass, entry, scope, tally, false)
        });
        scope.advance_to(now, tally);
    }

    pub fn is_too_frequent(&mut self, now: Nanos) -> bool {
        self.counter.is_too_frequent(now)
    }

    pub fn keep_up(&mut self, now: Nanos) {
        self.counter.revive();
        self.scope.changes.revive();
        self.scope.sweep(now, &mut self.tally);
    }

    pub fn finish(mut self, manifest: &mut Manifest) {
        self.counter.disable();
        self.read(clock::monotonic());
        if self.tally.lost_records > 0 {
            manifest
                .notes
                .push("Fork records were lost, so some children's calls may be missing.".into());
        }
        self.counter.finish(manifest);
    }
}
