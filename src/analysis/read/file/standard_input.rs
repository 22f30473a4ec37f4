//! Saves standard input in a temporary file, since a recording is read more than once.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::analysis::read::{Flaw, Parsed};

const MAX_BYTES: u64 = 64 << 30;

pub fn is_named_by(path: &Path) -> bool {
    path == Path::new("-") || (path == Path::new("/dev/stdin") && !path.is_file())
}

pub fn saved() -> Parsed<Arc<File>> {
    static SAVED: OnceLock<Result<Arc<File>, String>> = OnceLock::new();
    SAVED.get_or_init(save).clone().map_err(Flaw::Unsupported)
}

fn save() -> Result<Arc<File>, String> {
    let mut input = io::stdin().lock();
    if input.is_terminal() {
        return Err("stands for standard input, which is a terminal; send it a recording".into());
    }
    let mut copy = || {
        let mut file = tempfile::tempfile()?;
        let mut head = Vec::new();
        input.by_ref().take(8).read_to_end(&mut head)?;
        file.write_all(&head)?;
        // The reader refuses anything else by these bytes alone.
        let most = if super::has_magic(&head) { MAX_BYTES } else { 0 };
        let copied = io::copy(&mut input.by_ref().take(most), &mut file)?;
        io::Result::Ok((file, copied))
    };
    match copy() {
        Ok((_, MAX_BYTES)) => Err(format!("has over {} GB; save it to a file", MAX_BYTES >> 30)),
        Ok((file, _)) => Ok(Arc::new(file)),
        Err(cause) => Err(format!("cannot be kept in a temporary file: {cause}; set TMPDIR")),
    }
}
