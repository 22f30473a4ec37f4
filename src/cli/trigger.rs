//! `profiler trigger -o`: report, wait for the capture, and fetch it.

use super::adb::{self, Words};
use super::output::Output;
use super::pull::CaptureSource;
use super::Transport;
use crate::commands::{ControlVerb, Failure, Outcome};
use crate::model::printable_path;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(200);
/// A rule may ask for a minute after its trigger, and a graver trigger for another.
const PATIENCE: Duration = Duration::from_secs(150);

pub fn run(trigger: ControlVerb, file: &Path, transport: &Transport) -> Outcome {
    // First, so that a bad path spends no budget.
    let output = Output::prepare(file, Output::PRIVATE)?;
    let source = CaptureSource::reach(transport)?;
    let mut answer = Vec::new();
    match &source {
        CaptureSource::Adb(adb) => adb.copy(&Words::of_program().all(), &mut answer)?,
        CaptureSource::Daemon(daemon) => daemon.run(trigger, &mut answer, &mut io::stderr())?,
    }
    // With no id, the verb has said what suppressed the trigger.
    let id = adb::parse(&answer).ok().and_then(|id| id.as_i64()).ok_or(Failure::Reported(1))?;
    println!("{id}");
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(capture) = source.list()?.into_iter().find(|capture| capture.id == id) {
            output.fill(|file| source.fetch(&capture, file))?;
            eprintln!("Wrote {0}. Next: profiler explain {0}", printable_path(file));
            return Ok(());
        }
        std::thread::sleep(POLL);
    }
    Err(Failure::Refused(format!("capture {id} never came; `status` says how it ended")))
}
