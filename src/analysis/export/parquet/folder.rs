//! The folder of both tables. Each run adds a file to each, and no capture is ever added twice.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;
use parquet::schema::types::Type;
use walkdir::WalkDir;

use super::table::TableWriter;
use super::CaptureRows;
use crate::analysis::fleet::CaptureId;
use crate::model::{printable_path, Error, ErrorKind, Result};

const CAPTURES: &str = "captures";
const STACKS: &str = "stacks";
/// Engines pass over a name that begins with a dot.
const DRAFT: &str = ".draft";
const OWN_PREFIX: &str = "profiler-";
/// So that a long run which is killed has kept most of its work.
const CAPTURES_IN_A_FILE: usize = 50_000;

type Fallible<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct TableFolder {
    root: PathBuf,
    _lock: File,
    /// Two hashes of each id, which take a fraction of its own room.
    known: HashSet<[u64; 2]>,
    hashers: [RandomState; 2],
    drafts: Option<Drafts>,
}

struct Drafts {
    captures: TableWriter,
    stacks: TableWriter,
    count: usize,
}

fn fault(path: &Path, remedy: &str, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Storage.because(format!("cannot use {}: {cause}; {remedy}", printable_path(path)))
}

impl TableFolder {
    /// Waits for any other run that is adding to it.
    pub fn open(root: &Path) -> Result<Self> {
        let lock = Self::prepare(root).map_err(|cause| fault(root, "give another -o", cause))?;
        let mut folder = Self {
            root: root.into(),
            _lock: lock,
            known: HashSet::new(),
            hashers: Default::default(),
            drafts: None,
        };
        let files = WalkDir::new(root.join(CAPTURES)).into_iter();
        let is_shown =
            |it: &walkdir::DirEntry| !it.file_name().to_string_lossy().starts_with(['.', '_']);
        for file in files.filter_entry(is_shown).flatten().filter(|it| it.file_type().is_file()) {
            let remedy = "move it out, with its file in stacks/";
            folder.learn_ids(file.path()).map_err(|cause| fault(file.path(), remedy, cause))?;
        }
        Ok(folder)
    }

    fn prepare(root: &Path) -> Fallible<File> {
        [CAPTURES, STACKS].iter().try_for_each(|table| fs::create_dir_all(root.join(table)))?;
        let lock = File::create(root.join(".lock"))?;
        #[allow(
            clippy::incompatible_msrv,
            reason = "only the device's code keeps to the oldest Rust"
        )]
        lock.lock()?;
        // A run that was killed may have left both files whole, and not yet in their places.
        for entry in fs::read_dir(root.join(CAPTURES))? {
            let name = entry?.file_name();
            let Some(name) =
                name.to_str().and_then(|it| it.strip_prefix('.')?.strip_suffix(".whole"))
            else {
                continue;
            };
            if name.starts_with(OWN_PREFIX) {
                publish(root, name)?;
            }
        }
        Ok(lock)
    }

    fn learn_ids(&mut self, path: &Path) -> Fallible<()> {
        let reader = SerializedFileReader::new(File::open(path)?)?;
        let schema = reader.metadata().file_metadata().schema();
        let column = schema.get_fields().iter().find(|field| field.name() == "capture");
        let column = column.ok_or("it has no column `capture`")?.clone();
        let projection =
            Type::group_type_builder(schema.name()).with_fields(vec![column]).build()?;
        for row in reader.get_row_iter(Some(projection))? {
            self.known.insert(self.key(row?.get_string(0)?));
        }
        Ok(())
    }

    fn key(&self, id: &str) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(id))
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn has(&self, id: &CaptureId) -> bool {
        self.known.contains(&self.key(&id.0))
    }

    /// False if it is there already.
    pub fn add(&mut self, rows: CaptureRows) -> Result<bool> {
        if !self.known.insert(self.key(&rows.id.0)) {
            return Ok(false);
        }
        self.write(rows)
            .map(|()| true)
            .map_err(|cause| fault(&self.root, "check its free space", cause))
    }

    fn write(&mut self, CaptureRows { capture, stacks, .. }: CaptureRows) -> Fallible<()> {
        let drafts = match self.drafts.take() {
            Some(drafts) => drafts,
            None => {
                let [captures, stacks] = CaptureRows::models();
                let create = |table: &str| File::create(self.root.join(table).join(DRAFT));
                let captures = TableWriter::new(create(CAPTURES)?, &captures)?;
                Drafts { captures, stacks: TableWriter::new(create(STACKS)?, &stacks)?, count: 0 }
            }
        };
        let drafts = self.drafts.insert(drafts);
        drafts.captures.add(capture)?;
        stacks.into_iter().try_for_each(|row| drafts.stacks.add(row))?;
        drafts.count += 1;
        if drafts.count == CAPTURES_IN_A_FILE {
            self.commit()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.commit().map_err(|cause| fault(&self.root, "check its free space", cause))
    }

    fn commit(&mut self) -> Fallible<()> {
        let Some(Drafts { captures, stacks, .. }) = self.drafts.take() else { return Ok(()) };
        captures.finish()?;
        stacks.finish()?;
        let now = std::time::UNIX_EPOCH.elapsed()?.as_millis();
        let name = format!(
            "{OWN_PREFIX}{now}-{:08x}.parquet",
            self.hashers[0].hash_one(self.known.len()) as u32
        );
        let captures = self.root.join(CAPTURES);
        // From here on, the next run finishes what this one does not.
        fs::rename(captures.join(DRAFT), captures.join(format!(".{name}.whole")))?;
        publish(&self.root, &name)
    }
}

fn publish(root: &Path, name: &str) -> Fallible<()> {
    let stacks = root.join(STACKS);
    if !stacks.join(name).exists() {
        fs::rename(stacks.join(DRAFT), stacks.join(name))?;
    }
    let captures = root.join(CAPTURES);
    Ok(fs::rename(captures.join(format!(".{name}.whole")), captures.join(name))?)
}
