//! The entry for fuzzers: a perf.data's container and records, with no binary looked for.

use std::path::Path;

use super::events::Events;
use super::file::{RawRecord, RecordSink};
use super::record::{decode, time_of, Record};
use super::{Parsed, RecordedFile};
use crate::model::{Arch, Nanos};
use crate::unwind::Registers;

struct Decoder {
    events: Events,
    samples: usize,
}

impl RecordSink for Decoder {
    fn time_of(&self, record: RawRecord) -> Option<Nanos> {
        time_of(record, self.events.attribute(self.events.stored_index(record)))
    }

    fn take(&mut self, record: RawRecord) -> Parsed<()> {
        let stored = self.events.stored_index(record);
        if let Some(Record::Sample(sample)) = decode(record, self.events.attribute(stored)) {
            let events = self.events.names().len();
            self.events.share_out(stored, &sample, |share| assert!(share.event < events));
            for (copy, arch) in
                sample.copy.iter().cycle().zip([Arch::X86_64, Arch::Arm64, Arch::Arm])
            {
                assert!(copy.stack.len() < record.body.len());
                Registers::from_masked(arch, copy.register_mask, copy.registers);
            }
            self.samples += 1;
        }
        Ok(())
    }
}

pub fn perf_records(path: &Path) -> bool {
    let Ok(mut recording) = RecordedFile::open(path) else { return false };
    let is_chosen = recording.choose_event(None).is_ok();
    recording.file.features.build_ids().for_each(drop);
    let mut decoder = Decoder { events: recording.events, samples: 0 };
    recording.file.in_time_order(&mut decoder, &drop).is_ok() && is_chosen && decoder.samples > 0
}
