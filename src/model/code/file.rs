//! What a mapping shows.

use crate::model::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Contents {
    #[default]
    Code,
    /// The code that a file held at this real time. The file has changed during the session.
    CodeAsOf(Nanos),
    /// Not executable, but an interpreter's dex pc may point into it.
    Bytecode,
    /// One function, with this name, that has no file.
    Function(Box<[u8]>),
}

/// Anonymous memory has no inode.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: Box<[u8]>,
    /// The major number, then the minor, in 32 bits each.
    pub device: u64,
    pub inode: u64,
    pub contents: Contents,
}

/// The archives that code is mapped from. An `.sdm` holds an odex that the app's store compiled.
const ARCHIVES: [&[u8]; 4] = [b".apk", b".jar", b".zip", b".sdm"];
const DEX_HOLDERS: [&[u8]; 5] = [b".apk", b".jar", b".zip", b".dex", b".vdex"];
const ENTRY_MARK: &[u8] = b"!/";

fn undeleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

fn is_archive(name: &[u8]) -> bool {
    ARCHIVES.iter().any(|suffix| name.ends_with(suffix))
}

impl MappedFile {
    /// How perf spells anonymous memory.
    pub const ANONYMOUS: &'static [u8] = b"//anon";
    /// The images of the functions that ART has compiled, and of bytecode that has no file.
    pub const JIT: &'static [u8] = b"[jit]";
    pub const DEX: &'static [u8] = b"[dex in memory]";

    pub fn named(path: &[u8]) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Whether a mapping that is not executable is worth following.
    pub fn may_hold_dex(path: &[u8]) -> bool {
        let name = undeleted(path);
        name.starts_with(b"/") && DEX_HOLDERS.iter().any(|suffix| name.ends_with(suffix))
    }

    /// Memory that only looks like a file becomes anonymous, as a JIT's is when it maps its code
    /// twice. A library that was loaded from a memory file is mapped privately.
    pub fn or_anonymous(self, is_shared: bool) -> Self {
        let starts_with =
            |starts: &[&[u8]]| starts.iter().any(|start| self.path.starts_with(start));
        let is_memory =
            starts_with(&[b"/dev/zero", b"/SYSV", b"/anon_hugepage", b"[anon_shmem:", b"[heap]"])
                || (is_shared && starts_with(&[b"/memfd:", b"/dev/shm/"]));
        match is_memory && self.contents == Contents::Code && !self.is_generated() {
            true => Self::named(Self::ANONYMOUS),
            false => self,
        }
    }

    /// The offset to keep for a mapping at `start`. The kernel's records and /proc differ on it.
    pub fn mapped_offset(&self, start: u64, stated: u64) -> u64 {
        match self.inode {
            _ if self.is_vdso() => 0,
            0 if self.is_anonymous() || !self.path.starts_with(b"/") => start,
            _ => stated,
        }
    }

    pub fn is_anonymous(&self) -> bool {
        self.path.starts_with(Self::ANONYMOUS) || self.path.starts_with(b"[anon:")
    }

    /// Whether this is a runtime whose JIT begins every frame by saving the frame pointer.
    pub fn is_jit_with_frame_records(&self) -> bool {
        let name = self.name().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let runtimes: [&[u8]; 6] =
            [b"libjvm.so", b"libcoreclr.so", b"node", b"nodejs", b"deno", b"d8"];
        runtimes.contains(&name) || name.starts_with(b"libnode.so")
    }

    pub fn is_vdso(&self) -> bool {
        self.inode == 0 && *self.path == *b"[vdso]"
    }

    /// Whether this is memory that a JIT writes code to.
    pub fn is_generated(&self) -> bool {
        let of_art: [&[u8]; 2] = [b"/memfd:jit-", b"/dev/ashmem/dalvik-jit-"];
        self.is_anonymous() || of_art.iter().any(|start| self.path.starts_with(start))
    }

    pub fn is_libart(&self) -> bool {
        matches!(
            self.name().rsplit(|&byte| byte == b'/').next(),
            Some(b"libart.so" | b"libartd.so")
        )
    }

    /// Where the kernel keeps 32-bit Arm's signal trampolines.
    pub fn is_signal_page(&self) -> bool {
        *self.path == *b"[sigpage]"
    }

    pub fn is_archived_code(&self) -> bool {
        self.contents != Contents::Bytecode && is_archive(self.outer_name())
    }

    /// The path, without the kernel's mark on a file that has since been deleted.
    pub fn name(&self) -> &[u8] {
        undeleted(&self.path)
    }

    /// The same archive, named `APK!/ENTRY`. Offsets still count from the archive's start.
    pub fn entry(&self, name: &[u8]) -> Self {
        Self { path: [self.name(), ENTRY_MARK, name].concat().into(), ..self.clone() }
    }

    /// The name of the file that holds it.
    pub fn outer_name(&self) -> &[u8] {
        let name = self.name();
        let marks = (0..name.len()).filter(|&at| name[at..].starts_with(ENTRY_MARK));
        marks.map(|at| &name[..at]).find(|outer| is_archive(outer)).unwrap_or(name)
    }
}
