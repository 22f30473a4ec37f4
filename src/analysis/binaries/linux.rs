//! What the running kernel can tell of a recording that was made under it.

use super::BuildId;
use crate::image::{Elf, KernelSymbols};
use crate::sys::{memory, procfs};

pub fn host_name() -> Option<String> {
    procfs::kernel_setting("hostname")
}

pub fn kernel_release() -> Option<String> {
    procfs::kernel_setting("osrelease")
}

pub fn own_vdso() -> Option<Elf> {
    Elf::from_memory(memory::vdso().ok()?)
}

pub struct RunningKernel(KernelSymbols);

impl RunningKernel {
    /// If it is that build, or else that release, and its code begins at that address.
    pub fn if_it_is(build_id: Option<BuildId>, release: Option<&str>, text: u64) -> Option<Self> {
        let is_same = match build_id {
            Some(id) => {
                let notes = std::fs::read("/sys/kernel/notes").ok()?;
                notes.windows(id.bytes().len()).any(|bytes| bytes == id.bytes())
            }
            None => release? == kernel_release()?,
        };
        (is_same && KernelSymbols::text_address() == Some(text))
            .then(|| Self(KernelSymbols::read()))
    }

    pub fn name_at(&self, address: u64) -> Option<Vec<u8>> {
        self.0.symbols_at(&[address]).pop().map(|symbol| symbol.name)
    }
}
