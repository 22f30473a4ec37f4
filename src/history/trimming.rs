//! Cuts history to the room that a capture has. The stall is what stays.

use super::Gathered;
use crate::model::{Kept, Nanos, Sleep, Span};
use crate::store::Writer;

const SLEEP_BYTES: u64 = 80;

/// What a capture is about.
#[derive(Clone, Copy, Default)]
pub struct Focus {
    /// None for the whole system.
    pub pid: Option<u32>,
    pub stall: Span,
}

impl Focus {
    /// The least is kept longest: the process in its stall, then the others meanwhile, then what is
    /// nearest to it. Of a stall that does not fit, the end stays.
    fn rank(self, pid: u32, span: Span) -> (Nanos, bool, Nanos) {
        let before = self.stall.from.saturating_sub(span.to);
        let after = span.from.saturating_sub(self.stall.to);
        let is_another = self.pid.is_some_and(|own| own != pid);
        (before.max(after), is_another, self.stall.to.abs_diff(span.to))
    }
}

fn bytes_of(kept: &Kept) -> u64 {
    88 + 8 * (kept.stack.kernel.len() + kept.stack.user.len()) as u64
}

impl Gathered {
    /// About, with no mappings and no names.
    pub fn sample_bytes(&self) -> u64 {
        self.samples.iter().map(bytes_of).sum::<u64>() + SLEEP_BYTES * self.sleeps.len() as u64
    }

    /// Keeps as many as fit, and returns how many did not.
    pub fn trim(&mut self, file_bytes: u64, focus: Focus, kernel_text: Option<u64>) -> usize {
        let most_sleeps = (file_bytes / 8 / SLEEP_BYTES) as usize;
        if self.sleeps.len() > most_sleeps {
            self.sleeps.sort_by_key(|sleep: &Sleep| focus.rank(sleep.pid, sleep.span));
            self.sleeps.truncate(most_sleeps);
            self.sleeps.sort_by_key(|sleep| sleep.span.to);
        }
        let file_bytes = file_bytes - SLEEP_BYTES * self.sleeps.len() as u64;
        let offered = self.samples.len();
        let layout = self.setup.layout();
        // Mappings and names take the rest, and only the encoder knows how much.
        let mut room = self.sample_bytes().min(file_bytes);
        while !self.samples.is_empty()
            && !Writer::would_hold(&self.samples, &layout, kernel_text, file_bytes)
        {
            room = room / 4 * 3;
            self.keep_nearest(room, focus);
        }
        offered - self.samples.len()
    }

    fn keep_nearest(&mut self, mut room: u64, focus: Focus) {
        let rank =
            |it: &Kept| focus.rank(it.tick.pid, Span::ending_at(it.tick.time, it.tick.period));
        self.samples.sort_by_key(rank);
        let fits = |kept: &Kept| room.checked_sub(bytes_of(kept)).map(|rest| room = rest);
        self.samples.truncate(self.samples.iter().map_while(fits).count());
        self.samples.sort_by_key(|kept| kept.tick.time);
    }
}
