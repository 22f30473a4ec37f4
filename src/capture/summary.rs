//! A capture's summary: the part of its manifest that a fleet needs.

use super::format::SUMMARY_MAGIC;
use crate::explain::main_trigger;
use crate::model::proto::manifest::Manifest;
use protobuf::Message;

pub fn summary(mut manifest: Manifest) -> protobuf::Result<Vec<u8>> {
    let main = main_trigger(&manifest.triggers).cloned();
    let others = manifest.triggers.len().saturating_sub(1) as u64;
    // It would tie the captures before a reset of the device id to those after.
    manifest.device.mut_or_insert_default().clear_boot_id();
    let summary = Manifest {
        triggers: main.into_iter().collect(),
        unlisted_triggers: Some(manifest.unlisted_triggers().saturating_add(others))
            .filter(|&it| it > 0),
        notes: vec!["This is a summary, with only the heaviest call stacks of the stall.".into()],
        gaps: Vec::new(),
        clock_changes: Vec::new(),
        sleeps: Vec::new(),
        traced_tids: Vec::new(),
        timeline: None.into(),
        counters: None.into(),
        ..manifest
    };
    Ok([SUMMARY_MAGIC, &summary.write_to_bytes()?[..]].concat())
}
