//! Finds the entry of an APK, JAR or other zip file that lies at an offset.

use super::fields::Fields;
use super::source::ImageSource;
use crate::model::MB;

/// The end record, and the longest comment after it.
const MAX_TAIL_BYTES: u64 = 22 + 0xffff;
/// The largest apps list about 50,000 files in 5 MB.
const MAX_DIRECTORY_BYTES: u64 = 16 * MB;
const STORED: usize = 0;

pub struct ZipEntry {
    pub name: Vec<u8>,
    /// Where its contents start.
    pub start: u64,
}

/// None unless the offset is in an uncompressed entry, since no other can be mapped.
pub fn entry_at(zip: &ImageSource, offset: u64) -> Option<ZipEntry> {
    let tail_bytes = zip.size().min(MAX_TAIL_BYTES);
    let tail = zip.read(zip.size() - tail_bytes, tail_bytes)?;
    let end = tail.windows(22).rfind(|record| record.starts_with(b"PK\x05\x06"))?;
    let directory_bytes = (end.u32_at(12)? as u64).min(MAX_DIRECTORY_BYTES);
    let directory = zip.read(end.u32_at(16)? as u64, directory_bytes)?;
    let next =
        |record: &&[u8]| Some(46 + record.u16_at(28)? + record.u16_at(30)? + record.u16_at(32)?);
    let records = std::iter::successors(Some(&directory[..]), |record| record.get(next(record)?..));
    let (header_at, record) = records
        .take_while(|record| record.starts_with(b"PK\x01\x02"))
        .filter_map(|record| Some((record.u32_at(42)? as u64, record)))
        .filter(|&(header_at, _)| header_at < offset)
        .max_by_key(|&(header_at, _)| header_at)?;
    // zipalign pads the entry's own header, so the directory does not say where that ends.
    let header = zip.read(header_at, 30)?;
    let start = header_at + (30 + header.u16_at(26)? + header.u16_at(28)?) as u64;
    let is_inside = offset.checked_sub(start)? < record.u32_at(20)? as u64;
    let name = record.get(46..46 + record.u16_at(28)?)?.to_vec();
    (is_inside && record.u16_at(10)? == STORED).then_some(ZipEntry { name, start })
}
