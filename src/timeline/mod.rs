//! The device's timeline: polled gauges, and callers' markers.
//!
//! Each capture in the making has a `Track`, and history has one between all its holders. One
//! thread polls for every track, and exists only while there is one. It reads /proc itself, and
//! leaves the drivers' nodes, which may be slow or may hang, to another.

mod excerpt;
mod gauges;
mod kernel;
mod marks;
mod nodes;
mod parts;
mod sensors;
mod series;

pub use excerpt::TimelineExcerpt;
#[cfg(all(feature = "internals", feature = "host"))]
pub use kernel::fuzz;
pub use marks::{Audience, Mark};
pub use parts::Parts;

use crate::config::TimelineConfig;
use crate::model::{lock, Nanos, MILLISECOND};
use crate::platform::screen::Screen;
use crate::sys::clock::{self, CpuAccount};
use gauges::Gauges;
use kernel::KernelGauges;
use marks::Marks;
use sensors::{SensorReader, Sensors};
use series::{Poll, Series};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

/// The kernel counts CPU time in hundredths of a second, so closer polls would say nothing.
const MIN_GAP: Nanos = 20 * MILLISECOND;
/// History polls this much less often while the screen is off, or every watched thread is idle.
const UNSEEN_SLOWDOWN: u64 = 10;

pub struct Timeline {
    config: TimelineConfig,
    pub screen: Arc<Screen>,
    gauges: Arc<Gauges>,
    sensors: Arc<Sensors>,
    /// Held for a whole poll, which keeps the polls in order.
    kernel: Mutex<KernelGauges>,
    account: CpuAccount,
    state: Mutex<TimelineState>,
    changed: Condvar,
}

#[derive(Default)]
struct TimelineState {
    tracks: Vec<Weak<Track>>,
    past: Weak<Track>,
    is_polling: bool,
    /// A new track wants its first poll at once.
    is_hurried: bool,
    /// Every watched thread is idle.
    is_quiet: bool,
}

/// What has been polled and marked since it was made. Polling for it ends when it is dropped.
pub struct Track {
    timeline: Arc<Timeline>,
    /// None for history, which keeps every caller's markers for the captures to choose from.
    audience: Option<Audience>,
    spent_before: Nanos,
    series: Mutex<Series>,
    marks: Mutex<Marks>,
}

