//! The walk from a sample's registers to its thread's root.

use super::cache::{CachedRule, RuleCache};
use super::registers::{Abi, Registers, StackCopy};
use super::rule::UnwindRule;
use super::step::WalkedFrame;
use super::{FrameMark, Tables, MAX_FRAMES};
use crate::model::{AddressSpace, Arch, Cut, Mapping, Stack};
use gimli::UnwindContext;

pub enum Lookup<'a> {
    Ready(&'a Tables),
    Missing(Cut),
    Loading,
}

pub trait TableSource {
    fn tables(&mut self, mapping: &Mapping) -> Lookup<'_>;

    /// Those of the code that a JIT had at an address when the sample was taken.
    fn generated(&mut self, _: &AddressSpace, _address: u64) -> Lookup<'_> {
        Lookup::Missing(Cut::NoUnwindInfo)
    }
}

/// The walk needs tables that have not arrived. The stack holds the frames found so far.
#[derive(Debug)]
pub struct TablesLoading;

pub struct Walker {
    /// That of the kernel's chains. Registers say their own.
    arch: Arch,
    /// The bits of a return address that are not its authentication code.
    pub address_mask: u64,
    cache: RuleCache,
    context: UnwindContext<usize>,
    /// The latest rule that holds for one sample only.
    uncached: UnwindRule,
    /// Whether walks prepare for `marks`, by noting each frame's stack pointer.
    pub marks_frames: bool,
    frame_sps: Vec<u64>,
    /// How much of its copy the last walk needed. More than any, if the copy ended first.
    pub depth_bytes: u64,
}

impl Walker {
    pub fn new(arch: Arch, address_mask: u64) -> Self {
        Self {
            arch,
            address_mask,
            cache: RuleCache::new(),
            context: UnwindContext::new(),
            uncached: UnwindRule::Unmapped,
            marks_frames: false,
            frame_sps: Vec::new(),
            depth_bytes: 0,
        }
    }

    /// Sets `out.user` and `out.cut`.
    pub fn walk(
        &mut self,
        registers: &Registers,
        stack: StackCopy,
        space: &AddressSpace,
        source: &mut dyn TableSource,
        out: &mut Stack,
    ) -> Result<(), TablesLoading> {
        let arch = registers.arch;
        let address_mask = self.address_mask;
        let abi = Abi::of(arch);
        let registers = *registers;
        let mut frame =
            WalkedFrame { arch, abi, address_mask, registers, stack, space, interrupted: true };
        frame.registers.pc &= address_mask;
        out.user.clear();
        self.frame_sps.clear();
        out.cut = Some(Cut::TablesLate);
        let to_call_site = arch.call_site(0);
        out.cut = loop {
            let pc = frame.registers.pc;
            let sp = frame.sp();
            let address = if frame.interrupted { pc } else { pc.wrapping_add(to_call_site) };
            let Ok(rule) = self.rule(address, space, source) else {
                out.user.push(address);
                return Err(TablesLoading);
            };
            let (shown, step) = match rule {
                UnwindRule::Plain(rule) => (address, frame.step_plain::<8>(rule)),
                UnwindRule::Narrow(rule) => (address, frame.step_narrow(rule)),
                // Nothing calls a signal trampoline, so it has no call site.
                UnwindRule::General(rule) if rule.is_signal_frame => (pc, frame.step_general(rule)),
                UnwindRule::General(rule) => {
                    let dex_pc = frame.dex_pc(rule).inspect(|_| out.user.push(address));
                    (dex_pc.unwrap_or(address), frame.step_general(rule))
                }
                UnwindRule::SignalReturn => (pc, frame.step_signal_return()),
                // ART's code uses the frame pointer as any other register.
                UnwindRule::Missing(Cut::NoTargetMemory) => (address, Err(Cut::NoTargetMemory)),
                UnwindRule::Missing(cause) => (address, frame.step_frame_pointer().ok_or(*cause)),
                UnwindRule::Generated => {
                    let step = frame.step_generated(out.user.last().copied(), source);
                    (address, step.ok_or(Cut::NoUnwindInfo))
                }
                UnwindRule::Root => {
                    out.user.push(address);
                    self.frame_sps.extend(self.marks_frames.then_some(sp));
                    break None;
                }
                UnwindRule::Unmapped if pc == 0 && frame.interrupted => {
                    (pc, frame.step_null_call())
                }
                UnwindRule::Unmapped if out.user.is_empty() => (address, Err(Cut::NoMapping)),
                UnwindRule::Unmapped => break Some(Cut::NoMapping),
            };
            out.user.push(shown);
            if self.marks_frames {
                self.frame_sps.resize(out.user.len(), sp);
            }
            match step {
                Err(cause) => break Some(cause),
                // How a thread's first frame ends where its table does not say so.
                Ok(()) if frame.registers.pc == 0 && !frame.interrupted => break None,
                Ok(()) if out.user.len() >= MAX_FRAMES => break Some(Cut::StackCopyEnded),
                Ok(()) => {}
            }
        };
        self.depth_bytes = match out.cut {
            Some(Cut::StackCopyEnded) => u64::MAX,
            _ => frame.sp().saturating_sub(stack.start).min(stack.bytes.len() as u64),
        };
        Ok(())
    }

