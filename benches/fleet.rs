//! What a fleet's jank captures cost to turn into Parquet, and to keep.
//!
//!     cargo bench --bench fleet
//!
//! Run it as root, on a quiet machine.

// Each benchmark uses its own part.
#[allow(dead_code)]
mod support;

use std::path::Path;
use std::process::{Command, ExitCode};

use support::{measure, verdict, Result};

const PROFILER: &str = env!("CARGO_BIN_EXE_profiler");

fn main() -> ExitCode {
    support::run_benchmark(std::env::args().any(|it| it == "--bench"), run)
}

fn folder_bytes(folder: &Path) -> Result<f64> {
    let files = walkdir::WalkDir::new(folder).into_iter();
    files.map(|file| Ok(file?.metadata()?.len() as f64)).sum()
}

/// The captures of `tools/demo fleet`, and their summaries, in `seeds/`.
fn record(scratch: &Path) -> Result<()> {
    let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/demo"));
    demo.arg("fleet").env("PROFILERD_PROGRAMS", Path::new(PROFILER).with_file_name(""));
    let output = demo.env("PROFILERD_KEEP", scratch.join("seeds")).output()?;
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number > 0x7f {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

/// Copies that start a nanosecond apart, and so are distinct captures.
fn multiply(seeds: &Path, folder: &Path, count: u64) -> Result<()> {
    std::fs::create_dir(folder)?;
    let info = Command::new(PROFILER).args(["info", "--json"]).arg(seeds).output()?.stdout;
    let infos: Vec<serde_json::Value> = serde_json::from_slice(&info)?;
    for (number, info) in (0..count).zip(infos.iter().cycle()) {
        let mut bytes = std::fs::read(info["file"].as_str().ok_or("no file")?)?;
        let start = info["start"]["realtime_ns"].as_u64().ok_or("no start")?;
        let old = varint(start);
        let at =
            bytes.windows(old.len()).rposition(|it| it == old).ok_or("no start in the file")?;
        bytes[at..][..old.len()].copy_from_slice(&varint(start + number));
        std::fs::write(folder.join(format!("{number}.data")), bytes)?;
    }
    Ok(())
}

fn run(scratch: &Path) -> Result<()> {
    record(scratch)?;
    let export = |from: &str| {
        measure(scratch, PROFILER, &format!("export --format parquet {from} -o {from}-tables"), 1)
    };
    let seeds = scratch.join("seeds/captures");
    let count = seeds.read_dir()?.count() as f64;
    // Copies pack far better than real captures, so sizes are those of the real ones.
    for kind in ["captures", "summaries"] {
        export(&format!("seeds/{kind}"))?;
        let raw = folder_bytes(&scratch.join("seeds").join(kind))? / count;
        let packed = folder_bytes(&scratch.join(format!("seeds/{kind}-tables")))? / count;
        println!("  {count} {kind}: {raw:.0} bytes each, and {packed:.0} in Parquet");
    }
    multiply(&seeds, &scratch.join("1000"), 1000)?;
    multiply(&seeds, &scratch.join("10000"), 10_000)?;
    let few = export("1000")?;
    let many = export("10000")?;
    println!("  under 60 s and 500 MB: {}", verdict(many.seconds < 60.0 && many.megabytes < 500.0));
    let growth = many.seconds / few.seconds;
    println!("  ten times the files take {growth:.1} times as long: {}", verdict(growth < 13.0));
    println!("Again, with nothing new:");
    export("10000")?;
    measure(scratch, PROFILER, "explain 10000", 1).map(drop)
}
