//! Joins the parts of the timeline that a journal holds. Where they do not all fit, the newest
//! stay.

use crate::capture::format::timeline_share;
use crate::model::proto::manifest::{Gauge, Timeline};
use protobuf::Message;
use std::collections::VecDeque;

const MAX_GAUGES: usize = 1024;

pub(super) struct TimelineJoiner {
    parts: VecDeque<Timeline>,
    room: u64,
    bytes: u64,
    dropped_markers: u64,
}

impl TimelineJoiner {
    /// It keeps to what a capture of this size leaves for a timeline.
    pub fn new(max_file_bytes: u64) -> Self {
        let room = timeline_share(max_file_bytes);
        Self { parts: VecDeque::new(), room, bytes: 0, dropped_markers: 0 }
    }

    pub fn add(&mut self, part: Timeline) {
        self.bytes += part.compute_size();
        self.parts.push_back(part);
        while self.bytes > self.room {
            let Some(oldest) = self.parts.pop_front() else { break };
            self.bytes -= oldest.compute_size();
            self.dropped_markers += oldest.markers.len() as u64;
        }
    }

    pub fn join(self) -> Option<Timeline> {
        // Each part has the track's own count so far.
        let dropped = self.parts.back()?.dropped_markers().saturating_add(self.dropped_markers);
        let mut whole =
            Timeline { dropped_markers: Some(dropped).filter(|&it| it > 0), ..Timeline::new() };
        let mut values_left = self.room as usize / size_of::<f32>();
        for part in self.parts {
            let known = whole.polls_monotonic_ns.len();
            let last = whole.polls_monotonic_ns.last();
            let repeated =
                part.polls_monotonic_ns.iter().take_while(|&it| Some(it) <= last).count();
            let new_polls = &part.polls_monotonic_ns[repeated..];
            for gauge in &part.gauges {
                let Some(joined) = gauge_like(&mut whole.gauges, gauge, known) else { continue };
                let value = |poll: usize| {
                    let index = poll.checked_sub(gauge.first_poll() as usize);
                    index.and_then(|index| gauge.values.get(index)).copied().unwrap_or(f32::NAN)
                };
                let missed =
                    (known - joined.first_poll() as usize).saturating_sub(joined.values.len());
                let Some(left) = values_left.checked_sub(missed + new_polls.len()) else {
                    continue;
                };
                values_left = left;
                joined.values.extend(std::iter::repeat_n(f32::NAN, missed));
                joined.values.extend((repeated..part.polls_monotonic_ns.len()).map(value));
            }
            whole.polls_monotonic_ns.extend(new_polls);
            whole.markers.extend(part.markers);
        }
        whole.markers.sort_by_key(|marker| marker.monotonic_ns());
        Some(whole)
    }
}

fn gauge_like<'a>(
    gauges: &'a mut Vec<Gauge>,
    like: &Gauge,
    first_poll: usize,
) -> Option<&'a mut Gauge> {
    let index = gauges.iter().position(|it| it.name == like.name).unwrap_or(gauges.len());
    if index == gauges.len() && index < MAX_GAUGES {
        gauges.push(Gauge {
            first_poll: Some(first_poll as u32),
            values: Vec::new(),
            ..like.clone()
        });
    }
    gauges.get_mut(index)
}

#[cfg(test)]
#[test]
fn each_value_stays_with_its_poll() {
    let part = |polls: &[u64], gauges: &[(&str, u32, &[f32])]| {
        let gauge = |&(name, first, values): &(&str, u32, &[f32])| Gauge {
            name: Some(name.into()),
            first_poll: Some(first),
            values: values.into(),
            ..Gauge::new()
        };
        let gauges = gauges.iter().map(gauge).collect();
        Timeline { polls_monotonic_ns: polls.into(), gauges, ..Timeline::new() }
    };
    let mut joiner = TimelineJoiner::new(u64::MAX);
    joiner.add(part(&[1, 2], &[("level", 0, &[1.0, 2.0])]));
    joiner.add(part(&[2, 3, 4], &[("level", 0, &[2.0, 3.0, 4.0]), ("rate", 1, &[30.0, 40.0])]));
    let whole =
        part(&[1, 2, 3, 4], &[("level", 0, &[1.0, 2.0, 3.0, 4.0]), ("rate", 2, &[30.0, 40.0])]);
    assert_eq!(joiner.join(), Some(whole));
}
