//! Reads ahead from a sampled instruction, to tell a prologue or an epilogue from a function's body. There
//! the body's rule would skip the caller, and look right.

use super::instructions::{Effect, InstructionSet};
use super::{Code, Pops, LR, PC, SP};

const MAX_INSTRUCTIONS: usize = 16;

#[derive(Debug, PartialEq)]
pub(super) enum Edge {
    /// It has not saved its return address yet.
    Entering,
    Within(RestOfPrologue),
    Leaving(Pops),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct RestOfPrologue {
    sp_moves_by: i32,
    /// The register, and what it will be more than the stack pointer is now.
    frame_pointer: Option<(u8, i32)>,
}

impl RestOfPrologue {
    /// From the frame as the body has it, to the frame as it is now.
    pub fn undo(&self, whole: Pops) -> Pops {
        match self.frame_pointer {
            Some((register, bytes)) if register == whole.base => whole.counted_from_sp(bytes),
            _ if whole.base == SP => whole.counted_from_sp(self.sp_moves_by.min(0)),
            _ => whole,
        }
    }
}

pub(super) fn find(code: &Code, address: u64) -> Edge {
    let set = InstructionSet::around(code, address);
    let has_popped_lr = matches!(set.decode(code, address.wrapping_sub(4)), Some((Effect::Pop(it), 4)) if it >> LR == 1);
    let mut pops = Pops::NONE;
    let mut frame_pointer = None;
    let mut is_lr_intact = true;
    let mut at = address;
    for _ in 0..MAX_INSTRUCTIONS {
        let Some((effect, length)) = set.decode(code, at) else { break };
        at += length;
        match effect {
            Effect::Push(registers) if registers >> LR == 1 && pops.offset <= 0 && is_lr_intact => {
                return Edge::Entering
            }
            Effect::Push(registers) => pops.skip(-4 * registers.count_ones() as i32),
            Effect::Pop(registers) => pops.pop(registers),
            Effect::AddToSp(bytes) => pops.skip(bytes),
            Effect::SetFramePointer(register, bytes) => {
                frame_pointer = Some((register, pops.offset.wrapping_add(bytes)))
            }
            Effect::OverwriteLr => is_lr_intact = false,
            Effect::Return if is_lr_intact || pops.has(LR) => return Edge::Leaving(pops),
            // A tail call.
            Effect::Jump if pops.has(LR) || has_popped_lr => return Edge::Leaving(pops),
            Effect::Return | Effect::Jump | Effect::Unknown => break,
            Effect::Nothing => {}
        }
        if pops.has(PC) {
            return Edge::Leaving(pops);
        }
    }
    Edge::Within(RestOfPrologue { sp_moves_by: pops.offset, frame_pointer })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At each instruction, the frame's size and where the return address is. `whole` is the table's word.
    fn frames(instructions: &[&[u16]], whole: Pops) -> Vec<(i32, Option<i32>)> {
        let bytes = instructions.concat().into_iter().flat_map(u16::to_le_bytes).collect();
        let code = Code { address: 0, bytes };
        let mut address = 0;
        let frame = |instruction: &&[u16]| {
            let pops = match find(&code, address) {
                Edge::Entering => Pops::NONE,
                Edge::Within(rest) => rest.undo(whole),
                Edge::Leaving(pops) => pops,
            };
            address += 2 * instruction.len() as u64;
            (pops.offset, pops.saved[15].or(pops.saved[14]))
        };
        instructions.iter().map(frame).collect()
    }

    fn locals_under_r4_and_lr(bytes: i32) -> Pops {
        let mut whole = Pops { offset: bytes, ..Pops::NONE };
        whole.pop(0x4010);
        whole
    }

    #[test]
    fn a_thumb_frame_is_right_at_every_instruction() {
        let function: [&[u16]; 9] = [
            &[0x2800],         // cmp r0, #0
            &[0xb510],         // push {r4, lr}
            &[0xed2d, 0x8b02], // vpush {d8}
            &[0xf5ad, 0x6d80], // sub.w sp, sp, #1024
            &[0xf7ff, 0xfffe], // bl
            &[0xf50d, 0x6d80], // add.w sp, sp, #1024
            &[0xecbd, 0x8b02], // vpop {d8}
            &[0xe8bd, 0x4010], // pop {r4, lr}
            &[0xf7ff, 0xbffe], // b.w
        ];
        let sizes = [0, 0, 8, 16, 1040, 1040, 16, 8, 0];
        let expected = sizes.map(|size| (size, (size > 0).then_some(size - 4)));
        assert_eq!(frames(&function, locals_under_r4_and_lr(1032)), expected);
    }

    #[test]
    fn an_arm_frame_is_right_at_every_instruction() {
        let function: [&[u16]; 7] = [
            &[0x0000, 0xe350], // cmp r0, #0
            &[0x4010, 0xe92d], // push {r4, lr}
            &[0xd010, 0xe24d], // sub sp, sp, #16
            &[0xfffe, 0xebff], // bl
            &[0xd010, 0xe28d], // add sp, sp, #16
            &[0x8010, 0xe8bd], // pop {r4, pc}
            &[0xff1e, 0xe12f], // bx lr
        ];
        let expected = [0, 0, 8, 24, 24, 8].map(|size| (size, (size > 0).then_some(size - 4)));
        assert_eq!(frames(&function, locals_under_r4_and_lr(16))[..6], expected);
    }
}
