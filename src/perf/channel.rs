//! One ring for each CPU, and the events that write to it.

use super::feed::{Feed, Feeds};
use super::record::{self, Header, HEADER_BYTES};
use super::tally::{Gap, Tally};
use crate::model::{GapCause, Nanos};
use crate::sys::perf::record::{LOST, SAMPLE};
use crate::sys::perf::ring::{OverwriteRing, Ring};
use crate::sys::perf::{flag, Attr, PerfEvent};
use crate::sys::{clock, cpu, thread, wait};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Each event sees all that runs on its CPU.
    PerCpu,
    /// Each event sees one thread, and the threads and processes that it starts.
    PerThread,
    /// Each ring is one thread's, on whichever CPU it runs.
    Listed,
}

#[derive(Debug)]
pub enum OpenFault {
    Event(io::Error),
    Ring(io::Error),
}

enum Buffer {
    Queue(Ring),
    History(OverwriteRing),
}

pub struct Lane {
    /// Zero for a thread's.
    pub cpu: u32,
    ring: Buffer,
    /// Never enabled. It keeps the ring alive while events come and go.
    owner: PerfEvent,
    events: Vec<PerfEvent>,
    enabled_at: Nanos,
    /// When the events died with their CPU.
    dead_since: Option<Nanos>,
    /// The time of the last record taken.
    last_time: Nanos,
    /// What the ring's own records have reported, and what closed events had counted.
    lost_reported: u64,
    lost_by_closed: u64,
}

pub struct Channel {
    pub feeds: Feeds,
    reach: Reach,
    pub ring_bytes: u64,
    /// A ring buffer wakes its reader each time that this much has been written.
    wakeup_bytes: u32,
    pub lanes: Vec<Lane>,
    checked_at: Nanos,
    paused: bool,
}

impl Channel {
    /// Opens the events disabled. With `Reach::PerThread` there are none until `attach`.
    pub fn open(feeds: Vec<Feed>, reach: Reach, ring_bytes: u64) -> Result<Self, OpenFault> {
        let wakeup_bytes = u32::try_from(ring_bytes / 4).unwrap_or(u32::MAX);
        Self::open_waking_at(wakeup_bytes, feeds, reach, ring_bytes)
    }

    pub fn open_waking_at(
        wakeup_bytes: u32,
        feeds: Vec<Feed>,
        reach: Reach,
        ring_bytes: u64,
    ) -> Result<Self, OpenFault> {
        let mut channel = Self {
            feeds: Feeds::new(feeds),
            reach,
            ring_bytes,
            wakeup_bytes,
            lanes: Vec::new(),
            checked_at: 0,
            paused: false,
        };
        if reach == Reach::Listed {
            return Ok(channel);
        }
        let cpus = if reach == Reach::PerCpu { cpu::online() } else { cpu::present() };
        let mut offline = io::Error::from_raw_os_error(libc::ENODEV);
        for cpu in cpus.map_err(OpenFault::Event)? {
            match channel.open_lane(Some(cpu), None) {
                Ok(lane) => channel.lanes.push(lane),
                Err(OpenFault::Event(error)) if error.raw_os_error() == Some(libc::ENODEV) => {
                    offline = error
                }
                Err(fault) => return Err(fault),
            }
        }
        (!channel.lanes.is_empty()).then_some(channel).ok_or(OpenFault::Event(offline))
    }

    fn open_lane(&mut self, cpu: Option<u32>, tid: Option<u32>) -> Result<Lane, OpenFault> {
        // The events first, so that a refusal costs no ring.
        let events =
            (self.reach != Reach::PerThread).then(|| self.feeds.open(flag::DISABLED, tid, cpu));
        let events = events.transpose().map_err(OpenFault::Event)?.unwrap_or_default();
        let wakeup_bytes = self.wakeup_bytes;
        let direction = if self.feeds.write_backward() { flag::WRITE_BACKWARD } else { 0 };
        let attr =
            Attr { wakeup_bytes, ..Attr::dummy(flag::DISABLED | flag::WATERMARK | direction) };
        let on_thread = (self.reach == Reach::PerThread).then(std::process::id).or(tid);
        let owner = PerfEvent::open_in(None, attr, on_thread, cpu).map_err(OpenFault::Event)?;
        let ring = match direction {
            0 => Ring::map(&owner, self.ring_bytes).map(Buffer::Queue),
            _ => OverwriteRing::map(&owner, self.ring_bytes).map(Buffer::History),
        };
        let ring = ring.map_err(OpenFault::Ring)?;
        events.iter().try_for_each(|event| event.write_to(&owner)).map_err(OpenFault::Event)?;
        Ok(Lane::new(cpu.unwrap_or(0), ring, owner, events))
    }

