//! A frame's registers, by their DWARF numbers, and the stack memory under them.

use crate::model::Arch;

/// An architecture's calling convention.
#[derive(Clone, Copy)]
pub(super) struct Abi {
    pub sp: u8,
    pub fp: u8,
    /// The column that holds the return address: the link register on Arm, no real register on x86_64.
    pub return_address: u8,
    /// The registers that a call preserves, as a mask.
    pub preserved: u32,
}

impl Abi {
    pub const fn of(arch: Arch) -> Self {
        match arch {
            // rbx, rbp and r12 to r15.
            Arch::X86_64 => Self { sp: 7, fp: 6, return_address: 16, preserved: 0xf048 },
            // x19 to x29.
            Arch::Arm64 => Self { sp: 31, fp: 29, return_address: 30, preserved: 0x3ff8_0000 },
            // r4 to r11.
            Arch::Arm => Self { sp: 13, fp: 11, return_address: 14, preserved: 0x0ff0 },
        }
    }
}

/// For each x86_64 register in a sample, its DWARF number. The program counter is not one.
const X86_64_SAMPLE_ORDER: [u8; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub arch: Arch,
    pub pc: u64,
    pub(super) values: [u64; 32],
    /// Which of `values` hold what the register held in this frame.
    pub(super) known: u32,
}

impl Registers {
    /// What to ask of `perf_event_open`: every general register, since unwind rules may use any.
    pub const fn sample_mask(arch: Arch) -> u64 {
        match arch {
            Arch::X86_64 => 0xff_01ff,
            Arch::Arm64 => (1 << 33) - 1,
            Arch::Arm => 0xffff,
        }
    }

    /// With no other register known.
    pub fn at(arch: Arch, pc: u64, sp: u64) -> Self {
        let mut registers = Self { arch, pc, ..Self::default() };
        registers.set(Abi::of(arch).sp, sp);
        registers
    }

    /// From a sample taken with `sample_mask`.
    pub fn from_sample(arch: Arch, sampled: &[u8]) -> Self {
        let mut words = sampled.chunks_exact(8).filter_map(|word| word.first_chunk().copied());
        let mut next = || words.next().map_or(0, u64::from_le_bytes);
        let mut registers = Self { arch, ..Self::default() };
        match arch {
            Arch::X86_64 => {
                X86_64_SAMPLE_ORDER.into_iter().for_each(|number| registers.set(number, next()));
                registers.pc = registers.values[16];
            }
            Arch::Arm64 => {
                (0..32).for_each(|number| registers.set(number, next()));
                registers.pc = next();
            }
            Arch::Arm => {
                (0..15).for_each(|number| registers.set(number, next()));
                registers.pc = next();
            }
        }
        registers
    }

    /// For a 32-bit process. An arm64 kernel gives its registers as the first of its own. None for x86.
    pub fn narrowed(self) -> Option<Self> {
        let values = self.values.map(|value| value & u64::from(u32::MAX));
        (self.arch != Arch::X86_64).then_some(Self {
            arch: Arch::Arm,
            values,
            known: self.known & 0x7fff,
            ..self
        })
    }

    /// From a sample that another recorder took with `mask`. None if it lacks the two that a walk
    /// begins with.
    #[cfg(feature = "host")]
    pub fn from_masked(arch: Arch, mask: u64, sampled: &[u8]) -> Option<Self> {
        let words = sampled.chunks_exact(8).filter_map(|word| word.first_chunk().copied());
        let bits = (0..64u8).filter(|bit| (mask >> bit) & 1 == 1);
        let mut registers = Self { arch, ..Self::default() };
        let mut pc = None;
        for (bit, value) in bits.zip(words.map(u64::from_le_bytes)) {
            match (arch, bit) {
                (Arch::X86_64, 8) | (Arch::Arm64, 32) | (Arch::Arm, 15) => pc = Some(value),
                (Arch::X86_64, 0..8) => registers.set(X86_64_SAMPLE_ORDER[usize::from(bit)], value),
                (Arch::X86_64, 16..24) => registers.set(bit - 8, value),
                (Arch::Arm64, 0..32) | (Arch::Arm, 0..15) => registers.set(bit, value),
                _ => {}
            }
        }
        registers.get(Abi::of(arch).sp)?;
        Some(Self { pc: pc?, ..registers })
    }

    #[inline]
    pub fn get(&self, number: u8) -> Option<u64> {
        let number = number % 32;
        ((self.known >> number) & 1 == 1).then_some(self.values[usize::from(number)])
    }

    #[inline]
    pub fn set(&mut self, number: u8, value: u64) {
        self.values[usize::from(number % 32)] = value;
        self.known |= 1 << (number % 32);
    }

    #[inline]
    pub(super) fn forget(&mut self, number: u8) {
        self.known &= !(1 << (number % 32));
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(Abi::of(self.arch).sp)]
    }
}

/// The memory from the stack pointer up.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// A saved stack has a part for each stack that its signals ran on. A sample has only one.
    pub(super) others: &'a [(u64, Vec<u8>)],
}

impl<'a> StackCopy<'a> {
    pub fn new(start: u64, bytes: &'a [u8]) -> Self {
        Self { start, bytes, others: &[] }
    }

    pub(super) fn part_at(self, sp: u64) -> Self {
        let holds = |(start, bytes): &&(u64, Vec<u8>)| sp.wrapping_sub(*start) < bytes.len() as u64;
        let part = self.others.iter().find(holds);
        part.map_or(self, |(start, bytes)| Self { start: *start, bytes, ..self })
    }

    #[inline]
    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.number::<8>(address)
    }

    #[inline]
    pub(super) fn number<const BYTES: usize>(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(usize::try_from(address.wrapping_sub(self.start)).ok()?..)?;
        let mut word = [0; 8];
        word[..BYTES].copy_from_slice(rest.first_chunk::<BYTES>()?);
        Some(u64::from_le_bytes(word))
    }
}
