//! Damaged and hostile images. The end-to-end tests read real tools' files.

use super::elf::{symbols_at, Xz};
use super::fixture::{damaged, stripped_library, xz};
use super::{methods_at, zip, Elf, ImageSource, MAX_MINI_DEBUG_BYTES};

/// The squares below 3,000, modulo 23, through `xz --check=crc32 --block-size=1000`.
const SQUARES: &str = "\
    fd377a585a0000016922de360200210116000000742fe5a3e003e700225d00000052b80fc0f2396d1d0e6fbd\
    82c71c5af1bfc00213f1f7d22ada40e7a5ced1e6000000004556c13a0200210116000000742fe5a3e003e700\
    225d0003601c1bcb3364c02e79b0cb134ed0efba77530a68715da12323c13003433b6ab70000000076bca439\
    0200210116000000742fe5a3e003e700225d00007ffe3b37ccd7cae432afda17137a7eab4aafbec3a739a246\
    b58e45b7c1e43bdc000000003c6b373e00033ae8073ae8073ae807008c28cf259be35140030000000001595a";

fn squares() -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&SQUARES[at..at + 2], 16).unwrap();
    (0..SQUARES.len()).step_by(2).map(byte).collect()
}

fn numbers(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// `a.B.run`, whose four bytes of code are at 0xd0.
fn dex() -> Vec<u8> {
    let mut file = vec![0; 0x100];
    let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, b"dex\n039\0");
    put(0x20, &numbers(&[0x100, 0x70, 0x1234_5678]));
    put(0x38, &numbers(&[2, 0x70, 1, 0x78]));
    put(0x58, &numbers(&[1, 0x7c, 1, 0x84, 0, 0, 0xe0, 0xe8, 0, 0, 1]));
    put(0x84 + 24, &numbers(&[0xb0]));
    put(0xb0, &[0, 0, 1, 0, 0, 9, 0xc0, 1]);
    put(0xcc, &numbers(&[2]));
    put(0xe0, b"\x05La/B;\0\0\x03run\0");
    file
}

/// Three files of 0x100 bytes. The second has `a.B.run` at 0x1d0, and the third has its strings.
fn container() -> Vec<u8> {
    let mut all = vec![0; 0x300];
    let mut put = |at: usize, bytes: &[u8]| all[at..at + bytes.len()].copy_from_slice(bytes);
    for start in [0, 0x100, 0x200] {
        put(start, b"dex\n041\0");
        put(start + 0x20, &numbers(&[0x100, 0x78, 0x1234_5678]));
        put(start + 0x70, &numbers(&[0x300, start as u32]));
    }
    put(0x138, &numbers(&[2, 0x278, 1, 0x178]));
    put(0x158, &numbers(&[1, 0x17c, 1, 0x184]));
    put(0x180, &numbers(&[1]));
    put(0x184 + 24, &numbers(&[0x1b0]));
    put(0x1b0, &[0, 0, 1, 0, 0, 9, 0xc0, 3]);
    put(0x1cc, &numbers(&[2]));
    put(0x278, &numbers(&[0x2e0, 0x2e8]));
    put(0x2e0, b"\x05La/B;\0\0\x03run\0");
    all
}

/// One stored entry, named `x`, whose contents start at 32.
fn archive(contents: &[u8]) -> Vec<u8> {
    let size = (contents.len() as u32).to_le_bytes();
    let name_bytes = [1, 0];
    let entry = [&b"PK\x03\x04"[..], &[0; 22], &name_bytes, &[1, 0], b"x\0", contents].concat();
    let listed = [&b"PK\x01\x02"[..], &[0; 16], &size, &size, &name_bytes, &[0; 16], b"x"].concat();
    let [length, start] = [&listed, &entry].map(|part| (part.len() as u32).to_le_bytes());
    [&entry[..], &listed, b"PK\x05\x06", &[0; 8], &length, &start, &[0; 2]].concat()
}

