//! A stretch of time.

use crate::model::{spelled, Nanos};

spelled! {
    /// Why nothing was recorded for a span.
    pub enum GapCause { RingFull = "ring_full", CpuOffline = "cpu_offline" }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub from: Nanos,
    pub to: Nanos,
}

impl Span {
    pub fn ending_at(to: Nanos, length: Nanos) -> Self {
        Self { from: to.saturating_sub(length), to }
    }

    pub fn length(self) -> Nanos {
        self.to.saturating_sub(self.from)
    }

    pub fn contains(self, time: Nanos) -> bool {
        (self.from..=self.to).contains(&time)
    }

    /// The part that is in both. It has no length if there is none.
    pub fn within(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), to: self.to.min(other.to) }
    }

    pub fn overlap(self, other: Self) -> Nanos {
        self.within(other).length()
    }

    /// The shortest that holds both.
    pub fn joined(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// What is left, in order, once the holes are cut out.
    pub fn without(self, holes: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut holes: Vec<_> = holes.into_iter().collect();
        holes.sort_by_key(|hole| hole.from);
        let mut parts = Vec::new();
        let mut rest = self;
        for hole in holes {
            parts.push(Self { to: hole.from.min(rest.to), ..rest });
            rest.from = rest.from.max(hole.to);
        }
        parts.push(rest);
        parts.retain(|part| part.length() > 0);
        parts
    }
}

#[cfg(test)]
#[test]
fn holes_may_overlap_each_other_and_the_ends() {
    let span = |from, to| Span { from, to };
    let holes = [span(50, 60), span(0, 20), span(40, 55), span(90, 200), span(300, 400)];
    assert_eq!(span(10, 100).without(holes), [span(20, 40), span(60, 90)]);
}
