//! `profiler --adb record`: start, wait with progress, and fetch.

use super::{on_signals, Adb, App, Words};
use crate::cli::output::Output;
use crate::cli::progress::ProgressLine;
use crate::cli::pull::CaptureSource;
use crate::commands::{Failure, Outcome};
use crate::sys::signal::StopSignals;
use std::io;
use std::sync::mpsc::{channel, Receiver};
use std::time::{Duration, Instant};

/// Each question starts a shell on the device, which a system-wide profile would show.
const ASK: Duration = Duration::from_secs(2);
const DRAW: Duration = Duration::from_millis(100);

/// With `app`, it records a cold start of that.
pub fn record(adb: &Adb, app: Option<App>, signals: StopSignals, output: Output) -> Outcome {
    let (interrupt, interrupted) = channel();
    let draft = output.draft_path();
    let remove_draft = move || draft.into_iter().for_each(|path| drop(std::fs::remove_file(path)));
    on_signals(signals, move || _ = interrupt.send(()), remove_draft)?;

    let mut words = Words::of_program();
    words.verb = "start".into();
    if let Some(app) = &app {
        words.add_flag("--wait");
        app.stop()?;
    }
    let id = adb.json(&words.all())?.as_i64();
    let id = id.ok_or(Failure::Refused("the device gave no id; update its profilerd".into()))?;
    if let Err(failure) = app.iter().try_for_each(App::start) {
        // It ends with no capture, and says so.
        let _ = adb.run(&["stop", &id.to_string()], &mut |_| Ok(()), &mut io::sink());
        return Err(failure);
    }
    let fetched = wait(adb, id, &interrupted).and_then(|()| {
        // It says how the session ended, and returns once the capture can be opened.
        adb.copy(&["stop", &id.to_string()], &mut io::sink())?;
        let source = CaptureSource::Adb(adb.clone());
        let listed = source.list()?.into_iter().find(|capture| capture.id == id);
        let gone = format!("capture {id} is gone from the device; raise store.quota_mb");
        let capture = listed.ok_or(Failure::Refused(gone))?;
        output.fill(|file| source.fetch(&capture, file))
    });
    if matches!(fetched, Err(Failure::Refused(_))) {
        eprintln!("Session {id} was not fetched. `profiler --adb pull` fetches what was kept.");
    }
    fetched
}

/// Until the session ends, or a signal comes.
fn wait(adb: &Adb, id: i64, interrupted: &Receiver<()>) -> Outcome {
    let progress = ProgressLine::new(false)?;
    while let Some(session) = adb.sessions()?.into_iter().find(|it| it["id"] == id) {
        let [elapsed, duration, samples] =
            ["elapsed_ms", "duration_ms", "samples"].map(|key| session[key].as_u64().unwrap_or(0));
        let is_waiting = session["waiting"] == true;
        let left = Duration::from_millis(duration.saturating_sub(elapsed));
        let asked = Instant::now();
        while asked.elapsed() < left.clamp(DRAW, ASK) {
            let elapsed = if is_waiting {
                0
            } else {
                elapsed.saturating_add(asked.elapsed().as_millis() as u64)
            };
            progress.show(elapsed.min(duration), duration, samples);
            if interrupted.recv_timeout(DRAW).is_ok() {
                return Ok(());
            }
        }
    }
    Ok(())
}