#[test]
fn any_part_of_an_xz_stream_can_be_read() {
    let xz = Xz::open(squares(), 3000).unwrap();
    let plain = (0..3000).map(|n| (n * n % 23) as u8);
    let plain: Vec<_> = plain.collect();
    for (start, end) in [(2990, 3000), (999, 1001), (0, 3000), (1000, 1000)] {
        assert_eq!(xz.read(start, end).unwrap(), plain[start as usize..end as usize]);
    }
}

#[test]
fn an_xz_bomb_is_refused_before_any_of_it_is_unpacked() {
    let opens = |blocks: &[(&[u8], usize)]| Xz::open(xz(blocks), MAX_MINI_DEBUG_BYTES).is_some();
    assert!(opens(&[(b"a", 1 << 20)]));
    assert!(!opens(&[(b"a", 1 << 30)]));
    assert!(!opens(&[(&b"a"[..], 1 << 20); 129]));
}

#[test]
fn tables_that_jump_between_xz_blocks_run_out_of_allowance() {
    let xz = Xz::open(xz(&[(&b"ab"[..], 2); 40]), 80).unwrap();
    let read = (0..10_000).filter_map(|turn| xz.read(turn % 40 * 2, turn % 40 * 2 + 1)).count();
    assert!((80..5000).contains(&read), "{read}");
}

#[test]
fn a_damaged_xz_stream_never_panics() {
    let read = |bytes| Xz::open(bytes, 1 << 20).and_then(|xz| xz.read(0, xz.size()));
    assert!((100..5000).contains(&damaged(&squares()).filter_map(read).count()));
}

#[test]
fn a_damaged_elf_file_never_panics() {
    let whole = stripped_library();
    let name = |bytes| {
        let elf = Elf::from_memory(bytes)?;

        Some(symbols_at(&elf, &[0x104]).pop()?.name)
    };
    assert_eq!(name(whole.clone()).unwrap(), b"hidden");
    assert!((100..5000).contains(&damaged(&whole).filter_map(name).count()));
}

#[test]
fn a_damaged_dex_file_or_archive_never_panics() {
    let whole = archive(&dex());
    let name = |bytes| Some(methods_at(&ImageSource::Memory(bytes), &[32 + 0xd2]).pop()?.name);
    assert_eq!(name(whole.clone()).unwrap(), b"a.B.run");
    assert!((100..5300).contains(&damaged(&whole).filter_map(name).count()));
}

#[test]
fn a_damaged_dex_container_never_panics() {
    let names = |bytes| {
        let file = ImageSource::Memory(bytes);
        let read = |address, length| file.read(address, length);
        let of_second_file = super::dex::methods_of(&read, 0x100, u64::MAX).pop();
        Some([methods_at(&file, &[0x1d2]).pop()?.name, of_second_file?.name])
    };
    assert_eq!(names(container()).unwrap(), [b"a.B.run"; 2]);
    assert!((100..5000).contains(&damaged(&container()).filter_map(names).count()));
}

#[test]
fn an_offset_in_an_archives_own_headers_is_in_no_entry() {
    let zip = ImageSource::Memory(archive(b"12345"));
    let starts = [31, 32, 36, 37].map(|offset| zip::entry_at(&zip, offset).map(|it| it.start));
    assert_eq!(starts, [None, Some(32), Some(32), None]);
}

#[test]
fn dex_files_are_found_behind_a_vdex_header_and_behind_each_other() {
    let vdex = ImageSource::Memory([&b"vdex027\0"[..], &[0; 56], &dex(), &dex(), &dex()].concat());
    let found = methods_at(&vdex, &[8, 64 + 0xd0, 64 + 0x1d4, 64 + 0x2d3]);
    assert_eq!(found.iter().map(|it| it.address - 64).collect::<Vec<_>>(), [0xd0, 0x2d0]);
}
