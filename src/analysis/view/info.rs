//! What one file holds, and what its manifest says. The manifest is walked by reflection, so a
//! field added to `proto/manifest.proto` shows here by itself.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use protobuf::reflect::{ReflectFieldRef, ReflectValueRef};
use protobuf::MessageDyn;
use serde_json::{json, Value};

use super::write_json;
use crate::analysis::binaries::{rebuilt_note, Folders};
use crate::analysis::catalog::Catalog;
use crate::analysis::read::{RecordedFile, Summary};
use crate::model::proto::manifest::{Manifest, Timeline};
use crate::model::{
    printable, printable_path, IntMap, IntSet, Nanos, Result, KB, MB, MILLISECOND, SECOND,
};

const LABEL_WIDTH: usize = 26;
const LISTED_MARKERS: usize = 20;

pub struct Info {
    path: PathBuf,
    /// For another recorder's file, the little of one that can be made out.
    manifest: Manifest,
    events: Vec<(String, u64)>,
    /// How many of each had a sample.
    sampled: [(&'static str, usize); 3],
}

impl Info {
    pub fn load(path: &Path) -> Result<Self> {
        let recording = RecordedFile::open(path)?;
        let mut made_out = Manifest::new();
        let recorder = recording.recorder();
        let device = made_out.device.mut_or_insert_default();
        device.architecture = recorder.architecture;
        device.kernel_release = recorder.kernel_release;

        let [mut processes, mut threads, mut cpus] = <[IntSet<u32>; 3]>::default();
        let mut first = Nanos::MAX;
        let mut last = 0;
        let mut catalog = Catalog::new();
        let mut stacks = IntMap::<_, u64>::default();
        let mut summary =
            recording.read(&mut catalog, &Folders::default(), &drop, |sample, _| {
                processes.insert(sample.thread.pid);
                threads.insert(sample.thread.tid);
                cpus.extend(sample.cpu);
                first = first.min(sample.time);
                last = last.max(sample.time);
                *stacks.entry(sample.stack).or_default() += 1;
            })?;
        made_out.duration_ns = last.checked_sub(first).filter(|_| last > 0);
        stacks.retain(|&stack, _| catalog.is_truncated(stack));
        let truncated_stacks = stacks.values().sum();
        summary.notes.extend(rebuilt_note(&summary.unnamed, &catalog));

        let empty_reason = summary.empty_reason(0);
        let Summary { events, lost_samples, notes, manifest, .. } = summary;
        let samples = events.iter().map(|(_, samples)| samples).sum();
        let mut manifest = manifest.unwrap_or(made_out);
        // `explain` shows it.
        manifest.digest.clear();
        manifest.notes = notes;
        manifest.empty_reason = empty_reason.filter(|_| samples == 0);
        let counts = manifest.counts.mut_or_insert_default();
        counts.set_samples(samples);
        counts.set_lost_samples(lost_samples);
        counts.set_truncated_stacks(truncated_stacks);
        let sampled =
            [("processes", processes.len()), ("threads", threads.len()), ("cpus", cpus.len())];
        Ok(Self { path: path.into(), manifest, events, sampled })
    }

    /// One object for one file, and else a list.
    pub fn write_all(
        infos: &[Self],
        is_list: bool,
        as_json: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match (infos, as_json) {
            ([only], true) if !is_list => write_json(&only.json(), out),
            ([only], false) if !is_list => only.write_text(out),
            (_, true) => write_json(&infos.iter().map(Self::json).collect(), out),
            (_, false) => infos.iter().enumerate().try_for_each(|(index, info)| {
                write!(out, "{}", if index > 0 { "\n" } else { "" })?;
                write_line(0, "file", &printable_path(&info.path), out)?;
                info.write_text(out)
            }),
        }
    }

    fn json(&self) -> Value {
        let mut info = message_json(&self.manifest);
        info["file"] = self.path.to_string_lossy().into();
        for count in ["samples", "lost_samples", "truncated_stacks", "truncations"] {
            info[count] = info["counts"][count].clone();
        }
        let events = self.events.iter();
        // As the other verbs choose.
        let is_default =
            |(_, samples): &&(String, u64)| *samples > 0 || self.manifest.has_format_version();
        let default = events.clone().find(is_default).or(self.events.first());
        info["event"] = default.map(|(name, _)| name.as_str()).into();
        info["events"] = events.map(|(name, n)| json!({"name": name, "samples": n})).collect();
        info["sampled"] = self.sampled.into_iter().collect();
        info
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for (name, samples) in &self.events {
            write_line(0, "event", &format!("{}, {samples} samples", printable(name)), out)?;
        }
        let mut manifest = self.manifest.clone();
        let timeline = manifest.timeline.take();
        let sleeps = std::mem::take(&mut manifest.sleeps).len();
        write_message(0, &manifest, out)?;
        if sleeps > 0 {
            write_line(0, "sleeps", &format!("{sleeps}, in --json"), out)?;
        }
        if let Some(timeline) = timeline {
            write_timeline(&timeline, manifest.start.monotonic_ns(), out)?;
        }
        writeln!(out, "sampled")?;
        let mut sampled = self.sampled.iter().filter(|(_, count)| *count > 0);
        sampled.try_for_each(|(what, count)| write_line(2, what, &count.to_string(), out))
    }
}

/// Every field has its key: an absent one is null.
fn message_json(message: &dyn MessageDyn) -> Value {
    let descriptor = message.descriptor_dyn();
    let entries = descriptor.fields().map(|field| {
        let value = match field.get_reflect(message) {
            ReflectFieldRef::Optional(value) => value.value().map_or(Value::Null, value_json),
            ReflectFieldRef::Repeated(values) => values.into_iter().map(value_json).collect(),
            ReflectFieldRef::Map(map) => {
                (&map).into_iter().map(|(key, it)| (key.to_string(), value_json(it))).collect()
            }
        };
        (field.name().to_owned(), value)
    });
    entries.collect()
}

fn value_json(value: ReflectValueRef) -> Value {
    match value {
        ReflectValueRef::U32(number) => number.into(),
        ReflectValueRef::U64(number) => number.into(),
        ReflectValueRef::I32(number) => number.into(),
        ReflectValueRef::I64(number) => number.into(),
        // By its shortest digits, since 0.1 would else widen to 0.10000000149. NaN becomes null.
        ReflectValueRef::F32(number) => number.to_string().parse().unwrap_or(f64::NAN).into(),
        ReflectValueRef::F64(number) => number.into(),
        ReflectValueRef::Bool(truth) => truth.into(),
        ReflectValueRef::Message(message) => message_json(&*message),
        other => other.to_string().into(),
    }
}

/// A line for each gauge, and for the first markers.
fn write_timeline(timeline: &Timeline, start: Nanos, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "timeline")?;
    let polls = &timeline.polls_monotonic_ns;
    let span =
        polls.last().zip(polls.first()).map_or(0, |(last, first)| last.saturating_sub(*first));
    write_line(2, "polls", &format!("{} in {}", polls.len(), time(span)), out)?;
    for gauge in &timeline.gauges {
        let mut least = f32::MAX;
        let mut most = f32::MIN;
        let mut sum = 0.0;
        let mut weights = 0.0;
        let values = (gauge.first_poll() as usize..polls.len()).zip(&gauge.values);
        for (poll, &value) in values.filter(|(_, value)| value.is_finite()) {
            // Polls are further apart in history than after its trigger.
            let weight = polls[poll].saturating_sub(polls[poll.saturating_sub(1)]).max(1) as f64;
            least = least.min(value);
            most = most.max(value);
            sum += f64::from(value) * weight;
            weights += weight;
        }
        let digits = if gauge.unit() == "V" { 3 } else { 1 };
        let unit = printable(gauge.unit());
        let text = match sum / weights {
            _ if least > most => "never read".into(),
            _ if least == most => format!("{least:.digits$} {unit}"),
            mean => format!("{mean:.digits$} {unit}, from {least:.digits$} to {most:.digits$}"),
        };
        write_line(2, &printable(gauge.name()), &text, out)?;
    }
    for marker in timeline.markers.iter().take(LISTED_MARKERS) {
        let sign = if marker.monotonic_ns() < start { "-" } else { "" };
        let name = printable(marker.name());
        let at = time(marker.monotonic_ns().abs_diff(start));
        let lasted = marker.duration_ns.filter(|&nanos| nanos > 0);
        let lasted = lasted.map(|nanos| format!(" for {}", time(nanos))).unwrap_or_default();
        write_line(2, "marker", &format!("{name}, at {sign}{at}{lasted}"), out)?;
    }
    let unlisted = timeline.markers.len().saturating_sub(LISTED_MARKERS) as u64;
    [("more markers, in --json", unlisted), ("dropped markers", timeline.dropped_markers())]
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .try_for_each(|(label, count)| write_line(2, label, &count.to_string(), out))
}

/// Only the fields that are set, in the order of their declaration.
fn write_message(indent: usize, message: &dyn MessageDyn, out: &mut dyn Write) -> io::Result<()> {
    for (name, value, repeats) in set_fields(message) {
        match value {
            ReflectValueRef::Message(inner) if !repeats => {
                writeln!(out, "{:indent$}{}", "", name.replace('_', " "))?;
                write_message(indent + 2, &*inner, out)?;
            }
            ReflectValueRef::String("") => {}
            value => {
                let (label, text) = describe(&name, value);
                write_line(indent, &label, &text, out)?;
            }
        }
    }
    Ok(())
}

/// Each value with its field's name, and whether that field repeats.
fn set_fields(message: &dyn MessageDyn) -> Vec<(String, ReflectValueRef<'_>, bool)> {
    let mut set = Vec::new();
    for field in message.descriptor_dyn().fields() {
        let values: Vec<_> = match field.get_reflect(message) {
            ReflectFieldRef::Optional(value) => value.value().into_iter().collect(),
            ReflectFieldRef::Repeated(values) => values.into_iter().collect(),
            ReflectFieldRef::Map(_) => Vec::new(),
        };
        set.extend(values.into_iter().map(|it| (field.name().into(), it, field.is_repeated())));
    }
    set
}

/// A label, and the value on one line. A unit at the end of a field's name moves to the value.
fn describe(name: &str, value: ReflectValueRef) -> (String, String) {
    let number = value.to_u64().or(value.to_u32().map(u64::from));
    let (label, text) = match (name.rsplit_once('_'), number, value) {
        (Some((label, "ns")), Some(nanos), _) => (label, time(nanos)),
        (Some((label, "bytes")), Some(bytes), _) => (label, size(bytes)),
        (Some((label, "hz")), Some(rate), _) => (label, format!("{rate} Hz")),
        (Some((label, "percent")), Some(share), _) => (label, format!("{share}%")),
        (_, _, ReflectValueRef::Message(inner)) => {
            let parts = set_fields(&*inner).into_iter().map(|(name, it, _)| describe(&name, it));
            let parts: Vec<_> = parts.map(|(label, text)| format!("{label} {text}")).collect();
            (name, parts.join(", "))
        }
        (_, _, other) => (name, printable(other.to_string())),
    };
    (label.replace('_', " "), text)
}

fn time(nanos: Nanos) -> String {
    match nanos {
        SECOND.. => format!("{}.{:03} s", nanos / SECOND, nanos % SECOND / MILLISECOND),
        _ => format!("{:.3} ms", nanos as f64 / MILLISECOND as f64),
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        MB.. => format!("{:.1} MB", bytes as f64 / MB as f64),
        _ if bytes >= 64 * KB => format!("{} KB", bytes / KB),
        _ => format!("{bytes} bytes"),
    }
}

fn write_line(indent: usize, label: &str, text: &str, out: &mut dyn Write) -> io::Result<()> {
    let width = LABEL_WIDTH.saturating_sub(indent);
    writeln!(out, "{:indent$}{label:width$} {text}", "")
}
