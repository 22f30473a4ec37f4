//! A track in instalments, for the journal from which an interrupted capture is recovered.

use super::{Mark, TimelineExcerpt, Track};
use crate::capture::format::MAX_TIMELINE_BYTES;
use crate::model::proto::manifest as proto;
use crate::model::{lock, Nanos};
use std::collections::HashSet;
use std::sync::Arc;

pub struct Parts {
    track: Arc<Track>,
    from: Nanos,
    last_poll: Nanos,
    /// A marker may come long after its time, so its time does not say whether it has been given.
    given: HashSet<(Nanos, Nanos, u32, String)>,
}

impl Parts {
    pub fn new(track: Arc<Track>, from: Nanos) -> Self {
        Self { track, from, last_poll: from, given: HashSet::new() }
    }

    /// What is new. It repeats the last poll of the part before, from which its rates count.
    pub fn take(&mut self) -> Option<proto::Timeline> {
        let (mut marks, dropped_marks) = lock(&self.track.marks).since(self.from);
        let key = |mark: &Mark| (mark.began, mark.lasted, mark.uid, mark.name.clone());
        let earlier = std::mem::replace(&mut self.given, marks.iter().map(key).collect());
        marks.retain(|mark| !earlier.contains(&key(mark)));
        let series = lock(&self.track.series).since(self.last_poll);
        self.last_poll = series.polls.back().map_or(self.last_poll, |poll| poll.time);
        let gauges = self.track.timeline.gauges.all();
        TimelineExcerpt { gauges, series, marks, dropped_marks }.fitted(MAX_TIMELINE_BYTES)
    }
}
