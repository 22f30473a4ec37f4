//! Where and when a recording was made, which is all there is to go by without a build id.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{linux, Folders};
use crate::image::{all_listed, Elf, Symbol};
use crate::model::Arch;
use crate::sys::files::{inode, open_regular};

pub struct Recorder {
    pub architecture: Option<String>,
    pub host_name: Option<String>,
    pub kernel_release: Option<String>,
    pub ended_by: Option<SystemTime>,
    /// That the recording is in.
    pub folder: PathBuf,
    pub is_profilerd: bool,
    pub is_simpleperf: bool,
}

impl Recorder {
    fn arch(&self) -> Option<Arch> {
        match self.architecture.as_deref()? {
            "x86_64" => Some(Arch::X86_64),
            "aarch64" | "arm64" => Some(Arch::Arm64),
            name if name.starts_with("arm") => Some(Arch::Arm),
            _ => None,
        }
    }

    /// Where the file does not say, by the registers that it asked for. Only arm64 has a 33rd.
    pub fn arch_by(&self, register_mask: u64) -> Option<Arch> {
        let guess = if register_mask >> 32 == 1 { Arch::Arm64 } else { Arch::X86_64 };
        let stated = self.architecture.as_ref().map_or(Some(guess), |_| self.arch());
        // A 32-bit recorder on an arm64 kernel.
        stated.map(|it| if it == Arch::Arm64 && register_mask >> 16 == 0 { Arch::Arm } else { it })
    }

    pub(super) fn could_run(&self, elf: &Elf) -> bool {
        let runs = |arch| {
            self.arch() == Some(arch) || (arch, self.arch()) == (Arch::Arm, Some(Arch::Arm64))
        };
        self.architecture.is_none() || elf.arch().is_none_or(runs)
    }

    /// Unless the recording names another.
    pub(super) fn is_this_machine(&self) -> bool {
        self.host_name.is_none() || self.host_name == linux::host_name()
    }

    pub(super) fn has_this_kernel(&self) -> bool {
        self.kernel_release.is_some() && self.kernel_release == linux::kernel_release()
    }

    /// Each run of a container has a host name of its own, so an inode number counts for more.
    pub(super) fn may_have_mapped(&self, path: &Path, recorded_inode: u64) -> bool {
        let Ok(file) = path.metadata() else { return false };
        let is_newer = file.modified().ok().zip(self.ended_by).is_some_and(|(it, end)| it > end);
        let is_same = match recorded_inode {
            0 => self.is_this_machine(),
            recorded => inode(&file) == Some(recorded),
        };
        is_same && !is_newer
    }

    /// Beside the recording, in a folder of symbols, or where the JIT wrote it.
    pub fn perf_map(&self, pid: u32, folders: &Folders) -> Option<(PathBuf, Vec<Symbol>)> {
        let name = format!("perf-{pid}.map");
        let written = Path::new("/tmp").join(&name);
        let mut places = vec![self.folder.join(&name)];
        places.extend(folders.at_path(Path::new(&name)).chain(folders.at_path(&written)));
        places.extend(self.is_this_machine().then_some(written.clone()));
        let file = places.iter().find_map(|place| open_regular(place))?;
        Some((written, all_listed(file)))
    }
}
