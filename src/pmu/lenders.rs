//! The drivers that give up their counters when told to, and the journal of what they are owed.
//!
//! The journal names every node before the first is written, and goes after the last is restored.
//! Restoring looks at a node first, so it is right wherever a kill fell in between.

use super::events::names_in;
use crate::model::{printable_path, ErrorKind, Result};
use crate::sys::{disk, procfs};
use nix::fcntl::{Flock, FlockArg};
use serde_json::{json, Value};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const JOURNAL: &str = "loan";
const LOCK: &str = "loan.lock";

/// What to write to a node to reach a state, and what it may then read as.
struct NodeState {
    write: &'static str,
    reads: &'static str,
}

struct Lender {
    file_name: &'static str,
    holding: NodeState,
    lent: NodeState,
}

const DEVFREQ: Lender = Lender {
    file_name: "governor",
    holding: NodeState { write: "mem_latency", reads: "mem_latency" },
    lent: NodeState { write: "performance", reads: "performance" },
};
const PMU_LIB: Lender = Lender {
    file_name: "enable_counters",
    holding: NodeState { write: "BEEFDEAD", reads: "1" },
    lent: NodeState { write: "DEADBEEF", reads: "0" },
};

impl NodeState {
    fn is_at(&self, node: &Path) -> io::Result<bool> {
        Ok([self.reads, self.write].contains(&fs::read_to_string(node)?.trim()))
    }

    /// pmu_lib ignores what it does not understand, so the result is read back.
    fn set(&self, node: &Path) -> io::Result<()> {
        File::options().write(true).open(node)?.write_all(self.write.as_bytes())?;
        self.is_at(node)?
            .then_some(())
            .ok_or_else(|| io::Error::other("the driver ignored the write"))
    }
}

fn lender_of(node: &Path) -> &'static Lender {
    if node.ends_with(PMU_LIB.file_name) {
        &PMU_LIB
    } else {
        &DEVFREQ
    }
}

#[derive(Default)]
pub struct Returned {
    /// Nodes that are in neither state, since someone else has changed them.
    pub left_alone: Vec<String>,
    /// Why any are still owed.
    pub faults: Vec<String>,
}

pub struct Lenders {
    sysfs: PathBuf,
    journal: PathBuf,
    owed: Vec<PathBuf>,
    _only_borrower: Flock<File>,
}

