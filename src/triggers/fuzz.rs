//! Entries for fuzzers: what the sources of triggers read, and the saved budgets.

use super::log_entry::{report_in, LogReport, Now};
use super::Budgets;
use crate::config::TriggerConfig;
use crate::model::{Nanos, SECOND};

const NOW: (Nanos, Nanos) = (50 * SECOND, 1_000_002 * SECOND);

pub fn log_packet(bytes: &[u8]) -> bool {
    let now = Now { monotonic: NOW.0, realtime: NOW.1 };
    let Some(report) = report_in(bytes, now, 60) else { return false };
    if let LogReport::Stall(trigger) | LogReport::LateComposition(trigger) = report {
        assert!(trigger.ended <= NOW.0 && trigger.lasted.nanos() <= 600 * SECOND);
        assert!(trigger.tag.len() <= 128);
    }
    true
}

pub fn pressure(path: &std::path::Path) -> bool {
    super::pressure::stalled(&path.to_string_lossy(), crate::config::Extent::Some).is_ok()
}

pub fn budgets(bytes: &[u8]) -> bool {
    let saved = |budgets: &Budgets| budgets.to_bytes(None, NOW.0, NOW.1).unwrap();
    let mut budgets = Budgets::from_bytes(bytes, Some("boot".into()), NOW.0, NOW.1);
    let has_any = saved(&budgets) != saved(&Budgets::default());
    for rule in TriggerConfig::default().rules {
        let _ = budgets.spend(&rule, super::Spender::Sharer(10_001), NOW.0);
    }
    saved(&budgets);
    has_any
}
