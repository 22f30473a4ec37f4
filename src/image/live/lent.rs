//! Files of code that are closed to the daemon, and that a caller has opened for it. Android makes
//! an odex file private to its app once it is compiled with a profile.

use crate::model::{lock, Error, ErrorKind, Result};
use crate::sys::wait::PidFd;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex};

const MAX_FILES: usize = 128;
/// Half, so that system_server can lend for apps and still leave room for them.
const MAX_FILES_OF_A_LENDER: usize = 64;

#[derive(Clone)]
struct LentFile {
    file: Arc<File>,
    identity: FileIdentity,
    lender_pid: u32,
    lender: Arc<PidFd>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct FileIdentity {
    device: u64,
    inode: u64,
}

/// Oldest first. A file serves every process that maps it, until its lender exits.
#[derive(Default)]
pub struct LentFiles(Mutex<Vec<LentFile>>);

impl LentFiles {
    /// A lender at its limit gives up its oldest.
    pub fn accept(&self, lender_pid: u32, file: File) -> Result<()> {
        let metadata = file.metadata().ok().filter(Metadata::is_file);
        let readable = metadata.filter(|_| lender_pid != 0 && file.read_at(&mut [0], 0).is_ok());
        let metadata = readable.ok_or_else(|| {
            Error::invalid("lend a regular file that is open for reading, in a two-way call")
        })?;
        let identity = FileIdentity { device: metadata.dev(), inode: metadata.ino() };
        let same_lender = self.current().into_iter().find(|lent| lent.lender_pid == lender_pid);
        let lender = match same_lender {
            Some(lent) => lent.lender,
            None => PidFd::open(lender_pid).map_err(|it| Error::exhausted("a pidfd", it))?.into(),
        };

        let mut files = lock(&self.0);
        files.retain(|lent| lent.lender_pid != lender_pid || lent.identity != identity);
        let own: Vec<_> =
            (0..files.len()).filter(|&at| files[at].lender_pid == lender_pid).collect();
        if own.len() >= MAX_FILES_OF_A_LENDER {
            files.remove(own[0]);
        } else if files.len() >= MAX_FILES {
            return Err(ErrorKind::Busy.because(format!(
                "{MAX_FILES} files are lent already; try again when a lender has exited"
            )));
        }
        files.push(LentFile { file: Arc::new(file), identity, lender_pid, lender });
        Ok(())
    }

    pub(super) fn find(&self, is_it: impl Fn(&File) -> bool) -> Option<File> {
        self.current().iter().find(|lent| is_it(&lent.file))?.file.try_clone().ok()
    }

    pub fn count(&self) -> usize {
        self.current().len()
    }

    /// Closes those whose lenders have exited, and those that only hold on to disk space.
    fn current(&self) -> Vec<LentFile> {
        let is_over = |lent: &LentFile| {
            lent.lender.has_exited() || lent.file.metadata().map_or(true, |it| it.nlink() == 0)
        };
        let all = lock(&self.0).clone();
        let (over, current): (Vec<_>, Vec<_>) = all.into_iter().partition(is_over);
        lock(&self.0).retain(|lent| !over.iter().any(|it| Arc::ptr_eq(&it.file, &lent.file)));
        current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lender_keeps_its_newest_files_and_no_deleted_one() {
        let folder = tempfile::tempdir().unwrap();
        let lent = LentFiles::default();
        let path = |number: usize| folder.path().join(number.to_string());
        let lend = |file: File| lent.accept(std::process::id(), file);
        for number in [0].into_iter().chain(0..=MAX_FILES_OF_A_LENDER) {
            std::fs::write(path(number), vec![1; number + 1]).unwrap();
            lend(File::open(path(number)).unwrap()).unwrap();
        }
        let has =
            |number: u64| lent.find(|it| it.metadata().unwrap().len() == number + 1).is_some();
        assert_eq!([0, 1, 2].map(has), [false, true, true]);
        std::fs::remove_file(path(1)).unwrap();
        assert_eq!(lent.count(), MAX_FILES_OF_A_LENDER - 1);

        for unfit in [File::open(folder.path()), File::create(path(99))] {
            assert_eq!(lend(unfit.unwrap()).unwrap_err().kind, ErrorKind::InvalidArgument);
        }
    }
}
