//! The events that share a channel's rings, and which of them wrote a sample.

use crate::model::IntMap;
use crate::pmu::Event;
use crate::sys::perf::{field, flag, Attr, PerfEvent};
use std::ffi::CStr;
use std::io;
use std::sync::Arc;

/// One event of a channel. Its place in the channel's list is its samples' `Tick::event`.
#[derive(Clone)]
pub struct Feed {
    pub attr: Attr,
    /// Gives the attr its code on each CPU, and its group. None to open the attr as it is.
    pub event: Option<Event>,
    /// For a tracepoint. The kernel samples only the hits that pass it.
    pub filter: Option<String>,
    /// For a uprobe.
    pub probed_file: Option<Arc<CStr>>,
}

impl From<Attr> for Feed {
    fn from(attr: Attr) -> Self {
        Self { attr, event: None, filter: None, probed_file: None }
    }
}

impl Feed {
    fn attr_on(&self, cpu: Option<u32>) -> Option<Attr> {
        let Some((event, cpu)) = self.event.as_ref().zip(cpu) else { return Some(self.attr) };
        let Attr { kind, config, more_config, .. } = event.attr_on(cpu)?;
        Some(Attr { kind, config, more_config, ..self.attr })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub event: u8,
    /// Set where the samples have no period field.
    pub period: Option<u64>,
    pub has_payload: bool,
}

pub struct Feeds {
    list: Vec<Feed>,
    /// By the kernel's id of each event that was opened.
    origins: IntMap<u64, Origin>,
}

impl Feeds {
    pub fn new(list: Vec<Feed>) -> Self {
        Self { list, origins: IntMap::default() }
    }

    /// Opens those that this CPU has, with `flags` added.
    pub fn open(
        &mut self,
        flags: u64,
        tid: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<Vec<PerfEvent>> {
        let mut opened = Vec::new();
        let mut leader = 0;
        for (index, feed) in self.list.iter().enumerate() {
            if !feed.event.as_ref().is_some_and(|event| event.follows) {
                leader = opened.len();
            }
            let Some(attr) = feed.attr_on(cpu) else { continue };
            let mut attr = Attr { flags: attr.flags | flags, ..attr };
            if let Some(path) = &feed.probed_file {
                attr.more_config[0] = path.as_ptr() as u64;
            }
            let event = PerfEvent::open_in(opened.get(leader), attr, tid, cpu)?;
            feed.filter.iter().try_for_each(|filter| event.set_filter(filter))?;
            let has_payload = attr.sample_type & field::RAW != 0;
            let period =
                (attr.sample_type & field::PERIOD == 0).then_some(attr.period_or_frequency);
            self.origins.insert(event.id()?, Origin { event: index as u8, period, has_payload });
            opened.push(event);
        }
        Ok(opened)
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// For the events that are opened from now on.
    pub fn set_stack_bytes(&mut self, stack_bytes: u32) {
        self.list.iter_mut().for_each(|feed| feed.attr.stack_bytes = stack_bytes);
    }

    pub fn to_vec(&self) -> Vec<Feed> {
        self.list.clone()
    }

    pub fn write_backward(&self) -> bool {
        self.list.iter().any(|feed| feed.attr.flags & flag::WRITE_BACKWARD != 0)
    }

    pub fn origin(&self, event_id: u64) -> Origin {
        self.origins.get(&event_id).copied().unwrap_or_default()
    }

    /// Each suspend replaces the events, so a channel that lives long must forget the dead ones.
    pub fn forget_all_but<'a>(&mut self, open: impl Iterator<Item = &'a PerfEvent>) {
        const MAX_IDS: usize = 1 << 12;
        if self.origins.len() > MAX_IDS {
            let ids = open.filter_map(|event| event.id().ok());
            self.origins = ids.map(|id| (id, self.origin(id))).collect();
        }
    }
}
