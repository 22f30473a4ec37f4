//! The records of a capture's data section, as bytes.

use crate::model::{Mapping, Stack, Tick};
use crate::sys::perf::{field, record::*};

/// Keeps the largest record under 64 KB.
const MAX_NAME_BYTES: usize = 4096;

pub trait Put {
    fn u32(&mut self, value: u32);
    fn u64(&mut self, value: u64);
    /// With at least one NUL after it, to a multiple of `unit` bytes.
    fn padded(&mut self, text: &[u8], unit: usize);
    /// A record header, then what `body` puts.
    fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Self));
}

impl Put for Vec<u8> {
    fn u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn padded(&mut self, text: &[u8], unit: usize) {
        let text = &text[..text.len().min(MAX_NAME_BYTES)];
        let end = self.len() + (text.len() + 1).next_multiple_of(unit);
        self.extend_from_slice(text);
        self.resize(end, 0);
    }

    fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.u32(kind);
        self.u32(misc.into());
        body(self);
        let bytes = (self.len() - start) as u16;
        self[start + 6..start + 8].copy_from_slice(&bytes.to_le_bytes());
    }
}

pub fn event_id(index: usize) -> u64 {
    index as u64 + 1
}

fn put_thread(out: &mut Vec<u8>, tick: Tick) {
    out.u32(tick.pid);
    out.u32(tick.tid);
}

/// Which fields a capture's records have.
#[derive(Clone, Copy)]
pub struct Form {
    /// One event needs none, which saves a fifteenth of a typical file.
    has_ids: bool,
}

impl Form {
    pub fn of(events: usize) -> Self {
        Self { has_ids: events > 1 }
    }

    pub fn sample_type(self) -> u64 {
        if self.has_ids {
            field::COMMON
        } else {
            field::COMMON & !field::IDENTIFIER
        }
    }

    fn put_id(self, out: &mut Vec<u8>, event: usize) {
        if self.has_ids {
            out.u64(event_id(event));
        }
    }

    /// Any record but a sample ends with the fields that say where it belongs among them.
    fn with_trailer(
        self,
        out: &mut Vec<u8>,
        kind: u32,
        misc: u16,
        tick: Tick,
        body: impl FnOnce(&mut Vec<u8>),
    ) {
        out.record(kind, misc, |out| {
            body(out);
            put_thread(out, tick);
            out.u64(tick.time);
            out.u64(tick.cpu.into());
            self.put_id(out, 0);
        });
    }

    /// `root` follows the user frames.
    pub fn sample(self, out: &mut Vec<u8>, tick: Tick, stack: &Stack, root: Option<u64>) {
        let kernel = &stack.kernel;
        let user = &stack.user;
        let mode = if kernel.is_empty() { MISC_USER } else { MISC_KERNEL };
        out.record(SAMPLE, mode, |out| {
            self.put_id(out, tick.event.into());
            out.u64(kernel.first().or(user.first()).copied().or(root).unwrap_or(0));
            put_thread(out, tick);
            out.u64(tick.time);
            out.u64(tick.cpu.into());
            out.u64(tick.period);
            let marked = |frames: usize| frames + usize::from(frames > 0);
            let user_frames = user.len() + usize::from(root.is_some());
            out.u64((marked(kernel.len()) + marked(user_frames)) as u64);
            if !kernel.is_empty() {
                out.u64(CONTEXT_KERNEL);
                kernel.iter().for_each(|&address| out.u64(address));
            }
            if user_frames > 0 {
                out.u64(CONTEXT_USER);
                user.iter().chain(&root).for_each(|&address| out.u64(address));
            }
        });
    }

    pub fn name(self, out: &mut Vec<u8>, tick: Tick, name: &[u8]) {
        self.with_trailer(out, COMM, 0, tick, |out| {
            put_thread(out, tick);
            out.padded(name, 8);
        });
    }

    /// Tells perf that a thread id now belongs to another process.
    pub fn new_thread(self, out: &mut Vec<u8>, tick: Tick) {
        self.with_trailer(out, FORK, 0, tick, |out| {
            [tick.pid, tick.pid, tick.tid, tick.pid].into_iter().for_each(|id| out.u32(id));
            out.u64(tick.time);
        });
    }

    pub fn mapping(self, out: &mut Vec<u8>, tick: Tick, mapping: &Mapping, name: &[u8]) {
        self.with_trailer(out, MMAP2, MISC_USER, tick, |out| {
            put_thread(out, tick);
            [mapping.start, mapping.end - mapping.start, mapping.offset]
                .into_iter()
                .for_each(|word| out.u64(word));
            out.u32((mapping.file.device >> 32) as u32);
            out.u32(mapping.file.device as u32);
            out.u64(mapping.file.inode);
            out.u64(0);
            out.u32((libc::PROT_READ | libc::PROT_EXEC) as u32);
            out.u32(libc::MAP_PRIVATE as u32);
            out.padded(name, 8);
        });
    }

    /// One mapping for the kernel and its modules. `text` is the address of `_text`.
    pub fn kernel_mapping(self, out: &mut Vec<u8>, tick: Tick, start: u64, text: u64) {
        let tick = Tick { pid: u32::MAX, tid: 0, ..tick };
        self.with_trailer(out, MMAP, MISC_KERNEL, tick, |out| {
            put_thread(out, tick);
            [start, u64::MAX - start, text].into_iter().for_each(|word| out.u64(word));
            out.padded(b"[kernel.kallsyms]_text", 8);
        });
    }
}

/// Lets perf release what it has sorted so far.
pub fn finished_round(out: &mut Vec<u8>) {
    out.record(FINISHED_ROUND, 0, |_| {});
}
