//! `profiler doctor`: asks a daemon to check itself, or says why none answers.

use super::backend::Backend;
use super::Transport;
use crate::commands::{DoctorOptions, Failure, Outcome};
use crate::platform::diagnosis::{Diagnosis, Health};
use std::io;

pub fn run(options: &DoctorOptions, transport: &Transport) -> Outcome {
    let out = &mut io::stdout();
    if let Some(adb) = transport.adb() {
        return match adb.why_no_daemon()? {
            Some(fault) => options.report(&[fault.parcel()], out),
            None => adb.relay(),
        };
    }
    match transport.connect() {
        Ok(daemon) => options.run(&*daemon.service, out),
        Err(Failure::Refused(cause)) if transport.is_given() => {
            let fault = Diagnosis::of_message(Health::Failed, "daemon", &cause);
            options.report(&[fault.parcel()], out)
        }
        Err(_) => {
            let note = "none is running, so these checks are of `profiler record` by itself";
            let mut findings = vec![Health::Skipped.of("daemon", note).parcel()];
            findings.extend(Backend::reach(transport, None)?.service().diagnose()?);
            options.report(&findings, out)
        }
    }
}
