//! A live session's frames: each interval's hottest functions, kept until they are asked for.

use crate::image::Images;
use crate::model::proto::manifest::Manifest;
use crate::model::{lock, Keeper, Kept, Nanos, Sample};
use crate::symbolize::{Name, Symbolizer};
use crate::sys::clock;
use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

const MAX_FUNCTIONS: usize = 200;
/// Well within one binder transaction.
const MAX_NAME_BYTES: usize = 96 << 10;
const UNREAD_FRAMES: usize = 4;
const ENDED_FEEDS: usize = 8;

/// The samples of one interval.
#[derive(Default)]
pub struct Batch {
    samples: Vec<Kept>,
    keeper: Keeper,
    max_bytes: u64,
    from: Nanos,
    to: Nanos,
    /// Those for which it had no room.
    dropped: u64,
    /// The session's counts when it began, and the rings' losses when it ended.
    samples_before: u64,
    lost_before: u64,
    lost: u64,
}

impl Batch {
    pub fn new(from: Nanos, max_bytes: u64) -> Self {
        Self { from, max_bytes, ..Self::default() }
    }

    pub fn push(&mut self, sample: &Sample) {
        let bytes = size_of_val(&self.samples[..]) + self.keeper.memory_bytes();
        match bytes as u64 <= self.max_bytes {
            true => self.samples.push(self.keeper.keep(sample)),
            false => self.dropped += 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    pub fn samples_so_far(&self) -> u64 {
        self.samples_before + self.samples.len() as u64
    }

    /// Ends this one and begins the next. `lost` is the session's whole count.
    pub fn take(&mut self, now: Nanos, lost: u64) -> Self {
        self.to = now;
        self.lost = lost;
        let samples_before = self.samples_so_far();
        let next = Self::new(now, self.max_bytes);
        std::mem::replace(self, Self { samples_before, lost_before: lost, ..next })
    }
}

pub struct Hot {
    /// Empty if there is none.
    pub symbol: String,
    pub image: String,
    pub self_period: u64,
    pub total_period: u64,
}

#[derive(Default)]
pub struct IntervalFrame {
    pub number: u64,
    pub duration: Nanos,
    pub samples: u64,
    pub lost_samples: u64,
    pub period: u64,
    pub functions: Vec<Hot>,
}

impl IntervalFrame {
    pub fn of(batch: &Batch, symbolizer: &mut Symbolizer, images: &Images) -> Self {
        #[derive(Default)]
        struct Sum {
            own: u64,
            total: u64,
            /// A function may recurse, and counts once in a sample.
            last_sample: Option<usize>,
        }
        symbolizer.learn(&batch.samples, images);
        let mut sums = HashMap::<Name, Sum>::new();
        for (index, kept) in batch.samples.iter().enumerate() {
            for (depth, name) in symbolizer.stack(kept).enumerate() {
                let sum = sums.entry(name).or_default();
                if depth == 0 {
                    sum.own = sum.own.saturating_add(kept.tick.period);
                }
                if sum.last_sample.replace(index) != Some(index) {
                    sum.total = sum.total.saturating_add(kept.tick.period);
                }
            }
        }
        let period = sums.values().fold(0u64, |all, sum| all.saturating_add(sum.own));
        let mut hottest: Vec<_> = sums.into_iter().collect();
        hottest.sort_by_key(|(name, sum)| (Reverse(sum.total), Reverse(sum.own), *name));
        let hot = |(name, sum): (Name, Sum)| Hot {
            symbol: String::from_utf8_lossy(name.symbol).into(),
            image: String::from_utf8_lossy(name.image).into(),
            self_period: sum.own,
            total_period: sum.total,
        };
        let mut functions: Vec<_> = hottest.into_iter().take(MAX_FUNCTIONS).map(hot).collect();
        let mut bytes = 0;
        functions.retain(|function| {
            bytes += function.symbol.len() + function.image.len();
            bytes <= MAX_NAME_BYTES
        });
        Self {
            number: 0,
            duration: batch.to.saturating_sub(batch.from),
            samples: batch.samples.len() as u64,
            lost_samples: batch.lost.saturating_sub(batch.lost_before) + batch.dropped,
            period,
            functions,
        }
    }
}

pub struct LiveFeed {
    /// As it was when sampling began.
    pub manifest: Manifest,
    state: Mutex<FeedState>,
}

#[derive(Default)]
struct FeedState {
    frames: VecDeque<Arc<IntervalFrame>>,
    asked_at: Nanos,
    rested_at: Nanos,
    ending: Option<Arc<Manifest>>,
}

pub enum Next {
    Frame(Arc<IntervalFrame>),
    NotYet,
    Ended(Arc<Manifest>),
}

impl LiveFeed {
    pub fn new(manifest: Manifest) -> Arc<Self> {
        let state = FeedState { asked_at: clock::monotonic(), ..FeedState::default() };
        Arc::new(Self { manifest, state: state.into() })
    }

    /// The oldest makes way, which shows in the numbers.
    pub fn push(&self, frame: IntervalFrame, rest: Nanos) {
        let mut state = lock(&self.state);
        state.rested_at = clock::monotonic() + rest;
        let frames = &mut state.frames;
        let number = frames.back().map_or(0, |last| last.number) + 1;
        frames.retain(|old| number - old.number < UNREAD_FRAMES as u64);
        frames.push_back(Arc::new(IntervalFrame { number, ..frame }));
    }

    pub fn end(&self, manifest: Manifest) {
        lock(&self.state).ending = Some(Arc::new(manifest));
    }

    pub fn asked_at(&self) -> Nanos {
        lock(&self.state).asked_at
    }

    /// The next frame is not to be made before this.
    pub fn rested_at(&self) -> Nanos {
        lock(&self.state).rested_at
    }

    /// Asking also keeps the session alive.
    pub fn after(&self, number: u64) -> Next {
        let mut state = lock(&self.state);
        state.asked_at = clock::monotonic();
        let frame = state.frames.iter().find(|frame| frame.number > number).cloned();
        frame.map(Next::Frame).or(state.ending.clone().map(Next::Ended)).unwrap_or(Next::NotYet)
    }
}

/// Those of the running sessions, and of the last that ended.
#[derive(Default)]
pub struct LiveFeeds(Mutex<Vec<Arc<LiveFeed>>>);

impl LiveFeeds {
    pub fn add(&self, feed: Arc<LiveFeed>) {
        let mut feeds = lock(&self.0);
        // While a session runs, it holds its feed too.
        let mut ended = feeds.iter().filter(|feed| Arc::strong_count(feed) == 1).count();
        feeds.retain(|feed| {
            let makes_way = ended > ENDED_FEEDS && Arc::strong_count(feed) == 1;
            ended -= usize::from(makes_way);
            !makes_way
        });
        feeds.push(feed);
    }

    pub fn get(&self, id: i64) -> Option<Arc<LiveFeed>> {
        lock(&self.0).iter().find(|feed| feed.manifest.session_id() == id).cloned()
    }
}
