//! Recognises arm64 code that has no frame. The kernel builds that vDSO without unwind tables, and
//! `clock_gettime` in it is a leaf, so no frame record leads to its caller either.

use crate::model::IntSet;

const LINK_REGISTER: u32 = 30;
/// Or the zero register, as the instruction has it.
const STACK_POINTER: u32 = 31;
/// `ret`, `retaa` and `retab`.
const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
const MAX_INSTRUCTIONS: usize = 1024;

/// Whether some path from `offset` returns with no change to the stack pointer or the link
/// register. If one does, both hold the caller's values already.
pub(super) fn is_frameless(code: &[u8], offset: u64) -> bool {
    let mut pending = vec![offset];
    let mut seen = IntSet::default();
    while let Some(at) = pending.pop().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        let bytes = usize::try_from(at).ok().and_then(|at| code.get(at..)?.first_chunk());
        let Some(word) = bytes.filter(|_| seen.insert(at)).copied().map(u32::from_le_bytes) else {
            continue;
        };
        // The signed count of instructions in `width` bits from bit `low`.
        let target = |low: u32, width: u32| {
            let distance = ((word << (32 - low - width)) as i32) >> (32 - width);
            at.wrapping_add_signed(4 * i64::from(distance))
        };
        match word >> 24 {
            _ if RETURNS.contains(&word) => return true,
            // b
            0x14..=0x17 => pending.push(target(0, 26)),
            // b.cond, cbz and cbnz
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => pending.extend([target(5, 19), at + 4]),
            // tbz and tbnz
            0x36 | 0x37 | 0xb6 | 0xb7 => pending.extend([target(5, 14), at + 4]),
            // bl, branches through a register, and udf
            0x94..=0x97 | 0xd6 | 0xd7 | 0x00 => {}
            // Any trap but svc
            0xd4 if word & 0x00e0_001f != 1 => {}
            _ if may_use_frame(word) => {}
            _ => pending.push(at + 4),
        }
    }
    false
}

/// Errs towards yes, which costs a cut stack and never a wrong one.
fn may_use_frame(word: u32) -> bool {
    let register = |low: u32| (word >> low) & 31;
    let is_load_or_store = (word >> 25) & 0b101 == 0b100;
    let is_system = word >> 24 == 0xd5;
    // cmp, cmn and tst discard their result into register 31. orr has the same bit, and does not.
    let sets_flags = (word >> 29) & 1 == 1 && (word >> 23) & 0xff != 0x64;
    register(0) == LINK_REGISTER
        || match is_load_or_store {
            true => register(5) == STACK_POINTER || register(10) == LINK_REGISTER,
            false => register(0) == STACK_POINTER && !is_system && !sets_flags,
        }
}

#[cfg(test)]
mod tests {
    use super::is_frameless;

    fn frameless_at(words: &[u32]) -> Vec<bool> {
        let code: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        (0..words.len() as u64).map(|index| is_frameless(&code, 4 * index)).collect()
    }

    #[test]
    fn a_leaf_is_frameless_throughout_its_loop() {
        let leaf = [
            0xd503_233f, // paciasp
            0xb940_0062, // ldr w2, [x3]
            0x3700_00a2, // tbnz w2, #0, yield
            0x7100_045f, // cmp w2, #1
            0xd400_0001, // svc #0
            0xd503_23bf, // autiasp
            0xd65f_03c0, // ret
            0xd503_203f, // yield
            0x17ff_fff9, // b ldr
        ];
        assert_eq!(frameless_at(&leaf), [true; 9]);
    }

    #[test]
    fn a_function_with_a_frame_is_frameless_only_once_it_has_popped_it() {
        let function = [
            0xd100_83ff, // sub sp, sp, #32
            0xa901_7bfd, // stp x29, x30, [sp, #16]
            0x9400_0010, // bl
            0xa941_7bfd, // ldp x29, x30, [sp, #16]
            0x9100_83ff, // add sp, sp, #32
            0xd65f_03c0, // ret
        ];
        assert_eq!(frameless_at(&function), [false, false, false, false, false, true]);
    }

    #[test]
    fn code_that_never_returns_says_nothing_of_the_function_after_it() {
        // b to itself, b out of the image, brk, ret
        let code = [0x1400_0000, 0x17ff_0000, 0xd420_0020, 0xd65f_03c0];
        assert_eq!(frameless_at(&code), [false, false, false, true]);
    }
}
