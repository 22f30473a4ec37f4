//! `packages.list`: which app has which uid, and whether it lets itself be profiled.

use crate::model::{lock, printable_path};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// A phone with a thousand apps has a list of 150 KB.
const MAX_LIST_BYTES: u64 = 4 << 20;

/// Lower ids are the platform's.
pub const FIRST_APP_ID: u32 = 10_000;
/// Each app's SDK sandbox has the id that is as far above this one.
pub const FIRST_SANDBOX_ID: u32 = 20_000;
pub const END_OF_SANDBOX_IDS: u32 = 30_000;
pub const FIRST_ISOLATED_ID: u32 = 90_000;

const UIDS_OF_A_USER: u32 = 100_000;

/// A uid without its Android user.
pub fn app_id(uid: u32) -> u32 {
    uid % UIDS_OF_A_USER
}

/// The Android user, or work profile, that a uid belongs to.
pub fn android_user(uid: u32) -> u32 {
    uid / UIDS_OF_A_USER
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    pub name: String,
    /// Its uid in the first user.
    pub app_id: u32,
    pub debuggable: bool,
    pub profileable_from_shell: bool,
    pub profileable: bool,
    pub version_code: Option<i64>,
}

/// The list as it is now. An app may be installed, or withdraw its consent, while a watch runs.
pub struct PackageList {
    path: PathBuf,
    latest: Mutex<Option<ListReading>>,
}

#[derive(Clone)]
struct ListReading {
    /// None if the file could not be found.
    version: Option<FileVersion>,
    packages: Arc<[Package]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    bytes: u64,
    /// Unlike the modification time, this also moves when its owner or mode is mended.
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl PackageList {
    pub fn new(path: PathBuf) -> Self {
        Self { path, latest: Mutex::default() }
    }

    /// Reads the file only if it has changed. With no list, no app is allowed anything.
    pub fn current(&self) -> Arc<[Package]> {
        let version = self.path.metadata().ok().map(|file| FileVersion {
            inode: file.ino(),
            bytes: file.len(),
            changed_seconds: file.ctime(),
            changed_nanoseconds: file.ctime_nsec(),
        });
        let latest = lock(&self.latest).clone();
        if let Some(reading) = latest.filter(|reading| reading.version == version) {
            return reading.packages;
        }
        let packages: Arc<[Package]> = match read(&self.path) {
            Ok(packages) => packages.into(),
            // The file is not at fault, so the next call tries again.
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return Arc::new([]),
            Err(error) => {
                log::warn!("cannot read {}: {error}", printable_path(&self.path));
                Arc::new([])
            }
        };
        *lock(&self.latest) = Some(ListReading { version, packages: packages.clone() });
        packages
    }
}

/// Malformed lines are left out, so their apps are allowed nothing.
pub fn read(path: &Path) -> io::Result<Vec<Package>> {
    let mut list = Vec::new();
    std::fs::File::open(path)?.take(MAX_LIST_BYTES + 1).read_to_end(&mut list)?;
    // A line that was cut could give an app another's uid.
    if list.len() as u64 > MAX_LIST_BYTES {
        return Err(io::Error::other("it is over 4 MB, so no app is allowed; check the path"));
    }
    Ok(parse_list(&String::from_utf8_lossy(&list)))
}

fn parse_list(text: &str) -> Vec<Package> {
    text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter_map(parse).collect()
}

fn parse(line: &str) -> Option<Package> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let is_set = |index: usize| fields.get(index) == Some(&"1");
    Some(Package {
        name: fields.first()?.to_string(),
        app_id: fields.get(1)?.parse().ok()?,
        debuggable: is_set(2),
        profileable_from_shell: is_set(6),
        profileable: is_set(8),
        version_code: fields.get(7).and_then(|code| code.parse().ok()),
    })
}

#[cfg(test)]
mod tests {
    use super::{parse, parse_list};

    #[test]
    fn a_list_as_editors_save_it_reads_as_a_clean_one() {
        let clean = parse_list("a 10001 1\nb 10002 0\n");
        assert_eq!(clean.len(), 2);
        assert_eq!(parse_list("\u{feff}a 10001 1\r\n\r\nb\t10002 0"), clean);
        assert_eq!(parse_list("a 10001 1\rb 10002 0\r"), clean);
    }

    #[test]
    fn flags_come_from_their_columns() {
        let flags =
            |line| parse(line).map(|p| (p.debuggable, p.profileable_from_shell, p.profileable));
        assert_eq!(
            flags("a 10001 0 /data/a default none 1 7 0 @null\r"),
            Some((false, true, false))
        );
        assert_eq!(flags("a 10001 1 /data/a default 3003 0 1 1 @null"), Some((true, false, true)));
        assert_eq!(flags("a 10001"), Some((false, false, false)));
        assert_eq!(flags("a uid 1"), None);
    }
}
