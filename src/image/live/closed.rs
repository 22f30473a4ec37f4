//! Says which sampled files could not be opened, and what to do about it.

use super::Images;
use crate::model::printable;
use crate::platform::advice::Advice;
use crate::sys::memory::{raise_limit, Resource};
use std::sync::atomic::Ordering::Relaxed;

/// Why sampled files could not be opened.
pub fn file_notes(images: &Images) -> Vec<String> {
    let advice = Advice::here();
    let mut notes = Vec::new();
    let starved = images.starved.load(Relaxed);
    if starved > 0 {
        notes.push(format!(
            "{starved} files could not be opened, since the daemon's {} descriptors were all in \
             use. Raise the limit ({}).",
            raise_limit(Resource::Descriptors),
            advice.descriptor_limit()
        ));
    }
    let (compiled_java, others): (Vec<_>, Vec<_>) =
        images.closed_files().into_iter().partition(|path| is_compiled_java(path));
    let lend = advice.or_more_rights("Have a process that can open them call lendFile");
    if !compiled_java.is_empty() {
        notes.push(format!(
            "Java code that was compiled with a profile is not world-readable, so stacks stop \
             unnamed in {}. {lend}.",
            list_of(&compiled_java)
        ));
    }
    if !others.is_empty() {
        notes.push(format!("The daemon may not read {}. {lend}.", list_of(&others)));
    }
    notes
}

pub fn is_compiled_java(path: &[u8]) -> bool {
    // In /data/dalvik-cache an odex file is named after its classes.dex.
    [&b".odex"[..], b".vdex", b".oat", b"@classes.dex"].iter().any(|end| path.ends_with(end))
}

fn list_of(paths: &[Box<[u8]>]) -> String {
    const LISTED: usize = 3;
    let listed: Vec<_> = paths.iter().take(LISTED).map(printable).collect();
    match paths.len().saturating_sub(LISTED) {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}
