//! Steps through code that has no unwind table, by its frame pointer.
//!
//! If the pointer were an outer frame's, following it would skip a caller and look right. So it is
//! followed only where the stack below its record shows no frame in between.

use super::step::WalkedFrame;
use super::{Lookup, TableSource};
use crate::model::{untagged, Arch};

/// How much of a frame is searched for a sign that it has no frame pointer.
const MAX_SEARCHED_BYTES: u64 = 16 << 10;

impl WalkedFrame<'_> {
    /// None unless the frame pointer is surely this frame's own.
    pub fn step_frame_pointer(&mut self) -> Option<()> {
        // V8's built-in functions are generated code that was saved in its binary.
        let is_built_in = || {
            let mapping = self.space.find_code(self.registers.pc).filter(|_| !self.interrupted);
            mapping.is_some_and(|it| it.file.is_jit_with_frame_records())
        };
        let record = self.own_frame_record();
        self.follow(record.or_else(|| is_built_in().then(|| self.record_among_stale_words())?)?)
    }

    /// For a JIT's code. `callee` is the address of the frame before this one.
    #[cold]
    pub fn step_generated(
        &mut self,
        callee: Option<u64>,
        source: &mut dyn TableSource,
    ) -> Option<()> {
        let callee = callee.and_then(|at| Some((at, self.space.find_code(at)?)));
        let callee = callee.filter(|_| !self.interrupted);
        let is_called_by_jit = callee.is_some_and(|(_, mapping)| mapping.file.is_generated());
        if let Some((at, mapping)) =
            callee.filter(|_| self.arch == Arch::X86_64 && !is_called_by_jit)
        {
            let offset = mapping.file_offset(at);
            if matches!(source.tables(mapping), Lookup::Ready(it) if it.is_in_python_evaluator(offset))
            {
                return self.step_python_trampoline();
            }
        }
        let keeps_records = is_called_by_jit || self.space.has_jit_with_frame_records();
        let record = self.own_frame_record();
        self.follow(record.or_else(|| self.record_among_stale_words().filter(|_| keeps_records))?)
    }

    /// `python -X perf` enters its interpreter through a copy of one stub for each function. The stub
    /// takes one word of stack, which holds the frame pointer only in later versions.
    fn step_python_trampoline(&mut self) -> Option<()> {
        let sp = self.registers.get(self.abi.sp)?;
        if self.frame_record() == Some(sp) {
            return self.follow(sp);
        }
        let caller = self.stack.word(sp.checked_add(8)?).filter(|&word| self.is_code(word))?;
        self.return_to(caller, sp.checked_add(16)?);
        Some(())
    }

    fn follow(&mut self, record: u64) -> Option<()> {
        let fp = self.stack.word(record)?;
        let caller = self.stack.word(record.checked_add(8)?)?;
        // An arm64 leaf may have left its caller's record in place, with no trace on the stack.
        let strip = |address| address & self.address_mask;
        if !self.is_code(caller)
            || self.link_register().is_some_and(|lr| strip(lr) != strip(caller))
        {
            return None;
        }
        self.registers.known = 0;
        self.return_to(caller, record.checked_add(16)?);
        self.registers.set(self.abi.fp, fp);
        if self.arch == Arch::Arm64 {
            self.registers.forget(self.abi.sp);
        }
        Some(())
    }

    /// Where the frame pointer points, if that is a little way up the stack.
    fn frame_record(&self) -> Option<u64> {
        // Arm and Thumb code, and gcc and clang, each keep it in their own way.
        let record = untagged(self.registers.get(self.abi.fp).filter(|_| self.arch != Arch::Arm)?);
        (record.checked_sub(self.sp())? <= MAX_SEARCHED_BYTES && record % 8 == 0).then_some(record)
    }

    /// A skipped caller's return address would lie below the record, so any code address rules it out.
    pub fn own_frame_record(&self) -> Option<u64> {
        let record = self.frame_record()?;
        let is_data = |at| self.stack.word(at).is_some_and(|word| !self.is_code(word));
        (self.sp()..record).step_by(8).all(is_data).then_some(record)
    }

    /// A JIT's frames hold code addresses that earlier calls have left. But such a JIT always begins
    /// a frame by saving the frame pointer next to the return address. So an outer frame's pointer
    /// shows: it has been saved already, or the return address is still on top of the stack.
    fn record_among_stale_words(&self) -> Option<u64> {
        let record = self.frame_record()?;
        let sp = self.sp();
        let is_code_at = |at| self.stack.word(at).is_some_and(|word| self.is_code(word));
        // HotSpot's adapters leave a copy of the record by which this very frame made its call.
        let is_copy_at = |at| !self.interrupted && self.stack.word(at) == Some(self.registers.pc);
        let is_saved_at =
            |at| self.stack.word(at) == Some(record) && is_code_at(at + 8) && !is_copy_at(at + 8);
        let may_be_outer = self.interrupted || self.may_be_hotspots_own(record);
        let is_outer = (self.interrupted && is_code_at(sp))
            || (may_be_outer && (sp..record).step_by(8).any(is_saved_at));
        (!is_outer).then_some(record)
    }

    /// Past its prologue, only a JVM that does not preserve the frame pointer leaves it an outer frame's.
    /// That frame is the one by which native code entered, or the interpreter's. Just below its record
    /// that has its caller's stack pointer, and then its own, which JDK 21 counts in words from there.
    fn may_be_hotspots_own(&self, record: u64) -> bool {
        let word = |offset: i64| self.stack.word(record.wrapping_add_signed(offset));
        let is_above = |word: u64| word.wrapping_sub(record) < MAX_SEARCHED_BYTES;
        let is_below =
            |word: u64| (self.sp()..record).contains(&word) || (-2048..0).contains(&(word as i64));
        let caller = word(8).and_then(|address| self.space.find_code(address & self.address_mask));
        (word(-8).is_some_and(is_above) && word(-16).is_some_and(is_below))
            || caller.is_some_and(|mapping| mapping.file.name().ends_with(b"/libjvm.so"))
    }

    fn is_code(&self, word: u64) -> bool {
        self.space.find_code(word & self.address_mask).is_some()
    }
}
