//! What a capture puts on the timeline: triggers, markers, gaps and gauges.

use serde_json::{json, Value};

use crate::analysis::export::marks::{marks, ExportedMark};
use crate::analysis::profile::Source;
use crate::model::proto::manifest::{Gauge, Timeline};
use crate::model::{printable, Nanos, MILLISECOND};

/// Counts from a capture's start.
#[derive(Clone, Copy)]
pub struct Clock(pub Nanos);

impl Clock {
    pub fn millis(self, time: Nanos) -> f64 {
        (i128::from(time) - i128::from(self.0)) as f64 / MILLISECOND as f64
    }

    pub fn span(self, from: Nanos, to: Nanos) -> Value {
        json!({ "from": self.millis(from), "to": self.millis(to) })
    }
}

pub fn describe(source: &Source, timeline: &Timeline) -> Value {
    let clock = Clock(source.start);
    let mark = |it: &ExportedMark| {
        let mut mark = clock.span(it.from, it.to);
        mark["name"] = json!(printable(&it.name));
        mark["kind"] = json!(it.kind.label());
        mark
    };
    let gauge = |it: &Gauge| {
        json!({
            "name": printable(it.name()),
            "group": printable(it.group()),
            "unit": printable(it.unit()),
            "firstPoll": it.first_poll(),
            // NaN becomes null.
            "values": it.values,
        })
    };
    json!({
        "marks": marks(source).iter().map(mark).collect::<Value>(),
        "polls": timeline.polls_monotonic_ns.iter().map(|&it| clock.millis(it)).collect::<Value>(),
        "gauges": timeline.gauges.iter().map(gauge).collect::<Value>(),
    })
}
