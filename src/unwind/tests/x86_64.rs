use super::rig::{cfi, inside, Library, RigThread, CODE, FUNCTION_BYTES, ROOT, SP};
use crate::model::{Arch, Cut};

const RBX: u8 = 3;
const RBP: u8 = 6;
const RSP: u8 = 7;
const RETURN: u8 = 16;
const LEAF: u64 = 2;
/// Pushes rbx, and pops it 0x40 bytes in. As compilers do, its table omits the restore.
const PUSHES: u64 = 3;
const FROM_RBX: u64 = 4;
const TRAMPOLINE: u64 = 5;
const NO_TABLE: u64 = 9;

pub fn library() -> Library {
    let pushed = [&cfi::cfa(RSP, 16)[..], &cfi::saved(RBX, 2)].concat();
    // DW_OP_breg7: the interrupted stack pointer and instruction are the top two words.
    let context = [cfi::saved_at(RSP, &[0x77, 0]), cfi::saved_at(RETURN, &[0x77, 8])].concat();
    Library::new(Arch::X86_64)
        .function(LEAF, &[])
        .function(PUSHES, &[&pushed, &cfi::advance(0x40), &cfi::cfa(RSP, 8)])
        .function(FROM_RBX, &[&cfi::cfa(RBX, 8)])
        .trampoline(TRAMPOLINE, &[&cfi::cfa_is(&[0x77, 0, 0x06]), &context])
}

fn thread() -> RigThread {
    library().load()
}

#[test]
fn a_call_that_ends_its_function_is_not_charged_to_the_next() {
    let after_leaf = CODE + (LEAF + 1) * FUNCTION_BYTES;
    let stack = thread().walk(inside(LEAF), &[], &[after_leaf, ROOT]);
    assert_eq!((stack.user, stack.cut), (vec![inside(LEAF), after_leaf - 1, ROOT - 1], None));
}

#[test]
fn a_frame_address_may_come_from_any_preserved_register() {
    let stack = [SP + 32, inside(FROM_RBX), 0, 0, ROOT];
    let found = thread().functions(inside(PUSHES), &[(RBX, 1)], &stack);
    assert_eq!(found, (vec![PUSHES, FROM_RBX, 1], None));
}

#[test]
fn an_epilogue_keeps_the_register_that_it_has_popped() {
    let stack = [inside(FROM_RBX), 0, 0, ROOT];
    let found = thread().functions(inside(PUSHES) + 0x20, &[(RBX, SP + 24)], &stack);
    assert_eq!(found, (vec![PUSHES, FROM_RBX, 1], None));
}

#[test]
fn a_signal_at_a_functions_first_instruction_is_not_charged_to_the_one_before() {
    let trampoline = inside(TRAMPOLINE);
    let first = CODE + LEAF * FUNCTION_BYTES;
    let stack = thread().walk(inside(LEAF), &[], &[trampoline, SP + 32, first, 0, ROOT]);
    assert_eq!((stack.user, stack.cut), (vec![inside(LEAF), trampoline, first, ROOT - 1], None));
}

#[test]
fn a_signal_in_a_call_through_a_null_pointer_is_not_the_root() {
    let stack = [inside(TRAMPOLINE), SP + 32, 0, 0, inside(LEAF), ROOT];
    let found = thread().functions(inside(LEAF), &[], &stack);
    assert_eq!(found, (vec![LEAF, TRAMPOLINE, 0, LEAF, 1], None));
}

#[test]
fn a_return_address_may_be_kept_below_the_stack_pointer() {
    const BELOW: u64 = 6;
    let mut thread = library().function(BELOW, &[&cfi::saved(RETURN, 3)]).load();
    let found = thread.functions(inside(PUSHES), &[], &[ROOT, inside(BELOW), 0]);
    assert_eq!(found, (vec![PUSHES, BELOW, 1], None));
    let found = thread.functions(inside(BELOW), &[], &[ROOT; 3]);
    assert_eq!(found, (vec![BELOW], Some(Cut::BadUnwindInfo)));
}