    /// One lane, whose ring is in a file.
    #[cfg(test)]
    pub fn over(file: std::fs::File, ring_bytes: u64) -> Self {
        let owner = PerfEvent::from(file);
        let mut channel = Self::open(Vec::new(), Reach::Listed, ring_bytes).unwrap();
        let ring = Buffer::Queue(Ring::map(&owner, ring_bytes).unwrap());
        channel.lanes.push(Lane::new(0, ring, owner, Vec::new()));
        channel
    }

    /// For `Reach::Listed`.
    pub fn add_thread(&mut self, tid: u32) -> Result<(), OpenFault> {
        let mut lane = self.open_lane(None, Some(tid))?;
        lane.enable().map_err(OpenFault::Event)?;
        self.lanes.push(lane);
        Ok(())
    }

    /// Closes the rings of listed threads that have exited and been read, since they poll as ready
    /// for ever.
    pub fn drop_exited(&mut self) {
        let is_read =
            |lane: &Lane| matches!(&lane.ring, Buffer::Queue(ring) if ring.tail() == ring.head());
        if self.reach == Reach::Listed {
            self.lanes.retain(|lane| !(is_read(lane) && wait::has_hung_up(lane.owner.as_fd())));
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn set_paused(&mut self, paused: bool) {
        match (std::mem::replace(&mut self.paused, paused), paused) {
            (false, true) => self.disable(),
            // One that cannot be enabled is dead, and is revived.
            (true, false) => drop(self.enable()),
            _ => {}
        }
    }

    /// Starts on one thread at once, so that any thread that it starts inherits a live event.
    pub fn attach(&mut self, tid: u32) -> io::Result<()> {
        for lane in &mut self.lanes {
            for event in self.feeds.open(flag::INHERIT, Some(tid), Some(lane.cpu))? {
                event.write_to(&lane.owner)?;
                lane.events.push(event);
            }
        }
        Ok(())
    }

    pub fn enable(&mut self) -> io::Result<()> {
        self.checked_at = clock::monotonic();
        self.lanes.iter_mut().try_for_each(Lane::enable)
    }

    pub fn disable(&self) {
        // One that cannot be disabled is dead already.
        self.events().for_each(|event| drop(event.disable()));
    }

    fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.lanes.iter().flat_map(|lane| &lane.events)
    }

    /// Takes note of all that the kernel has published.
    pub fn refresh(&mut self) {
        self.lanes.iter_mut().for_each(Lane::refresh);
    }

    /// A ring buffer reports a loss only with its next record. These are the indexes of the lanes
    /// that had no room for one of this size at the last `refresh`.
    pub fn full_lanes(&self, record_bytes: u64) -> Vec<usize> {
        let is_full = |lane: &Lane| lane.unread_bytes() + record_bytes > self.ring_bytes;
        (0..self.lanes.len()).filter(|&index| is_full(&self.lanes[index])).collect()
    }

    /// Each is readable when its ring buffer has filled by `wakeup_bytes`.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.lanes.iter().map(|lane| lane.owner.as_fd())
    }

    pub fn descriptors(&self) -> usize {
        self.lanes.len() + self.events().count()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.ring_bytes * self.lanes.len() as u64
    }

