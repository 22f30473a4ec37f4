//! Finds the file that holds what was stripped from an image, where gdb would look for it.

use super::Elf;
use crate::image::fields::Fields;
use crate::model::{KB, MB};
use crate::platform::ON_ANDROID;
use crate::sys::files::path_of;
use std::path::{Path, PathBuf};

const DEBUG_FOLDER: &str = "usr/lib/debug";
/// For a file with no build id, which only its checksum can vouch for.
const MAX_SUMMED_BYTES: u64 = 1024 * MB;

/// Android keeps none.
pub(super) fn find(elf: &Elf) -> Option<Elf> {
    if ON_ANDROID {
        return None;
    }
    let root = elf.path.as_deref().map_or(Path::new("/"), root_of);
    let link = DebugLink::of(elf);
    let mut places = Vec::new();
    if let Some((first, rest)) = elf.build_id.split_first() {
        let rest = rest.iter().fold(String::new(), |hex, byte| format!("{hex}{byte:02x}"));
        let by_id = format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug");
        places.extend([root.join(&by_id), Path::new("/").join(by_id)]);
    }
    if let (Some(link), Some(folder)) = (&link, elf.path.as_deref().and_then(Path::parent)) {
        let mirror = root.join(DEBUG_FOLDER).join(folder.strip_prefix(root).unwrap_or(folder));
        places.extend([folder, &folder.join(".debug"), &mirror].map(|it| it.join(&link.name)));
    }
    places.dedup();
    places.retain(|place| Some(place) != elf.path.as_ref());
    let is_its = |found: &Elf| match elf.build_id.is_empty() {
        false => found.build_id == elf.build_id,
        true => link.as_ref().is_some_and(|link| checksum(found) == Some(link.checksum)),
    };
    places.iter().filter_map(|place| Elf::open(place)).find(is_its)
}

/// `/proc/PID/root`, for a file that was reached through a process with mounts of its own.
fn root_of(path: &Path) -> &Path {
    let is_root = |it: &&Path| it.starts_with("/proc") && it.ends_with("root");
    path.ancestors().filter(is_root).last().unwrap_or(Path::new("/"))
}

struct DebugLink {
    name: PathBuf,
    checksum: u32,
}

impl DebugLink {
    fn of(elf: &Elf) -> Option<Self> {
        let section = elf.small_section(".gnu_debuglink")?;
        let name = section.split(|&byte| byte == 0).next()?;
        let checksum = section.u32_at((name.len() + 1).next_multiple_of(4))? as u32;
        Some(Self { name: path_of(name).file_name()?.into(), checksum })
    }
}

fn checksum(elf: &Elf) -> Option<u32> {
    const BLOCK_BYTES: u64 = 256 * KB;
    let size = Some(elf.source.source.size()).filter(|&size| size <= MAX_SUMMED_BYTES)?;
    let mut sum = flate2::Crc::new();
    for at in (0..size).step_by(BLOCK_BYTES as usize) {
        sum.update(&elf.read(at, BLOCK_BYTES.min(size - at))?);
    }
    Some(sum.sum())
}
