//! One image's `.eh_frame`, `.debug_frame` and `.ARM.exidx`, indexed, and the rules that they give.

use super::arm::ArmTables;
use super::augmentation::{drop_ignored_letters, TableFormat};
use super::leaf::is_frameless;
use super::rule::{GeneralRule, PlainRule, UnwindRule};
use crate::image::{exported, DebugSection, Elf, ElfLayout, Section, MAX_MINI_DEBUG_BYTES};
use crate::model::{Arch, Cut, KB, MB};
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, UnwindContext, UnwindSection, Vendor,
};
use std::sync::atomic::{AtomicU64, Ordering};

type SectionReader<'a> = EndianSlice<'a, LittleEndian>;

/// `mov x8, #__NR_rt_sigreturn; svc #0`.
const ARM64_SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
/// How far into a program's entry point its call to the C library or the loader lies.
const MAX_ENTRY_BYTES: u64 = 128;

/// A call frame section, and where each function's entry is in it.
#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// Functions' first addresses, in order, each with the offset of its entry.
    index: Vec<(u64, usize)>,
}

pub struct Tables {
    /// Stands in for the epoch in caching the rules of JIT code, and never equals one.
    pub(super) id: u64,
    arch: Arch,
    layout: ElfLayout,
    eh_frame: Frames,
    debug_frame: Frames,
    arm: Option<Box<ArmTables>>,
    entry: Option<u64>,
    signal_return: Option<u64>,
    /// arm64's vDSO, which has no tables, so that its code must be read.
    vdso: Vec<u8>,
    /// Stubs that jump to other images. Most linkers describe no frame for them.
    stubs: Vec<Section>,
    /// Where CPython's interpreter loop begins.
    python_evaluator: Option<u64>,
}

impl Tables {
    /// Reads the tables, unless they would take more than `room` bytes.
    pub fn load(elf: &Elf, room: u64) -> Result<Self, Cut> {
        let arch = elf.arch().ok_or(Cut::NoUnwindInfo)?;
        let mut room = room;
        let mut reserve = |bytes: u64| {
            // Half as much again is for the index.
            room = room.checked_sub(bytes.saturating_add(bytes / 2)).ok_or(Cut::MemoryLimit)?;
            Ok(())
        };
        let eh_frame = load_eh_frame(elf, arch, &mut reserve)?;
        let debug_frame = match load_debug_frame(elf, arch, &mut reserve) {
            Err(_) if !eh_frame.index.is_empty() || elf.arm_exidx().is_some() => Frames::default(),
            loaded => loaded?,
        };
        let arm =
            (arch == Arch::Arm).then(|| ArmTables::load(elf, room).map(Box::new)).transpose()?;
        let signal_return = elf.memory().filter(|_| arch == Arch::Arm64).and_then(|image| {
            let offset =
                image.windows(8).step_by(4).position(|code| code == ARM64_SIGNAL_RETURN)?;
            elf.layout.address_of(4 * offset as u64)
        });
        let vdso = elf.memory().filter(|_| signal_return.is_some()).unwrap_or_default().to_vec();
        let layout = elf.layout.clone();
        let entry = elf.entry();
        let stubs = stubs(elf, arch);
        static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 63);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let python_evaluator = elf.section(".PyRuntime").and_then(|_| {
            let [address] = exported(elf, ["_PyEval_EvalFrameDefault"])?;
            address
        });
        Ok(Self {
            id,
            arch,
            layout,
            eh_frame,
            debug_frame,
            arm,
            entry,
            signal_return,
            vdso,
            stubs,
            python_evaluator,
        })
    }

    /// Whether loading them may take more than a few milliseconds.
    pub fn are_large(elf: &Elf) -> bool {
        let limits = [(".eh_frame", 2 * MB), (".gnu_debugdata", 128 * KB)];
        limits.iter().any(|&(name, most)| elf.section(name).is_some_and(|it| it.size > most))
            || DebugSection::find(elf, "frame").is_some_and(|it| it.size > MB)
    }

    pub(super) fn is_in_python_evaluator(&self, file_offset: u64) -> bool {
        let function = || self.eh_frame.entry_before(self.layout.address_of(file_offset)?);
        self.python_evaluator.is_some_and(|start| function().is_some_and(|it| it.0 == start))
    }

    pub fn memory_bytes(&self) -> u64 {
        let of = |frames: &Frames| frames.bytes.len() + size_of_val(&frames.index[..]);
        (of(&self.eh_frame) + of(&self.debug_frame)) as u64
            + self.arm.as_ref().map_or(0, |it| it.memory_bytes())
    }

    pub(super) fn rule_at(
        &self,
        file_offset: u64,
        context: &mut UnwindContext<usize>,
    ) -> UnwindRule {
        let address = self.layout.address_of(file_offset);
        address.map_or(UnwindRule::Missing(Cut::NoUnwindInfo), |address| {
            self.rule_for(address, context)
        })
    }

    /// For an address as the file counts them. JIT code's are those that it runs at.
    pub(super) fn rule_for(&self, address: u64, context: &mut UnwindContext<usize>) -> UnwindRule {
        // A handler returns to the trampoline's start, so its call site is one instruction before.
        if self.signal_return.is_some_and(|start| address.wrapping_sub(start).wrapping_add(4) < 12)
        {
            return UnwindRule::SignalReturn;
        }
        let eh = &self.eh_frame;
        let debug = &self.debug_frame;
        let arch = self.arch;
        let described = eh
            .rule_at(&as_eh_frame(&eh.bytes, arch), address, arch, context)
            .or_else(|| debug.rule_at(&as_debug_frame(&debug.bytes, arch), address, arch, context))
            .or_else(|| self.stub_rule(address));
        let described = match &self.arm {
            Some(arm) => arm.rule(address, described),
            None => described,
        };
        described
            .or_else(|| {
                let code = self.layout.first()?;
                is_frameless(
                    &self.vdso,
                    address.wrapping_sub(code.address).wrapping_add(code.offset),
                )
                .then(|| UnwindRule::Plain(PlainRule::at_entry(self.arch)))
            })
            .or_else(|| self.is_in_entry_point(address).then_some(UnwindRule::Root))
            .unwrap_or(UnwindRule::Missing(Cut::NoUnwindInfo))
    }

    fn stub_rule(&self, address: u64) -> Option<UnwindRule> {
        let stubs = self.stubs.iter().find(|stubs| stubs.contains(address))?;
        // Later in its 16 bytes, an x86_64 stub that binds lazily has pushed a word.
        (self.arch != Arch::X86_64 || (address - stubs.address) % 16 < 9)
            .then(|| UnwindRule::Plain(PlainRule::at_entry(self.arch)))
    }

    /// The loader's `_start` is written without a table.
    fn is_in_entry_point(&self, address: u64) -> bool {
        let Some(entry) = self.entry else { return false };
        let last_described = self.eh_frame.entry_before(address).map_or(0, |(start, _)| start);
        address.wrapping_sub(entry) < MAX_ENTRY_BYTES && last_described <= entry
    }
}

