//! The results of counting sessions, which live in memory until newer ones push them out.

use crate::model::proto::manifest::Manifest;
use crate::model::{lock, Nanos};
use crate::pmu::{Count, MeterSite};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

const REMEMBERED_SESSIONS: usize = 8;
/// About 1 MB of intervals that nobody has read.
const MAX_UNREAD_COUNTS: usize = 1 << 14;
/// Well within one binder transaction.
const PAGE_ROWS: usize = 128;

#[derive(Clone)]
pub struct Row {
    /// From the session's start. None for the whole session.
    pub interval_end: Option<Nanos>,
    pub site: MeterSite,
    pub pid: u32,
    pub name: Vec<u8>,
    /// Each event's count, and its estimate for the whole time.
    pub counts: Vec<(Count, Option<u64>)>,
}

#[derive(Clone)]
pub struct Page {
    pub manifest: Manifest,
    pub events: Vec<String>,
    pub first_row: u64,
    pub rows: VecDeque<Row>,
    pub is_last: bool,
}

#[derive(Default)]
pub struct Results(Mutex<BTreeMap<i64, Page>>);

impl Results {
    pub fn begin(&self, manifest: Manifest, events: Vec<String>) {
        let page = Page { manifest, events, first_row: 0, rows: VecDeque::new(), is_last: false };
        lock(&self.0).insert(page.manifest.session_id(), page);
    }

    /// The oldest intervals make way.
    pub fn add_interval(&self, id: i64, rows: Vec<Row>) {
        if let Some(all) = lock(&self.0).get_mut(&id) {
            let surplus =
                all.rows.len().saturating_sub(MAX_UNREAD_COUNTS / all.events.len().max(1));
            all.rows.drain(..surplus);
            all.first_row += surplus as u64;
            all.rows.extend(rows);
        }
    }

    pub fn end(&self, manifest: Manifest, rows: Vec<Row>) {
        let mut sessions = lock(&self.0);
        let id = manifest.session_id();
        let ended: Vec<_> =
            sessions.iter().filter(|(_, all)| all.is_last).map(|(&id, _)| id).collect();
        for old in ended.iter().rev().skip(REMEMBERED_SESSIONS - 1) {
            sessions.remove(old);
        }
        if let Some(all) = sessions.get_mut(&id) {
            all.rows.extend(rows);
            all.manifest = manifest;
            all.is_last = true;
        }
    }

    pub fn forget(&self, id: i64) {
        lock(&self.0).remove(&id);
    }

    pub fn page(&self, id: i64, first_row: u64) -> Option<Page> {
        let sessions = lock(&self.0);
        let all = sessions.get(&id)?;
        let skipped = first_row.saturating_sub(all.first_row).min(all.rows.len() as u64) as usize;
        Some(Page {
            manifest: all.manifest.clone(),
            events: all.events.clone(),
            first_row: all.first_row + skipped as u64,
            rows: all.rows.range(skipped..).take(PAGE_ROWS).cloned().collect(),
            is_last: all.is_last && all.rows.len() - skipped <= PAGE_ROWS,
        })
    }
}
