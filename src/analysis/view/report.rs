//! Where the samples fell: by process, thread, image or symbol, or by several at once.

use std::cmp::Ordering;

use super::table::{line_cells, Cell, Column, Labels, Table, FUNCTION_COLUMNS, IMAGE_COLUMNS};
use crate::analysis::catalog::{Catalog, FrameId, FunctionId, ImageId, Line, NameId};
use crate::analysis::profile::{is_span, Profile};
use crate::analysis::read::SampledThread;
use crate::analysis::shares::Shares;
use crate::explain::{own_function, Function};

/// What tells one row from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    Symbol,
    #[value(alias = "dso")]
    Image,
    #[value(alias = "tid")]
    Thread,
    #[value(alias = "pid")]
    Process,
    /// All the threads of one name, whatever their ids
    #[value(alias = "comm")]
    ThreadName,
    /// All the processes of one name
    ProcessName,
    /// A function's source line; it needs --symbols
    #[value(alias = "srcline")]
    Line,
}

/// A part is set if the keys ask for it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct RowSubject {
    pid: Option<u32>,
    tid: Option<u32>,
    process: Option<NameId>,
    thread: Option<NameId>,
    image: Option<ImageId>,
    function: Option<FunctionId>,
    line: Option<Line>,
}

/// The index, from the leaf, of the program's own deepest frame.
fn waiting_frame(frames: &[FrameId], catalog: &Catalog) -> usize {
    let function = |&frame: &FrameId| {
        let function = catalog.function_of(frame);
        let image = catalog.path(catalog[function].image);
        Function { name: catalog.symbol(function).into(), image: image.into() }
    };
    let from_root: Vec<_> = frames.iter().rev().map(function).collect();
    own_function(&from_root).map_or(0, |index| frames.len() - 1 - index)
}

pub fn by_keys<'a>(
    profile: &'a Profile,
    keys: &[Key],
    max_rows: usize,
    min_percent: f64,
) -> Table<'a> {
    let catalog = &profile.catalog;
    let has = |any: &[Key]| any.iter().any(|key| keys.contains(key));
    let has_pid = has(&[Key::Process, Key::Thread]);
    let has_tid = has(&[Key::Thread]);
    let has_process = has_pid || has(&[Key::ProcessName]);
    let has_thread = has_tid || has(&[Key::ThreadName]);
    let has_line = has(&[Key::Line]);
    let has_image = has(&[Key::Image]);
    let has_function = has_line || has(&[Key::Symbol]);

    let of_frame = |task: RowSubject, frame: FrameId| RowSubject {
        image: (has_image && !has_function).then(|| catalog.image_of(frame)),
        function: has_function.then(|| catalog.function_of(frame)),
        line: catalog[frame].line.filter(|_| has_line),
        ..task
    };
    let of_thread = |it: SampledThread| RowSubject {
        pid: has_pid.then_some(it.pid),
        tid: has_tid.then_some(it.tid),
        process: has_process.then_some(it.process_name),
        thread: has_thread.then_some(it.name),
        ..RowSubject::default()
    };
    // Every wait ends in the scheduler, so its time is the own time of the function that waited.
    let is_wait = is_span(&profile.event);
    let from_own = |frames: &'a [FrameId]| {
        let own = if is_wait { waiting_frame(frames, catalog) } else { 0 };
        let (system, callers) = frames.split_at(own);
        callers.iter().chain(system).copied()
    };
    let shares = if has_process || has_thread {
        Shares::of(profile.stacks().map(|(thread, frames, tally)| {
            (from_own(frames).map(move |it| of_frame(of_thread(thread), it)), tally)
        }))
    } else {
        Shares::of(profile.distinct_stacks().map(|(frames, tally)| {
            (from_own(frames).map(|it| of_frame(RowSubject::default(), it)), tally)
        }))
    };

    let mut columns: Vec<Column> = vec![
        ("self_percent", "   SELF"),
        ("total_percent", "  TOTAL"),
        ("self_samples", " SAMPLES"),
        ("total_samples", ""),
    ];
    let tasks = [("pid", "PID"), ("tid", "TID"), ("process", "PROCESS"), ("thread", "THREAD")];
    let wanted = [has_pid, has_tid, has_process, has_thread];
    columns.extend(
        tasks.into_iter().zip(wanted).filter_map(|(it, is_wanted)| is_wanted.then_some(it)),
    );
    columns.extend(has_line.then_some([("file", "LINE"), ("line", "")]).into_iter().flatten());
    columns.extend(if has_function {
        &FUNCTION_COLUMNS[..]
    } else if has_image {
        &IMAGE_COLUMNS[..]
    } else {
        &[]
    });

    let labels = Labels::new(catalog);
    let cells = |it: RowSubject| {
        let ids = [it.pid, it.tid].into_iter().flatten().map(|id| Cell::Count(id.into()));
        let names = [it.process, it.thread].into_iter().flatten().map(|id| catalog[id].into());
        let image = it.image.into_iter().flat_map(|image| labels.image(image, true));
        let function =
            it.function.into_iter().flat_map(|function| labels.function(function, "", ""));
        let line =
            has_line.then(|| line_cells(it.line.map(|line| (&catalog[line.file], line.number))));
        Vec::from_iter(
            ids.chain(names).chain(line.into_iter().flatten()).chain(image).chain(function),
        )
    };
    let large = shares.into_iter().filter(|(_, it)| profile.percent(it.own) >= min_percent);
    let mut rows: Vec<_> = large.map(|(subject, shares)| (shares, cells(subject))).collect();
    rows.sort_unstable_by(|(a, a_cells), (b, b_cells)| {
        b.heat()
            .cmp(&a.heat())
            .then_with(|| a_cells.partial_cmp(b_cells).unwrap_or(Ordering::Equal))
    });
    let hidden = rows.len().saturating_sub(max_rows);
    let rows = rows.into_iter().take(max_rows).map(|(Shares { own, total, .. }, cells)| {
        let shares = [own, total].map(|it| Cell::Percent(profile.percent(it)));
        shares
            .into_iter()
            .chain([own, total].map(|it| Cell::Count(it.samples)))
            .chain(cells)
            .collect()
    });
    Table { columns, rows: rows.collect(), footer: None }.hiding(hidden)
}
