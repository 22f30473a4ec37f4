//! Every parser, on valid inputs and on seeded damage to them. `tools/fuzz` goes further.

mod seeds;

use profilerd::internals::PARSERS;
use std::panic::catch_unwind;
use std::path::Path;

const MAX_PEAK_KB: u64 = 256 << 10;
/// Where lengths, counts and offsets go wrong.
const EDGES: [u64; 8] = [0, 1, 0x7f, 0xffff, 0x7fff_ffff, 1 << 63, u64::MAX - 7, u64::MAX];

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    // Headers are at the start of a file, and directories at its end.
    let reach = random.usize(..bytes.len().min(random.clone().choice([256, usize::MAX]).unwrap()));
    let at = if random.bool() { reach } else { bytes.len() - 1 - reach };
    let edge = random.choice(EDGES).unwrap();
    let width = 1 << random.u8(..4);
    let span = at..bytes.len().min(at + random.usize(1..32));
    match random.u8(..10) {
        0 => bytes.truncate(at + 1),
        1 => drop(bytes.splice(at..at, bytes[span].to_vec())),
        2 => drop(bytes.splice(span, edge.to_string().into_bytes())),
        3..=6 => {
            let field = bytes[at / width * width..].iter_mut().take(width);
            field.zip(edge.to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
}

fn peak_kb() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn damage_never_causes_a_panic_or_a_large_allocation() {
    let built = seeds::Built::new();
    for &(name, parse) in PARSERS {
        let seeds = built.seeds(name);
        for (index, seed) in seeds.iter().enumerate() {
            assert!(parse(seed), "{name} makes nothing of its seed {index}");
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut understood = 0;
        let mutants = if name == "views" { 60 } else { 1000 };
        for round in 0..mutants {
            let mut bytes = seeds[round % seeds.len()].clone();
            (0..random.usize(1..4)).for_each(|_| mutate(&mut bytes, &mut random));
            understood += usize::from(catch_unwind(|| parse(&bytes)).unwrap_or_else(|_| {
                let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
                std::fs::write(&kept, &bytes).unwrap();
                panic!("{name} failed on {kept:?}")
            }));
        }
        assert!((1..mutants).contains(&understood), "{name} understood {understood} mutants");
        assert!(peak_kb() < MAX_PEAK_KB, "{name} took {} KB", peak_kb());
    }
}

#[test]
#[ignore = "tools/fuzz runs it"]
fn write_seeds() {
    let built = seeds::Built::new();
    let corpus = std::env::var("CORPUS").unwrap();
    for (name, _) in PARSERS {
        let folder = Path::new(&corpus).join(name);
        std::fs::create_dir_all(&folder).unwrap();
        for (index, seed) in built.seeds(name).iter().enumerate() {
            std::fs::write(folder.join(format!("seed-{index}")), seed).unwrap();
        }
    }
}

#[test]
fn valid_input_is_taken_up_to_its_limit_and_refused_one_byte_past_it() {
    let built = seeds::Built::new();
    for (name, limit) in [("events", 2048), ("config", 256 << 10), ("packages", 4 << 20)] {
        let (_, parse) = PARSERS.iter().find(|(known, _)| *known == name).unwrap();
        let mut padded = built.seeds(name).remove(0);
        padded.resize(limit + 1, b' ');
        assert_eq!([parse(&padded[..limit]), parse(&padded)], [true, false], "{name}");
    }
}
