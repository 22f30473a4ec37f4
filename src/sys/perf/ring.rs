//! The ring into which the kernel writes an event's records.

use crate::sys::perf::PerfEvent;
use nix::sys::mman::{mmap, munmap, MapFlags, ProtFlags};
use std::ffi::c_void;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

/// Offsets in `perf_event_mmap_page`.
const HEAD: usize = 1024;
const TAIL: usize = 1032;
const LINE_BYTES: u64 = 64;
/// More than a record that is being written and has not been published.
pub const IN_FLIGHT_BYTES: u64 = 8192;

static MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Of all this process's ring buffers. Kernels differ in whether they count them as resident.
pub fn mapped_bytes() -> u64 {
    MAPPED_BYTES.load(Ordering::Relaxed)
}

/// Positions count bytes since the ring was made, and never wrap.
pub struct Ring {
    map: NonNull<c_void>,
    page_bytes: usize,
    data_bytes: usize,
    /// The kernel leaves `tail..head` alone. These are our copies; only they bound reads.
    tail: u64,
    head: u64,
}

// SAFETY: the mapping belongs to this value alone, and to no thread in particular.
unsafe impl Send for Ring {}

impl Ring {
    /// `data_bytes` must be a power of two, and at least a page.
    pub fn map(event: &PerfEvent, data_bytes: u64) -> io::Result<Self> {
        // Mapping it writable tells the kernel to respect the tail.
        Self::map_with(event, data_bytes, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE)
    }

    fn map_with(event: &PerfEvent, data_bytes: u64, access: ProtFlags) -> io::Result<Self> {
        let page_bytes = crate::sys::memory::page_bytes() as usize;
        let data_bytes = data_bytes as usize;
        let length =
            NonZeroUsize::new(page_bytes + data_bytes).ok_or(io::ErrorKind::InvalidInput)?;

        // SAFETY: the kernel picks the address, so no existing memory is touched.
        let map = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, event, 0) }?;
        MAPPED_BYTES.fetch_add(length.get() as u64, Ordering::Relaxed);
        Ok(Self { map, page_bytes, data_bytes, tail: 0, head: 0 })
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both offsets are aligned and inside the control page, which lives as long as
        // `self`; the kernel too treats these words as atomic.
        unsafe { AtomicU64::from_ptr(self.map.as_ptr().byte_add(offset).cast()) }
    }

    /// Takes in the records published since the last call.
    pub fn refresh(&mut self) {
        // Acquire: the records were written before the head moved.
        let head = self.control_word(HEAD).load(Ordering::Acquire);
        self.head = head.clamp(self.head, self.tail + self.data_bytes as u64);
    }

    pub fn tail(&self) -> u64 {
        self.tail
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    /// Lets the kernel reuse everything before `position`.
    pub fn release(&mut self, position: u64) {
        self.tail = position.clamp(self.tail, self.head);
        // Release: our reads are over before the kernel writes there again.
        self.control_word(TAIL).store(self.tail, Ordering::Release);
    }

    /// Starts to bring bytes into the cache. Another CPU wrote them, so a read would wait for each
    /// line.
    pub fn prefetch(&self, at: u64, length: u64) {
        let lines = at & !(LINE_BYTES - 1)..self.head.min(at + length);
        for at in lines.step_by(LINE_BYTES as usize) {
            let offset = self.page_bytes + (at as usize & (self.data_bytes - 1));
            let line = self.map.as_ptr().wrapping_byte_add(offset);
            // SAFETY: a prefetch is a hint. It cannot fault, and changes no register or memory.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "prefetcht0 [{}]",
                    in(reg) line,
                    options(nostack, readonly, preserves_flags)
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(
                    "prfm pldl1keep, [{}]",
                    in(reg) line,
                    options(nostack, readonly, preserves_flags)
                );
                #[cfg(target_arch = "arm")]
                std::arch::asm!("pld [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
            }
        }
    }

    /// Published bytes, in place unless they wrap round the end; then `scratch` joins them.
    pub fn bytes<'a>(
        &'a self,
        at: u64,
        length: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        if at < self.tail || at.checked_add(length as u64)? > self.head {
            return None;
        }
        let start = (at % self.data_bytes as u64) as usize;
        let before_end = length.min(self.data_bytes - start);
        let part = |offset: usize, length: usize| {
            // SAFETY: the range is inside the data pages and inside `tail..head`, which the kernel
            // does not write. `release` needs `&mut self`, so it cannot run while this is borrowed.
            unsafe {
                let data = self.map.as_ptr().cast::<u8>().add(self.page_bytes + offset);
                std::slice::from_raw_parts(data, length)
            }
        };
        if before_end == length {
            return Some(part(start, length));
        }
        scratch.clear();
        scratch.extend_from_slice(part(start, before_end));
        scratch.extend_from_slice(part(0, length - before_end));
        Some(scratch)
    }
}

/// A ring that the kernel fills backwards, over its oldest records.
pub struct OverwriteRing(Ring);

impl OverwriteRing {
    pub fn map(event: &PerfEvent, data_bytes: u64) -> io::Result<Self> {
        Ring::map_with(event, data_bytes, ProtFlags::PROT_READ).map(Self)
    }

    fn written_bytes(&self) -> u64 {
        // Only a relaxed load is allowed on read-only memory.
        let head = self.0.control_word(HEAD).load(Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::Acquire);
        head.wrapping_neg()
    }

    /// A copy of its records, newest first, of which the last may be cut. The kernel is not paused.
    pub fn latest(&self) -> Vec<u8> {
        let Ring { map, page_bytes, data_bytes, .. } = self.0;
        let written = self.written_bytes();
        let start = written.wrapping_neg() as usize % data_bytes;
        let mut copy = Vec::with_capacity(data_bytes.min(written as usize));
        for offset in (0..data_bytes.min(written as usize)).step_by(8) {
            // SAFETY: records are whole words, so this is an aligned word inside the data pages.
            // The kernel may be writing it; such words are cut off below.
            let word = unsafe {
                map.as_ptr()
                    .byte_add(page_bytes + ((start + offset) & (data_bytes - 8)))
                    .cast::<u64>()
                    .read_volatile()
            };
            copy.extend_from_slice(&word.to_ne_bytes());
        }
        std::sync::atomic::fence(Ordering::Acquire);
        let overwritten =
            self.written_bytes().wrapping_sub(written).saturating_add(IN_FLIGHT_BYTES);
        copy.truncate(data_bytes.saturating_sub(overwritten as usize));
        copy
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let length = self.page_bytes + self.data_bytes;
        MAPPED_BYTES.fetch_sub(length as u64, Ordering::Relaxed);
        // SAFETY: this is the whole mapping that `map` made, and nothing borrows it any more.
        let _ = unsafe { munmap(self.map, length) };
    }
}
