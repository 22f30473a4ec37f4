//! The daemon's own memory and limits.

use nix::unistd::{sysconf, SysconfVar};
use std::io;

pub fn page_bytes() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |it| super::widen(it.unsigned_abs()))
}

/// What the kernel cannot take back from this process: its heap, its stacks and its ring buffers.
pub fn held_bytes() -> u64 {
    let anonymous = super::procfs::status_number(std::process::id(), "RssAnon").unwrap_or(0);
    anonymous.saturating_mul(crate::model::KB) + super::perf::ring::mapped_bytes()
}

/// A copy of the vDSO, which is the same in every 64-bit process.
pub fn vdso() -> io::Result<Vec<u8>> {
    let space = super::procfs::read_maps(std::fs::File::open("/proc/self/maps")?)?;
    let mut mappings = space.chunks().iter().flat_map(|chunk| chunk.iter());
    let vdso = mappings.find(|mapping| mapping.file.is_vdso()).ok_or(io::ErrorKind::NotFound)?;
    let length = (vdso.end - vdso.start) as usize;
    // SAFETY: the kernel keeps this range mapped, readable and unchanged while the process lives.
    Ok(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, length) }.to_vec())
}

/// Keeps the allocator from holding on to what a session has freed.
pub fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no pointers are passed.
    unsafe {
        // A fixed threshold sends tables straight to the kernel and back.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives freed memory back to the kernel.
pub fn release_free_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no pointers are passed.
    unsafe {
        libc::malloc_trim(0);
    }
    #[cfg(target_os = "android")]
    {
        extern "C" {
            fn mallopt(option: libc::c_int, value: libc::c_int) -> libc::c_int;
        }
        const M_PURGE: libc::c_int = -101;
        // SAFETY: no pointers are passed.
        unsafe { mallopt(M_PURGE, 0) };
    }
}

#[derive(Clone, Copy)]
pub enum Resource {
    Descriptors,
    LockedMemory,
}

/// Raises a limit as far as it may go, and returns it.
pub fn raise_limit(resource: Resource) -> u64 {
    let resource = match resource {
        Resource::Descriptors => libc::RLIMIT_NOFILE,
        Resource::LockedMemory => libc::RLIMIT_MEMLOCK,
    };
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    unsafe {
        if libc::getrlimit(resource, &mut limit) == 0 && limit.rlim_cur < limit.rlim_max {
            let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
            if libc::setrlimit(resource, &raised) == 0 {
                limit = raised;
            }
        }
    }
    super::widen(limit.rlim_cur)
}

/// Whether this many more descriptors could be opened now.
pub fn try_descriptors(count: usize) -> std::io::Result<()> {
    use std::os::fd::AsFd;
    let first = super::wait::Bell::new().map_err(std::io::Error::other)?;
    let copies = (1..count).map(|_| first.as_fd().try_clone_to_owned());
    copies.collect::<Result<Vec<_>, _>>().map(drop)
}
