//! What can be saved of a capture that was never finished.

use super::timeline::TimelineJoiner;
use super::{ENTRY_HEAD_BYTES, FIRST_ENTRY};
use crate::capture::inventory::{NewImage, News};
use crate::capture::names::NameSource;
use crate::capture::{EventInfo, Inventory, Layout, Names};
use crate::image::{self, Elf, ImageSource, PerfMap, Symbol};
use crate::model::proto::journal::{Function, SampledFile, Step, StoredEvent};
use crate::model::proto::manifest::{Counts, Manifest};
use crate::model::{checksum, Contents, MappedFile, Mapping, Nanos, StopReason, MB};
use crate::symbolize::{NameHolder, SampledImage};
use crate::sys::perf::Attr;
use crate::sys::{memory, procfs};
use protobuf::Message;
use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Of one entry, or of its data. Both are under a megabyte.
const MAX_STEP_BYTES: u64 = 16 * MB;
const MAX_KERNEL_FUNCTIONS: usize = 1 << 19;

/// Notes in the journal, for good, that its recovery is being tried. Returns how often it has been.
pub fn count_attempt(journal: &File) -> io::Result<u8> {
    let mut earlier = [0];
    journal.read_exact_at(&mut earlier, 0)?;
    journal.write_all_at(&[earlier[0].saturating_add(1)], 0)?;
    journal.sync_data().map(|()| earlier[0])
}

pub struct Salvage {
    pub layout: Layout,
    /// Where the records that are whole end.
    pub data_end: u64,
    pub manifest: Manifest,
    inventory: Inventory,
    /// By the names that the capture gives them.
    files: HashMap<Vec<u8>, SampledFile>,
    kernel_functions: Vec<Symbol>,
}

impl Salvage {
    /// None if not even the journal's opening is whole.
    pub fn read(data: &File, journal: &File) -> Option<Self> {
        let mut steps = steps(journal);
        let first = steps.next()?;
        let layout = Layout { events: first.events.iter().map(event).collect() };
        let mut opening = first.opening.filter(|_| !layout.events.is_empty())?;
        let mut salvage = Self {
            data_end: layout.data_start(),
            layout,
            manifest: Manifest::new(),
            inventory: Inventory::default(),
            files: HashMap::new(),
            kernel_functions: Vec::new(),
        };
        let mut progress = Manifest::new();
        let mut counts = Vec::new();
        let mut until = 0;
        let mut timeline = TimelineJoiner::new(
            Manifest::parse_from_bytes(&opening).ok()?.settings.max_file_bytes(),
        );
        for mut step in steps {
            if read_checked(data, salvage.data_end, step.data_bytes(), step.data_checksum())
                .is_none()
            {
                break;
            }
            salvage.data_end += step.data_bytes();
            let newer = step.progress.as_ref().and_then(|it| Manifest::parse_from_bytes(it).ok());
            progress = newer.unwrap_or(progress);
            progress.timeline.take().into_iter().for_each(|part| timeline.add(part));
            counts = step.take_counts();
            until = step.monotonic_ns();
            salvage.take_in(step);
        }
        // One message after another reads as the two merged.
        opening.extend(progress.write_to_bytes().ok()?);
        salvage.manifest = Manifest::parse_from_bytes(&opening).ok()?;
        salvage.manifest.timeline = timeline.join().into();
        salvage.mark_interrupted(Counts::parse_from_bytes(&counts).ok()?, until);
        Some(salvage)
    }

    fn take_in(&mut self, step: Step) {
        let symbol = |it: &Function| Symbol {
            address: it.address(),
            length: it.length(),
            name: it.name().into(),
        };
        let room = MAX_KERNEL_FUNCTIONS - self.kernel_functions.len();
        self.kernel_functions.extend(step.kernel_functions.iter().take(room).map(symbol));
        let known = self.inventory.images.len();
        self.inventory.restore(News {
            images: step.files.iter().map(image).collect(),
            addresses: step.addresses.chunks_exact(2).map(|it| (it[0] as usize, it[1])).collect(),
            functions: step.functions.iter().map(|it| (it.file() as usize, symbol(it))).collect(),
            overflowed: step.overflowed(),
            kernel_addresses: step.kernel_addresses,
        });
        let kept = step.files.into_iter().take(self.inventory.images.len() - known);
        self.files.extend(kept.map(|file| (file.name().to_vec(), file)));
    }

    /// `kept` counts the samples in the file, which may be more than the last progress knew of.
    fn mark_interrupted(&mut self, kept: Counts, until: Nanos) {
        let manifest = &mut self.manifest;
        manifest.set_stop_reason(StopReason::Interrupted.name().into());
        manifest.set_duration_ns(until.saturating_sub(manifest.start.monotonic_ns()));
        let why_empty = manifest.empty_reason.take();
        manifest.empty_reason = (kept.samples() == 0).then(|| {
            why_empty.unwrap_or("the daemon died before any sample had reached the disk".into())
        });
        let counts = manifest.counts.mut_or_insert_default();
        counts.set_samples(kept.samples());
        counts.set_truncated_stacks(kept.truncated_stacks());
        counts.truncations = kept.truncations;
        let cause = if self.is_of_this_boot() { "daemon died" } else { "device restarted" };
        self.manifest.notes.push(format!(
            "The {cause} before this capture was finished. It was recovered, and may lack its \
             last second or two."
        ));
    }

