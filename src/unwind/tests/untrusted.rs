use super::rig::{cfi, inside, Library, SP};
use crate::image::fixture::{damaged, stripped_library};
use crate::image::Elf;
use crate::model::{Arch, Cut};
use crate::unwind::Tables;

#[test]
fn a_looping_expression_ends_the_stack() {
    // DW_OP_skip, back to itself.
    let library = Library::new(Arch::X86_64).function(2, &[&cfi::cfa_is(&[0x2f, 0xfd, 0xff])]);
    let found = library.load().functions(inside(2), &[], &[0; 4]);
    assert_eq!(found, (vec![2], Some(Cut::BadUnwindInfo)));
}

#[test]
fn a_rule_that_makes_no_progress_ends_the_stack() {
    let library = Library::new(Arch::X86_64).function(2, &[&cfi::cfa(3, 8)]);
    let found = library.load().functions(inside(2), &[(3, SP)], &[inside(2); 4]);
    assert_eq!(found, (vec![2, 2], Some(Cut::BadUnwindInfo)));
}

#[test]
fn a_signal_frame_that_returns_to_itself_ends_the_stack() {
    let found = super::x86_64::library().load().walk(inside(5), &[], &[SP, inside(5)]);
    assert_eq!((found.user.len(), found.cut), (4096, Some(Cut::StackCopyEnded)));
}

#[test]
fn garbage_tables_and_stacks_give_only_mapped_callers() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut callers = 0;
    for round in 0..200 {
        let (arch, sp) = [(Arch::X86_64, 7), (Arch::Arm64, 31)][round % 2];
        let mut library = Library::new(arch);
        for number in 2..10 {
            let noise: Vec<_> = (0..random.usize(..3).pow(3)).map(|_| random.u8(..)).collect();
            let frame = cfi::cfa(random.choice([sp, sp, 3, 6, 29]).unwrap(), 8 * random.u8(..6));
            let saved = cfi::saved(random.choice([3, 6, 29, 30, 30]).unwrap(), random.u8(..4));
            library = library.function(number, &[&frame, &saved, &noise]);
        }
        let at = random.usize(..library.eh_frame.len());
        library.eh_frame[at] = random.u8(..);
        let mut thread = library.load();
        let mut word = || match random.u8(..8) {
            0 => random.u64(..),
            1 => u64::MAX - random.u64(..16),
            2 | 3 => SP + 8 * random.u64(..40),
            _ => inside(random.u64(1..12)),
        };
        for _ in 0..100 {
            let registers = [3, 6, 29, 30].map(|number| (number, word()));
            let stack = thread.walk(word(), &registers, &[(); 32].map(|()| word()));
            assert!(stack.user[1..].iter().all(|&caller| thread.space.find(caller).is_some()));
            // Only a leaf can return without using up some of the stack.
            assert!(stack.user.len() <= 34, "{stack:x?}");
            callers += stack.user.len() - 1;
        }
    }
    assert!(callers > 500, "only {callers} callers were found");
}

#[test]
fn the_tables_of_a_damaged_file_keep_to_their_room() {
    let bytes = |file| Some(Tables::load(&Elf::from_memory(file)?, 4096).ok()?.memory_bytes());
    let sizes: Vec<_> = damaged(&stripped_library()).filter_map(bytes).collect();
    assert!(sizes.len() > 100 && sizes.iter().all(|&bytes| bytes <= 4096), "{sizes:?}");
}