    /// A per-CPU event dies, with no sign but a stopped clock, when its CPU goes offline or the
    /// device suspends. This reopens those whose CPUs are back, and returns the gaps.
    pub fn revive(&mut self) -> Vec<Gap> {
        let online = (self.reach == Reach::PerCpu && !self.paused).then(cpu::online);
        let online = online.and_then(Result::ok).unwrap_or_default();
        let last_check = std::mem::replace(&mut self.checked_at, clock::monotonic());
        self.lanes.iter_mut().filter(|_| !online.is_empty()).for_each(Lane::notice_death);
        let mut revive = |cpu| {
            let from = match self.lanes.iter().position(|lane| lane.cpu == cpu) {
                Some(index) => {
                    let from = self.lanes[index].dead_since?;
                    self.feeds.forget_all_but(self.lanes.iter().flat_map(|lane| &lane.events));
                    let events = self.feeds.open(flag::DISABLED, None, Some(cpu)).ok()?;
                    self.lanes[index].restart(events).ok().map(|_| from)?
                }
                None => {
                    let mut lane = self.open_lane(Some(cpu), None).ok()?;
                    lane.enable().ok()?;
                    self.lanes.push(lane);
                    last_check
                }
            };
            Some(Gap { cause: GapCause::CpuOffline, cpu, from, to: clock::monotonic() })
        };
        online.into_iter().filter_map(&mut revive).collect()
    }

    /// For `Reach::PerCpu`. New events take over each ring buffer. A lane that is refused keeps its old ones.
    pub fn set_stack_bytes(&mut self, stack_bytes: u32) {
        self.feeds.set_stack_bytes(stack_bytes);
        let mut old = Vec::new();
        for lane in self.lanes.iter_mut().filter(|lane| lane.dead_since.is_none()) {
            let events = self.feeds.open(flag::DISABLED, None, Some(lane.cpu));
            old.extend(events.and_then(|events| lane.restart(events)));
        }
        thread::close_later(old);
    }

    /// Records that found no room, and that no ring has had room to report.
    pub fn unreported_losses(&self) -> u64 {
        self.lanes.iter().map(Lane::unreported_losses).sum()
    }

    /// For each feed, the records that its open events have lost. All zero before Linux 6.0.
    pub fn losses_by_feed(&self) -> Vec<u64> {
        let mut losses = vec![0u64; self.feeds.count()];
        for (id, reading) in self.events().filter_map(|it| it.id().ok().zip(it.read().ok())) {
            let lost = losses.get_mut(usize::from(self.feeds.origin(id).event));
            lost.into_iter().for_each(|lost| *lost = lost.saturating_add(reading.lost));
        }
        losses
    }

    /// The unreported losses, as gaps that run until now.
    pub fn open_gaps(&self) -> impl Iterator<Item = Gap> + '_ {
        let losing = self.lanes.iter().filter(|lane| lane.unreported_losses() > 0);
        losing.map(|lane| lane.gap_until(clock::monotonic()))
    }

    /// The share of its time that a feed had a counter. None for per-thread events, whose clocks
    /// also run while the thread is on another CPU.
    pub fn share_run(&self, feed: usize) -> Option<f64> {
        let is_feeds = |id| usize::from(self.feeds.origin(id).event) == feed;
        let events = self.events().filter(|event| event.id().is_ok_and(is_feeds));
        let times = events.filter_map(|event| event.read().ok());
        let (enabled, running) = times
            .fold((0.0, 0.0), |(e, r), read| (e + read.enabled as f64, r + read.running as f64));
        (self.reach == Reach::PerCpu && enabled > 0.0).then(|| running / enabled)
    }
}

impl Lane {
    fn new(cpu: u32, ring: Buffer, owner: PerfEvent, events: Vec<PerfEvent>) -> Self {
        let now = clock::monotonic();
        let lost_reported = 0;
        let lost_by_closed = 0;
        Self {
            cpu,
            ring,
            owner,
            events,
            enabled_at: now,
            dead_since: None,
            last_time: now,
            lost_reported,
            lost_by_closed,
        }
    }

    /// As of the last `refresh`.
    pub fn unread_bytes(&self) -> u64 {
        match &self.ring {
            Buffer::Queue(ring) => ring.head() - ring.tail(),
            Buffer::History(_) => 0,
        }
    }

    fn enable(&mut self) -> io::Result<()> {
        self.enabled_at = clock::monotonic();
        self.events.iter().try_for_each(PerfEvent::enable)
    }

    fn notice_death(&mut self) {
        self.dead_since = self.dead_since.or_else(|| self.events.first()?.died_at(self.enabled_at));
    }

    /// Returns the old events.
    fn restart(&mut self, events: Vec<PerfEvent>) -> io::Result<Vec<PerfEvent>> {
        events.iter().try_for_each(|event| event.write_to(&self.owner))?;
        self.events.iter().for_each(|event| drop(event.disable()));
        self.lost_by_closed = self.lost_counted();
        self.dead_since = None;
        let old = std::mem::replace(&mut self.events, events);
        self.enable().map(|()| old)
    }

