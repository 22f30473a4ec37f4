//! One file's rows of the tables `captures` and `stacks`.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use parquet::data_type::ByteArray;

use super::table::{Field, Row};
use crate::analysis::catalog::{Catalog, NameId, StackId};
use crate::analysis::explained::Explained;
use crate::analysis::fleet::{bare_name, CaptureId, Origin};
use crate::analysis::profile::{Profile, Source};
use crate::analysis::read::{FileSample, SampledThread};
use crate::analysis::times::TimeFilter;
use crate::explain::{Link, State};
use crate::image::ImageSource;
use crate::model::{IntMap, Nanos, MILLISECOND};

pub struct CaptureRows {
    pub id: CaptureId,
    pub(super) capture: Row,
    pub(super) stacks: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StackKey {
    thread: SampledThread,
    event: usize,
    in_stall: bool,
    stack: StackId,
}

#[derive(Default)]
struct StackSum {
    samples: u64,
    weight: u64,
    time: Nanos,
}

fn millis(time: Nanos) -> f64 {
    time as f64 / MILLISECOND as f64
}

impl CaptureRows {
    /// For a profile of one file, with its samples.
    pub fn of(profile: &Profile) -> Self {
        let source = &profile.sources[0];
        let has_triggers = source.manifest.as_ref().is_some_and(|it| !it.triggers.is_empty());
        let explained =
            has_triggers.then(|| Explained::of(source, &profile.catalog).ok()).flatten();
        let origin = match (&explained, &source.manifest) {
            (Some(explained), _) => explained.origin.clone(),
            (_, Some(manifest)) => Origin::of(manifest),
            _ => Origin { capture: id_by_contents(&source.path), ..Origin::default() },
        };
        let sums = sum_stacks(source, explained.as_ref());
        Self {
            capture: capture_row(&origin, Some(profile), explained.as_ref()),
            stacks: stack_rows(&origin.capture, sums, source, &profile.catalog),
            id: origin.capture,
        }
    }

