//! Tells a session's caller, and DropBox, of a capture that has ended.

use super::access::Access;
use super::parcels;
use crate::autocapture::OnCaptured;
use crate::platform::binder::{IProfilerCallback, Strong};
use crate::platform::dropbox;
use crate::session::{Ending, Requester};
use crate::store::{OnRecovered, Stored};
use crate::sys::errands::Errands;
use std::fs::File;
use std::sync::Arc;

/// For automatic captures, which have no callback.
pub fn on_captured(to_dropbox: bool) -> OnCaptured {
    Box::new(move |ending: &Ending, requester| {
        // DropBox is in system_server, which may be the very process that hangs.
        let ending = ending.clone();
        let hand_over = move || announce(&ending, true, requester, None);
        if let Some(Err(error)) =
            to_dropbox.then(|| crate::sys::thread::spawn("dropbox", hand_over))
        {
            log::warn!("a capture was not given to DropBox: {error}");
        }
    })
}

/// Recovery runs early in the boot, before there is a DropBox.
pub fn on_recovered(access: Arc<Access>) -> OnRecovered {
    let errands = Errands::default();
    Box::new(move |stored: &Stored| {
        let Stored { id, path, .. } = stored.clone();
        let hand_over = move || {
            dropbox::wait_for_service();
            let file = File::open(path).map_err(|error| error.to_string());
            let handed = file.and_then(dropbox::hand_over);
            handed.unwrap_or_else(|cause| {
                log::warn!("capture {id} was not given to DropBox: {cause}")
            });
            Ok(())
        };
        if access.is_open_to_shell(stored.manifest.caller_uid()) {
            if let Err(error) = errands.start(hand_over) {
                log::warn!("capture {id} was not given to DropBox: {error}");
            }
        }
    })
}

pub fn announce(
    ending: &Ending,
    to_dropbox: bool,
    requester: Requester,
    callback: Option<Strong<dyn IProfilerCallback>>,
) {
    let id = ending.manifest.session_id();
    // Shell can read DropBox.
    let kept = ending.capture.as_ref().ok().filter(|_| to_dropbox && requester.open_to_shell);
    // Opened first, since the caller may delete the capture as soon as it hears of it.
    let kept = kept.map(|stored| File::open(&stored.path).map_err(|error| error.to_string()));
    if let Some(Err(status)) =
        callback.map(|callback| callback.onFinished(&parcels::ending(ending)))
    {
        log::warn!("session {id} dropped its callback: {status}");
    }
    if let Some(Err(cause)) = kept.map(|file| file.and_then(dropbox::hand_over)) {
        log::warn!("capture {id} was not given to DropBox: {cause}");
    }
}
