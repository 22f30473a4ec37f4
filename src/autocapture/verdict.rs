//! The one line that says what an automatic capture shows.

use crate::capture::format::TRUNCATED;
use crate::capture::Names;
use crate::explain::Function;
use crate::explain::{self, Moment, State};
use crate::model::proto::manifest::Manifest;
use crate::model::{IntMap, Kept};
use crate::sampler::Setup;
use crate::symbolize::{Name, Symbolizer};
use std::sync::Arc;

pub fn add_to(manifest: &mut Manifest, setup: &Setup, samples: &[Kept], names: &Names) {
    let Some(trigger) = explain::main_trigger(&manifest.triggers).cloned() else { return };
    let event_name = |kept: &Kept| {
        setup.events.get(usize::from(kept.tick.event)).map_or("", |(event, _)| &event.name)
    };
    let running = samples.iter().filter(|kept| State::of_event(event_name(kept)) == State::Running);
    let pid =
        explain::stalled_process(&trigger, running.map(|kept| (kept.tick.pid, kept.tick.time)));

    let no_stack = Arc::<[_]>::from([]);
    let (mut stacks, mut identities) = (IntMap::default(), IntMap::default());
    let moment = |kept: &Kept| {
        let text = |bytes| Arc::<str>::from(String::from_utf8_lossy(bytes));
        let labels = || (text(&kept.identity.process_name), text(&kept.identity.thread_name));
        let (process_name, thread_name) =
            identities.entry(Arc::as_ptr(&kept.identity)).or_insert_with(labels).clone();
        let key = (Arc::as_ptr(&kept.identity), Arc::as_ptr(&kept.stack));
        let tick = kept.tick;
        let stack = match tick.pid == pid {
            true => stacks.entry(key).or_insert_with(|| functions(kept, &names.symbolizer)).clone(),
            false => no_stack.clone(),
        };
        let (state, length) = (
            State::of_event(event_name(kept)),
            explain::length_of(event_name(kept), tick.period, manifest),
        );
        Moment {
            time: tick.time,
            length,
            cpu: tick.cpu,
            pid: tick.pid,
            tid: tick.tid,
            state,
            process_name,
            thread_name,
            stack,
        }
    };
    let moments: Vec<_> = samples.iter().map(moment).collect();
    let explanation = explain::explain(&trigger, pid, &moments);
    manifest.set_verdict(explanation.verdict());
    explain::correct_length(&mut manifest.triggers, &trigger, &explanation);

    let stall_ended = trigger.ended_monotonic_ns();
    if !moments
        .iter()
        .any(|moment| moment.pid == pid && moment.time.saturating_sub(moment.length) < stall_ended)
    {
        manifest.notes.push(
            "There is no history of the process from before the trigger. Watch it, or turn on \
             history.system_wide in the config."
                .into(),
        );
    }
    if samples.is_empty() {
        manifest.set_empty_reason(
            "no history was kept, and nothing that may be profiled ran after the trigger".into(),
        );
    }
}

/// From the root. A frame with no symbol is named after its file.
fn functions(kept: &Kept, symbolizer: &Symbolizer) -> Arc<[Function]> {
    let function = |Name { symbol, image }| {
        let file = image.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let name = if symbol.is_empty() { file } else { symbol };
        Function {
            name: String::from_utf8_lossy(name).into(),
            image: String::from_utf8_lossy(image).into(),
        }
    };
    let cut = kept.stack.cut.map(|_| Name { symbol: &[], image: TRUNCATED.as_bytes() });
    let mut functions: Vec<_> = symbolizer.stack(kept).chain(cut).map(function).collect();
    functions.reverse();
    functions.into()
}
