//! The entry for fuzzers: a journal, recovered into a capture.

use super::{write::entry, Salvage, ENTRY_HEAD_BYTES, FIRST_ENTRY};
use crate::capture::read_manifest;
use crate::model::proto::journal::Step;
use crate::model::{checksum, MB};
use protobuf::Message;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// A fuzzer could never guess a checksum, so they are put right, for data that is all zeros.
fn with_checksums(journal: &[u8]) -> Vec<u8> {
    let mut mended = vec![0; FIRST_ENTRY as usize];
    let mut rest = journal.get(FIRST_ENTRY as usize..);
    let mut next = || {
        let length = u32::from_le_bytes(*rest?.first_chunk()?) as usize;
        let (body, after) = rest?.get(ENTRY_HEAD_BYTES..)?.split_at_checked(length)?;
        let mut step = Step::parse_from_bytes(body).ok()?;
        step.set_data_checksum(checksum(&vec![0; step.data_bytes().min(MB / 16) as usize]));
        rest = Some(after);
        entry(&step).ok()
    };
    std::iter::from_fn(&mut next).for_each(|entry| mended.extend(entry));
    [&mended, rest.unwrap_or_default()].concat()
}

/// The two files are empty. No sampled file is opened.
pub fn recover(bytes: &[u8], data: File, journal: File) -> bool {
    data.set_len(MB).and_then(|()| journal.write_all_at(&with_checksums(bytes), 0)).unwrap();
    let Some(mut salvage) = Salvage::read(&data, &journal) else { return false };
    let names = salvage.look_up_names(false).unwrap();
    salvage.layout.finish(&data, salvage.data_end, &names, &mut salvage.manifest, 2 * MB).unwrap();
    assert_eq!(read_manifest(&data).unwrap().stop_reason(), "interrupted");
    salvage.manifest.counts.samples() > 0
}
