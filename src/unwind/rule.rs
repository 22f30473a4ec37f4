//! How to get from a frame to its caller's, compiled from one row of an unwind table.

use super::registers::Abi;
use crate::model::{Arch, Cut};
use gimli::{CfaRule, RegisterRule, UnwindExpression, UnwindTableRow};

/// arm64 preserves the most: x19 to x29.
const MAX_SAVED: usize = 11;
/// The longest real expression is a few dozen bytes.
const MAX_EXPRESSION_BYTES: usize = 256;
/// How ART marks the expression for the dex pc: `DW_OP_const4u "DEX1"; DW_OP_drop`.
const DEX_PC_MARK: &[u8] = b"\x0cDEX1\x13";

#[derive(Clone, Debug)]
// A tag of its own is quicker to read, in each step, than one hidden in a field.
#[repr(u8)]
pub(super) enum UnwindRule {
    Plain(PlainRule),
    /// The same, with words of 32 bits.
    Narrow(PlainRule),
    General(Box<GeneralRule>),
    /// The thread's first frame.
    Root,
    /// An Arm or arm64 signal trampoline, which has no DWARF.
    SignalReturn,
    /// There is no table, for this reason; frame pointers may still serve.
    Missing(Cut),
    /// A JIT's code that nothing describes.
    Generated,
    Unmapped,
}

/// What nearly every frame needs. Slots count words from the canonical frame address (CFA).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PlainRule {
    pub cfa_register: u8,
    pub cfa_offset: i32,
    /// None while the return address is still in the link register.
    pub return_slot: Option<i16>,
    /// The registers that were saved, as a mask, and their slots, lowest register first.
    pub saved: u32,
    pub slots: [i16; MAX_SAVED],
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    CfaPlus(i64),
    RegisterPlus(u8, i64),
    Expression(Box<[u8]>),
}

#[derive(Clone, Debug)]
pub(super) struct Restore {
    pub register: u8,
    pub value: Value,
    /// Whether `value` is where the register was saved, and not the register itself.
    pub in_memory: bool,
}

#[derive(Clone, Debug)]
pub(super) struct GeneralRule {
    pub cfa: Value,
    pub restores: Vec<Restore>,
    pub return_column: u8,
    pub dex_pc: Option<Value>,
    /// The caller was interrupted, so its address is that of an instruction yet to run.
    pub is_signal_frame: bool,
}

impl GeneralRule {
    /// `section` is the one that the row came from.
    pub fn from_row(
        row: &UnwindTableRow<usize>,
        section: &[u8],
        return_column: u16,
    ) -> Option<Self> {
        let number = |register: u16| u8::try_from(register).ok().filter(|&number| number < 32);
        let expression = |&UnwindExpression { offset, length }: &UnwindExpression<usize>| {
            let bytes = section.get(offset..)?.get(..length)?;
            (length <= MAX_EXPRESSION_BYTES).then(|| Value::Expression(bytes.into()))
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Value::RegisterPlus(number(register.0)?, *offset)
            }
            CfaRule::Expression(bytes) => expression(bytes)?,
        };
        let mut restores = Vec::new();
        let mut dex_pc = None;
        for (register, rule) in row.registers() {
            // Vector registers play no part in finding callers.
            let Some(register) = number(register.0) else { continue };
            let (value, in_memory) = match rule {
                RegisterRule::Offset(offset) => (Value::CfaPlus(*offset), true),
                RegisterRule::ValOffset(offset) => (Value::CfaPlus(*offset), false),
                RegisterRule::Register(other) => (Value::RegisterPlus(number(other.0)?, 0), false),
                RegisterRule::Expression(bytes) => (expression(bytes)?, true),
                RegisterRule::ValExpression(bytes) => (expression(bytes)?, false),
                // ART's compiler declares every preserved register the same, as they are anyway.
                _ => continue,
            };
            match &value {
                Value::Expression(bytes) if bytes.starts_with(DEX_PC_MARK) => dex_pc = Some(value),
                _ => restores.push(Restore { register, value, in_memory }),
            }
        }
        restores.sort_by_key(|restore| restore.register);
        let return_column = number(return_column)?;
        Some(Self { cfa, restores, return_column, dex_pc, is_signal_frame: false })
    }

    /// The same rule in its fastest form.
    pub fn compile(self, arch: Arch) -> UnwindRule {
        match self.as_plain(arch) {
            Some(plain) if arch == Arch::Arm => UnwindRule::Narrow(plain),
            Some(plain) => UnwindRule::Plain(plain),
            None => UnwindRule::General(Box::new(self)),
        }
    }

    fn as_plain(&self, arch: Arch) -> Option<PlainRule> {
        let abi = Abi::of(arch);
        let word_bytes = i64::from(arch.word_bytes());
        let Value::RegisterPlus(cfa_register, offset) = self.cfa else { return None };
        if self.is_signal_frame || self.dex_pc.is_some() || self.return_column != abi.return_address
        {
            return None;
        }
        let cfa_offset = offset.try_into().ok()?;
        let mut plain = PlainRule { cfa_register, cfa_offset, ..PlainRule::default() };
        for restore in &self.restores {
            let slot = match restore {
                Restore { value: Value::CfaPlus(offset), in_memory: true, .. }
                    if offset % word_bytes == 0 =>
                {
                    i16::try_from(offset / word_bytes).ok()?
                }
                _ => return None,
            };
            if restore.register == abi.return_address {
                plain.return_slot = Some(slot);
            } else if arch != Arch::Arm || (abi.preserved >> restore.register) & 1 == 1 {
                // Arm code pushes any register to make room.
                *plain.slots.get_mut(plain.saved.count_ones() as usize)? = slot;
                plain.saved |= 1 << restore.register;
            }
        }
        (plain.saved & !abi.preserved == 0).then_some(plain)
    }
}

impl PlainRule {
    /// For a function's first instruction.
    pub fn at_entry(arch: Arch) -> Self {
        let untouched = Self { cfa_register: Abi::of(arch).sp, ..Self::default() };
        match arch {
            Arch::Arm64 | Arch::Arm => untouched,
            Arch::X86_64 => Self { cfa_offset: 8, return_slot: Some(-1), ..untouched },
        }
    }

    pub fn slot_of(&self, register: u8) -> Option<i16> {
        let below = (self.saved & ((1 << register) - 1)).count_ones() as usize;
        ((self.saved >> register) & 1 == 1).then(|| self.slots[below])
    }
}
