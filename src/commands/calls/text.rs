//! The verbs' output for people.

use crate::commands::{Failure, Outcome};
use crate::model::printable;
use crate::platform::binder::{Ability, CaptureInfo, ServiceStatus};
use crate::sys::clock;
use std::io::{self, Write};

fn seconds(millis: i64) -> String {
    format!("{:.1} s", millis as f64 / 1000.0)
}

pub fn size(bytes: i64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KB", bytes / 1024),
        _ => format!("{:.1} MB", bytes as f64 / f64::from(1 << 20)),
    }
}

/// An age needs no time zone.
fn age(unix_millis: i64) -> String {
    match ((clock::realtime() / 1_000_000) as i64).saturating_sub(unix_millis).max(0) / 1000 {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

fn subject(pid: i32, name: &str, tag: &str) -> String {
    let target = match pid {
        0 if name.is_empty() => "whole system".into(),
        0 => format!("the next {name}"),
        _ => format!("{name} ({pid})"),
    };
    printable(if tag.is_empty() { target } else { format!("{target} \"{tag}\"") })
}

/// How a session ended, and what its capture lacks.
pub fn summary(err: &mut dyn Write, ending: &CaptureInfo) -> Outcome {
    if !ending.error.is_empty() {
        return Err(Failure::Refused(ending.error.clone()));
    }
    let CaptureInfo {
        samples,
        lostSamples: lost,
        truncatedStacks: cut,
        event,
        stopReason: reason,
        ..
    } = ending;
    let time = seconds(ending.durationMillis);
    writeln!(
        err,
        "Recorded {samples} samples of {event} in {time}: {lost} lost, {cut} truncated. Stop \
         reason: {reason}."
    )?;
    if !ending.emptyReason.is_empty() {
        writeln!(err, "There are no samples: {}.", printable(&ending.emptyReason))?;
    }
    Ok(ending.notes.iter().try_for_each(|note| writeln!(err, "Note: {}", printable(note)))?)
}

pub fn captures(out: &mut dyn Write, captures: &[CaptureInfo]) -> io::Result<()> {
    if captures.is_empty() {
        return writeln!(out, "No captures.");
    }
    let mut row = |[id, started, length, samples, size, trigger, reason, subject]: [&str; 8]| {
        writeln!(
            out,
            "{id:>5}  {started:<12} {length:>8} {samples:>8} {size:>9}  {trigger:<9} {reason:<14} \
             {subject}"
        )
    };
    row(["ID", "STARTED", "LENGTH", "SAMPLES", "SIZE", "TRIGGER", "STOP REASON", "TARGET"])?;
    for info in captures {
        let mut subject = subject(info.pid, &info.processName, &info.tag);
        if let Some(remark) = [&info.error, &info.emptyReason, &info.verdict]
            .into_iter()
            .find(|remark| !remark.is_empty())
        {
            subject += &format!(": {}", printable(remark));
        }
        if info.isDamaged {
            subject = "damaged: it is no whole capture; `delete` removes it".into();
        }
        let id = info.id.to_string();
        let samples = info.samples.to_string();
        let started = age(info.startUnixMillis);
        let length = seconds(info.durationMillis);
        let size = size(info.sizeBytes);
        row([
            &id,
            &started,
            &length,
            &samples,
            &size,
            &printable(&info.trigger),
            &printable(&info.stopReason),
            &subject,
        ])?;
    }
    Ok(())
}

pub fn status(
    out: &mut dyn Write,
    status: &ServiceStatus,
    abilities: &[Ability],
) -> io::Result<()> {
    writeln!(out, "profilerd {}, pid {}", status.version, status.pid)?;
    for warning in &status.warnings {
        writeln!(out, "Warning: {}", printable(warning))?;
    }
    let cpu = seconds(status.cpuMillis);
    let uptime = seconds(status.uptimeMillis);
    let resident = size(status.residentBytes);
    writeln!(out, "Own cost: {cpu} of CPU in {uptime}, {resident} resident")?;
    super::configure::write_status(out, status)?;
    let used = size(status.storeBytes);
    let quota = size(status.quotaBytes);
    writeln!(
        out,
        "Store: {} captures, {used} of a quota of {quota}, {} evicted",
        status.captureCount, status.evictedCaptures
    )?;
    match status.followedProcesses {
        ..0 => writeln!(out, "Mappings: not followed, {} lent", status.lenders)?,
        count => writeln!(
            out,
            "Mappings: {count} processes followed with {} gaps, {} lent",
            status.followGaps, status.lenders
        )?,
    }
    if status.lentFiles > 0 {
        writeln!(out, "Files of code: {} lent", status.lentFiles)?;
    }

    super::history::write_status(out, status)?;

    writeln!(out, "\nSessions:{}", if status.sessions.is_empty() { " none" } else { "" })?;
    for info in &status.sessions {
        let subject = subject(info.pid, &info.processName, &info.tag);
        let elapsed = seconds(info.elapsedMillis);
        let progress = format!(
            "{elapsed} of {}, {} samples, {} lost",
            seconds(info.durationMillis),
            info.samples,
            info.lostSamples
        );
        writeln!(
            out,
            "{:>5}  {} of {subject} for uid {}: {progress}",
            info.id, info.event, info.callerUid
        )?;
    }
    if !status.recentEndings.is_empty() {
        writeln!(out, "\nRecent endings:")?;
        captures(out, &status.recentEndings)?;
    }
    writeln!(out, "\nThis device allows:")?;
    abilities.iter().try_for_each(|ability| match ability.available {
        true => writeln!(out, "  {:<18} yes", ability.name),
        false => writeln!(out, "  {:<18} no: {}", ability.name, ability.remedy),
    })
}
