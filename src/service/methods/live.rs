//! Live sessions, as the AIDL has them.

use crate::model::{ErrorKind, Nanos, Result, MILLISECOND};
use crate::platform::binder::{LiveFrame, LiveFunction};
use crate::service::parcels::signed;
use crate::session::{LiveFeed, Next, Request};

/// Returns the interval.
pub fn check(request: &Request, interval_millis: i32) -> Result<Nanos> {
    let refusal = match interval_millis {
        _ if request.plan.events.len() > 1 => "a live session samples one event; name one".into(),
        _ if request.plan.off_cpu => "a live session shows only time on a CPU; record one".into(),
        _ if request.plan.aim.awaited.is_some() || request.plan.calls.is_some() => {
            "a live session neither waits for a process nor counts calls; record one".into()
        }
        0 => return Ok(1000 * MILLISECOND),
        100..=60_000 => return Ok(u64::from(interval_millis.unsigned_abs()) * MILLISECOND),
        _ => format!("cannot make a frame each {interval_millis} ms; ask for 100 to 60000"),
    };
    Err(ErrorKind::InvalidArgument.because(refusal))
}

pub fn frame_after(feed: &LiveFeed, number: i64) -> LiveFrame {
    let empty = LiveFrame { event: feed.manifest.settings.event().into(), ..Default::default() };
    match feed.after(number.try_into().unwrap_or(0)) {
        Next::NotYet => empty,
        Next::Ended(manifest) => {
            let why =
                manifest.empty_reason.iter().map(|why| format!("There were no samples: {why}."));
            let notes = why.chain(manifest.notes.iter().cloned()).collect();
            LiveFrame { stopReason: manifest.stop_reason().into(), notes, ..empty }
        }
        Next::Frame(frame) => {
            let functions = frame.functions.iter().map(|hot| LiveFunction {
                symbol: hot.symbol.clone(),
                image: hot.image.clone(),
                selfPeriod: signed(hot.self_period),
                totalPeriod: signed(hot.total_period),
            });
            LiveFrame {
                number: signed(frame.number),
                durationMillis: signed(frame.duration / MILLISECOND),
                samples: signed(frame.samples),
                lostSamples: signed(frame.lost_samples),
                period: signed(frame.period),
                functions: functions.collect(),
                ..empty
            }
        }
    }
}
