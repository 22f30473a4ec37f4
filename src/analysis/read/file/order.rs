//! Puts records in time order. perf copies one CPU's ring buffer after another, so a sample may be
//! stored before the mapping that it needs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::stream::{kind, RawRecord, RecordStream};
use super::PartKind;
use crate::analysis::read::Parsed;
use crate::model::{Nanos, MB};

pub trait RecordSink {
    /// None for one that has no time, which is taken as it comes.
    fn time_of(&self, record: RawRecord) -> Option<Nanos>;
    fn take(&mut self, record: RawRecord) -> Parsed<()>;
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HeldRecord {
    time: Nanos,
    /// Those of one time keep their stored order.
    number: u64,
    kind: u32,
    misc: u16,
    body: Box<[u8]>,
}

impl HeldRecord {
    fn memory_bytes(&self) -> u64 {
        (2 * size_of::<Self>() + self.body.len()) as u64
    }
}

#[derive(Default)]
struct Backlog {
    records: BinaryHeap<Reverse<HeldRecord>>,
    bytes: u64,
    count: u64,
}

impl Backlog {
    fn hold(&mut self, time: Nanos, RawRecord { kind, misc, body }: RawRecord) {
        let record = HeldRecord { time, number: self.count, kind, misc, body: body.into() };
        self.count += 1;
        self.bytes += record.memory_bytes();
        self.records.push(Reverse(record));
    }

    /// Those up to a time, and as many more as leave it within its bound.
    fn release(&mut self, until: Nanos, max_bytes: u64, sink: &mut impl RecordSink) -> Parsed<()> {
        while self
            .records
            .peek()
            .is_some_and(|first| first.0.time <= until || self.bytes > max_bytes)
        {
            let Some(Reverse(first)) = self.records.pop() else { break };
            self.bytes -= first.memory_bytes();
            sink.take(RawRecord { kind: first.kind, misc: first.misc, body: &first.body })?;
        }
        Ok(())
    }
}

/// How far one stream has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    latest: Nanos,
    /// As it was when the last round ended.
    latest_of_last_round: Nanos,
}

pub(super) fn merge(
    mut streams: Vec<RecordStream>,
    max_held_bytes: u64,
    sink: &mut impl RecordSink,
    report: &dyn Fn(u64),
) -> Parsed<()> {
    let mut backlog = Backlog::default();
    let mut progress = vec![Progress::default(); streams.len()];
    // Each stream's index, by the time before which it has nothing more.
    let mut horizons: BinaryHeap<_> = (0..streams.len()).map(|index| Reverse((0, index))).collect();
    while let Some(Reverse((mut horizon, index))) = horizons.pop() {
        let stream = &mut streams[index];
        let seen = &mut progress[index];
        let others = horizons.peek().map_or(Nanos::MAX, |next| next.0 .0);
        let is_in_order = stream.kind == PartKind::OfThread;
        let mut told = stream.bytes_left();
        while horizon <= others {
            let Some(record) = stream.next()? else { break };
            if record.kind == kind::FINISHED_ROUND {
                // Every ring has been read since the round before ended.
                horizon =
                    horizon.max(std::mem::replace(&mut seen.latest_of_last_round, seen.latest));
            } else if let Some(time) = (max_held_bytes > 0).then(|| sink.time_of(record)).flatten()
            {
                backlog.hold(time, record);
                seen.latest = seen.latest.max(time);
                horizon = if is_in_order { seen.latest } else { horizon };
            } else {
                sink.take(record)?;
            }
            backlog.release(horizon.min(others), max_held_bytes, sink)?;
            if told - stream.bytes_left() > MB {
                report(std::mem::replace(&mut told, stream.bytes_left()) - stream.bytes_left());
            }
        }
        if told > stream.bytes_left() {
            report(told - stream.bytes_left());
        }
        horizons.extend((horizon > others).then_some(Reverse((horizon, index))));
    }
    backlog.release(Nanos::MAX, 0, sink)
}
