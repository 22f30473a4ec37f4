//! What an Arm or a Thumb instruction does to its frame.

use super::{Code, LR, PC, SP};

#[derive(Clone, Copy)]
pub(super) enum Effect {
    Push(u16),
    Pop(u16),
    AddToSp(i32),
    /// This register becomes the stack pointer plus so much.
    SetFramePointer(u8, i32),
    OverwriteLr,
    Return,
    Jump,
    /// A call, or anything else after which the frame is not known.
    Unknown,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InstructionSet {
    Arm,
    Thumb,
}

impl InstructionSet {
    /// A sample does not say. Most Arm instructions begin with the condition "always", and few words of Thumb do.
    pub fn around(code: &Code, address: u64) -> Self {
        let words = (0..8)
            .filter_map(|index| code.word((address & !3).wrapping_add(4 * index).wrapping_sub(12)));
        let is_call = |word: u32| matches!(word >> 4, 0xeb0_0000..0xec0_0000 | 0xfa0_0000..0xfc0_0000 | 0xe12_fff3);
        let is_in_call = address % 4 == 2 && code.word(address - 2).is_some_and(is_call);
        if is_in_call || words.filter(|word| word >> 28 == 0xe).count() >= 5 {
            Self::Arm
        } else {
            Self::Thumb
        }
    }

    /// With the instruction's length. None where none can begin, as at any call site.
    pub fn decode(self, code: &Code, address: u64) -> Option<(Effect, u64)> {
        let half = |at| code.at(at).map(u16::from_le_bytes);
        match (self, address % 4) {
            (Self::Arm, 0) => Some((arm(code.word(address)?), 4)),
            (Self::Thumb, 0 | 2) => match half(address)? {
                first @ 0xe800.. => Some((wide_thumb(first, half(address + 2)?), 4)),
                only => Some((narrow_thumb(only), 2)),
            },
            _ => None,
        }
    }
}

fn writing_to(register: u8) -> Effect {
    match register {
        SP | PC => Effect::Unknown,
        LR => Effect::OverwriteLr,
        _ => Effect::Nothing,
    }
}

fn sp_plus(target: u8, bytes: i32) -> Effect {
    match target {
        SP => Effect::AddToSp(bytes),
        7 | 11 => Effect::SetFramePointer(target, bytes),
        _ => writing_to(target),
    }
}

fn narrow_thumb(half: u16) -> Effect {
    let [low, high] = half.to_le_bytes();
    let target = (low & 7) | ((low >> 4) & 8);
    match high {
        0xb4 | 0xb5 => Effect::Push(u16::from(low) | (u16::from(high & 1) << LR)),
        0xbc | 0xbd => Effect::Pop(u16::from(low) | (u16::from(high & 1) << PC)),
        0xb0 => Effect::AddToSp(i32::from(low & 0x7f) * if low < 0x80 { 4 } else { -4 }),
        0xaf => sp_plus(7, 4 * i32::from(low)),
        0x46 if (low >> 3) & 15 == SP => sp_plus(target, 0),
        0x44 | 0x46 => writing_to(target),
        0x47 if low == LR << 3 => Effect::Return,
        0x47 | 0xbe | 0xde => Effect::Unknown,
        0xe0..=0xe7 => Effect::Jump,
        _ => Effect::Nothing,
    }
}

fn wide_thumb(first: u16, second: u16) -> Effect {
    let loaded = (second >> 12) as u8;
    let target = (second >> 8) as u8 & 15;
    let plain = u32::from(((first & 0x400) << 1) | ((second & 0x7000) >> 4) | (second & 0xff));
    let rotated =
        if plain < 0x400 { plain } else { (0x80 | (plain & 0x7f)).rotate_right(plain >> 7) };
    match first {
        0xe92d => Effect::Push(second),
        0xe8bd => Effect::Pop(second),
        0xf84d if second & 0xfff == 0xd04 => Effect::Push(1 << loaded),
        0xf85d if second & 0xfff == 0xb04 => Effect::Pop(1 << loaded),
        // vpush and vpop
        0xed2d | 0xed6d => Effect::AddToSp(-4 * i32::from(second & 0xff)),
        0xecbd | 0xecfd => Effect::AddToSp(4 * i32::from(second & 0xff)),
        0xf000..0xf800 => match (second & 0xd000, first & 0xfbef) {
            (0x8000, _) => Effect::Nothing,
            (0x9000, _) => Effect::Jump,
            (0xc000.., _) => Effect::Unknown,
            (_, 0xf10d) => sp_plus(target, rotated as i32),
            (_, 0xf1ad) => sp_plus(target, (rotated as i32).wrapping_neg()),
            (_, 0xf20d) => sp_plus(target, plain as i32),
            (_, 0xf2ad) => sp_plus(target, -(plain as i32)),
            // A comparison has the pc's number for its result.
            _ if target == PC => Effect::Nothing,
            _ => writing_to(target),
        },
        // Jump tables, and anything else that writes its address back to the stack pointer.
        0xe8d0..=0xe8df => Effect::Unknown,
        0xe800..0xea00 if first & 0x2f == 0x2d => Effect::Unknown,
        0xf800..0xfa00 if first & 0x10 != 0 => writing_to(loaded),
        0xea00..0xec00 | 0xfa00..0xfc00 if target != PC => writing_to(target),
        _ => Effect::Nothing,
    }
}

fn arm(word: u32) -> Effect {
    let target = (word >> 12) as u8 & 15;
    let rotated = (word & 0xff).rotate_right(2 * ((word >> 8) & 15)) as i32;
    match ((word >> 16) & 0xfff, word as u16) {
        _ if word >> 25 == 0x7d => Effect::Unknown,
        _ if word >> 28 == 0xf => Effect::Nothing,
        (0x92d, registers) => Effect::Push(registers),
        (0x8bd, registers) => Effect::Pop(registers),
        (0x52d, low) if low & 0xfff == 4 => Effect::Push(1 << target),
        (0x49d, low) if low & 0xfff == 4 => Effect::Pop(1 << target),
        (0xd2d | 0xd6d, low) => Effect::AddToSp(-4 * i32::from(low & 0xff)),
        (0xcbd | 0xcfd, low) => Effect::AddToSp(4 * i32::from(low & 0xff)),
        (0x28d, _) => sp_plus(target, rotated),
        (0x24d, _) => sp_plus(target, rotated.wrapping_neg()),
        (0x1a0, low) if low & 0xfff == u16::from(SP) => sp_plus(target, 0),
        (0x12f, 0xff1e) => Effect::Return,
        (0xa00..0xb00, _) if word >> 28 == 0xe => Effect::Jump,
        (0x800..0xa00 | 0xb00..0xc00, _) => Effect::Unknown,
        (..0x800, _) => writing_to(target),
        _ => Effect::Nothing,
    }
}
