//! A session of profilerd's, driven through the AIDL.

use std::io::Read;
use std::sync::mpsc::{channel, Receiver, Sender};
use std::time::{Duration, Instant};

use super::{Ending, Recording};
use crate::support::aidl::CaptureInfo::CaptureInfo;
use crate::support::aidl::IProfilerCallback::{BnProfilerCallback, IProfilerCallback};
use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::{Connection, Daemon, Process, Result};

/// The built-in settings, with room for the long session.
pub const CONFIG: &str = "
    limits { duration_seconds { default: 600 } file_kb { default: 524288 } }
    store { quota_mb: 2048 }
";

struct Callback(Sender<CaptureInfo>);

impl rsbinder::Interface for Callback {}

impl IProfilerCallback for Callback {
    fn onFinished(&self, info: &CaptureInfo) -> rsbinder::BinderResult<()> {
        let CaptureInfo { samples, lostSamples, .. } = *info;
        let stop_reason = info.stopReason.clone();
        let error = info.error.clone();
        let info = CaptureInfo {
            samples,
            lostSamples,
            stopReason: stop_reason,
            error,
            ..Default::default()
        };
        // Nobody listens once the benchmark has failed.
        let _ = self.0.send(info);
        Ok(())
    }
}

pub struct Session<'a> {
    daemon: &'a Daemon,
    connection: Connection,
    id: i64,
    finished: Receiver<CaptureInfo>,
    start_latency: Duration,
}

impl<'a> Session<'a> {
    /// A `frequency_hz` of zero takes the default.
    pub fn start(daemon: &'a Daemon, target: &Process, frequency_hz: i32) -> Result<Self> {
        Self::copying(0, daemon, target, frequency_hz)
    }

    /// A `stack_bytes` of zero lets the daemon choose.
    pub fn copying(
        stack_bytes: i32,
        daemon: &'a Daemon,
        target: &Process,
        frequency_hz: i32,
    ) -> Result<Self> {
        let connection = daemon.connect()?;
        let (sender, finished) = channel();
        let callback = BnProfilerCallback::new_binder(Callback(sender));
        let config = SessionConfig {
            pid: target.pid().as_raw(),
            frequencyHz: frequency_hz,
            stackBytes: stack_bytes,
            event: "cpu-clock".into(),
            ..Default::default()
        };
        let called = Instant::now();
        let id = connection.service.start(&config, Some(&callback))?;
        Ok(Self { daemon, connection, id, finished, start_latency: called.elapsed() })
    }
}

impl Recording for Session<'_> {
    fn recorder(&self) -> &Process {
        &self.daemon.process
    }

    fn start_latency(&self) -> Duration {
        self.start_latency
    }

    fn stop(&mut self) -> Result<Ending> {
        let asked = Instant::now();
        self.connection.service.stop(self.id)?;
        let info = self.finished.recv_timeout(Duration::from_secs(60))?;
        if info.stopReason != "requested" || !info.error.is_empty() {
            return Err(format!("the session ended with {} {}", info.stopReason, info.error).into());
        }
        let capture = std::os::fd::OwnedFd::from(self.connection.service.openCapture(self.id)?);
        let mut capture = std::fs::File::from(capture);
        capture.read_exact(&mut [0; 8])?;
        Ok(Ending {
            latency: asked.elapsed(),
            cpu_time: self.recorder().cpu_time()?,
            peak_megabytes: self.recorder().megabytes("VmHWM:")?,
            samples: info.samples as f64,
            lost_samples: info.lostSamples as f64,
            file_bytes: capture.metadata()?.len() as f64,
        })
    }
}
