//! Tells apart the contents that one inode has during a session. The kernel's records are the same
//! for a library, and for another that was copied over it before it was loaded again.

use crate::image::modified_at;
use crate::model::{Contents, Nanos, MILLISECOND};
use crate::perf::{Change, ChangeKind};
use crate::sys::clock;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

/// File times lag by up to a scheduler tick.
const FILE_TIME_LAG: Nanos = 20 * MILLISECOND;

/// Dates a new mapping of code, if its file has changed since the session `began`. The file was
/// just opened, so looking at it does not touch the disk.
pub fn date(change: &mut Change, began: Nanos) {
    let ChangeKind::Map { file, .. } = &mut change.kind else { return };
    if file.inode == 0 || file.contents != Contents::Code {
        return;
    }
    let found = std::fs::metadata(OsStr::from_bytes(&file.path));
    let Some(found) = found.ok().filter(|found| found.ino() == file.inode) else { return };
    let monotonic = clock::monotonic();
    let now = clock::realtime();
    let real = |time: Nanos| now.saturating_sub(monotonic.saturating_sub(time));
    // `cp -p` puts the modification time back, but not this one.
    let changed = clock::from_parts(found.ctime(), found.ctime_nsec());
    if (real(began).saturating_sub(FILE_TIME_LAG)..=now).contains(&changed) {
        let mapped = real(change.time);
        let modified = modified_at(&found);
        let is_overwritten_already = (mapped..=now).contains(&modified);
        let time = if is_overwritten_already { mapped } else { changed.max(modified) };
        file.contents = Contents::CodeAsOf(time);
    }
}
