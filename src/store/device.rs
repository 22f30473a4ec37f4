//! This device, as a capture's manifest describes it.

use crate::model::proto::manifest as proto;
use crate::model::Arch;
use crate::platform::properties;
use crate::sys::{cpu, procfs};

pub fn describe() -> proto::Device {
    proto::Device {
        architecture: Some(Arch::NATIVE.name().into()),
        kernel_release: nix::sys::utsname::uname()
            .ok()
            .map(|names| names.release().to_string_lossy().into()),
        online_cpus: cpu::online().ok().map(|cpus| cpus.len() as u32),
        boot_id: procfs::boot_id(),
        profilerd_version: Some(env!("CARGO_PKG_VERSION").into()),
        build_fingerprint: properties::get(c"ro.build.fingerprint"),
        ..Default::default()
    }
}
