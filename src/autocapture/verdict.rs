//! The one line that says what an automatic capture shows.

use crate::capture::Names;
use crate::explain::{self, Evidence, Moment, State};
use crate::history::Functions;
use crate::model::proto::manifest::Manifest;
use crate::model::{IntMap, IntSet, Kept};
use crate::sampler::Setup;
use std::sync::Arc;

const MAX_DIGEST_BYTES: u64 = 6 << 10;

pub fn add_to(manifest: &mut Manifest, setup: &Setup, samples: &[Kept], names: &Names) {
    let Some(trigger) = explain::main_trigger(&manifest.triggers).cloned() else { return };
    let event_name = |kept: &Kept| {
        setup.events.get(usize::from(kept.tick.event)).map_or("", |(event, _)| &event.name)
    };
    let running = samples.iter().filter(|kept| State::of_event(event_name(kept)) == State::Running);
    let pid =
        explain::stalled_process(&trigger, running.map(|kept| (kept.tick.pid, kept.tick.time)));
    let in_chains: IntSet<_> =
        manifest.sleeps.iter().map(|it| it.waker_pid()).chain([pid]).collect();

    let no_stack = Arc::<[_]>::from([]);
    let mut functions = Functions::new(&names.symbolizer);
    let mut stacks = IntMap::default();
    let mut identities = IntMap::default();
    let moments = samples.iter().map(|kept| {
        let text = |bytes| Arc::<str>::from(String::from_utf8_lossy(bytes));
        let labels = || (text(&kept.identity.process_name), text(&kept.identity.thread_name));
        let (process_name, thread_name) =
            identities.entry(Arc::as_ptr(&kept.identity)).or_insert_with(labels).clone();
        let key = (Arc::as_ptr(&kept.identity), Arc::as_ptr(&kept.stack));
        let tick = kept.tick;
        let stack = match in_chains.contains(&tick.pid) {
            true => stacks.entry(key).or_insert_with(|| functions.of(kept)).clone(),
            false => no_stack.clone(),
        };
        Moment {
            time: tick.time,
            length: explain::length_of(event_name(kept), tick.period, manifest),
            cpu: tick.cpu,
            pid: tick.pid,
            tid: tick.tid,
            state: State::of_event(event_name(kept)),
            process_name,
            thread_name,
            stack,
        }
    });
    let evidence = Evidence::new(manifest, moments);
    let explanation = explain::explain(&trigger, pid, &evidence);
    let digest_bytes = MAX_DIGEST_BYTES.min(manifest.settings.max_file_bytes() / 32);
    manifest.digest = Some(explanation.digest(&evidence, digest_bytes)).into();
    manifest.set_verdict(explanation.verdict());
    manifest.root_cause = explanation.stored_root().into();
    explain::correct_length(&mut manifest.triggers, &trigger, &explanation);

    let began = |kept: &Kept| {
        let length = explain::length_of(event_name(kept), kept.tick.period, manifest);
        kept.tick.time.saturating_sub(length)
    };
    if !samples
        .iter()
        .any(|kept| kept.tick.pid == pid && began(kept) < trigger.ended_monotonic_ns())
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
