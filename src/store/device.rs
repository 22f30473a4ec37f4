//! What a capture says of its device, and its app.

use super::{remove, unwritable, Store};
use crate::config::FleetConfig;
use crate::model::proto::manifest as proto;
use crate::model::{Arch, Labels, Result};
use crate::platform::properties;
use crate::sys::{cpu, disk, procfs};
use std::sync::Arc;

const ID_FILE: &str = "device-id";
const ID_DIGITS: usize = 32;

/// From a process's uid, where that is known, and its name.
pub type AppVersions = Box<dyn Fn(Option<u32>, &str) -> Option<i64> + Send + Sync>;

/// Only a daemon has one. A store that lasts for one recording is no device of a fleet.
pub struct FleetMember {
    pub config: FleetConfig,
    pub app_versions: AppVersions,
}

impl Store {
    /// It may wait for the disk.
    pub(super) fn describe_device(&self, manifest: &mut proto::Manifest) {
        let member = self.hooks.fleet.as_ref();
        let config = member.map(|member| &member.config);
        manifest.device = Some(proto::Device {
            architecture: Some(Arch::NATIVE.name().into()),
            kernel_release: nix::sys::utsname::uname()
                .ok()
                .map(|names| names.release().to_string_lossy().into()),
            online_cpus: cpu::online().ok().map(|cpus| cpus.len() as u32),
            boot_id: procfs::boot_id(),
            profilerd_version: Some(env!("CARGO_PKG_VERSION").into()),
            build_fingerprint: properties::get(c"ro.build.fingerprint")
                .or_else(|| config?.build.clone()),
            model: properties::get(c"ro.product.model").or_else(|| config?.model.clone()),
            id: member.and_then(|_| self.device_id()),
            ..Default::default()
        })
        .into();
        let Some(member) = member else { return };
        // A caller cannot pass its capture off as another group's.
        let mut labels = Labels::from_stored(&manifest.labels);
        labels.0.extend(member.config.labels.0.clone());
        manifest.labels = labels.stored();
        if let Some(target) = manifest.target.as_mut() {
            let uid = target.uid.or_else(|| procfs::uid(target.pid()).ok());
            target.app_version_code = (member.app_versions)(uid, target.name());
        }
    }

    /// None if a new one cannot be kept, since each capture would then seem to be of another device.
    fn device_id(&self) -> Option<String> {
        let _turn = self.identifying.take();
        let is_id = |text: &String| {
            text.len() == ID_DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit())
        };
        let kept = String::from_utf8_lossy(&self.read_state(ID_FILE)).trim().to_owned();
        Some(kept).filter(is_id).or_else(|| {
            let new = procfs::kernel_setting::<String>("random/uuid")?.replace('-', "");
            disk::replace(&self.root.join(ID_FILE), format!("{new}\n").as_bytes())
                .ok()
                .map(|()| new)
        })
    }

    pub fn reset_device_id(self: &Arc<Self>) -> Result<()> {
        let reset = self.errand(|store| {
            let _turn = store.identifying.take();
            remove(&store.root.join(ID_FILE)).map_err(|error| unwritable(&store.root, error))
        });
        reset?.wait_briefly().unwrap_or(Ok(()))
    }
}
