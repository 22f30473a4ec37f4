//! One automatic capture: the triggers that it answers, and the history around them.

use super::manifest::{self, Outcome};
use super::watch::Watch;
use super::writer::{Writer, WriterLimits};
use super::{verdict, Ending, History, Requester};
use crate::capture::explain::main_trigger;
use crate::config::Rule;
use crate::image::Images;
use crate::model::proto::manifest as proto;
use crate::model::{IntMap, Keeper, Kept, Nanos, Result, StopReason, Tick, Trigger, SECOND};
use crate::sampler::{Gate, Reader, Setup, Tally};
use crate::store::{Draft, Stored};
use crate::sys::clock::{self, CpuAccount};
use std::sync::Arc;
use std::time::Duration;

const MAX_LISTED_TRIGGERS: usize = 64;
/// Processes that are sampled for the seconds after, because nothing watches them.
const MAX_RECORDED: usize = 4;
const WATCH_PATIENCE: Duration = Duration::from_secs(2);

pub struct Incident {
    pub draft: Draft,
    pub requester: Requester,
    pub gate: Option<Gate>,
    pub opened: Nanos,
    pub due: Nanos,
    from: Nanos,
    rules: Vec<Rule>,
    manifest: proto::Manifest,
    recorded: Vec<(Option<u32>, Arc<Watch>)>,
}

/// Samples from every source, none covering a moment that another covers.
#[derive(Default)]
struct Gathered {
    samples: Vec<Kept>,
    /// For each thread, the times that a better source already covers.
    covered: IntMap<u32, Vec<(Nanos, Nanos)>>,
    tally: Tally,
}

impl Incident {
    pub fn new(draft: Draft, requester: Requester, gate: Option<Gate>) -> Self {
        let (now, manifest) = (clock::monotonic(), manifest::bare(draft.id, requester.uid));
        Self {
            draft,
            requester,
            gate,
            opened: now,
            due: now,
            from: now,
            rules: Vec::new(),
            manifest,
            recorded: Vec::new(),
        }
    }

    pub fn has_rule_of(&self, rule: &Rule) -> bool {
        self.rules.contains(rule)
    }

    pub fn add(&mut self, rule: &Rule, trigger: Trigger, process: String, history: &History) {
        let is_new = !self.has_rule_of(rule);
        self.rules.extend(is_new.then(|| rule.clone()));
        self.draft.priority = self.rules.iter().map(|rule| rule.priority).max().unwrap_or(0);
        self.from = self.from.min(trigger.ended.saturating_sub(trigger.lasted + rule.before));

        let is_sampled = self.recorded.iter().any(|(pid, _)| pid.is_none() || *pid == trigger.pid)
            || history
                .watches()
                .iter()
                .any(|watch| trigger.pid.is_some() && watch.status().pid == trigger.pid);
        if rule.after > 0 && !is_sampled && (is_new || self.recorded.len() < MAX_RECORDED) {
            match history.record_after(trigger.pid, self.requester, self.gate.clone()) {
                Ok(watch) => self.recorded.push((trigger.pid, watch)),
                Err(error) => log::warn!("capture {} has no seconds after: {error}", self.draft.id),
            }
        }
        if !is_new && self.manifest.triggers.len() >= MAX_LISTED_TRIGGERS {
            return self.manifest.set_unlisted_triggers(self.manifest.unlisted_triggers() + 1);
        }
        self.manifest.triggers.push(proto::Trigger {
            kind: Some(trigger.kind),
            source: Some(trigger.source.into()),
            uid: Some(trigger.uid),
            pid: trigger.pid,
            tid: trigger.tid,
            process_name: Some(process),
            lasted_ns: Some(trigger.lasted),
            ended_monotonic_ns: Some(trigger.ended),
            tag: Some(trigger.tag),
            priority: Some(rule.priority),
            ..Default::default()
        });
    }

    pub fn write(mut self, history: &History, reason: StopReason, max_file_bytes: u64) -> Ending {
        let main = main_trigger(&self.manifest.triggers).cloned().unwrap_or_default();
        let target = main.pid.map(|pid| proto::Target {
            pid: Some(pid),
            name: main.process_name.clone(),
            ..Default::default()
        });
        (self.manifest.trigger, self.manifest.tag) = (main.kind.clone(), main.tag.clone());
        (self.manifest.target, self.manifest.priority) = (target.into(), main.priority);
        let unwritten = self.manifest.clone();
        Ending::of(self.publish(history, reason, max_file_bytes), &unwritten)
    }

    fn publish(
        mut self,
        history: &History,
        reason: StopReason,
        max_file_bytes: u64,
    ) -> Result<Stored> {
        let (account, images, now) =
            (CpuAccount::default(), Arc::<Images>::default(), clock::monotonic());
        CpuAccount::default().charge();
        let mut setup = Setup::of_history();
        let Gathered { mut samples, mut tally, .. } = self.gather(history, &images, &mut setup)?;
        samples.sort_by_key(|kept| kept.tick.time);
        let fitting = fitting(&samples, max_file_bytes);
        let reason = if fitting < samples.len() { StopReason::SizeLimit } else { reason };
        samples.drain(..samples.len() - fitting);
        keep_sampled_events(&mut setup, &mut samples);

        let limits = WriterLimits { file_bytes: max_file_bytes, queue_bytes: max_file_bytes };
        let mut writer = Writer::start(
            self.draft,
            setup.layout(),
            history.kernel_text(),
            images,
            limits,
            account.clone(),
        )?;
        samples.iter().for_each(|kept| writer.push(&kept.sample()));
        let written = writer.finish()?;
        let names = written.look_up_names()?;

        let mut manifest = self.manifest;
        manifest::backdate(
            &mut manifest,
            samples.first().map_or(now, |first| first.tick.time.min(now)),
            now,
        );
        let settings = manifest.settings.mut_or_insert_default();
        settings.event = setup.events.first().map(|(event, _)| event.name.to_string());
        settings.frequency_hz = Some(history.config.system_wide_hz).filter(|&rate| rate > 0);
        settings.max_file_bytes = Some(max_file_bytes);
        tally.lost_samples += written.dropped;
        let reason = written.fault().map_or(reason, |_| StopReason::StorageFull);
        Outcome { reason, setup: &setup, tally: &tally, counts: written.counts(), target: None }
            .write_to(&mut manifest);
        verdict::add_to(&mut manifest, &setup, &samples, &names);
        manifest.device = Some(manifest::device()).into();
        account.charge();
        manifest.cost.mut_or_insert_default().cpu_ns = Some(account.total());
        written.publish(&names, manifest)
    }

