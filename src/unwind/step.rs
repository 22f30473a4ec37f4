//! Applies one rule: turns a frame's registers into its caller's.

use super::registers::{Abi, Registers, StackCopy};
use super::rule::{GeneralRule, PlainRule, Restore, Value};
use crate::model::{untagged, AddressSpace, Arch, Cut};
use gimli::{
    Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Piece,
};

/// An expression can loop.
const MAX_EXPRESSION_STEPS: u32 = 256;
/// From the stack pointer in arm64's signal trampoline to the interrupted x0: a `siginfo_t`, the
/// head of a `ucontext_t`, and the fault address.
const ARM64_SIGNAL_REGISTERS: u64 = 128 + 176 + 8;
/// The same on 32-bit Arm, where a handler that takes no `siginfo_t` gets none, and this mark comes first.
const ARM_SIGNAL_REGISTERS: u64 = 20 + 12;
const ARM_SIGNAL_INFO_BYTES: u64 = 128;
const ARM_NO_SIGNAL_INFO: u64 = 0x5ac3_c35a;

type StepResult = Result<(), Cut>;

pub(super) struct WalkedFrame<'a> {
    pub arch: Arch,
    pub abi: Abi,
    /// Strips a pointer authentication code.
    pub address_mask: u64,
    pub registers: Registers,
    pub stack: StackCopy<'a>,
    pub space: &'a AddressSpace,
    /// Whether the program counter is that of a sample or a signal, and not a return address.
    pub interrupted: bool,
}

