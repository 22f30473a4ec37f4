//! Stands in for `linux.rs` on a host that cannot have made any recording.

use super::BuildId;
use crate::image::Elf;

pub fn host_name() -> Option<String> {
    None
}

pub fn kernel_release() -> Option<String> {
    None
}

pub fn own_vdso() -> Option<Elf> {
    None
}

pub enum RunningKernel {}

impl RunningKernel {
    pub fn if_it_is(_: Option<BuildId>, _release: Option<&str>, _text: u64) -> Option<Self> {
        None
    }

    pub fn name_at(&self, _: u64) -> Option<Vec<u8>> {
        match *self {}
    }
}