    fn gather(
        &mut self,
        history: &History,
        images: &Arc<Images>,
        setup: &mut Setup,
    ) -> Result<Gathered> {
        let from = self.from.max(
            clock::monotonic().saturating_sub(history.config.seconds * SECOND).min(self.opened),
        );
        let recorded: Vec<_> = self.recorded.drain(..).map(|(_, watch)| watch).collect();
        let asked: Vec<_> =
            history.watches().iter().chain(&recorded).map(|watch| watch.ask(from)).collect();
        let snapshots = history.snapshots();
        let (mut gathered, mut verdicts) = (Gathered::default(), IntMap::default());
        for mut excerpt in
            asked.iter().filter_map(|answer| answer.recv_timeout(WATCH_PATIENCE).ok())
        {
            // A watch has checked for its owner, who may be allowed more than this capture's.
            let allows = |pid| {
                self.gate
                    .as_ref()
                    .map_or(Some(true), |gate| gate(pid))
                    .unwrap_or(!self.requester.restricted)
            };
            excerpt.samples.retain(|kept| {
                *verdicts.entry(kept.tick.pid).or_insert_with(|| allows(kept.tick.pid))
            });
            gathered.tally.absorb(excerpt.tally);
            gathered.add(excerpt.samples);
        }
        for watch in recorded {
            let status = watch.status();
            let note = format!("The seconds after were not all recorded: {}.", status.state);
            self.manifest.notes.extend((!status.state.starts_with("watching")).then_some(note));
            watch.stop();
        }
        for snapshot in snapshots {
            let event = if snapshot.event.is_timer() { 0 } else { setup.events.len() as u8 };
            setup.events.extend((event > 0).then(|| (snapshot.event.clone(), snapshot.attr)));
            let (sources, hide_kernel) = (history.sources.clone(), history.kernel_text().is_none());
            let reader =
                Reader { sources, images: images.clone(), gate: self.gate.clone(), hide_kernel };
            let (mut keeper, Gathered { samples, covered, tally }) =
                (Keeper::default(), &mut gathered);
            snapshot.replay(
                from,
                reader,
                |tick| !is_covered(covered, tick),
                tally,
                &mut |sample| {
                    samples
                        .push(Kept { tick: Tick { event, ..sample.tick }, ..keeper.keep(sample) });
                },
            )?;
        }
        Ok(gathered)
    }
}

impl Gathered {
    fn add(&mut self, mut samples: Vec<Kept>) {
        let mut spans = IntMap::<u32, (Nanos, Nanos)>::default();
        for Tick { tid, time, period, .. } in samples.iter().map(|kept| kept.tick) {
            let span = spans.entry(tid).or_insert((time, time));
            *span = (span.0.min(time.saturating_sub(period)), span.1.max(time));
        }
        samples.retain(|kept| !is_covered(&self.covered, kept.tick));
        spans.into_iter().for_each(|(tid, span)| self.covered.entry(tid).or_default().push(span));
        self.samples.extend(samples);
    }
}

fn is_covered(covered: &IntMap<u32, Vec<(Nanos, Nanos)>>, tick: Tick) -> bool {
    covered
        .get(&tick.tid)
        .is_some_and(|spans| spans.iter().any(|&(from, to)| (from..=to).contains(&tick.time)))
}

/// How many of the newest samples fit, with room left for mappings and names.
fn fitting(samples: &[Kept], max_file_bytes: u64) -> usize {
    let mut room = max_file_bytes / 4 * 3;
    let bytes = |kept: &Kept| 88 + 8 * (kept.stack.kernel.len() + kept.stack.user.len()) as u64;
    samples
        .iter()
        .rev()
        .map_while(|kept| room.checked_sub(bytes(kept)).map(|rest| room = rest))
        .count()
}

/// Readers show a file's first event, so it should be one that has samples, and of running.
fn keep_sampled_events(setup: &mut Setup, samples: &mut [Kept]) {
    const BY_PREFERENCE: [usize; 4] = [0, 3, 1, 2];
    let has = |&event: &usize| samples.iter().any(|kept| usize::from(kept.tick.event) == event);
    let mut kept_events: Vec<_> = BY_PREFERENCE.into_iter().filter(has).collect();
    if kept_events.first().is_none_or(|first| [1, 2].contains(first)) {
        kept_events.insert(0, 0);
    }
    for Kept { tick, .. } in samples {
        tick.event =
            kept_events.iter().position(|&event| event == usize::from(tick.event)).unwrap_or(0)
                as u8;
    }
    setup.events =
        kept_events.into_iter().filter_map(|event| setup.events.get(event).cloned()).collect();
}