impl WalkedFrame<'_> {
    /// Where the stack pointer is not known, the lowest that it can be.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.registers.values[usize::from(self.abi.sp % 32)]
    }

    fn read(&self, address: u64) -> Result<u64, Cut> {
        let word = if self.arch == Arch::Arm {
            self.stack.number::<4>(address)
        } else {
            self.stack.word(address)
        };
        word.ok_or(Cut::StackCopyEnded)
    }

    #[inline]
    pub fn return_to(&mut self, address: u64, sp: u64) {
        self.registers.pc = address & self.address_mask;
        self.registers.known &= self.abi.preserved;
        self.registers.set(self.abi.sp, sp);
        self.interrupted = false;
    }

    #[inline(always)]
    pub fn step_plain<const WORD_BYTES: usize>(&mut self, rule: &PlainRule) -> StepResult {
        let cfa = match self.registers.get(rule.cfa_register) {
            Some(base) => untagged(base).wrapping_add_signed(rule.cfa_offset.into()),
            None => self.cfa_from_frame_record(rule)?,
        };
        let at = |slot: i16| cfa.wrapping_add_signed(WORD_BYTES as i64 * i64::from(slot));
        let sp = self.sp();
        let caller = match rule.return_slot {
            Some(slot) if at(slot) >= sp && cfa > sp => {
                self.stack.number::<WORD_BYTES>(at(slot)).ok_or(Cut::StackCopyEnded)?
            }
            // Only on Arm does a slot below the stack pointer mean that it has been popped.
            Some(slot) if self.arch == Arch::X86_64 && cfa > sp => {
                self.stack.word(at(slot)).ok_or(Cut::BadUnwindInfo)?
            }
            _ => self.link_register().filter(|_| cfa >= sp).ok_or(Cut::BadUnwindInfo)?,
        };
        let mut saved = rule.saved;
        for &slot in &rule.slots {
            if saved == 0 {
                break;
            }
            let register = saved.trailing_zeros() as u8;
            saved &= saved - 1;
            match self.stack.number::<WORD_BYTES>(at(slot)) {
                Some(value) => self.registers.set(register, value),
                // An epilogue has popped it already, and compilers do not say so.
                None if at(slot) < sp => {}
                None => self.registers.forget(register),
            }
        }
        self.return_to(caller, cfa);
        Ok(())
    }

    /// Out of line, to keep the loop that walks 64-bit code small.
    #[cold]
    #[inline(never)]
    pub fn step_narrow(&mut self, rule: &PlainRule) -> StepResult {
        self.step_plain::<4>(rule)
    }

    /// Known only in an interrupted frame, since any call overwrites it.
    pub fn link_register(&self) -> Option<u64> {
        self.registers.get(self.abi.return_address).filter(|_| self.arch != Arch::X86_64)
    }

    /// An arm64 frame record may lie anywhere in its frame, so following one loses the stack
    /// pointer. The next frame with a table gives it back.
    #[cold]
    fn cfa_from_frame_record(&self, rule: &PlainRule) -> Result<u64, Cut> {
        let slot = rule.slot_of(self.abi.fp).filter(|_| rule.cfa_register == self.abi.sp);
        let slot = slot.filter(|&slot| slot.checked_add(1) == rule.return_slot);
        let (slot, record) = slot.zip(self.own_frame_record()).ok_or(Cut::NoUnwindInfo)?;
        Ok(record.wrapping_add_signed(-8 * i64::from(slot)))
    }

    pub fn step_general(&mut self, rule: &GeneralRule) -> StepResult {
        let cfa = untagged(self.evaluate(&rule.cfa, None)?);
        let mut caller = self.registers;
        caller.known &= self.abi.preserved;
        caller.set(self.abi.sp, cfa);
        let mut address = match self.arch {
            Arch::Arm64 | Arch::Arm => {
                self.registers.get(rule.return_column).ok_or(Cut::BadUnwindInfo)
            }
            Arch::X86_64 => Err(Cut::BadUnwindInfo),
        };
        let has_left_frame = self.has_left_realigned_frame(rule, cfa);
        for restore in &rule.restores {
            if has_left_frame && matches!(restore.value, Value::Expression(_)) {
                continue;
            }
            let value = match self.evaluate(&restore.value, Some(cfa)) {
                Ok(at) if restore.in_memory && at < self.sp() => {
                    self.registers.get(restore.register).ok_or(Cut::BadUnwindInfo)
                }
                Ok(at) if restore.in_memory => self.read(at),
                value => value,
            };
            match value {
                _ if restore.register == rule.return_column => address = value,
                Ok(value) => caller.set(restore.register, value),
                Err(_) => caller.forget(restore.register),
            }
        }
        caller.pc = address? & self.address_mask;
        // A signal handler may run on another stack. Any other caller's frame lies above.
        let sp = self.sp();
        let caller_sp = caller.sp();
        if !rule.is_signal_frame
            && (caller_sp < sp || (caller_sp, caller.pc) == (sp, self.registers.pc))
        {
            return Err(Cut::BadUnwindInfo);
        }
        self.registers = caller;
        self.interrupted = rule.is_signal_frame;
        self.stack = self.stack.part_at(caller_sp);
        Ok(())
    }

    /// A function that realigns its stack finds its saved registers from the frame pointer. Its table
    /// goes on saying so after the epilogue has restored them all, and the pointer is the caller's.
    fn has_left_realigned_frame(&self, rule: &GeneralRule, cfa: u64) -> bool {
        let saved_fp = rule.restores.iter().find(|restore| restore.register == self.abi.fp);
        let Some(Restore { value: slot @ Value::Expression(_), in_memory: true, .. }) = saved_fp
        else {
            return false;
        };
        let is_outside = |at| !(self.sp()..cfa).contains(&at);
        self.interrupted
            && !rule.is_signal_frame
            && self.evaluate(slot, Some(cfa)).is_ok_and(is_outside)
    }

    /// The bytecode that an interpreter's frame is running. It is never executable.
    pub fn dex_pc(&self, rule: &GeneralRule) -> Option<u64> {
        let dex_pc = untagged(self.evaluate(rule.dex_pc.as_ref()?, None).ok()?);
        (dex_pc != 0 && self.space.find_code(dex_pc).is_none()).then_some(dex_pc)
    }

    fn evaluate(&self, value: &Value, cfa: Option<u64>) -> Result<u64, Cut> {
        let register = |number: u16| {
            let known = u8::try_from(number).ok().filter(|&number| number < 32);
            match known.and_then(|number| self.registers.get(number)) {
                // The rule for x86_64's lazy stubs reads the program counter.
                _ if self.arch == Arch::X86_64 && number == 16 => Ok(self.registers.pc),
                value => value.ok_or(Cut::NoUnwindInfo),
            }
        };
        let bytes = match value {
            Value::CfaPlus(offset) => return Ok(cfa.unwrap_or(0).wrapping_add_signed(*offset)),
            Value::RegisterPlus(number, offset) => {
                return Ok(register((*number).into())?.wrapping_add_signed(*offset));
            }
            Value::Expression(bytes) => EndianSlice::new(bytes, LittleEndian),
        };
        let encoding =
            Encoding { address_size: self.arch.word_bytes(), format: Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(bytes).evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::RequiresRegister { register: number, .. }) => {
                    evaluation.resume_with_register(gimli::Value::Generic(register(number.0)?))
                }
                Ok(EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. }) => {
                    let value = self.read(untagged(address))? & (u64::MAX >> (64 - 8 * size));
                    evaluation.resume_with_memory(gimli::Value::Generic(value))
                }
                Ok(EvaluationResult::Complete) => match evaluation.as_result() {
                    [Piece { location: Location::Address { address }, .. }] => return Ok(*address),
                    _ => return Err(Cut::BadUnwindInfo),
                },
                _ => return Err(Cut::BadUnwindInfo),
            };
        }
    }

    #[cold]
    pub fn step_signal_return(&mut self) -> StepResult {
        let sp = self.registers.get(self.abi.sp).ok_or(Cut::NoUnwindInfo)?;
        let (first, count) = match self.arch {
            Arch::Arm if self.read(sp)? == ARM_NO_SIGNAL_INFO => (ARM_SIGNAL_REGISTERS, 15),
            Arch::Arm => (ARM_SIGNAL_INFO_BYTES + ARM_SIGNAL_REGISTERS, 15),
            _ => (ARM64_SIGNAL_REGISTERS, 32),
        };
        let word_bytes = u64::from(self.arch.word_bytes());
        let at = |index: u8| sp.wrapping_add(first + word_bytes * u64::from(index));
        for number in 0..count {
            self.registers.set(number, self.read(at(number))?);
        }
        self.registers.pc = self.read(at(count))? & self.address_mask;
        self.interrupted = true;
        self.stack = self.stack.part_at(self.sp());
        Ok(())
    }

    /// A call through a null pointer has done nothing but leave its return address.
    #[cold]
    pub fn step_null_call(&mut self) -> StepResult {
        self.step_plain::<8>(&PlainRule::at_entry(self.arch))
    }
}
