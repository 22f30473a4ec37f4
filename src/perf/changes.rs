//! Fork, exec, mmap and exit records from every CPU, in time order. They have rings of their own,
//! so that a flood of samples cannot push them out.

use super::channel::{Channel, OpenFault, Reach};
use super::record::{Change, ChangeKind};
use super::tally::Tally;
use crate::model::Nanos;
use crate::sys::perf::{flag, Attr};
use std::collections::VecDeque;

/// Reading stops here, and leaves any more to be counted as lost in the rings.
const MAX_PENDING: usize = 1 << 15;

/// A mapping with the longest path.
const LARGEST_RECORD_BYTES: u64 = 4096 + 256;

pub struct Changes {
    pub channel: Channel,
    pending: VecDeque<Change>,
    /// Whether some may have been missed since `take_missed`.
    missed: bool,
    scratch: Vec<u8>,
}

impl Changes {
    pub fn open(reach: Reach, ring_bytes: u64) -> Result<Self, OpenFault> {
        Channel::open(vec![Attr::dummy(flag::CHANGES).into()], reach, ring_bytes).map(Self::on)
    }

    pub fn on(channel: Channel) -> Self {
        Self { channel, pending: VecDeque::new(), missed: false, scratch: Vec::new() }
    }

    /// Takes in all that the kernel has published.
    pub fn read(&mut self, tally: &mut Tally) {
        let known = self.pending.len();
        for lane in &mut self.channel.lanes {
            lane.refresh();
            // A ring reports a loss only with its next record, which may never come.
            self.missed |= lane.unread_bytes() + LARGEST_RECORD_BYTES > self.channel.ring_bytes;
            loop {
                let skipped = tally.skipped_records;
                let Some((header, time)) = lane.peek(&mut self.scratch, tally) else {
                    // All behind a record with a bad size has gone with it.
                    self.missed |= tally.skipped_records > skipped;
                    break;
                };
                if let Some(lost) = lane.take_loss(header, time, &mut self.scratch, tally) {
                    tally.lost_records += lost;
                    self.missed = true;
                } else if self.pending.len() < MAX_PENDING {
                    lane.take(header, time, &mut self.scratch, |body| {
                        if Change::is_plain_data(header, body) {
                            return;
                        }
                        match Change::parse(header, body) {
                            Some(change) => self.pending.push_back(change),
                            None => tally.skipped_records += 1,
                        }
                    });
                } else {
                    break;
                }
            }
        }
        if self.pending.len() > known {
            self.pending.make_contiguous().sort_by_key(|change| change.time);
        }
    }

    pub fn next_until(&mut self, time: Nanos) -> Option<Change> {
        self.pending.front().filter(|change| change.time <= time)?;
        self.pending.pop_front()
    }

    /// Those that have happened, and have not been taken.
    pub fn pending_for(&self, pid: u32) -> impl Iterator<Item = &Change> {
        self.pending.iter().filter(move |change| change.pid == pid)
    }

    pub fn pending_forks(&self) -> impl Iterator<Item = &Change> {
        self.pending.iter().filter(|change| matches!(change.kind, ChangeKind::Fork { .. }))
    }

    /// Reopens the events of CPUs that have been offline.
    pub fn revive(&mut self) -> Vec<super::Gap> {
        let gaps = self.channel.revive();
        self.missed |= !gaps.is_empty();
        gaps
    }

    pub fn take_missed(&mut self) -> bool {
        std::mem::take(&mut self.missed)
    }

    pub fn shrink(&mut self) {
        self.pending.shrink_to(64);
    }
}
