//! One library with hand-written tables, and a thread that has stopped in it.

use crate::image::fixture::{words, ElfBuilder, SEGMENT_BYTES};
use crate::image::Elf;
use crate::model::{AddressSpace, Arch, Cut, MappedFile, Mapping, Stack};
use crate::unwind::registers::Abi;
use crate::unwind::{Lookup, Registers, StackCopy, TableSource, Tables, Walker};
use std::sync::Arc;

pub const CODE: u64 = 0x7a_0000_0000;
pub const SP: u64 = 0x7f_0000_0000;
pub const FUNCTION_BYTES: u64 = 0x100;
/// A 48-bit address space.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// Call frame instructions. Offsets are under 128, and slots count words below the CFA.
pub mod cfi {
    pub const NEGATE_RETURN_ADDRESS_STATE: [u8; 1] = [0x2d];

    pub fn advance(bytes: u8) -> [u8; 2] {
        [0x02, bytes]
    }

    pub fn cfa(register: u8, offset: u8) -> [u8; 3] {
        [0x0c, register, offset]
    }

    pub fn saved(register: u8, slot: u8) -> [u8; 2] {
        [0x80 | register, slot]
    }

    pub fn undefined(register: u8) -> [u8; 2] {
        [0x07, register]
    }

    pub fn cfa_is(expression: &[u8]) -> Vec<u8> {
        [&[0x0f, expression.len() as u8], expression].concat()
    }

    pub fn saved_at(register: u8, expression: &[u8]) -> Vec<u8> {
        [&[0x10, register, expression.len() as u8], expression].concat()
    }
}

/// An address a little way into a function. Function 1 is the thread's root.
pub const fn inside(function: u64) -> u64 {
    CODE + function * FUNCTION_BYTES + 0x20
}

pub const ROOT: u64 = inside(1);

pub struct Library {
    arch: Arch,
    pub eh_frame: Vec<u8>,
    elf: ElfBuilder,
}

impl Library {
    pub fn new(arch: Arch) -> Self {
        let library = Self { arch, eh_frame: Vec::new(), elf: ElfBuilder::new(arch) };
        library.function(1, &[&cfi::undefined(Abi::of(arch).return_address)])
    }

    pub fn function(self, number: u64, program: &[&[u8]]) -> Self {
        self.describe(number, b"z\0", program)
    }

    pub fn trampoline(self, number: u64, program: &[&[u8]]) -> Self {
        self.describe(number, b"zS\0", program)
    }

    pub fn section(self, name: &'static str, address: u64, bytes: &[u8]) -> Self {
        Self { elf: self.elf.section(name, address - CODE, bytes), ..self }
    }

    pub fn describe(mut self, number: u64, augmentation: &[u8], program: &[&[u8]]) -> Self {
        let at_entry = match self.arch {
            Arch::X86_64 => [&cfi::cfa(7, 8)[..], &cfi::saved(16, 1)].concat(),
            arch => cfi::cfa(Abi::of(arch).sp, 0).into(),
        };
        // Code counts in bytes, and data in steps of -8. No entry has augmentation data.
        let factors = [1, 0x78, Abi::of(self.arch).return_address, 0];
        let common = [&[0, 0, 0, 0, 1], augmentation, &factors, &at_entry].concat();
        let back_to_common = (common.len() as u32 + 8).to_le_bytes();
        let range = words(&[number * FUNCTION_BYTES, FUNCTION_BYTES]);
        for entry in [common, [&back_to_common[..], &range, &[0], &program.concat()].concat()] {
            self.eh_frame.extend((entry.len() as u32).to_le_bytes());
            self.eh_frame.extend(entry);
        }
        self
    }

    pub fn load(self) -> RigThread {
        let Self { arch, eh_frame, elf } = self;
        let elf = Elf::from_memory(elf.section(".eh_frame", 0, &eh_frame).build()).unwrap();
        let mut space = AddressSpace::default();
        let file = Arc::new(MappedFile::named(b"lib"));
        space.insert(Mapping { start: CODE, end: CODE + SEGMENT_BYTES, offset: 0, file });
        let walker = Walker::new(arch, if arch == Arch::Arm64 { ADDRESS_MASK } else { u64::MAX });
        RigThread { arch, walker, space, tables: Tables::load(&elf, 1 << 20).unwrap() }
    }
}

impl TableSource for Tables {
    fn tables(&mut self, _: &Mapping) -> Lookup<'_> {
        Lookup::Ready(self)
    }
}

pub struct RigThread {
    arch: Arch,
    walker: Walker,
    pub space: AddressSpace,
    pub tables: Tables,
}

impl RigThread {
    /// The stack starts at `SP`, where the stack pointer is.
    pub fn walk(&mut self, pc: u64, others: &[(u8, u64)], stack: &[u64]) -> Stack {
        let mut registers =
            Registers { arch: self.arch, pc, known: u32::MAX, ..Registers::default() };
        registers.set(Abi::of(self.arch).sp, SP);
        others.iter().for_each(|&(number, value)| registers.set(number, value));
        let bytes = words(stack);
        let mut out = Stack::default();
        let copy = StackCopy::new(SP, &bytes);
        self.walker.walk(&registers, copy, &self.space, &mut self.tables, &mut out).unwrap();
        out
    }

    pub fn check_chain(&mut self, chain: &[u64]) -> Stack {
        let mut stack = Stack { user: chain.into(), ..Stack::default() };
        self.walker.check_chain(&self.space, &mut self.tables, &mut stack).unwrap();
        stack
    }

    /// The number of the function of each frame, and why the stack stops short.
    pub fn functions(
        &mut self,
        pc: u64,
        others: &[(u8, u64)],
        stack: &[u64],
    ) -> (Vec<u64>, Option<Cut>) {
        let Stack { user, cut, .. } = self.walk(pc, others, stack);
        (user.iter().map(|address| address.saturating_sub(CODE) / FUNCTION_BYTES).collect(), cut)
    }
}
