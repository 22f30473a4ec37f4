//! What each release wrote and promised, kept in tests/released, against today's build.

mod client;
mod files;
mod interfaces;
mod json;

use crate::support::{Daemon, Scratch};
use std::fs;
use std::path::{Path, PathBuf};

/// Where `tools/freeze` ran, and the boot that it claimed to be in.
const FROZEN_FOLDER: &str = "/data/local/tmp/";
const FROZEN_BOOT: &str = "00000000-0000-4000-8000-000000000000";

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Never empty, so that a loop over them cannot pass by doing nothing.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!entries.is_empty(), "{folder:?} is empty");
    entries
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().into()
}

struct Release(PathBuf);

impl Release {
    fn all() -> impl Iterator<Item = Self> {
        entries(&repository().join("tests/released")).into_iter().map(Self)
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    /// As if it had been written in the scratch folder, in this boot.
    fn text_for(&self, scratch: &Scratch, name: &str) -> String {
        let folder = scratch.path("");
        self.text(name)
            .replace(FROZEN_FOLDER, folder.to_str().unwrap())
            .replace(FROZEN_BOOT, &boot_id())
    }

    /// A data directory with the release's captures and no other state.
    fn scratch(&self) -> Scratch {
        let scratch = Scratch::new();
        fs::create_dir_all(scratch.path("data/captures")).unwrap();
        for capture in entries(&self.0.join("data/captures")) {
            let copy = scratch.path("data/captures").join(capture.file_name().unwrap());
            fs::copy(capture, copy).unwrap();
        }
        scratch
    }

    fn daemon(&self) -> Daemon {
        Daemon::start_in(self.scratch(), "", &[])
    }
}
