//! The walk from a sample's registers to its thread's root.

use super::cache::{Entry, RuleCache};
use super::registers::{Abi, Registers, StackCopy};
use super::rule::Rule;
use super::step::Frame;
use super::Tables;
use crate::model::{AddressSpace, Arch, Cut, Mapping, Stack};
use gimli::UnwindContext;

/// As many as the largest stack copy can hold.
const MAX_FRAMES: usize = 4096;

pub enum Lookup<'a> {
    Ready(&'a Tables),
    Missing(Cut),
    Loading,
}

pub trait TableSource {
    fn tables(&mut self, mapping: &Mapping) -> Lookup<'_>;
}

/// The walk needs tables that have not arrived. The stack holds the frames found so far.
#[derive(Debug)]
pub struct TablesLoading;

pub struct Walker {
    arch: Arch,
    address_mask: u64,
    cache: RuleCache,
    context: UnwindContext<usize>,
}

impl Walker {
    /// `address_mask` has the bits of a return address that are not its authentication code.
    pub fn new(arch: Arch, address_mask: u64) -> Self {
        Self { arch, address_mask, cache: RuleCache::new(), context: UnwindContext::new() }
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
        let (arch, address_mask) = (self.arch, self.address_mask);
        let (abi, registers) = (Abi::of(arch), *registers);
        let mut frame =
            Frame { arch, abi, address_mask, registers, stack, space, interrupted: true };
        frame.registers.pc &= address_mask;
        out.user.clear();
        out.cut = Some(Cut::TablesLate);
        out.cut = loop {
            let pc = frame.registers.pc;
            let address = if frame.interrupted { pc } else { arch.call_site(pc) };
            let Ok(rule) = self.rule(address, space, source) else {
                out.user.push(address);
                return Err(TablesLoading);
            };
            let (shown, step) = match rule {
                Rule::Plain(rule) => (address, frame.step_plain(rule)),
                // Nothing calls a signal trampoline, so it has no call site.
                Rule::General(rule) if rule.is_signal_frame => (pc, frame.step_general(rule)),
                Rule::General(rule) => (address, frame.step_general(rule)),
                Rule::SignalReturn => (pc, frame.step_signal_return()),
                Rule::Missing(cause) => (address, frame.step_frame_pointer().ok_or(*cause)),
                Rule::Root => {
                    out.user.push(address);
                    break None;
                }
                Rule::Unmapped if pc == 0 && frame.interrupted => (pc, frame.step_null_call()),
                Rule::Unmapped if out.user.is_empty() => (address, Err(Cut::NoMapping)),
                Rule::Unmapped => break Some(Cut::NoMapping),
            };
            out.user.push(shown);
            match step {
                Err(cause) => break Some(cause),
                // How a thread's first frame ends where its table does not say so.
                Ok(()) if frame.registers.pc == 0 && !frame.interrupted => break None,
                Ok(()) if out.user.len() == MAX_FRAMES => break Some(Cut::StackCopyEnded),
                Ok(()) => {}
            }
        };
        Ok(())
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
        let good = callers.iter().take_while(|&&at| space.find(call_site(at)).is_some()).count();
        stack.user.truncate(1 + good);
        stack.user.iter_mut().skip(1).for_each(|address| *address = call_site(*address));
        stack.cut = Some(Cut::FramePointersEnded);
        match stack.user.last() {
            Some(&last) if !matches!(self.rule(last, space, source)?, Rule::Root) => {}
            _ => stack.cut = None,
        }
        Ok(())
    }

    #[inline(always)]
    fn rule(
        &mut self,
        address: u64,
        space: &AddressSpace,
        source: &mut dyn TableSource,
    ) -> Result<&Rule, TablesLoading> {
        let entry = self.cache.place(address, space.epoch());
        if !entry.is_for(address, space.epoch()) {
            // Not cached, since a new mapping may come there within the same epoch.
            let Some(mapping) = space.find(address) else { return Ok(&Rule::Unmapped) };
            let rule = compile(mapping, address, source, &mut self.context)?;
            *entry = Entry::new(address, space.epoch(), rule);
        }
        Ok(&entry.rule)
    }
}

#[cold]
fn compile(
    mapping: &Mapping,
    address: u64,
    source: &mut dyn TableSource,
    context: &mut UnwindContext<usize>,
) -> Result<Rule, TablesLoading> {
    match source.tables(mapping) {
        Lookup::Ready(tables) => Ok(tables.rule_at(mapping.file_offset(address), context)),
        Lookup::Missing(cause) => Ok(Rule::Missing(cause)),
        Lookup::Loading => Err(TablesLoading),
    }
}