impl Lenders {
    /// Takes over whatever the journal says is owed. Without `wait`, None while a daemon has it.
    pub fn open(data_dir: &Path, sysfs: &Path, wait: bool) -> Result<Option<Self>> {
        let fault = |error: io::Error| {
            let place = printable_path(data_dir);
            ErrorKind::Storage.because(format!(
                "cannot keep a journal of loans in {place}: {error}; check its owner and mode"
            ))
        };
        let lock = File::options().append(true).create(true).mode(0o600).open(data_dir.join(LOCK));
        let how = if wait { FlockArg::LockExclusive } else { FlockArg::LockExclusiveNonblock };
        let _only_borrower = match Flock::lock(lock.map_err(fault)?, how) {
            Err((_, nix::errno::Errno::EWOULDBLOCK)) => return Ok(None),
            locked => locked.map_err(|(_, errno)| fault(errno.into()))?,
        };
        let sysfs = std::path::absolute(sysfs).map_err(fault)?;
        let journal = data_dir.join(JOURNAL);
        let owed = match disk::read_state(&journal) {
            Ok(bytes) => read_journal(&bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Vec::new()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => None,
            Err(error) => return Err(fault(error)),
        };
        if owed.is_none() {
            log::warn!("dropped the journal of a loan: it is from an earlier boot, or damaged");
            fs::remove_file(&journal).map_err(fault)?;
        }
        let owed = owed.unwrap_or_default();
        Ok(Some(Self { sysfs, journal, owed, _only_borrower }))
    }

    /// The nodes whose drivers hold counters now.
    fn holding(&self) -> Vec<PathBuf> {
        let devfreq = self.sysfs.join("class/devfreq");
        let governors =
            names_in(&devfreq).into_iter().map(|name| devfreq.join(name).join(DEVFREQ.file_name));
        let nodes = governors
            .chain([self.sysfs.join("devices/system/cpu/pmu_lib").join(PMU_LIB.file_name)]);
        nodes.filter(|node| lender_of(node).holding.is_at(node).unwrap_or(false)).collect()
    }

    pub fn available(&self) -> Vec<String> {
        self.holding().iter().map(|node| printable_path(node)).collect()
    }

    pub fn owed(&self) -> Vec<String> {
        self.owed.iter().map(|node| printable_path(node)).collect()
    }

    /// Borrows from all of them, since they share events. After a failure, call `give_back`.
    pub fn borrow(&mut self) -> Result<()> {
        let nodes = self.holding();
        if nodes.is_empty() && self.owed.is_empty() {
            return Err(ErrorKind::Unsupported.because(format!(
                "no lender was found: under {}, the daemon can read no mem_latency governor and \
                 no enabled pmu_lib (docs/counters.md)",
                printable_path(&self.sysfs)
            )));
        }
        let mut owed = self.owed.clone();
        owed.extend(nodes.iter().filter(|node| !self.owed.contains(node)).cloned());
        self.write_journal(&owed).map_err(|error| {
            ErrorKind::Storage.because(format!(
                "cannot journal the loan in {}: {error}; make room",
                printable_path(&self.journal)
            ))
        })?;
        self.owed = owed;
        nodes.iter().try_for_each(|node| {
            lender_of(node).lent.set(node).map_err(|error| {
                let refused = error.kind() == io::ErrorKind::PermissionDenied;
                let kind =
                    if refused { ErrorKind::PermissionDenied } else { ErrorKind::Unsupported };
                kind.because(format!(
                    "cannot write {}: {error}; check its owner and SELinux label \
                     (docs/counters.md)",
                    printable_path(node)
                ))
            })
        })
    }

    /// What cannot be restored stays owed, and in the journal.
    pub fn give_back(&mut self) -> Returned {
        let mut returned = Returned::default();
        let before = self.owed.len();
        self.owed.retain(|node| {
            let Lender { holding, lent, .. } = lender_of(node);
            let restored = lent.is_at(node).and_then(|is_lent| match is_lent {
                true => holding.set(node).map(|()| true),
                false => holding.is_at(node),
            });
            match restored {
                Ok(true) => {}
                Ok(false) => returned.left_alone.push(printable_path(node)),
                // A device that comes back starts afresh.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    returned
                        .faults
                        .push(format!("cannot restore {}: {error}", printable_path(node)));
                    return true;
                }
            }
            false
        });
        if let Some(Err(error)) = (self.owed.len() < before).then(|| self.write_journal(&self.owed))
        {
            log::warn!("cannot update {}: {error}", printable_path(&self.journal));
        }
        returned
    }

    /// A power cut restores every node, so the journal need not outlive one.
    fn write_journal(&self, nodes: &[PathBuf]) -> io::Result<()> {
        if nodes.is_empty() {
            return fs::remove_file(&self.journal);
        }
        let nodes: Option<Vec<_>> = nodes.iter().map(|node| node.to_str()).collect();
        let nodes = nodes.ok_or_else(|| io::Error::other("a node's path is not UTF-8"))?;
        disk::replace(
            &self.journal,
            json!({ "boot_id": procfs::boot_id(), "nodes": nodes }).to_string().as_bytes(),
        )
    }
}

pub fn read_journal(bytes: &[u8]) -> Option<Vec<PathBuf>> {
    let journal: Value = serde_json::from_slice(bytes).ok()?;
    let nodes =
        journal["nodes"].as_array().filter(|_| journal["boot_id"] == json!(procfs::boot_id()))?;
    nodes.iter().map(|node| node.as_str().map(PathBuf::from)).collect()
}
