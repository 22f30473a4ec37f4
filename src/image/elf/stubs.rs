//! Says which function each PLT stub is for: the stub jumps through a slot that a relocation fills.

use super::{Elf, Section};
use crate::image::fields::Fields;
use crate::model::{Arch, IntMap, MB};
use elf::abi;
use std::ops::Range;

/// Alone, it names the code that binds lazily, and any stub whose function is not known.
pub const STUB_SUFFIX: &str = "@plt";
const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

const MAX_SECTION_BYTES: u64 = 8 * MB;
const MAX_RELOCATION_BYTES: u64 = 64 * MB;
const RELOCATION_BYTES: u64 = 24;
const BLOCK_BYTES: u64 = 2048 * RELOCATION_BYTES;

pub enum Callee {
    Unknown,
    /// An index into `.dynsym`.
    Imported(u32),
    /// The address of the code that chooses among a function's variants.
    Indirect(u64),
}

pub struct Stub {
    pub addresses: Range<u64>,
    pub callee: Callee,
}

/// Together they cover the sections of stubs, where they are wanted.
pub fn stubs(elf: &Elf, is_wanted: impl Fn(&Range<u64>) -> bool) -> Vec<Stub> {
    let mut stubs = Vec::new();
    let mut by_slot = IntMap::<u64, usize>::default();
    for section in STUB_SECTIONS.into_iter().filter_map(|name| elf.section(name)) {
        let whole = section.address..section.address.saturating_add(section.size);
        if !is_wanted(&whole) {
            continue;
        }
        let jumps = jumps(elf, section).unwrap_or_default();
        let starts = std::iter::once(whole.start).chain(jumps.iter().map(|jump| jump.start));
        let ends = jumps.iter().map(|jump| jump.start).chain([whole.end]);
        let slots = std::iter::once(None).chain(jumps.iter().map(|jump| Some(jump.slot)));
        for ((start, end), slot) in starts.zip(ends).zip(slots) {
            if start < end && is_wanted(&(start..end)) {
                by_slot.extend(slot.map(|slot| (slot, stubs.len())));
                stubs.push(Stub { addresses: start..end, callee: Callee::Unknown });
            }
        }
    }
    for table in
        [".rela.plt", ".rela.iplt", ".rela.dyn"].into_iter().filter_map(|it| elf.section(it))
    {
        let size = table.size.min(MAX_RELOCATION_BYTES);
        for into in (0..size).step_by(BLOCK_BYTES as usize) {
            if by_slot.is_empty() {
                return stubs;
            }
            let block = elf.read(table.offset.saturating_add(into), BLOCK_BYTES.min(size - into));
            for entry in block.unwrap_or_default().chunks_exact(RELOCATION_BYTES as usize) {
                if let Some(index) = entry.u64_at(0).and_then(|slot| by_slot.remove(&slot)) {
                    stubs[index].callee = callee(entry).unwrap_or(Callee::Unknown);
                }
            }
        }
    }
    stubs
}

fn callee(relocation: &[u8]) -> Option<Callee> {
    match (relocation.u32_at(8)? as u32, relocation.u32_at(12)? as u32) {
        (abi::R_X86_64_IRELATIVE | abi::R_AARCH64_IRELATIVE, 0) => {
            Some(Callee::Indirect(relocation.u64_at(16)?))
        }
        (_, 0) => None,
        (_, symbol) => Some(Callee::Imported(symbol)),
    }
}

struct Jump {
    /// Of its stub.
    start: u64,
    slot: u64,
}

fn jumps(elf: &Elf, section: Section) -> Option<Vec<Jump>> {
    let arch = elf.arch()?;
    let code = elf.read(section.offset, section.size.min(MAX_SECTION_BYTES))?;
    let mut jumps = Vec::new();
    let mut at = 0;
    while let Some(rest) = code.get(at..).filter(|rest| !rest.is_empty()) {
        let start = section.address.checked_add(at as u64)?;
        let slot = match arch {
            Arch::X86_64 => x86_64_slot(rest, start),
            Arch::Arm64 => arm64_slot(rest, start),
            Arch::Arm => return None,
        };
        jumps.extend(slot.map(|slot| Jump { start, slot }));
        at += if arch == Arch::Arm64 && slot.is_none() { 4 } else { 8 };
    }
    Some(jumps)
}

/// `jmp *SLOT(%rip)`, after any of `endbr64`, mold's `mov $INDEX, %r11d` and `bnd`.
fn x86_64_slot(stub: &[u8], start: u64) -> Option<u64> {
    let rest = stub.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(stub);
    let rest = if rest.starts_with(b"\x41\xbb") { rest.get(6..)? } else { rest };
    let rest = rest.strip_prefix(b"\xf2").unwrap_or(rest).strip_prefix(b"\xff\x25")?;
    let next = start.checked_add((stub.len() - rest.len() + 4) as u64)?;
    next.checked_add_signed((rest.u32_at(0)? as i32).into())
}

/// `adrp x16, PAGE; ldr x17, [x16, #OFFSET]`, after any `bti c`.
fn arm64_slot(stub: &[u8], start: u64) -> Option<u64> {
    const BTI_C: usize = 0xd503_245f;
    let skipped = if stub.u32_at(0)? == BTI_C { 4 } else { 0 };
    let adrp = stub.u32_at(skipped)? as u32;
    let load = stub.u32_at(skipped + 4)? as u32;
    (adrp & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211).then_some(())?;
    let pages = (((adrp << 8) as i32 >> 13) << 2) | ((adrp >> 29) & 3) as i32;
    let page =
        (start.checked_add(skipped as u64)? & !0xfff).checked_add_signed(i64::from(pages) << 12)?;
    page.checked_add(8 * u64::from((load >> 10) & 0xfff))
}