#[test]
fn a_handler_on_another_stack_ends_where_the_copy_does() {
    let stack = [inside(TRAMPOLINE), SP - 0x10_0000, inside(LEAF), ROOT];
    let found = thread().functions(inside(LEAF), &[], &stack);
    assert_eq!(found, (vec![LEAF, TRAMPOLINE, LEAF], Some(Cut::StackCopyEnded)));
}

#[test]
fn a_stack_deeper_than_its_copy_is_marked() {
    let found = thread().functions(inside(LEAF), &[], &[inside(LEAF); 2]);
    assert_eq!(found, (vec![LEAF; 3], Some(Cut::StackCopyEnded)));
}

#[test]
fn a_frame_pointer_serves_where_there_is_no_table() {
    let found = thread().functions(inside(NO_TABLE), &[(RBP, SP + 8)], &[5, 0, inside(LEAF), ROOT]);
    assert_eq!(found, (vec![NO_TABLE, LEAF, 1], None));
}

#[test]
fn an_outer_frames_pointer_does_not_skip_a_caller() {
    let found = thread().functions(inside(NO_TABLE), &[(RBP, SP + 8)], &[inside(LEAF), 0, ROOT]);
    assert_eq!(found, (vec![NO_TABLE], Some(Cut::NoUnwindInfo)));
}

#[test]
fn a_frame_pointer_that_holds_data_does_not_invent_a_caller() {
    for rbp in [SP, SP + 4, SP - 16, 12, u64::MAX] {
        let found = thread().functions(inside(NO_TABLE), &[(RBP, rbp)], &[1, 2, 3, ROOT]);
        assert_eq!(found, (vec![NO_TABLE], Some(Cut::NoUnwindInfo)), "{rbp:x}");
    }
}

#[test]
fn a_return_address_in_no_mapping_is_left_out() {
    let found = thread().functions(inside(LEAF), &[], &[0x1234_5678, ROOT]);
    assert_eq!(found, (vec![LEAF], Some(Cut::NoMapping)));
}

#[test]
fn a_cached_rule_does_not_outlive_its_mapping() {
    let mut thread = thread();
    assert_eq!(thread.functions(inside(LEAF), &[], &[ROOT, ROOT]), (vec![LEAF, 1], None));
    let mapping = thread.space.find(CODE).unwrap().clone();
    thread.space.remove(mapping.start, mapping.end);
    thread.space.insert(mapping);
    thread.tables = Library::new(Arch::X86_64).function(LEAF, &[&cfi::cfa(RSP, 16)]).load().tables;
    assert_eq!(thread.functions(inside(LEAF), &[], &[5, ROOT]), (vec![LEAF, 1], None));
}

#[test]
fn a_jits_stale_code_addresses_are_passed_over_but_a_frame_without_a_record_is_not() {
    use crate::model::{MappedFile, Mapping};
    const JIT: u64 = 0x5000_0000;
    let mut thread = thread();
    let mut map = |start, path: &[u8]| {
        let file = MappedFile::named(path).into();
        thread.space.insert(Mapping { start, end: start + 0x1000, offset: start, file });
    };
    map(JIT, MappedFile::ANONYMOUS);
    map(0x6000_0000, b"/jdk/libjvm.so");
    let mut cut = |stack: &[u64]| thread.walk(JIT, &[(RBP, SP + 24)], stack).cut;
    assert_eq!(cut(&[0, JIT + 9, 0, 0, ROOT]), None);
    // At its first instruction, and when it has only saved its caller's frame pointer.
    assert_eq!(cut(&[JIT + 9, 0, 0, 0, ROOT]), Some(Cut::NoUnwindInfo));
    assert_eq!(cut(&[SP + 24, JIT + 9, 0, 0, ROOT]), Some(Cut::NoUnwindInfo));
}
