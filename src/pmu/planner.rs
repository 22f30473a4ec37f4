//! Puts events into groups that can run. It does no I/O: the caller says what runs together.

use super::events::{ratio, Event};

/// Whether these would all have a counter at once, on every CPU.
pub type Trial<'a> = &'a dyn Fn(&[&Event]) -> bool;

pub fn needing_counters<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<&'a Event> {
    events.into_iter().filter(|event| event.needs_counter).collect()
}

pub fn groups(events: &[Event]) -> impl Iterator<Item = &[Event]> {
    events.chunk_by(|_, next| next.follows)
}

/// The groups that could not run even if nothing took turns with them.
pub fn starved<'a>(events: &'a [Event], runs: Trial) -> Vec<&'a [Event]> {
    groups(events).filter(|group| !runs(&needing_counters(*group))).collect()
}

/// Moves each ratio's numerator into its denominator's group, so that both count over the same
/// moments. The caller's own groups stay as they are, and no group outgrows the free counters.
pub fn group_ratios(events: &[Event], runs: Trial) -> Vec<Event> {
    let mut groups: Vec<_> = groups(events).map(<[Event]>::to_vec).collect();
    let alone: Vec<_> = (0..groups.len()).filter(|&at| groups[at].len() == 1).collect();
    let names: Vec<_> = alone.iter().map(|&at| groups[at][0].name.clone()).collect();
    let ratios = alone.iter().zip(&names).filter_map(|(&from, name)| {
        let (ratio, to) = ratio::find(name, names.iter().map(|name| &**name))?;
        Some((ratio != ratio::Ratio::InstructionsPerCycle, from, alone[to]))
    });
    // Instructions have the first call on the room beside cycles.
    let mut ratios: Vec<_> = ratios.collect();
    ratios.sort();
    for (_, from, to) in ratios {
        if runs(&needing_counters(groups[to].iter().chain(&groups[from]))) {
            let moved = std::mem::take(&mut groups[from]);
            groups[to].extend(moved.into_iter().map(|event| Event { follows: true, ..event }));
        }
    }
    groups.concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pmu::EventCatalog;

    fn spelled<'a>(groups: impl IntoIterator<Item = &'a [Event]>) -> Vec<String> {
        groups.into_iter().map(Event::names).collect()
    }

    fn grouped(list: &str, free: usize) -> Vec<String> {
        let events = EventCatalog::of_device().parse(list).unwrap();
        spelled(groups(&group_ratios(&events, &|events| events.len() <= free)))
    }

    #[test]
    fn a_ratios_events_share_a_group_as_far_as_the_counters_go() {
        let list = "branch-misses,stalled-cycles-backend,instructions,cs,cycles,branches";
        assert_eq!(
            grouped(list, 3),
            [
                "context-switches",
                "cpu-cycles,instructions,stalled-cycles-backend",
                "branch-instructions,branch-misses"
            ]
        );
        assert_eq!(
            grouped(list, 2),
            [
                "stalled-cycles-backend",
                "context-switches",
                "cpu-cycles,instructions",
                "branch-instructions,branch-misses"
            ]
        );
        assert_eq!(grouped(list, 1).len(), 6);
    }

    #[test]
    fn the_callers_groups_are_kept_and_named_when_they_cannot_run() {
        let list = "{cycles,branches,cs},instructions";
        assert_eq!(
            grouped(list, 7),
            ["cpu-cycles,branch-instructions,context-switches", "instructions"]
        );
        let events = EventCatalog::of_device().parse(list).unwrap();
        assert_eq!(starved(&events, &|events| events.len() <= 2).len(), 0);
        assert_eq!(
            spelled(starved(&events, &|events| events.len() <= 1)),
            ["cpu-cycles,branch-instructions,context-switches"]
        );
    }
}
