//! Which capture makes way for a new one.

use super::Stored;
use crate::config::StoreConfig;
use std::collections::BTreeMap;

/// That of a session which somebody asked for: above jank's, and below an ANR's.
pub const REQUEST_PRIORITY: u32 = 50;

fn priority(capture: &Stored) -> u32 {
    capture.manifest.priority.unwrap_or(REQUEST_PRIORITY)
}

/// The ids that a capture of this priority may evict, oldest first. Captures of higher priority
/// are spared, the highest and newest first, up to half of the store: so jank cannot push out an
/// ANR, and old ANRs cannot keep everything else out.
pub fn candidates(
    captures: &BTreeMap<i64, Stored>,
    incoming: u32,
    config: &StoreConfig,
) -> Vec<i64> {
    let mut higher: Vec<_> =
        captures.values().filter(|capture| priority(capture) > incoming).collect();
    higher.sort_by_key(|capture| std::cmp::Reverse((priority(capture), capture.id)));
    let mut bytes = 0;
    let fits = |capture: &&Stored| {
        bytes += capture.bytes;
        bytes <= config.quota_bytes / 2
    };
    let spared: Vec<_> = higher
        .into_iter()
        .take(config.max_captures / 2)
        .take_while(fits)
        .map(|capture| capture.id)
        .collect();
    captures.keys().copied().filter(|id| !spared.contains(id)).collect()
}