fn vendor(arch: Arch) -> Vendor {
    match arch {
        Arch::Arm64 => Vendor::AArch64,
        Arch::X86_64 | Arch::Arm => Vendor::Default,
    }
}

fn as_eh_frame(bytes: &[u8], arch: Arch) -> EhFrame<SectionReader<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(vendor(arch));
    section.set_address_size(arch.word_bytes());
    section
}

fn as_debug_frame(bytes: &[u8], arch: Arch) -> DebugFrame<SectionReader<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(vendor(arch));
    section.set_address_size(arch.word_bytes());
    section
}

fn stubs(elf: &Elf, arch: Arch) -> Vec<Section> {
    // The first stub of `.plt` calls the loader, and moves the stack pointer.
    let first = match arch {
        Arch::Arm64 => 32,
        Arch::Arm => 20,
        Arch::X86_64 => 16,
    };
    let lazy = elf.section(".plt").map(|all| Section {
        address: all.address.wrapping_add(first),
        size: all.size.saturating_sub(first),
        ..all
    });
    let others = [".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| elf.section(name));
    lazy.into_iter().chain(others).collect()
}

fn load_eh_frame(
    elf: &Elf,
    arch: Arch,
    reserve: &mut impl FnMut(u64) -> Result<(), Cut>,
) -> Result<Frames, Cut> {
    let mut read = |section: Section| {
        reserve(section.size)?;
        elf.read(section.offset, section.size).ok_or(Cut::UnreadableImage)
    };
    let header = elf.eh_frame_hdr().unwrap_or_default();
    let header_bytes = read(header)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let header = EhFrameHdr::new(&header_bytes, LittleEndian).parse(&bases, arch.word_bytes()).ok();
    let from_header = || elf.rest_of_segment(header.as_ref()?.eh_frame_ptr().direct().ok()?);
    let Some(section) = elf.section(".eh_frame").or_else(from_header) else {
        return Ok(Frames::default());
    };
    let bases = bases.set_eh_frame(section.address);
    let mut bytes = read(section)?;
    drop_ignored_letters(&mut bytes, TableFormat::EhFrame);
    let mut index = Vec::new();
    if let Some(table) = header.as_ref().and_then(|header| header.table()) {
        let mut rows = table.iter(&bases);
        index.reserve_exact(header_bytes.len() / 8);
        while let Ok(Some((start, entry))) = rows.next() {
            index.push((start.pointer(), entry.pointer().wrapping_sub(section.address) as usize));
        }
    }
    if index.is_empty() {
        index = scan(&as_eh_frame(&bytes, arch), &bases);
    }
    Ok(Frames { bytes, bases, index })
}

/// From the image itself, its MiniDebugInfo or its debug file.
fn load_debug_frame(
    elf: &Elf,
    arch: Arch,
    reserve: &mut impl FnMut(u64) -> Result<(), Cut>,
) -> Result<Frames, Cut> {
    let mini = elf.mini_debug_info(MAX_MINI_DEBUG_BYTES);
    let separate = std::iter::once_with(|| elf.debug_file()).flatten();
    let mut holders = std::iter::once(elf).chain(&mini).chain(separate);
    let Some(section) = holders.find_map(|holder| DebugSection::find(holder, "frame")) else {
        return Ok(Frames::default());
    };
    reserve(section.size)?;
    let mut bytes = section.read().ok_or(Cut::UnreadableImage)?;
    drop_ignored_letters(&mut bytes, TableFormat::DebugFrame);
    let bases = BaseAddresses::default();
    let index = scan(&as_debug_frame(&bytes, arch), &bases);
    Ok(Frames { bytes, bases, index })
}

fn scan<'a, S: UnwindSection<SectionReader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(u64, usize)> {
    let mut entries = section.entries(bases);
    let mut index = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        // The entries of functions that the linker discarded stay, at address zero.
        match partial.parse(S::cie_from_offset) {
            Ok(entry) if entry.initial_address() != 0 && entry.len() != 0 => {
                index.push((entry.initial_address(), entry.offset()));
            }
            _ => {}
        }
    }
    index.sort_unstable();
    index.shrink_to_fit();
    index
}

