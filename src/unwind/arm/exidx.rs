//! `.ARM.exidx` and `.ARM.extab`, of Arm's exception handling ABI. They describe a function's body alone.

use super::Pops;
use crate::image::Elf;
use crate::model::Cut;

const CANNOT_UNWIND: u32 = 1;
const IS_COMPACT: u32 = 1 << 31;
/// A personality routine's address, a count, and that many words.
const MAX_PROGRAM_BYTES: u64 = 4 * (2 + 255);

#[derive(Clone, Copy)]
enum Program {
    None,
    Inline(u32),
    At(u32),
}

#[derive(Default)]
pub(super) struct Exidx {
    /// Functions' first addresses, in order. Neighbours with one program may share an entry.
    entries: Vec<(u32, Program)>,
    extab_address: u32,
    extab: Vec<u8>,
}

/// An address, as 31 signed bits from the word that holds it.
fn relative(word: u32, place: u32) -> u32 {
    place.wrapping_add_signed((word << 1) as i32 >> 1)
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> + '_ {
    bytes.chunks_exact(4).filter_map(|word| word.first_chunk().copied().map(u32::from_le_bytes))
}

impl Exidx {
    pub fn load(elf: &Elf, room: u64) -> Result<Self, Cut> {
        let Some(index) = elf.arm_exidx() else { return Ok(Self::default()) };
        let room = room.checked_sub(index.size.saturating_mul(3)).ok_or(Cut::MemoryLimit)?;
        let bytes = elf.read(index.offset, index.size).ok_or(Cut::UnreadableImage)?;
        let mut table = Self::of_index(&bytes, index.address as u32);
        let places = table.entries.iter().filter_map(|(_, program)| match program {
            Program::At(address) => Some(u64::from(*address)),
            _ => None,
        });
        let extab = places.clone().min().and_then(|first| elf.rest_of_segment(first));
        if let Some((extab, last)) = extab.zip(places.max()) {
            let size = extab.size.min(last - extab.address + MAX_PROGRAM_BYTES);
            (size <= room).then_some(()).ok_or(Cut::MemoryLimit)?;
            table.extab = elf.read(extab.offset, size).ok_or(Cut::UnreadableImage)?;
            table.extab_address = extab.address as u32;
        }
        Ok(table)
    }