    fn lost_counted(&self) -> u64 {
        let open = self.events.iter().filter_map(|event| event.read().ok());
        open.fold(self.lost_by_closed, |lost, read| lost.saturating_add(read.lost))
    }

    fn unreported_losses(&self) -> u64 {
        self.lost_counted().saturating_sub(self.lost_reported)
    }

    /// From the last record that was taken.
    pub fn gap_until(&self, to: Nanos) -> Gap {
        Gap { cause: GapCause::RingFull, cpu: self.cpu, from: self.last_time.min(to), to }
    }

    /// Of a ring that is overwritten.
    pub fn latest(&self) -> Vec<u8> {
        match &self.ring {
            Buffer::History(ring) => ring.latest(),
            Buffer::Queue(_) => Vec::new(),
        }
    }

    pub fn refresh(&mut self) {
        if let Buffer::Queue(ring) = &mut self.ring {
            ring.refresh();
        }
    }

    /// The next record's header and time. A record too short to have a time is due at once.
    pub fn peek(&mut self, scratch: &mut Vec<u8>, tally: &mut Tally) -> Option<(Header, Nanos)> {
        let Buffer::Queue(ring) = &mut self.ring else { return None };
        let at = ring.tail();
        let head = ring.head();
        if at == head {
            return None;
        }
        let header = ring.bytes(at, HEADER_BYTES, scratch).and_then(Header::parse);
        let Some(header) = header.filter(|header| header.bytes as u64 <= head - at) else {
            // With no size to go by, the next record cannot be found.
            tally.skipped_records += 1;
            ring.release(head);
            return None;
        };
        // The registers and the top of the stack; then the copy's length, and the next record's
        // time.
        ring.prefetch(at, 640.min(header.bytes as u64));
        ring.prefetch(at + header.bytes as u64 - 8, 64);
        let at = at + HEADER_BYTES as u64;
        let length = header.bytes - HEADER_BYTES;
        let time = match header.kind {
            SAMPLE => {
                record::sample_time(ring.bytes(at, length.min(record::SAMPLE_TIME_END), scratch)?)
            }
            _ => record::trailer_time(ring.bytes(at, length, scratch)?),
        };
        Some((header, time.unwrap_or(0)))
    }

    /// Lends the body of the record that `peek` found, in the ring, then frees its room.
    pub fn take(
        &mut self,
        header: Header,
        time: Nanos,
        scratch: &mut Vec<u8>,
        read: impl FnOnce(&[u8]),
    ) {
        let Buffer::Queue(ring) = &mut self.ring else { return };
        let at = ring.tail();
        read(
            ring.bytes(at + HEADER_BYTES as u64, header.bytes - HEADER_BYTES, scratch)
                .unwrap_or_default(),
        );
        ring.release(at + header.bytes as u64);
        self.last_time = self.last_time.max(time);
    }

    /// Takes the record that `peek` found if it reports a loss, and returns the number lost.
    pub fn take_loss(
        &mut self,
        header: Header,
        time: Nanos,
        scratch: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Option<u64> {
        (header.kind == LOST).then(|| {
            let mut lost = 0;
            let gap = self.gap_until(time);
            self.take(header, time, scratch, |body| lost = record::lost_count(body).unwrap_or(0));
            tally.add_gap(gap);
            self.lost_reported = self.lost_reported.saturating_add(lost);
            lost
        })
    }
}

#[cfg(test)]
#[test]
fn a_loss_that_the_ring_has_reported_is_not_counted_again() {
    let file = tempfile::tempfile().unwrap();
    let page = crate::sys::memory::page_bytes();
    file.set_len(2 * page).unwrap();
    let mut channel = Channel::over(file, page);
    // Before Linux 6.0 the events count none.
    for (counted, reported, unreported) in [(10, 4, 6), (10, 10, 0), (0, 4, 0)] {
        channel.lanes[0].lost_by_closed = counted;
        channel.lanes[0].lost_reported = reported;
        assert_eq!(channel.unreported_losses(), unreported);
        assert_eq!(channel.open_gaps().count(), usize::from(unreported > 0));
    }
}
