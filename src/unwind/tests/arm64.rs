use super::rig::{cfi, inside, Library, RigThread, CODE, FUNCTION_BYTES, ROOT, SP};
use crate::model::{Arch, Cut};

const FP: u8 = 29;
const LR: u8 = 30;
const STACK: u8 = 31;
const LEAF: u64 = 2;
/// Has a 32-byte frame, with its frame record at the bottom.
const FRAMED: u64 = 3;
/// Finds its frame from its frame pointer, as a function that calls `alloca` does.
const DYNAMIC: u64 = 4;
const NO_TABLE: u64 = 9;

fn library() -> Library {
    let record = [cfi::saved(FP, 4), cfi::saved(LR, 3)].concat();
    let signed = cfi::NEGATE_RETURN_ADDRESS_STATE;
    Library::new(Arch::Arm64)
        .function(LEAF, &[])
        .function(FRAMED, &[&signed, &cfi::advance(8), &cfi::cfa(STACK, 32), &record])
        .function(DYNAMIC, &[&cfi::cfa(FP, 32), &record])
}

fn thread() -> RigThread {
    library().load()
}

#[test]
fn a_leaf_returns_through_its_link_register() {
    let stack = thread().walk(inside(LEAF), &[(LR, inside(FRAMED))], &[0, ROOT, 0, 0]);
    assert_eq!((stack.user, stack.cut), (vec![inside(LEAF), inside(FRAMED) - 4, ROOT - 4], None));
}

#[test]
fn a_chain_of_frame_pointers_may_pass_its_root_as_bionics_does() {
    let whole = thread().check_chain(&[inside(LEAF), ROOT, inside(FRAMED)]);
    assert_eq!((whole.user, whole.cut), (vec![inside(LEAF), ROOT - 4], None));
    let short = thread().check_chain(&[inside(LEAF), inside(FRAMED)]);
    assert_eq!(short.cut, Some(Cut::FramePointersEnded));
}

#[test]
fn a_callers_link_register_is_never_trusted() {
    let found = thread().functions(inside(LEAF), &[(LR, inside(LEAF) + 8)], &[0; 4]);
    assert_eq!(found, (vec![LEAF, LEAF], Some(Cut::BadUnwindInfo)));
}

#[test]
fn a_prologue_that_has_saved_nothing_yet_is_a_leaf() {
    let pc = CODE + FRAMED * FUNCTION_BYTES + 4;
    let found = thread().functions(pc, &[(LR, ROOT)], &[0, inside(LEAF)]);
    assert_eq!(found, (vec![FRAMED, 1], None));
}

#[test]
fn pointer_authentication_codes_are_stripped() {
    let signed = |address: u64| address | (0x5b << 48);
    let pc = signed(inside(LEAF));
    let link = signed(inside(FRAMED));
    let found = thread().functions(pc, &[(LR, link)], &[0, signed(ROOT), 0, 0]);
    assert_eq!(found, (vec![LEAF, FRAMED, 1], None));
}

#[test]
fn a_tagged_frame_pointer_still_points_into_the_stack() {
    let stack = [7, 7, 0, inside(FRAMED), 0, 0, 0, ROOT, 0, 0];
    let found = thread().functions(inside(DYNAMIC), &[(FP, (SP + 16) | (0xb4 << 56))], &stack);
    assert_eq!(found, (vec![DYNAMIC, FRAMED, 1], None));
}

#[test]
fn a_frame_marked_for_mte_or_for_the_b_key_is_walked_and_hides_no_later_entry() {
    const MARKED: u64 = 5;
    const LATER: u64 = 6;
    let record = [cfi::saved(FP, 4), cfi::saved(LR, 3)].concat();
    let program: [&[u8]; 3] = [&cfi::advance(8), &cfi::cfa(STACK, 32), &record];
    for letters in ["zG\0", "zB\0", "zBG\0"] {
        let library = library().describe(MARKED, letters.as_bytes(), &program);
        let mut thread = library.function(LATER, &program).load();
        let stack = [0, inside(LATER), 0, 0, 0, ROOT, 0, 0];
        let found = thread.functions(inside(MARKED), &[], &stack);
        assert_eq!(found, (vec![MARKED, LATER, 1], None), "{letters}");
    }
}

#[test]
fn a_plt_stub_has_no_table_and_no_frame() {
    let stubs = CODE + NO_TABLE * FUNCTION_BYTES;
    let mut thread = library().section(".plt", stubs, &[0; 64]).load();
    assert_eq!(thread.functions(stubs + 36, &[(LR, ROOT)], &[0; 2]), (vec![NO_TABLE, 1], None));
}

#[test]
fn the_signal_trampoline_leads_to_the_interrupted_instruction() {
    let code = [0, 0, 0, 0, 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
    let mut thread = library().section(".text", CODE, &code).load();
    // The section is the first in the file, after 120 bytes of headers.
    let trampoline = CODE + 124;
    let mut stack = [0; 80];
    let interrupted = CODE + LEAF * FUNCTION_BYTES;
    stack[39 + 30..39 + 33].copy_from_slice(&[ROOT, SP + 8 * 78, interrupted]);
    let stack = thread.walk(inside(LEAF), &[(LR, trampoline)], &stack);
    assert_eq!(stack.user, [inside(LEAF), trampoline, interrupted, ROOT - 4]);
    assert_eq!(stack.cut, None);
}

#[test]
fn an_interpreters_frame_is_followed_by_its_dex_pc() {
    const NTERP: u64 = 5;
    // As in nterp, the frame's end is at *(x25 - 8) + 32, and x22 is the dex pc.
    let frame = cfi::cfa_is(&[0x92, 25, 0x78, 0x06, 0x23, 32]);
    let dex_pc = b"\x16\x00\x09\x0cDEX1\x13\x92\x16\x00";
    let saved = [cfi::saved(22, 4), cfi::saved(25, 3), cfi::saved(LR, 1)].concat();
    let mut thread = library().function(NTERP, &[&frame, dex_pc, &saved]).load();
    let inner = 0x5000_0010;
    let outer = 0x5000_0020;
    let stack = [SP + 8, outer, SP + 48, 0, inside(NTERP), SP + 48, 0, 0, 0, ROOT];
    let stack = thread.walk(inside(NTERP), &[(22, inner | (0xb4 << 56)), (25, SP + 8)], &stack);
    assert_eq!(stack.user, [inside(NTERP), inner, inside(NTERP) - 4, outer, ROOT - 4]);
    assert_eq!(stack.cut, None);
}

#[test]
fn a_frame_record_is_followed_and_the_next_table_restores_the_stack_pointer() {
    // The record is at the bottom of a 48-byte frame, so it does not say where the frame ends.
    let stack = [SP + 48, inside(FRAMED), 1, 2, 3, 4, 0, ROOT, 0, 0];
    let found = thread().functions(inside(NO_TABLE), &[(FP, SP), (LR, inside(FRAMED))], &stack);
    assert_eq!(found, (vec![NO_TABLE, FRAMED, 1], None));
}

#[test]
fn a_leaf_without_a_table_or_a_record_does_not_skip_its_caller() {
    let registers = [(FP, SP), (LR, inside(FRAMED))];
    let found = thread().functions(inside(NO_TABLE), &registers, &[0, ROOT, 0, 0]);
    assert_eq!(found, (vec![NO_TABLE], Some(Cut::NoUnwindInfo)));
}
