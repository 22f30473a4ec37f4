//! What only 32-bit Arm has: `.ARM.exidx`, and frames that no table describes at every instruction.

mod edges;
mod exidx;
mod instructions;

use super::rule::{PlainRule, UnwindRule};
use crate::image::Elf;
use crate::model::{Cut, MB};
use edges::Edge;
use exidx::Exidx;

const SP: u8 = 13;
const LR: u8 = 14;
const PC: u8 = 15;
/// Code is kept only while it leaves nearly all of the room for other images' tables.
const ROOM_FOR_CODE: u64 = 12;
const MAX_CODE_BYTES: u64 = 16 * MB;
/// Moving the number of `sigreturn` or `rt_sigreturn` into r7, in Arm, and in Thumb with its `svc`.
const SIGNAL_RETURNS: [u32; 4] = [0xe3a0_7077, 0xe3a0_70ad, 0xdf00_2777, 0xdf00_27ad];

/// A frame, as the pops that would leave it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pops {
    base: u8,
    /// From `base` to the next word to pop.
    offset: i32,
    /// From `base` to where each register is.
    saved: [Option<i32>; 16],
}

impl Pops {
    const NONE: Self = Self { base: SP, offset: 0, saved: [None; 16] };

    fn pop(&mut self, registers: u16) {
        for register in (0..16).filter(|register| (registers >> register) & 1 == 1) {
            self.saved[register] = Some(self.offset);
            self.skip(4);
        }
    }

    fn skip(&mut self, bytes: i32) {
        self.offset = self.offset.wrapping_add(bytes);
    }

    fn has(&self, register: u8) -> bool {
        self.saved[usize::from(register)].is_some()
    }

    /// For when the base is yet to be set to the stack pointer plus `bytes`.
    fn counted_from_sp(self, bytes: i32) -> Self {
        let saved = self.saved.map(|at| Some(at?.wrapping_add(bytes)));
        Self { base: SP, offset: self.offset.wrapping_add(bytes), saved }
    }

    fn rule(&self) -> UnwindRule {
        match (self.has(SP), self.has(PC)) {
            (true, true) => UnwindRule::SignalReturn,
            (false, _) => {
                self.plain().map_or(UnwindRule::Missing(Cut::BadUnwindInfo), UnwindRule::Narrow)
            }
            (true, false) => UnwindRule::Missing(Cut::BadUnwindInfo),
        }
    }

    fn plain(&self) -> Option<PlainRule> {
        let slot = |at: i32| i16::try_from(at.wrapping_sub(self.offset) / 4).ok();
        let mut rule =
            PlainRule { cfa_register: self.base, cfa_offset: self.offset, ..PlainRule::default() };
        if let Some(at) = self.saved[usize::from(PC)].or(self.saved[usize::from(LR)]) {
            rule.return_slot = Some(slot(at)?);
        }
        for (register, at) in
            (4..=11).filter_map(|register| Some((register, self.saved[register]?)))
        {
            rule.slots[rule.saved.count_ones() as usize] = slot(at)?;
            rule.saved |= 1 << register;
        }
        Some(rule)
    }
}

#[derive(Default)]
struct Code {
    address: u64,
    bytes: Vec<u8>,
}

impl Code {
    fn at<const BYTES: usize>(&self, address: u64) -> Option<[u8; BYTES]> {
        self.bytes
            .get(usize::try_from(address.checked_sub(self.address)?).ok()?..)?
            .first_chunk()
            .copied()
    }

    fn word(&self, address: u64) -> Option<u32> {
        self.at(address).map(u32::from_le_bytes)
    }
}

#[derive(Default)]
pub(super) struct ArmTables {
    exidx: Exidx,
    code: Code,
}

impl ArmTables {
    pub fn load(elf: &Elf, room: u64) -> Result<Self, Cut> {
        let exidx = Exidx::load(elf, room)?;
        let most = MAX_CODE_BYTES.min(room / ROOM_FOR_CODE);
        let read = || {
            let address = elf.layout.first()?.address;
            let segment = elf.rest_of_segment(address).filter(|it| it.size <= most)?;
            Some(Code { address, bytes: elf.read(segment.offset, segment.size)? })
        };
        Ok(Self { exidx, code: read().unwrap_or_default() })
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.exidx.memory_bytes() + self.code.bytes.len()) as u64
    }

    /// `dwarf` is that table's rule. It says exactly what it covers, where an entry of the index runs on
    /// to the next.
    pub fn rule(&self, address: u64, dwarf: Option<UnwindRule>) -> Option<UnwindRule> {
        let indexed = self.exidx.pops(address);
        let returns_to = address.wrapping_add(2) & !1;
        let is_signal_return =
            |at| self.code.word(at).is_some_and(|it| SIGNAL_RETURNS.contains(&it));
        if [returns_to, address].into_iter().any(is_signal_return)
            || indexed.is_some_and(|it| it.has(SP) && it.has(PC))
        {
            return Some(UnwindRule::SignalReturn);
        }
        match (edges::find(&self.code, address), dwarf) {
            // Clang's DWARF describes no epilogue.
            (Edge::Leaving(pops), None | Some(UnwindRule::Narrow(_))) => Some(pops.rule()),
            (_, Some(dwarf)) => Some(dwarf),
            (Edge::Entering, None) => Some(Pops::NONE.rule()),
            (Edge::Within(rest), None) => indexed.map(|whole| rest.undo(whole).rule()),
        }
    }
}
