//! One entry for each parser, shared by `fuzz/` and by `tests/parsers`.

use crate::config::Config;
use crate::model::printable;
use crate::platform::packages;
use crate::pmu::{self, EventCatalog};
use crate::store::Store;
use crate::sys::{cpu, procfs};
use crate::{analysis, capture, cli, image, sampler, timeline, triggers, unwind};
use nix::sys::memfd::{memfd_create, MemFdCreateFlag};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

/// Reads any bytes, and uses the result as the programs would. It says whether they meant
/// anything, and panics only at a fault in the code.
pub type Parser = fn(&[u8]) -> bool;

/// Each by its name.
pub const PARSERS: &[(&str, Parser)] = &[
    ("ring", sampler::fuzz::ring),
    ("elf", image::fuzz::elf),
    ("cfi", unwind::fuzz::tables),
    ("saved_stack", saved_stack),
    ("zip", image::fuzz::zip),
    ("xz", image::fuzz::xz),
    ("dex", image::fuzz::dex),
    ("jit", |bytes| sampler::fuzz::jit_list(memory_file(bytes))),
    ("perf_map", image::fuzz::perf_map),
    ("kallsyms", image::fuzz::kallsyms),
    ("logd", triggers::fuzz::log_packet),
    ("packages", |bytes| as_path(bytes, |it| packages::read(it).is_ok_and(|it| !it.is_empty()))),
    ("proc", proc_text),
    ("gauges", |bytes| timeline::fuzz::gauges(bytes, &memory_file(bytes))),
    ("config", config),
    ("budgets", triggers::fuzz::budgets),
    ("loan", |bytes| pmu::read_journal(bytes).is_some()),
    ("processes", |bytes| as_path(bytes, sampler::fuzz::checkpoint)),
    ("store", store),
    ("journal", |bytes| capture::fuzz::recover(bytes, memory_file(&[]), memory_file(&[]))),
    ("perf_data", |bytes| as_path(bytes, analysis::fuzz::perf_data)),
    ("perf_records", |bytes| as_path(bytes, analysis::fuzz::perf_records)),
    ("kernel_file", |bytes| as_path(bytes, analysis::fuzz::kernel_file)),
    ("views", |bytes| as_path(bytes, analysis::fuzz::views)),
    ("r8", |bytes| as_path(bytes, analysis::fuzz::mapping)),
    ("events", events),
    ("verbs", cli::fuzz::command_line),
];

fn memory_file(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create(c"input", MemFdCreateFlag::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

fn as_path<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = memory_file(bytes);
    read(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))
}

/// In memory, since the store syncs what it writes.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn proc_text(bytes: &[u8]) -> bool {
    let has_mappings = procfs::read_maps(bytes).is_ok_and(|space| {
        sampler::fuzz::assert_in_order(&space);
        !space.is_empty()
    });
    let is_list = |path: &Path| cpu::read_list(path).is_ok() | triggers::fuzz::pressure(path);
    has_mappings | procfs::parse_stat(1, bytes).is_some() | as_path(bytes, is_list)
}

fn config(bytes: &[u8]) -> bool {
    let config = as_path(bytes, Config::read);
    let overridden = Config::default().with_overrides(&String::from_utf8_lossy(bytes));
    for error in config.as_ref().err().into_iter().chain(overridden.as_ref().err()) {
        assert_eq!(printable(&error.message), error.message);
    }
    config.is_ok()
}

fn events(bytes: &[u8]) -> bool {
    thread_local!(static CATALOG: EventCatalog = EventCatalog::of_device());
    CATALOG.with(|catalog| catalog.parse(&String::from_utf8_lossy(bytes)).is_ok())
}

/// The files' contents, with a NUL after each text. No file outside the folder can be named.
fn saved_stack(bytes: &[u8]) -> bool {
    let folder = scratch();
    let parts = bytes.splitn(4, |&byte| byte == 0);
    for (name, part) in ["regs.txt", "maps.txt", "links.txt", "stack.data"].into_iter().zip(parts) {
        let part: Vec<_> = part.iter().copied().filter(|&byte| byte != b'/').collect();
        fs::write(folder.path().join(name), part).unwrap();
    }
    unwind::SavedStack::load(folder.path()).map(|mut saved| saved.walk()).is_ok()
}

/// The bytes as a finished capture, as an unfinished one, and as the last id. None stops a start.
fn store(bytes: &[u8]) -> bool {
    let root = scratch();
    fs::create_dir(root.path().join("captures")).unwrap();
    for name in ["captures/1.perf.data", "captures/2.partial", "last-id"] {
        fs::write(root.path().join(name), bytes).unwrap();
    }
    let config = crate::config::StoreConfig { keep_free_bytes: 0, ..Config::default().store };
    let store = Store::new(root.path(), config, Default::default());
    store.open().unwrap();
    assert!(store.take_id().unwrap() > 2);
    store.list().iter().any(|capture| capture.manifest.has_format_version())
}
