//! Starts a session, and waits for its callback.

use crate::commands::{Failure, Outcome};
use crate::platform::binder::{self, CaptureInfo, IProfilerService, SessionConfig, SessionInfo};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

/// Asking for progress also finds out that the daemon has died.
const PROGRESS: Duration = Duration::from_millis(200);

pub struct Pending {
    pub id: i64,
    ended: Receiver<CaptureInfo>,
}

impl Pending {
    pub fn start(service: &dyn IProfilerService, config: &SessionConfig) -> Outcome<Self> {
        let (end, ended) = mpsc::channel();
        let callback = binder::new_callback(move |info| drop(end.send(copy(info))));
        Ok(Self { id: service.start(config, Some(&callback))?, ended })
    }

    pub fn wait(
        &self,
        service: &dyn IProfilerService,
        mut progress: impl FnMut(&SessionInfo),
    ) -> Outcome<CaptureInfo> {
        loop {
            match self.ended.recv_timeout(PROGRESS) {
                Ok(ending) => return Ok(ending),
                Err(RecvTimeoutError::Timeout) => {
                    let status = service.getStatus()?;
                    status
                        .sessions
                        .iter()
                        .filter(|session| session.id == self.id)
                        .for_each(&mut progress);
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::Refused(format!(
                        "profilerd went away during session {}; check its log",
                        self.id
                    )));
                }
            }
        }
    }
}

/// Soong's parcelables are not `Clone`.
fn copy(info: &CaptureInfo) -> CaptureInfo {
    CaptureInfo {
        path: info.path.clone(),
        trigger: info.trigger.clone(),
        stopReason: info.stopReason.clone(),
        processName: info.processName.clone(),
        tag: info.tag.clone(),
        event: info.event.clone(),
        emptyReason: info.emptyReason.clone(),
        error: info.error.clone(),
        notes: info.notes.clone(),
        verdict: info.verdict.clone(),
        rootKind: info.rootKind.clone(),
        rootWait: info.rootWait.clone(),
        rootProcessName: info.rootProcessName.clone(),
        rootThreadName: info.rootThreadName.clone(),
        rootFunction: info.rootFunction.clone(),
        labels: info.labels.clone(),
        ..*info
    }
}
