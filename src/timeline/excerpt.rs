//! One capture's part of the timeline, as its manifest holds it.

use super::gauges::GaugeGroup;
use super::marks::Mark;
use super::series::Series;
use crate::capture::format::MAX_TIMELINE_BYTES;
use crate::model::proto::manifest as proto;
use protobuf::Message;

pub struct TimelineExcerpt {
    pub(super) gauges: Vec<(GaugeGroup, String)>,
    pub(super) series: Series,
    pub(super) marks: Vec<Mark>,
    pub(super) dropped_marks: u64,
}

impl TimelineExcerpt {
    /// Thins the polls, and then drops gauges, to keep within `room`. Markers may take half of it.
    pub fn fitted(&self, room: u64) -> Option<proto::Timeline> {
        // Its own tag and length.
        let room = room.min(MAX_TIMELINE_BYTES).checked_sub(8)?;
        let mut timeline = proto::Timeline::new();
        let mut left = room / 2;
        let newest = self.marks.iter().rev().map(marker).take_while(|marker| {
            left.checked_sub(marker.compute_size() + 3).map(|rest| left = rest).is_some()
        });
        timeline.markers = newest.collect();
        timeline.markers.reverse();
        let dropped = self.dropped_marks + (self.marks.len() - timeline.markers.len()) as u64;
        timeline.dropped_markers = Some(dropped).filter(|&count| count > 0);

        let mut series = self.series.clone();
        loop {
            timeline.polls_monotonic_ns = series.polls.iter().map(|poll| poll.time).collect();
            timeline.gauges = self.gauges_of(&series);
            if timeline.compute_size() <= room || series.polls.len() <= 2 {
                break;
            }
            series.thin();
        }
        while timeline.compute_size() > room {
            timeline.gauges.pop()?;
        }
        Some(timeline)
    }

    /// Those that were ever read, by group.
    fn gauges_of(&self, series: &Series) -> Vec<proto::Gauge> {
        let mut gauges: Vec<_> = self.gauges.iter().enumerate().collect();
        gauges.sort_by_key(|(_, (group, _))| *group);
        let gauge = |(index, (group, name)): (usize, &(GaugeGroup, String))| {
            let values = series.polls.iter().map(|poll| poll.get(index));
            let first = values.clone().position(|value| !value.is_nan())?;
            let (group, unit) = group.name_and_unit();
            Some(proto::Gauge {
                name: Some(name.clone()),
                group: Some(group.into()),
                unit: Some(unit.into()),
                first_poll: Some(first as u32),
                values: values.skip(first).collect(),
                ..Default::default()
            })
        };
        gauges.into_iter().filter_map(gauge).collect()
    }
}

fn marker(mark: &Mark) -> proto::Marker {
    proto::Marker {
        name: Some(mark.name.clone()),
        monotonic_ns: Some(mark.began),
        duration_ns: Some(mark.lasted),
        pid: mark.pid,
        tid: mark.tid,
        uid: Some(mark.uid),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{gauges::Gauges, series::Poll};
    use super::*;
    use crate::model::KB;

    #[test]
    fn it_fits_any_room_and_accounts_for_every_marker() {
        let gauges = Gauges::default();
        let mut series = Series::new(1);
        let slots: Vec<_> = (0..200)
            .filter_map(|cpu| gauges.slot(GaugeGroup::CpuLoad, &format!("cpu{cpu}")))
            .collect();
        for time in 1..=1000 {
            let mut poll = Poll::at(time << 40);
            slots.iter().for_each(|&slot| poll.set(slot, 50.0));
            series.push(&poll);
        }
        let marks = vec![Mark { name: "m".repeat(128), ..Mark::default() }; 1000];
        let excerpt = TimelineExcerpt { gauges: gauges.all(), series, marks, dropped_marks: 7 };
        assert!(excerpt.fitted(0).is_none());
        for room in [100, 2 * KB, 40 * KB, u64::MAX] {
            let timeline = excerpt.fitted(room).unwrap();
            assert!(timeline.compute_size() < room.min(MAX_TIMELINE_BYTES));
            assert_eq!(timeline.markers.len() as u64 + timeline.dropped_markers(), 1007);
            assert_eq!(timeline.polls_monotonic_ns.last(), Some(&(1000 << 40)));
            assert_eq!(timeline.gauges.len() == 200, room >= 40 * KB);
        }
    }
}
