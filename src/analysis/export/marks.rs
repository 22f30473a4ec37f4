//! What a capture places in time beside its samples, for the formats that have a timeline.

use crate::analysis::profile::Source;
use crate::explain::reported_span;
use crate::model::proto::manifest::Gauge;
use crate::model::Nanos;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MarkKind {
    Trigger,
    Marker,
    Gap,
}

impl MarkKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Trigger => "Triggers",
            Self::Marker => "Markers",
            Self::Gap => "Gaps in sampling",
        }
    }
}

/// A moment, where `from` is `to`, or a span. Times are on the samples' clock.
pub struct ExportedMark {
    pub kind: MarkKind,
    pub name: String,
    pub from: Nanos,
    pub to: Nanos,
    /// Zero where they are not known.
    pub pid: u32,
    pub tid: u32,
}

/// In the order of their starts.
pub fn marks(source: &Source) -> Vec<ExportedMark> {
    let Some(manifest) = &source.manifest else { return Vec::new() };
    let triggers = manifest.triggers.iter().map(|it| ExportedMark {
        kind: MarkKind::Trigger,
        name: if it.tag().is_empty() {
            it.kind().into()
        } else {
            format!("{}: {}", it.kind(), it.tag())
        },
        from: reported_span(it).from,
        to: it.ended_monotonic_ns(),
        pid: it.pid(),
        tid: it.tid(),
    });
    let markers = manifest.timeline.markers.iter().map(|it| ExportedMark {
        kind: MarkKind::Marker,
        name: it.name().into(),
        from: it.monotonic_ns(),
        to: it.monotonic_ns().saturating_add(it.duration_ns()),
        pid: it.pid(),
        tid: it.tid(),
    });
    let gaps = manifest.gaps.iter().map(|it| ExportedMark {
        kind: MarkKind::Gap,
        name: format!("{} on CPU {}", it.cause(), it.cpu()),
        from: it.from_monotonic_ns(),
        to: it.to_monotonic_ns().max(it.from_monotonic_ns()),
        pid: 0,
        tid: 0,
    });
    let mut marks: Vec<_> = triggers.chain(markers).chain(gaps).collect();
    marks.sort_by_key(|mark| mark.from);
    marks
}

/// Each gauge, with the time and value of every poll that could read it.
pub fn gauges(
    source: &Source,
) -> impl Iterator<Item = (&Gauge, impl Iterator<Item = (Nanos, f64)> + '_)> {
    source.manifest.iter().flat_map(|manifest| {
        manifest.timeline.gauges.iter().map(|gauge| {
            let times =
                manifest.timeline.polls_monotonic_ns.iter().skip(gauge.first_poll() as usize);
            let values = times.zip(&gauge.values).filter(|(_, value)| value.is_finite());
            (gauge, values.map(|(&time, &value)| (time, value.into())))
        })
    })
}
