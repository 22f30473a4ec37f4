//! The entry for fuzzers: an image's call frame information, put to use.

use super::{Lookup, Registers, StackCopy, TableSource, Tables, Walker, MAX_FRAMES};
use crate::image::{fuzz::spread, Elf};
use crate::model::{AddressSpace, MappedFile, Mapping, Stack, MB};

const CODE: u64 = 0x7a_0000_0000;
const SP: u64 = 0x7f_0000_0000;

struct Only(Tables);

impl TableSource for Only {
    fn tables(&mut self, _: &Mapping) -> Lookup<'_> {
        Lookup::Ready(&self.0)
    }
}

/// Walks from all over the code, on a stack full of return addresses and pointers into itself.
pub fn tables(bytes: &[u8]) -> bool {
    let Some(elf) = Elf::from_memory(bytes.into()) else { return false };
    let (Some(arch), Some(code), Ok(tables)) =
        (elf.arch(), elf.layout.first(), Tables::load(&elf, MB))
    else {
        return false;
    };
    let mut space = AddressSpace::default();
    let length = code.size.min(MB);
    let file = MappedFile::named(b"lib.so").into();
    space.insert(Mapping { start: CODE, end: CODE + length, offset: code.offset, file });
    let places = spread(CODE, length);
    let words = (0..).zip(&places).flat_map(|(at, &place)| [place, place, SP + 24 * at + 32]);
    let words: Vec<_> = words.chain([0, u64::MAX]).flat_map(u64::to_le_bytes).collect();
    let mut walker = Walker::new(arch, (1 << 48) - 1);
    let mut source = Only(tables);
    let mut stack = Stack::default();
    let mut callers = 0;
    walker.marks_frames = true;
    for (turn, &pc) in places.iter().enumerate() {
        let mut registers = Registers { arch, pc, ..Registers::default() };
        let others = [SP + 16, places[turn / 2], u64::MAX - 7][turn % 3];
        (0..32).for_each(|number| registers.set(number, others));
        registers.set(super::registers::Abi::of(arch).sp, SP);
        let copy = StackCopy::new(SP, &words);
        walker.walk(&registers, copy, &space, &mut source, &mut stack).unwrap();
        walker.marks(&stack, copy);
        // The last frame may bring a Java method with it.
        assert!((1..=MAX_FRAMES + 1).contains(&stack.user.len()));
        callers += stack.user.len() - 1;
    }
    callers > 0
}
