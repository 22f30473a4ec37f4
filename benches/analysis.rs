//! What reading a million samples costs, beside `perf report` on the same file in the same run.
//!
//!     cargo bench --bench analysis -- [--keep DIR] [--brief]

// Each benchmark uses its own part.
#[allow(dead_code)]
mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;

use support::{measure, verdict, Result};

const PROFILER: &str = env!("CARGO_BIN_EXE_profiler");
const SAMPLES: f64 = 1e6;
const RUNS: usize = 3;
/// "About ten times as long", with room for a noisy machine.
const MAX_GROWTH: f64 = 13.0;

#[derive(Parser)]
struct Options {
    /// Make the recordings here, or use those that are here, and leave them
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Leave out perf's default report, which takes minutes and 16 GB
    #[arg(long)]
    brief: bool,
    /// Passed by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    support::run_benchmark(options.bench, |scratch| {
        let folder = options.keep.as_deref().unwrap_or(scratch);
        std::fs::create_dir_all(folder)?;
        if !folder.join("large.data").exists() {
            record(folder)?;
        }
        compare_dwarf(folder)?;
        compare(folder, options.brief)
    })
}

fn run(folder: &Path, program: &str, arguments: &str) -> Result<Vec<u8>> {
    let output = Command::new(program).args(arguments.split(' ')).current_dir(folder).output();
    let output = output.map_err(|cause| format!("cannot run {program}: {cause}"))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => {
            Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr)).into())
        }
    }
}

fn samples_in(folder: &Path, file: &str) -> Result<f64> {
    let info: serde_json::Value =
        serde_json::from_slice(&run(folder, PROFILER, &format!("info --json {file}"))?)?;
    Ok(info["samples"].as_f64().ok_or("info gave no count")?)
}

/// A million samples, a tenth of that, and folders of 100 and 1,000 files of a few thousand.
fn record(folder: &Path) -> Result<()> {
    std::fs::write(folder.join("tangle.c"), include_str!("analysis/tangle.c"))?;
    run(folder, "cc", "-O1 -g -fno-omit-frame-pointer -pthread -Wl,--build-id tangle.c -o tangle")?;
    let perf = |file: &str, seconds: f64| {
        let flags = "--no-bpf-event -N -g -e cpu-clock:u -F 20000 -m 2048";
        run(folder, "perf", &format!("record {flags} -o {file} ./tangle {seconds}"))?;
        samples_in(folder, file)
    };
    let rate = perf("brief.data", 0.1).and(perf("small.data", 2.0))? / 2.0;
    perf("small.data", SAMPLES / 10.0 / rate)?;
    perf("large.data", SAMPLES / rate)?;
    for files in [100, 1000] {
        std::fs::create_dir_all(folder.join(format!("{files}-files")))?;
        for number in 0..files {
            std::fs::hard_link(
                folder.join("brief.data"),
                folder.join(format!("{files}-files/{number}.data")),
            )?;
        }
    }
    Ok(())
}

/// Unwinding on the host: ten seconds of `split`, as `perf record --call-graph dwarf` copies them.
fn compare_dwarf(folder: &Path) -> Result<()> {
    std::fs::write(folder.join("split.c"), include_str!("../examples/workload/split.c"))?;
    run(folder, "cc", "-O2 -fomit-frame-pointer -pthread -Wl,--build-id split.c -o split")?;
    let flags = "--no-bpf-event -N --call-graph dwarf -e cpu-clock:u -m 4096";
    run(folder, "perf", &format!("record {flags} -o dwarf.data ./split 10"))?;
    let report: serde_json::Value =
        serde_json::from_slice(&run(folder, PROFILER, "report --json --limit 3 dwarf.data")?)?;
    let rows = report["rows"].as_array().into_iter().flatten();
    let shares: Vec<_> =
        rows.map(|row| format!("{} {}%", row["symbol"], row["self_percent"])).collect();
    let [samples, truncated] = [&report["samples"], &report["truncated_stacks"]];
    println!("dwarf.data has {samples} samples, {truncated} truncated: {}", shares.join(", "));
    let ours = measure(folder, PROFILER, "report dwarf.data", RUNS)?;
    let flags = "--stdio --no-inline --children -g none --sort dso,symbol";
    let perf = measure(folder, "perf", &format!("report {flags} -i dwarf.data"), RUNS)?;
    let time = ours.seconds / perf.seconds;
    println!("  time {time:.3} of perf's, against 0.2: {}", verdict(time <= 0.2));
    Ok(())
}

fn compare(folder: &Path, is_brief: bool) -> Result<()> {
    let ours = |arguments: &str| measure(folder, PROFILER, arguments, RUNS);
    let few = samples_in(folder, "small.data")?;
    let many = samples_in(folder, "large.data")?;
    let each = samples_in(folder, "brief.data")?;
    println!("large.data has {many} samples, small.data {few}, and each file in a folder {each}");
    let large = ours("report large.data")?;
    // The second does the least that gives the same table as ours.
    for flags in ["", " -g none --sort dso,symbol"].into_iter().skip(is_brief.into()) {
        let perf = measure(folder, "perf", &format!("report --stdio -i large.data{flags}"), 1)?;
        let time = large.seconds / perf.seconds;
        let memory = large.megabytes / perf.megabytes;
        println!("  time {time:.3} of perf's, against 0.33: {}", verdict(time <= 1.0 / 3.0));
        println!("  memory {memory:.3} of perf's, against 1: {}", verdict(memory < 1.0));
    }
    let growth = large.seconds / ours("report small.data")?.seconds * 10.0 * few / many;
    println!(
        "  ten times the samples take {growth:.1} times as long: {}",
        verdict(growth < MAX_GROWTH)
    );
    let growth = ours("report 1000-files")?.seconds / ours("report 100-files")?.seconds;
    println!(
        "  ten times the files take {growth:.1} times as long: {}",
        verdict(growth < MAX_GROWTH)
    );

    for arguments in [
        "report large.data --symbols .",
        "report large.data --tree callers",
        "report small.data --tree callers --json",
        "report large.data --gprof graph",
        "diff large.data large.data",
        "annotate large.data work_00001",
        "html large.data -o page.html",
    ] {
        measure(folder, PROFILER, arguments, 1)?;
    }
    for format in ["folded", "pprof", "firefox", "perfetto", "svg", "gmon"] {
        measure(folder, PROFILER, &format!("export large.data --format {format}"), 1)?;
    }
    Ok(())
}
