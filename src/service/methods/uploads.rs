//! The methods for an uploader, once its caller is known.

use crate::capture::{read_manifest, summary};
use crate::model::{ErrorKind, Result};
use crate::platform::binder::{ICaptureListener, Strong};
use crate::service::access::Caller;
use crate::service::lifecycle::Service;
use crate::service::listeners::{Delivery, ListenerName};

impl Service {
    pub(super) fn set_listener(
        &self,
        caller: Caller,
        name: &str,
        listener: Option<&Strong<dyn ICaptureListener>>,
        after: i64,
    ) -> Result<()> {
        let uid = self.calling_uid();
        if self.shared.access.requester(caller).restricted {
            let why =
                format!("uid {uid} may not listen for captures on a user build; call as system");
            return Err(ErrorKind::PermissionDenied.because(why));
        }
        let service = self.clone();
        let delivery = listener.map(|listener| Delivery {
            listener: listener.clone(),
            after,
            store: self.shared.sessions.store.clone(),
            is_recording: Box::new(move |id| service.recording(caller)(id)),
        });
        self.shared.listeners.replace(ListenerName { uid, name: name.into() }, delivery)
    }

    pub(super) fn summary(&self, caller: Caller, id: i64) -> Result<Vec<u8>> {
        let manifest = read_manifest(&self.open(caller, id)?);
        manifest.and_then(|manifest| summary(manifest).ok()).ok_or_else(|| {
            ErrorKind::Storage
                .because(format!("capture {id} is damaged, and has no summary; delete it"))
        })
    }
}
