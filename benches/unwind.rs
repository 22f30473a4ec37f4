//! One 16-frame unwind with warm rules, beside framehop, on the stack of a real x86_64 process.
//!
//! `cargo bench --bench unwind --no-default-features --features internals`

use elf::{endian::LittleEndian, ElfBytes};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use profilerd::internals::Unwind;
use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

const FRAMES: usize = 16;
const ROUNDS: usize = 501;
/// Few enough that most rounds are not preempted on a busy machine.
const UNWINDS_A_ROUND: u32 = 2000;
const TARGET: f64 = 2.0;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Framehop {
    unwinder: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
    registers: UnwindRegsX86_64,
    stack: Vec<u8>,
    frames: Vec<u64>,
}

fn hex(digits: &str) -> Result<u64> {
    Ok(u64::from_str_radix(digits, 16)?)
}

/// The module on a line of `maps`, if that is a file's code.
fn module(line: &str) -> Result<Option<Module<Vec<u8>>>> {
    let [range, "r-xp", offset, _, _, path] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return Ok(None);
    };
    let Ok(bytes) = std::fs::read(path) else { return Ok(None) };
    let elf = ElfBytes::<LittleEndian>::minimal_parse(&bytes)?;
    let section = |name| -> Result<_> {
        let header = elf.section_header_by_name(name)?.ok_or(format!("{path} has no {name}"))?;
        let bytes = elf.section_data(&header)?.0.to_vec();
        Ok((Some(header.sh_addr..header.sh_addr + header.sh_size), Some(bytes)))
    };
    let (eh_frame_svma, eh_frame) = section(".eh_frame")?;
    let (eh_frame_hdr_svma, eh_frame_hdr) = section(".eh_frame_hdr")?;
    let sections = ExplicitModuleSectionInfo {
        eh_frame_svma,
        eh_frame,
        eh_frame_hdr_svma,
        eh_frame_hdr,
        ..Default::default()
    };
    let (start, end) = range.split_once('-').ok_or("a bad range")?;
    let start = hex(start)?;
    let end = hex(end)?;
    Ok(Some(Module::new(path.into(), start..end, start - hex(offset)?, sections)))
}

impl Framehop {
    fn load(folder: &Path) -> Result<Self> {
        let mut unwinder = UnwinderX86_64::new();
        for line in std::fs::read_to_string(folder.join("maps.txt"))?.lines() {
            module(line)?.into_iter().for_each(|module| unwinder.add_module(module));
        }
        let registers = std::fs::read_to_string(folder.join("regs.txt"))?;
        let [_, rip, _, rsp, _, rbp] = registers.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("regs.txt is malformed".into());
        };
        let registers = UnwindRegsX86_64::new(hex(rip)?, hex(rsp)?, hex(rbp)?);
        let stack = std::fs::read(folder.join("stack.data"))?.split_off(8);
        Ok(Self { unwinder, cache: CacheX86_64::new(), registers, stack, frames: Vec::new() })
    }

    fn frames(&mut self) -> &[u64] {
        let Self { unwinder, cache, registers, stack, frames } = self;
        let mut read = |address: u64| {
            let rest = stack.get(address.wrapping_sub(registers.sp()) as usize..).ok_or(())?;
            rest.first_chunk().copied().map(u64::from_le_bytes).ok_or(())
        };
        let mut walk = unwinder.iter_frames(registers.ip(), *registers, cache, &mut read);
        frames.clear();
        while let Ok(Some(frame)) = walk.next() {
            frames.push(frame.address_for_lookup());
        }
        frames
    }
}

fn nanoseconds_each(mut unwind: impl FnMut()) -> f64 {
    let began = Instant::now();
    (0..UNWINDS_A_ROUND).for_each(|_| unwind());
    began.elapsed().as_nanos() as f64 / f64::from(UNWINDS_A_ROUND)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<ExitCode> {
    if !std::env::args().any(|flag| flag == "--bench") {
        println!("skipped: run it with `cargo bench`");
        return Ok(ExitCode::SUCCESS);
    }
    let folder = tempfile::tempdir()?;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/unwind/nested.c");
    let script =
        r#"cc -O2 -Wall -Werror -fomit-frame-pointer -fPIE -pie -o nested "$0" && ./nested"#;
    if !Command::new("sh").args(["-c", script, source]).current_dir(&folder).status()?.success() {
        return Err("could not save a stack; this needs a C compiler on x86_64 Linux".into());
    }
    let mut ours = Unwind::load(folder.path())?;
    let mut theirs = Framehop::load(folder.path())?;
    let frames = ours.frames().ok_or("the stack did not reach its root")?;
    if frames != theirs.frames() || frames.len() != FRAMES {
        return Err(format!("wrong frames: {frames:x?}, and {:x?}", theirs.frames()).into());
    }
    let round = |_| {
        let ours = nanoseconds_each(|| _ = black_box(black_box(&mut ours).frames()));
        (ours, nanoseconds_each(|| _ = black_box(black_box(&mut theirs).frames())))
    };
    let (ours, theirs) = (0..ROUNDS).map(round).unzip();
    let ours = median(ours);
    let theirs = median(theirs);
    let ratio = ours / theirs;
    println!("{FRAMES} frames, the same from both; median of {ROUNDS} alternating rounds");
    println!("profilerd {ours:.0} ns, framehop {theirs:.0} ns: {ratio:.2}x (target {TARGET}x)");
    Ok(if ratio <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