impl Timeline {
    pub fn new(config: TimelineConfig, sysfs: &Path, screen: Arc<Screen>) -> Arc<Self> {
        let gauges = Arc::<Gauges>::default();
        let account = CpuAccount::default();
        let sensors = Sensors::new(sysfs, gauges.clone(), account.clone());
        let timeline = Arc::new(Self {
            config,
            screen,
            gauges,
            sensors,
            kernel: Mutex::default(),
            account,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let listener = Arc::downgrade(&timeline);
        timeline.screen.listen(move || listener.upgrade().iter().for_each(|it| it.reconsider()));
        timeline
    }

    fn reconsider(&self) {
        let _state = lock(&self.state);
        self.changed.notify_all();
    }

    /// Says whether every watched thread is idle.
    pub fn set_quiet(&self, is_quiet: bool) {
        if std::mem::replace(&mut lock(&self.state).is_quiet, is_quiet) && !is_quiet {
            self.changed.notify_all();
        }
    }

    /// For a session.
    pub fn track(self: &Arc<Self>, audience: Audience) -> Option<Arc<Track>> {
        let series = Series::new(self.config.interval);
        self.add(&mut lock(&self.state), Some(audience), series, Marks::default())
    }

    /// For an automatic capture, which begins with what history has.
    pub fn track_with_past(self: &Arc<Self>, audience: Audience) -> Option<Arc<Track>> {
        let mut series = Series::new(self.config.interval);
        let mut marks = Marks::default();
        let mut state = lock(&self.state);
        if let Some(past) = state.past.upgrade() {
            series.begin_with(&lock(&past.series));
            marks = lock(&past.marks).only_for(&audience);
        }
        self.add(&mut state, Some(audience), series, marks)
    }

    /// Keeps the last `length` for as long as anyone holds the result.
    pub fn keep_past(self: &Arc<Self>, length: Nanos) -> Option<Arc<Track>> {
        let mut state = lock(&self.state);
        let past = state.past.upgrade().or_else(|| {
            let series = Series::of_last(length, self.config.history_interval);
            self.add(&mut state, None, series, Marks::of_last(length))
        })?;
        state.past = Arc::downgrade(&past);
        Some(past)
    }

    fn add(
        self: &Arc<Self>,
        state: &mut TimelineState,
        audience: Option<Audience>,
        series: Series,
        marks: Marks,
    ) -> Option<Arc<Track>> {
        if !self.config.enabled {
            return None;
        }
        let wants_polls = series.interval().is_some();
        if wants_polls && !state.is_polling {
            let timeline = self.clone();
            let spawned = crate::sys::thread::spawn("timeline", move || timeline.run());
            spawned.inspect_err(|error| log::warn!("cannot poll the device: {error}")).ok()?;
            state.is_polling = true;
        }
        let track = Arc::new(Track {
            timeline: self.clone(),
            audience,
            spent_before: self.account.total(),
            series: series.into(),
            marks: marks.into(),
        });
        state.tracks.retain(|track| track.strong_count() > 0);
        state.tracks.push(Arc::downgrade(&track));
        state.is_hurried |= wants_polls;
        self.changed.notify_all();
        Some(track)
    }

    fn tracks(&self) -> Vec<Arc<Track>> {
        lock(&self.state).tracks.iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether a marker could reach any capture.
    pub fn is_kept(&self) -> bool {
        !self.tracks().is_empty()
    }

    pub fn mark(&self, mark: &Mark) {
        for track in self.tracks() {
            if track.audience.as_ref().is_none_or(|audience| audience.may_see(mark)) {
                lock(&track.marks).push(mark.clone(), clock::monotonic());
            }
        }
    }

    fn run(&self) {
        let mut reader = SensorReader::new(self.sensors.clone());
        let mut last = 0;
        while let Some(interval) = self.wait_for_turn(last) {
            last = clock::monotonic();
            reader.read(interval);
            self.poll(MIN_GAP / 2);
            self.account.charge();
        }
        lock(&self.kernel).rest();
    }

    /// Returns the interval in force, or None once no track wants polls.
    fn wait_for_turn(&self, last: Nanos) -> Option<Nanos> {
        let mut state = lock(&self.state);
        loop {
            let slowdown = if state.is_quiet || self.screen.is_off() { UNSEEN_SLOWDOWN } else { 1 };
            let wanted = |track: Arc<Track>| {
                let interval = lock(&track.series).interval()?;
                Some(if track.audience.is_some() { interval } else { interval * slowdown })
            };
            let interval = state.tracks.iter().filter_map(Weak::upgrade).filter_map(wanted).min();
            state.is_polling = interval.is_some();
            let due = last + if state.is_hurried { interval.and(Some(MIN_GAP)) } else { interval }?;
            let Some(pause) = due.checked_sub(clock::monotonic()) else {
                state.is_hurried = false;
                return interval;
            };
            state = self.changed.wait_timeout(state, Duration::from_nanos(pause)).ok()?.0;
        }
    }

    /// Does nothing within `gap` of the poll before. It waits for no driver.
    fn poll(&self, gap: Nanos) {
        let mut kernel = lock(&self.kernel);
        let mut poll = Poll::at(clock::monotonic());
        if poll.time >= kernel.polled + gap {
            kernel.read(&self.gauges, &mut poll);
            self.sensors.latest(&mut poll);
            self.tracks().iter().for_each(|track| lock(&track.series).push(&poll));
        }
    }
}

impl Track {
    /// The polling thread's CPU time while this track was kept, which other tracks may share.
    pub fn cost(&self) -> Nanos {
        self.timeline.account.total().saturating_sub(self.spent_before)
    }

    /// All from `from` until now.
    pub fn since(&self, from: Nanos) -> TimelineExcerpt {
        let gap = if lock(&self.series).is_empty() { 0 } else { MIN_GAP };
        self.timeline.poll(gap);
        let (marks, dropped_marks) = lock(&self.marks).since(from);
        let series = lock(&self.series).since(from);
        TimelineExcerpt { gauges: self.timeline.gauges.all(), series, marks, dropped_marks }
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        self.timeline.changed.notify_all();
    }
}