    /// What a join needs to know of the walk that has just ended.
    #[inline]
    pub fn marks(&self, stack: &Stack, copy: StackCopy) -> Option<Vec<FrameMark>> {
        self.marks_frames.then(|| FrameMark::all(&stack.user, &self.frame_sps, copy))
    }

    /// Whether the frame after one at this address was interrupted, and made no call.
    #[cfg(any(feature = "host", feature = "internals"))]
    pub(super) fn is_signal_trampoline(
        &mut self,
        address: u64,
        space: &AddressSpace,
        source: &mut dyn TableSource,
    ) -> bool {
        match self.rule(address, space, source) {
            Ok(UnwindRule::General(rule)) => rule.is_signal_frame,
            rule => matches!(rule, Ok(UnwindRule::SignalReturn)),
        }
    }

    /// Takes the kernel's walk of the frame pointers, in `stack.user`, as far as it leads through
    /// code, and turns its return addresses into call sites.
    pub fn check_chain(
        &mut self,
        space: &AddressSpace,
        source: &mut dyn TableSource,
        stack: &mut Stack,
    ) -> Result<(), TablesLoading> {
        let call_site = |address: u64| self.arch.call_site(address & self.address_mask);
        let callers = stack.user.get(1..).unwrap_or_default();
        let good =
            callers.iter().take_while(|&&at| space.find_code(call_site(at)).is_some()).count();
        stack.user.truncate(1 + good);
        stack.user.iter_mut().skip(1).for_each(|address| *address = call_site(*address));
        stack.cut = Some(Cut::FramePointersEnded);
        // bionic's root is `__libc_init`, but the chain goes one frame further, to `_start_main`.
        for at in (0..stack.user.len()).rev().take(2) {
            if matches!(self.rule(stack.user[at], space, source)?, UnwindRule::Root) {
                stack.user.truncate(at + 1);
                stack.cut = None;
                break;
            }
        }
        stack.cut = stack.cut.filter(|_| !stack.user.is_empty());
        Ok(())
    }

    #[inline(always)]
    fn rule(
        &mut self,
        address: u64,
        space: &AddressSpace,
        source: &mut dyn TableSource,
    ) -> Result<&UnwindRule, TablesLoading> {
        let epoch = space.epoch();
        if self.cache.place(address, epoch).is_for(address, epoch) {
            return Ok(&self.cache.place(address, epoch).rule);
        }
        self.compile(address, space, source)
    }

    #[cold]
    fn compile(
        &mut self,
        address: u64,
        space: &AddressSpace,
        source: &mut dyn TableSource,
    ) -> Result<&UnwindRule, TablesLoading> {
        // Not cached, since a new mapping may come there within the same epoch.
        let Some(mapping) = space.find_code(address) else { return Ok(&UnwindRule::Unmapped) };
        if mapping.file.is_signal_page() {
            return Ok(&UnwindRule::SignalReturn);
        }
        if mapping.file.is_generated() {
            if space.libart().is_none() {
                return Ok(&UnwindRule::Generated);
            }
            return self.generated_rule(address, source.generated(space, address));
        }
        let rule = match source.tables(mapping) {
            Lookup::Ready(it) => it.rule_at(mapping.file_offset(address), &mut self.context),
            Lookup::Missing(cause) => UnwindRule::Missing(cause),
            Lookup::Loading => return Err(TablesLoading),
        };
        let entry = self.cache.place(address, space.epoch());
        *entry = CachedRule::new(address, space.epoch(), rule);
        Ok(&entry.rule)
    }

    /// A JIT reuses addresses within one mapping, so its rules are cached by their tables.
    fn generated_rule(
        &mut self,
        address: u64,
        lookup: Lookup,
    ) -> Result<&UnwindRule, TablesLoading> {
        match lookup {
            Lookup::Ready(tables) => {
                let entry = self.cache.place(address, tables.id);
                if !entry.is_for(address, tables.id) {
                    let rule = tables.rule_for(address, &mut self.context);
                    *entry = CachedRule::new(address, tables.id, rule);
                }
                Ok(&entry.rule)
            }
            Lookup::Missing(cause) => {
                self.uncached = UnwindRule::Missing(cause);
                Ok(&self.uncached)
            }
            Lookup::Loading => Err(TablesLoading),
        }
    }
}