    fn is_of_this_boot(&self) -> bool {
        procfs::boot_id().is_some_and(|id| id == self.manifest.device.boot_id())
    }

    /// Without `may_open`, only the names that are in the journal.
    pub fn look_up_names(&mut self, may_open: bool) -> io::Result<Names> {
        self.kernel_functions.sort_by_key(|symbol| symbol.address);
        let is_of_this_boot = self.is_of_this_boot();
        let survivors = Survivors { salvage: self, may_open, is_of_this_boot, gone: Cell::new(0) };
        let names = Names::look_up_in(&self.inventory, &survivors)?;
        let gone = survivors.gone.get();
        if gone > 0 {
            self.manifest.notes.push(format!(
                "{gone} files have no names, since they had changed or were out of reach when the \
                 capture was recovered. Read the capture where their builds are."
            ));
        }
        Ok(names)
    }
}

/// The very builds that were sampled, where they are still to be found.
struct Survivors<'a> {
    salvage: &'a Salvage,
    may_open: bool,
    is_of_this_boot: bool,
    gone: Cell<u64>,
}

impl Survivors<'_> {
    fn find_again(&self, image: &SampledImage, file: &SampledFile) -> Option<NameHolder> {
        let SampledImage { pid, mapping, .. } = image;
        if let Some(started) = file.started_boottime_ns {
            // Once the process is gone, the list under its pid could be any other's.
            let stat = procfs::stat(*pid).ok().filter(|_| self.is_of_this_boot)?;
            return (stat.id.started_boottime == started).then(|| {
                NameHolder::Listed(PerfMap::of(*pid).symbols_at(&image.sorted_offsets()))
            });
        }
        let is_same = |now: Option<u64>| now.is_some() && now == file.fingerprint;
        if file.is_bytecode() {
            let mut found = image::namesakes(*pid, mapping);
            return found.find(|it| is_same(it.fingerprint(true))).map(NameHolder::Bytecode);
        }
        let is_it = |elf: &Elf| elf.build_id == file.build_id() && is_same(elf.fingerprint());
        let vdso = mapping.file.is_vdso().then(|| memory::vdso().ok()).flatten();
        let found =
            vdso.map(ImageSource::Memory).into_iter().chain(image::namesakes(*pid, mapping));
        let mut found = found.filter_map(|source| Elf::mapped_by(mapping, source));
        found.find(is_it).map(|elf| NameHolder::Elf(Arc::new(elf)))
    }
}

impl NameSource for Survivors<'_> {
    fn kernel_symbols(&self, _: &[u64]) -> Vec<Symbol> {
        self.salvage.kernel_functions.clone()
    }

    fn find(&self, image: &SampledImage) -> Option<NameHolder> {
        let file = self.salvage.files.get(&image.name)?;
        // One that the session itself could not open cannot be told from another.
        file.fingerprint.or(file.started_boottime_ns)?;
        self.may_open.then(|| self.find_again(image, file)).flatten().or_else(|| {
            // Most generated code has no perf map to lose.
            self.gone.set(self.gone.get() + u64::from(file.started_boottime_ns.is_none()));
            Some(NameHolder::Gone { build_id: file.build_id().into() })
        })
    }
}

/// Until the first that is not whole.
fn steps(journal: &File) -> impl Iterator<Item = Step> + '_ {
    let mut at = FIRST_ENTRY;
    std::iter::from_fn(move || {
        let mut head = [0; ENTRY_HEAD_BYTES];
        journal.read_exact_at(&mut head, at).ok()?;
        let length = u64::from(u32::from_le_bytes(*head.first_chunk()?));
        let sum = u64::from_le_bytes(*head.last_chunk()?);
        let body = read_checked(journal, at + ENTRY_HEAD_BYTES as u64, length, sum)?;
        at += ENTRY_HEAD_BYTES as u64 + length;
        Step::parse_from_bytes(&body).ok()
    })
}

fn read_checked(file: &File, at: u64, length: u64, sum: u64) -> Option<Vec<u8>> {
    let mut bytes = (length <= MAX_STEP_BYTES).then(|| vec![0; length as usize])?;
    file.read_exact_at(&mut bytes, at).ok()?;
    (checksum(&bytes) == sum).then_some(bytes)
}

fn event(stored: &StoredEvent) -> EventInfo {
    let attr = Attr {
        kind: stored.type_(),
        config: stored.config(),
        period_or_frequency: stored.period_or_frequency(),
        flags: stored.flags(),
        ..Attr::default()
    };
    EventInfo { name: stored.name().into(), attr }
}

fn image(file: &SampledFile) -> NewImage {
    let contents = match (file.is_functions(), file.is_bytecode()) {
        (true, _) => Contents::Function(Box::default()),
        (_, true) => Contents::Bytecode,
        _ => Contents::Code,
    };
    let mapped = MappedFile { inode: file.inode(), contents, ..MappedFile::named(file.path()) };
    let start = file.start();
    let end = file.end();
    let offset = file.offset();
    let mapping = Mapping { start, end, offset, file: Arc::new(mapped) };
    NewImage { name: file.name().into(), pid: file.pid(), mapping }
}
