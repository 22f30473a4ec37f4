//! An uploader whose only state is the file of what it has taken.

use super::generated::android::system::profiler::CaptureInfo::CaptureInfo;
use super::generated::android::system::profiler::ICaptureListener::{
    BnCaptureListener, ICaptureListener,
};
use super::{service, IProfilerService, Result};
use rsbinder::{ProcessState, Strong};
use std::fs::File;
use std::io::Write;
use std::time::Duration;

struct Uploader {
    taken: File,
    service: Strong<dyn IProfilerService>,
}

impl rsbinder::Interface for Uploader {}

impl ICaptureListener for Uploader {
    fn onCapture(&self, info: &CaptureInfo) -> rsbinder::BinderResult<bool> {
        let summary = self.service.getSummary(info.id)?;
        let line = format!("{} {} {} {}\n", info.sequence, info.id, info.trigger, summary.len());
        Ok((&self.taken).write_all(line.as_bytes()).is_ok())
    }
}

pub fn listen(path: &str) -> Result {
    loop {
        if let Ok(service) = service() {
            ProcessState::start_thread_pool();
            let taken = File::options().append(true).open(path)?;
            let lines = std::fs::read_to_string(path)?;
            let last = lines.lines().last().and_then(|line| line.split(' ').next()?.parse().ok());
            let uploader =
                BnCaptureListener::new_binder(Uploader { taken, service: service.clone() });
            match service.listen("test", Some(&uploader), last.unwrap_or(0)) {
                Err(refusal)
                    if refusal.exception_code() == rsbinder::ExceptionCode::ServiceSpecific =>
                {
                    return Err(refusal.into())
                }
                _ => println!("listening"),
            }
            while service.as_binder().ping_binder().is_ok() {
                std::thread::sleep(Duration::from_millis(200));
            }
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}