impl Frames {
    fn entry_before(&self, address: u64) -> Option<(u64, usize)> {
        let after = self.index.partition_point(|&(start, _)| start <= address);
        self.index.get(after.checked_sub(1)?).copied()
    }

    /// None if no entry covers the address.
    fn rule_at<'a, S: UnwindSection<SectionReader<'a>>>(
        &self,
        section: &S,
        address: u64,
        arch: Arch,
        context: &mut UnwindContext<usize>,
    ) -> Option<UnwindRule> {
        let (_, offset) = self.entry_before(address)?;
        let Ok(entry) = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
        else {
            return Some(UnwindRule::Missing(Cut::BadUnwindInfo));
        };
        if !entry.contains(address) {
            return None;
        }
        let column = entry.cie().return_address_register();
        let row = entry.unwind_info_for_address(section, &self.bases, context, address).ok();
        let Some(rule) = row.and_then(|row| GeneralRule::from_row(row, &self.bytes, column.0))
        else {
            return Some(UnwindRule::Missing(Cut::BadUnwindInfo));
        };
        let has_caller = rule.restores.iter().any(|restore| restore.register == rule.return_column);
        if !has_caller && self.declares_no_caller(section, &entry, address) {
            return Some(UnwindRule::Root);
        }
        Some(GeneralRule { is_signal_frame: entry.is_signal_trampoline(), ..rule }.compile(arch))
    }

    /// A row does not tell a return address declared undefined from one that is still in its
    /// register, as in any arm64 leaf. The instructions do.
    fn declares_no_caller<'a, S: UnwindSection<SectionReader<'a>>>(
        &self,
        section: &S,
        entry: &FrameDescriptionEntry<SectionReader<'a>>,
        address: u64,
    ) -> bool {
        let common = entry.cie();
        let mut location = entry.initial_address();
        let programs =
            [common.instructions(section, &self.bases), entry.instructions(section, &self.bases)];
        for mut program in programs {
            while let (Ok(Some(instruction)), true) = (program.next(), location <= address) {
                match instruction {
                    CallFrameInstruction::SetLoc { address } => location = address,
                    CallFrameInstruction::AdvanceLoc { delta } => {
                        let bytes = common.code_alignment_factor().wrapping_mul(delta.into());
                        location = location.wrapping_add(bytes);
                    }
                    CallFrameInstruction::Undefined { register }
                        if register == common.return_address_register() =>
                    {
                        return true
                    }
                    _ => {}
                }
            }
        }
        false
    }
}