    /// Rows with nothing in them, which give the schemas.
    pub(super) fn models() -> [Row; 2] {
        [capture_row(&Origin::default(), None, None), StackFields::default().row()]
    }
}

fn id_by_contents(path: &Path) -> CaptureId {
    let file = if path.is_dir() { File::open(path.join("data")) } else { File::open(path) };
    let sum = file.ok().and_then(|file| ImageSource::from_file(file)?.fingerprint(false));
    CaptureId(sum.map_or(path.to_string_lossy().into(), |sum| format!("file-{sum:016x}")))
}

fn capture_row(origin: &Origin, profile: Option<&Profile>, explained: Option<&Explained>) -> Row {
    let source = profile.map(|it| &it.sources[0]);
    let explanation = explained.map(|it| &it.explanation);
    let own = explanation.map(|it| &it.own);
    let root = explanation.and_then(|it| it.root());
    let function = |link: Option<&Link>| {
        Field::text(link.and_then(|it| it.function.as_ref()).map(|it| bare_name(&it.name)))
    };
    let texts = |all: &mut dyn Iterator<Item = &String>| all.map(|it| it.as_str().into()).collect();
    let bytes = source.and_then(|it| it.path.metadata().ok()).map_or(0, |file| file.len());
    vec![
        ("capture", Field::text(Some(&origin.capture.0))),
        ("file", Field::text(source.map(|it| it.path.to_string_lossy()))),
        ("is_summary", Field::Flag(source.is_some_and(|it| it.is_summary))),
        ("bytes", Field::count(bytes)),
        ("build", Field::text(origin.build.as_ref())),
        ("device", Field::text(origin.device.as_ref())),
        ("model", Field::text(origin.model.as_ref())),
        ("app_version_code", Field::Whole(origin.app_version_code)),
        ("day", Field::text(origin.day().map(|day| day.to_string()))),
        (
            "start_unix_ms",
            Field::Whole(origin.started_realtime.map(|it| (it / MILLISECOND) as i64)),
        ),
        (
            "labels",
            Field::Map {
                keys: texts(&mut origin.labels.0.keys()),
                values: texts(&mut origin.labels.0.values()),
            },
        ),
        ("trigger", Field::text(origin.trigger.as_ref())),
        ("tag", Field::text(source.and_then(|it| it.manifest.as_ref()?.tag.as_ref()))),
        ("process", Field::text(origin.process.as_ref())),
        ("thread", Field::text(own.map(|it| &it.thread_name))),
        ("stall_ms", Field::Real(explanation.map(|it| millis(it.stall.length())))),
        ("kind", Field::text(own.map(|it| it.cause.name()))),
        ("wait", Field::text(own.and_then(|it| it.cause.wait_name()))),
        ("function", function(own)),
        ("cause", Field::text(explained.map(Explained::cause))),
        ("root_process", Field::text(root.map(|it| &it.process_name))),
        ("root_thread", Field::text(root.map(|it| &it.thread_name))),
        ("root_kind", Field::text(root.map(|it| it.cause.name()))),
        ("root_wait", Field::text(root.and_then(|it| it.cause.wait_name()))),
        ("root_function", function(root)),
        ("root_ms", Field::Real(root.map(|it| millis(it.time)))),
        ("verdict", Field::text(explanation.map(|it| it.verdict()))),
        ("samples", Field::count(source.map_or(0, |it| it.samples.len() as u64))),
        ("lost_samples", Field::count(profile.map_or(0, |it| it.lost_samples))),
    ]
}

/// In the stall is what `report --during-stall` keeps, or where no time was reported, what `explain` found.
fn sum_stacks(source: &Source, explained: Option<&Explained>) -> BTreeMap<StackKey, StackSum> {
    let reported = TimeFilter::DURING_STALL.window(&source.path, source.manifest.as_ref()).ok();
    let found = explained.map(|it| it.explanation.stall).filter(|stall| stall.length() > 0);
    let window = reported.or(found.map(Into::into));
    let extents = source.extents();
    let mut sums = BTreeMap::<_, StackSum>::new();
    for sample in &source.samples {
        let inside = match &window {
            _ if source.is_summary => Some(*sample),
            window => window.as_ref().and_then(|it| it.clip(*sample, extents[sample.event])),
        };
        let mut add = |in_stall, samples, period| {
            let key = StackKey {
                thread: sample.thread,
                event: sample.event,
                in_stall,
                stack: sample.stack,
            };
            let sum = sums.entry(key).or_default();
            sum.samples += samples;
            sum.weight = sum.weight.saturating_add(period);
            sum.time = sum.time.saturating_add(source.length(&FileSample { period, ..*sample }));
        };
        let period = inside.map_or(sample.period, |it| it.period);
        add(inside.is_some(), 1, period);
        // A span that crosses the stall's edge is one sample, and its rest is outside.
        if period < sample.period {
            add(false, 0, sample.period - period);
        }
    }
    sums
}

#[derive(Default)]
struct StackFields {
    capture: Option<ByteArray>,
    process: Option<ByteArray>,
    thread: Option<ByteArray>,
    pid: u32,
    tid: u32,
    event: Option<ByteArray>,
    is_running: bool,
    in_stall: bool,
    /// From the root.
    frames: Vec<ByteArray>,
    sum: StackSum,
    tells_time: bool,
}

impl StackFields {
    fn row(self) -> Row {
        let leaf = self.frames.last().cloned();
        vec![
            ("capture", Field::Text(self.capture)),
            ("process", Field::Text(self.process)),
            ("thread", Field::Text(self.thread)),
            ("pid", Field::count(self.pid.into())),
            ("tid", Field::count(self.tid.into())),
            ("event", Field::Text(self.event)),
            ("on_cpu", Field::Flag(self.is_running)),
            ("in_stall", Field::Flag(self.in_stall)),
            ("frames", Field::Texts(self.frames)),
            ("leaf", Field::Text(leaf)),
            ("samples", Field::count(self.sum.samples)),
            ("weight", Field::count(self.sum.weight)),
            ("ms", Field::Real(self.tells_time.then(|| millis(self.sum.time)))),
        ]
    }
}

fn stack_rows(
    id: &CaptureId,
    sums: BTreeMap<StackKey, StackSum>,
    source: &Source,
    catalog: &Catalog,
) -> Vec<Row> {
    let capture = ByteArray::from(id.0.as_str());
    let events: Vec<_> =
        source.events.iter().map(|event| ByteArray::from(event.as_str())).collect();
    let tell_time = source.events_that_tell_time();
    let mut texts = IntMap::<NameId, ByteArray>::default();
    let mut text = |name| texts.entry(name).or_insert_with(|| catalog[name].into()).clone();
    let row = |(StackKey { thread, event, in_stall, stack }, sum)| {
        let symbols =
            catalog[stack].iter().rev().map(|&frame| catalog[catalog.function_of(frame)].symbol);
        StackFields {
            capture: Some(capture.clone()),
            frames: symbols.map(&mut text).collect(),
            process: Some(text(thread.process_name)),
            thread: Some(text(thread.name)),
            pid: thread.pid,
            tid: thread.tid,
            event: Some(events[event].clone()),
            is_running: State::of_event(&source.events[event]) == State::Running,
            in_stall,
            sum,
            tells_time: tell_time[event],
        }
        .row()
    };
    sums.into_iter().map(row).collect()
}
