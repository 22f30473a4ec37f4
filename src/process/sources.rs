//! Where the mappings of a process that is already running come from, best first: a descriptor
//! that it has lent, /proc, and the kernel records that the follower has seen.

use super::follower::Follower;
use super::table::Process;
use crate::image::{Images, LentFiles};
use crate::model::{lock, AddressSpace, Error, ErrorKind, IntMap, Result};
use crate::sys::files::FileRange;
use crate::sys::procfs;
use crate::sys::wait::PidFd;
use std::fs::File;
use std::sync::{Arc, Mutex};

const MAX_LENDERS: usize = 64;

struct Loan {
    file: File,
    lender: PidFd,
}

/// Descriptors of one kind, each held until its lender exits.
#[derive(Default)]
struct LentDescriptors(Mutex<IntMap<u32, Arc<Loan>>>);

impl LentDescriptors {
    /// `name` is that of the file in /proc/PID.
    fn accept(&self, pid: u32, name: &str, file: File) -> Result<()> {
        if !procfs::is_file_of(&file, pid, name) {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "the descriptor is not the caller's own {name}; open /proc/self/{name}, and make \
                 a two-way call"
            )));
        }
        let lender = PidFd::open(pid).map_err(|error| Error::exhausted("a pidfd", error))?;
        if self.count() >= MAX_LENDERS && !lock(&self.0).contains_key(&pid) {
            return Err(ErrorKind::Busy.because(format!(
                "{MAX_LENDERS} processes have lent their {name}; try again when one has exited"
            )));
        }
        lock(&self.0).insert(pid, Arc::new(Loan { file, lender }));
        Ok(())
    }

    fn count(&self) -> usize {
        let mut loans = lock(&self.0);
        loans.retain(|_, loan| !loan.lender.has_exited());
        loans.len()
    }

    fn of(&self, pid: u32) -> Option<Arc<Loan>> {
        lock(&self.0).get(&pid).cloned().filter(|loan| !loan.lender.has_exited())
    }
}

#[derive(Default)]
pub struct MapSources {
    pub follower: Option<Arc<Follower>>,
    maps: LentDescriptors,
    memory: LentDescriptors,
    pub files: Arc<LentFiles>,
}

impl MapSources {
    pub fn new(follower: Option<Arc<Follower>>) -> Self {
        Self { follower, ..Self::default() }
    }

    pub fn lend(&self, pid: u32, maps: File) -> Result<()> {
        self.maps.accept(pid, "maps", maps)
    }

    pub fn lend_memory(&self, pid: u32, memory: File) -> Result<()> {
        self.memory.accept(pid, "mem", memory)
    }

    pub fn lend_file(&self, pid: u32, file: File) -> Result<()> {
        self.files.accept(pid, file)
    }

    /// For one capture's files of code.
    pub fn images(&self) -> Arc<Images> {
        Images::new(self.files.clone())
    }

    /// For a watch's.
    pub fn passing_images(&self) -> Arc<Images> {
        Images::passing(self.files.clone())
    }

    pub fn lenders(&self) -> usize {
        self.maps.count()
    }

    /// The ways to a process's memory. A loan reads as empty once its lender has called exec.
    pub fn memories(&self, pid: u32) -> impl Iterator<Item = File> {
        let lent = self.memory.of(pid).and_then(|loan| loan.file.try_clone().ok());
        let own = std::iter::once_with(move || {
            File::open(format!("/proc/{}/mem", procfs::living_thread(pid)))
        });
        lent.into_iter().chain(own.flatten())
    }

    /// Empty if nothing is known of it.
    pub fn name_of(&self, pid: u32) -> String {
        let followed = || Some(self.follower.as_ref()?.process(pid)?.comm.into());
        let comm =
            procfs::stat(pid).ok().map(|stat| stat.comm).or_else(followed).unwrap_or_default();
        String::from_utf8_lossy(&procfs::full_name(pid, &comm)).into()
    }

    /// The process as it is now.
    pub fn load(&self, pid: u32) -> Process {
        let mut process = Process::met_now();
        let stat = procfs::stat(pid).ok();
        let listed = self.lent(pid).or_else(|| procfs::maps(pid).ok());
        // An empty list is that of a kernel thread, or of a process that has just exited.
        if let Some(space) = listed.filter(|space| !space.is_empty()) {
            process.space = space;
            process.blind = false;
        } else if let Some(followed) =
            self.follower.as_ref().and_then(|follower| follower.process(pid))
        {
            process = followed;
        }
        if let Some(stat) = stat {
            process.comm = stat.comm.into();
        }
        process
    }

    /// A loan shows nothing once its lender has exited, or has run another program.
    fn lent(&self, pid: u32) -> Option<AddressSpace> {
        let loan = self.maps.of(pid)?;
        procfs::read_maps(FileRange::whole(&loan.file)).ok().filter(|space| !space.is_empty())
    }
}
