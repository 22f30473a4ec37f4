//! Reads the ring buffers of any number of channels as one stream, in time order.

use super::record::Header;
use super::{Channel, Gap, RawSample, Tally};
use crate::model::{Nanos, SECOND};
use crate::sys::perf::record::SAMPLE;

pub enum RingEntry<'a> {
    Sample(RawSample<'a>),
    /// This many records found the ring buffer full.
    Loss(Gap, u64),
    Other(Header, &'a [u8]),
}

/// A ring buffer's next record.
#[derive(Clone, Copy)]
struct Head {
    channel: usize,
    lane: usize,
    header: Header,
    time: Nanos,
}

/// Lends each record up to `now` that the last `refresh` saw, with its channel's index.
#[inline]
pub fn read_in_order(
    channels: &mut [&mut Channel],
    now: Nanos,
    tally: &mut Tally,
    mut read: impl FnMut(usize, RingEntry, &mut Tally),
) {
    // For a record that wraps around the end of its ring buffer.
    let scratch = &mut Vec::new();
    let mut heads = Vec::new();
    for (channel, lanes) in channels.iter_mut().map(|it| &mut it.lanes).enumerate() {
        for (lane, ring) in lanes.iter_mut().enumerate() {
            let next = ring.peek(scratch, tally);
            heads.extend(next.map(|(header, time)| Head { channel, lane, header, time }));
        }
    }
    while let Some(first) = (0..heads.len()).min_by_key(|&index| heads[index].time) {
        let Head { channel, lane, header, time } = heads[first];
        // Another CPU may yet publish an earlier one. A time far ahead is garbage.
        if time > now && time - now < SECOND {
            break;
        }
        let Channel { lanes, feeds, .. } = &mut *channels[channel];
        let ring = &mut lanes[lane];
        let gap = ring.gap_until(time);
        match ring.take_loss(header, time, scratch, tally) {
            Some(lost) => read(channel, RingEntry::Loss(gap, lost), tally),
            None => ring.take(header, time, scratch, |body| {
                let parse = || RawSample::parse(header.misc, body, |id| feeds.origin(id));
                let sample = (header.kind == SAMPLE).then(parse).flatten();
                read(
                    channel,
                    sample.map_or(RingEntry::Other(header, body), RingEntry::Sample),
                    tally,
                )
            }),
        }
        match ring.peek(scratch, tally) {
            Some((header, time)) => heads[first] = Head { channel, lane, header, time },
            None => _ = heads.remove(first),
        }
    }
}
