//! The entry for fuzzers: the text of the gauges.

use super::{GaugeGroup, Gauges, KnownGauges, FILES, SECOND};
use std::collections::BTreeMap;

/// Each file as it reads at one poll after another, with a NUL between. Then the same as a
/// driver's node.
pub fn gauges(bytes: &[u8], node: &std::fs::File) -> bool {
    let gauges = Gauges::default();
    let mut known = BTreeMap::new();
    let mut has_value = false;
    for (second, text) in (1..).zip(String::from_utf8_lossy(bytes).split('\0')) {
        for (_, prefix, group, parse, _) in FILES {
            parse(text, second * SECOND, &mut |key, reading| {
                let name = format!("{prefix}{key}");
                let new =
                    KnownGauges { slot: gauges.slot(group, &name), last: (0.0, 0.0, u64::MAX) };
                let known = known.entry(name).or_insert(new);
                let value = known.value(reading, (second - 1) * SECOND, second * SECOND);
                let is_share = known.slot.is_some()
                    && [GaugeGroup::CpuLoad, GaugeGroup::Pressure].contains(&group);
                assert!(!is_share || value.is_nan() || (0.0..=100.0).contains(&value));
                has_value |= value.is_finite();
            });
        }
    }
    has_value | crate::timeline::sensors::first_number(node).is_some()
}
