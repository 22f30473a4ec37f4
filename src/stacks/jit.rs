//! What each address in one ART process's generated code meant, at each time.

use super::art_reader::{ArtNews, Published};
use crate::model::{Contents, IntMap, MappedFile, Mapping, Nanos, SECOND};
use crate::unwind::Tables;
use std::ops::Range;
use std::sync::Arc;

/// Samples that were taken before a removal may still be on their way.
const KEEP_REMOVED: Nanos = 5 * SECOND;
const MAX_FOUND: usize = 1 << 12;

struct KnownCode {
    published: Published,
    /// When it was first seen to be gone.
    removed: Nanos,
}

pub struct JitFunction {
    index: usize,
    /// The times at which this is the answer.
    during: Range<Nanos>,
    /// The function, as a capture shows it.
    pub mapping: Mapping,
}

#[derive(Default)]
pub struct JitCode {
    known: Vec<KnownCode>,
    found: IntMap<u64, JitFunction>,
    pub memory_bytes: u64,
}

impl JitCode {
    pub fn update(&mut self, news: ArtNews) {
        let count = self.known.len();
        let mut has_changed = false;
        if let Some(listed) = news.listed {
            for known in self.known.iter_mut().filter(|it| it.published.tables.is_some()) {
                if known.removed == Nanos::MAX && !listed.contains(&known.published.entry) {
                    known.removed = news.read_at;
                    has_changed = true;
                }
            }
            self.known.retain(|known| known.removed.saturating_add(KEEP_REMOVED) > news.read_at);
        }
        self.known.retain(|_| !news.has_restarted);
        if has_changed || self.known.len() != count {
            self.found.clear();
        }
        for published in news.added {
            self.found.retain(|&address, _| published.function_at(address).is_none());
            self.known.push(KnownCode { published, removed: Nanos::MAX });
        }
        self.memory_bytes = self.known.iter().map(|known| known.published.memory_bytes).sum();
    }

    /// The function that was at an address, and its tables unless it is bytecode.
    pub fn find(&mut self, address: u64, time: Nanos) -> Option<(&JitFunction, Option<&Tables>)> {
        if !self.found.get(&address).is_some_and(|found| found.during.contains(&time)) {
            let found = self.search(address, time)?;
            if self.found.len() >= MAX_FOUND {
                self.found.clear();
            }
            self.found.insert(address, found);
        }
        let found = self.found.get(&address)?;
        Some((found, self.known[found.index].published.tables.as_ref()))
    }

    fn search(&self, address: u64, time: Nanos) -> Option<JitFunction> {
        let holds =
            |(_, known): &(usize, &KnownCode)| known.published.function_at(address).is_some();
        let holders: Vec<_> = self.known.iter().enumerate().filter(holds).collect();
        let since = |holder: &(usize, &KnownCode)| holder.1.published.entry.registered;
        let latest = holders.iter().copied().filter(|it| since(it) <= time).max_by_key(since);
        let next = holders.iter().copied().filter(|it| since(it) > time).min_by_key(since);
        let until = next.as_ref().map_or(Nanos::MAX, since);
        let ((index, known), from) = match latest.filter(|(_, known)| time < known.removed) {
            Some(latest) => (latest, since(&latest)),
            // Packing gives old code a new time. A function on its own is new code.
            None => (next.filter(|(_, known)| known.published.functions.len() > 1)?, time),
        };
        let Published { functions, tables, offset, .. } = &known.published;
        let function = known.published.function_at(address)?;
        let file = MappedFile {
            contents: Contents::Function(function.name[..].into()),
            ..MappedFile::named(if tables.is_some() { MappedFile::JIT } else { MappedFile::DEX })
        };
        let mapping = Mapping {
            start: function.address,
            end: function.address.saturating_add(function.length),
            offset: offset.wrapping_add(function.address - functions[0].address),
            file: Arc::new(file),
        };
        Some(JitFunction { index, during: from..until.min(known.removed), mapping })
    }
}