    fn of_index(bytes: &[u8], address: u32) -> Self {
        let entry = |(number, entry): (u32, &[u8])| {
            let place = address.wrapping_add(number.wrapping_mul(8));
            let mut words = words(entry);
            let start = relative(words.next()?, place) & !1;
            let program = match words.next()? {
                CANNOT_UNWIND => Program::None,
                word @ IS_COMPACT.. => Program::Inline(word),
                word => Program::At(relative(word, place.wrapping_add(4))),
            };
            Some((start, program))
        };
        Self {
            entries: (0..).zip(bytes.chunks_exact(8)).filter_map(entry).collect(),
            ..Self::default()
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.extab.len()
    }

    /// None where the code has no program, or a malformed one.
    pub fn pops(&self, address: u64) -> Option<Pops> {
        let after = self.entries.partition_point(|&(start, _)| u64::from(start) <= address);
        let opcodes = match self.entries[after.checked_sub(1)?].1 {
            Program::None => None,
            Program::Inline(word) => opcodes(std::iter::once(word)),
            Program::At(place) => {
                opcodes(words(self.extab.get(place.checked_sub(self.extab_address)? as usize..)?))
            }
        };
        run(&opcodes?)
    }
}

fn opcodes(mut words: impl Iterator<Item = u32>) -> Option<Vec<u8>> {
    let (more_words, mut bytes) = match words.next()?.to_be_bytes() {
        [0x80, first @ ..] => (0, first.to_vec()),
        [0x81 | 0x82, count, first @ ..] => (count, first.to_vec()),
        // After the address of a language's own personality routine.
        [0..0x80, ..] => {
            words.next().map(u32::to_be_bytes).map(|[count, first @ ..]| (count, first.to_vec()))?
        }
        _ => return None,
    };
    for _ in 0..more_words {
        bytes.extend(words.next()?.to_be_bytes());
    }
    Some(bytes)
}

fn run(opcodes: &[u8]) -> Option<Pops> {
    let mut pops = Pops::NONE;
    let mut bytes = opcodes.iter().copied();
    let doubles = |count_less_one: u8| 8 * (i32::from(count_less_one) + 1);
    while let Some(opcode) = bytes.next() {
        match opcode {
            0x00..=0x3f => pops.skip(4 * i32::from(opcode) + 4),
            0x40..=0x7f => pops.skip(-4 * i32::from(opcode & 0x3f) - 4),
            0x80..=0x8f => {
                let from_r4 = u16::from_be_bytes([opcode & 0xf, bytes.next()?]);
                pops.pop(Some(from_r4 << 4).filter(|&registers| registers != 0)?);
            }
            0x90..=0x9f if pops.saved == Pops::NONE.saved => {
                pops = Pops { base: opcode & 0xf, ..Pops::NONE }
            }
            0xa0..=0xaf => {
                pops.pop((((2 << (opcode & 7)) - 1) << 4) | (u16::from(opcode & 8) << 11))
            }
            0xb0 => break,
            0xb1 => pops.pop(bytes.next().filter(|registers| (1..16).contains(registers))?.into()),
            0xb2 => {
                let mut rest = gimli::EndianSlice::new(
                    &opcodes[opcodes.len() - bytes.len()..],
                    gimli::LittleEndian,
                );
                let words = i32::try_from(gimli::leb128::read::unsigned(&mut rest).ok()?).ok()?;
                pops.skip(words.checked_mul(4)?.checked_add(0x204)?);
                bytes = rest.slice().iter().copied();
            }
            // Floating-point registers, in the old format and the new.
            0xb3 => pops.skip(doubles(bytes.next()? & 0xf) + 4),
            0xb8..=0xbf => pops.skip(doubles(opcode & 7) + 4),
            0xc8 | 0xc9 => pops.skip(doubles(bytes.next()? & 0xf)),
            0xd0..=0xd7 => pops.skip(doubles(opcode & 7)),
            _ => return None,
        }
    }
    Some(pops)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The base, the frame's size, and where r4 and lr are.
    fn shape(words: &[u32]) -> Option<(u8, i32, Option<i32>, Option<i32>)> {
        let pops = run(&opcodes(words.iter().copied())?)?;
        Some((pops.base, pops.offset, pops.saved[4], pops.saved[14]))
    }

    #[test]
    fn each_form_of_program_gives_its_frame() {
        assert_eq!(shape(&[0x80b0_b0b0]), Some((13, 0, None, None)));
        assert_eq!(shape(&[0x8002_a9b0]), Some((13, 24, Some(12), Some(20))));
        assert_eq!(shape(&[0x8101_9741, 0x8409_b0b0]), Some((7, 4, Some(-8), Some(0))));
        assert_eq!(
            shape(&[0x1234, 0x01b2_8101, 0xc981_a8b0]),
            Some((13, 1056, Some(1048), Some(1052)))
        );
        for refused in [&[0x8080_00b0][..], &[0x8101_b0b0], &[0x80a8_97b0], &[0x80ff_b0b0]] {
            assert_eq!(shape(refused), None, "{refused:x?}");
        }
    }

    #[test]
    fn no_index_makes_it_panic() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut frames = 0;
        for _ in 0..3000 {
            let mut table =
                Exidx::of_index(&Vec::from_iter((0..64).map(|_| random.u8(..))), random.u32(..));
            table.extab = (0..200).map(|_| random.u8(..)).collect();
            table.entries.extend([
                (0, Program::At(random.u32(..220))),
                (9, Program::Inline((0x80 << 24) | (random.u32(..) >> 8))),
            ]);
            table.entries.sort_by_key(|entry| entry.0);
            frames += [0, 9, random.u32(..)]
                .into_iter()
                .filter_map(|at| Some(table.pops(at.into())?.rule()))
                .count();
        }
        assert!(frames > 1000, "{frames}");
    }
}
