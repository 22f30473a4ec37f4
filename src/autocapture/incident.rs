//! One automatic capture: the triggers that it answers, and the history around them.

use super::early::EarlyCopy;
use super::verdict;
use crate::capture::Counts;
use crate::config::Rule;
use crate::explain::main_trigger;
use crate::history::{Gathered, History, Sources, Watch};
use crate::model::proto::manifest as proto;
use crate::model::{Gate, Length, Nanos, Result, StopReason, Trigger, SECOND};
use crate::session::manifest::{self, Outcome};
use crate::session::{Ending, Requester};
use crate::store::{Draft, Stored, Writer, WriterLimits, SAVE};
use crate::sys::clock::{self, CpuAccount};
use crate::timeline::{Parts, Timeline, Track};
use std::sync::Arc;

const MAX_LISTED_TRIGGERS: usize = 64;
/// Processes that are sampled for the seconds after, because nothing watches them.
const MAX_RECORDED: usize = 4;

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
    /// When its early copy is next to be brought up to date.
    pub copy_due: Nanos,
    copy: Option<EarlyCopy>,
    account: CpuAccount,
    track: Option<Arc<Track>>,
}

impl Incident {
    pub fn new(
        draft: Draft,
        requester: Requester,
        gate: Option<Gate>,
        timeline: &Arc<Timeline>,
    ) -> Self {
        let (now, manifest) = (clock::monotonic(), manifest::bare(draft.id, requester.uid));
        Self {
            track: timeline.track_with_past(requester.audience(None, gate.clone())),
            draft,
            requester,
            gate,
            opened: now,
            due: now,
            from: now,
            rules: Vec::new(),
            manifest,
            recorded: Vec::new(),
            copy_due: now,
            copy: None,
            account: CpuAccount::default(),
        }
    }

    pub fn has_rule_of(&self, rule: &Rule) -> bool {
        self.rules.contains(rule)
    }

    pub fn add(&mut self, rule: &Rule, trigger: Trigger, process: String, history: &History) {
        let is_new = !self.has_rule_of(rule);
        self.rules.extend(is_new.then(|| rule.clone()));
        self.draft.priority = self.rules.iter().map(|rule| rule.priority).max().unwrap_or(0);
        self.from =
            self.from.min(trigger.ended.saturating_sub(trigger.lasted.nanos() + rule.before));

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
            lasted_ns: Some(trigger.lasted.nanos()),
            lasted_is_estimate: trigger.lasted.is_estimate().then_some(true),
            skipped_frames: match trigger.lasted {
                Length::Frames { count, .. } => Some(count),
                _ => None,
            },
            end_is_unknown: trigger.end_is_unknown.then_some(true),
            ended_monotonic_ns: Some(trigger.ended),
            tag: Some(trigger.tag),
            priority: Some(rule.priority),
            ..Default::default()
        });
    }

    /// As the capture would have it now.
    fn manifest(&self) -> proto::Manifest {
        let main = main_trigger(&self.manifest.triggers).cloned().unwrap_or_default();
        let target = main.pid.map(|pid| proto::Target {
            pid: Some(pid),
            name: main.process_name,
            ..Default::default()
        });
        let (trigger, tag, priority) = (main.kind, main.tag, main.priority);
        proto::Manifest { trigger, tag, priority, target: target.into(), ..self.manifest.clone() }
    }

    fn sources(&self, history: &History) -> Sources {
        let oldest = clock::monotonic().saturating_sub(history.config.seconds * SECOND);
        Sources {
            requester: self.requester,
            gate: self.gate.clone(),
            from: self.from.max(oldest.min(self.opened)),
            recorded: self.recorded.iter().map(|(_, watch)| watch.clone()).collect(),
        }
    }

    /// Returns the work, which is to be done with no lock held and its result given to `keep_copy`.
    pub fn update_copy<'a>(
        &mut self,
        history: &'a History,
        max_file_bytes: u64,
    ) -> impl FnOnce() -> Result<EarlyCopy> + 'a {
        let (sources, manifest) = (self.sources(history), self.manifest());
        let (copy, account) =
            (self.copy.take().ok_or_else(|| self.draft.early_copy()), self.account.clone());
        let track = self.track.clone();
        move || {
            CpuAccount::default().charge();
            let mut copy = match copy {
                Ok(mut copy) => copy.extend(&sources, history).map(|()| copy)?,
                Err(draft) => {
                    let (manifest, account) = (manifest.clone(), account.clone());
                    EarlyCopy::start(draft?, &sources, manifest, history, max_file_bytes, account)?
                }
            };
            copy.timeline = copy.timeline.or(track.map(|track| Parts::new(track, sources.from)));
            copy.save(manifest);
            account.charge();
            Ok(copy)
        }
    }

    pub fn keep_copy(&mut self, copy: Result<EarlyCopy>) {
        let id = self.draft.id;
        self.copy =
            copy.inspect_err(|error| log::warn!("capture {id} has no early copy: {error}")).ok();
        self.copy_due = if self.copy.is_some() { clock::monotonic() + SAVE } else { Nanos::MAX };
    }

    pub fn write(mut self, history: &History, reason: StopReason, max_file_bytes: u64) -> Ending {
        let (unwritten, copy) = (self.manifest(), self.copy.take());
        let ending = Ending::of(self.publish(history, reason, max_file_bytes), &unwritten);
        copy.into_iter().for_each(EarlyCopy::discard);
        ending
    }

    fn publish(self, history: &History, reason: StopReason, max_file_bytes: u64) -> Result<Stored> {
        CpuAccount::default().charge();
        let (sources, images, mut manifest) =
            (self.sources(history), history.sources.images(), self.manifest());
        let timeline = self.track.map(|track| track.since(sources.from));
        let kernel_text = history.kernel_text();
        let gathered = sources.gather(sources.from, history, &images, kernel_text);
        for watch in sources.recorded {
            let status = watch.status();
            let note = format!("The seconds after were not all recorded: {}.", status.state);
            manifest.notes.extend((!status.state.is_sampling()).then_some(note));
            watch.stop();
        }
        let mut gathered = gathered?;
        let reason =
            if gathered.keep_newest(max_file_bytes) { reason } else { StopReason::SizeLimit };
        gathered.keep_sampled_events();
        let Gathered { samples, setup, mut tally, .. } = gathered;
        manifest::of_history(
            &mut manifest,
            &samples,
            &setup,
            history.config.system_wide_hz,
            max_file_bytes,
        );

        let mut opening = manifest.clone();
        Outcome { reason, setup: &setup, tally: &tally, counts: &Counts::default(), target: None }
            .write_to(&mut opening);
        opening.clear_empty_reason();
        let limits = WriterLimits { file_bytes: max_file_bytes, queue_bytes: max_file_bytes };
        let account = self.account;
        let mut writer = Writer::start(
            self.draft,
            setup.layout(),
            opening,
            kernel_text,
            images,
            limits,
            account.clone(),
        )?;
        samples.iter().for_each(|kept| writer.push(&kept.sample()));
        let written = writer.finish()?;
        let names = written.look_up_names()?;

        tally.lost_samples += written.dropped;
        let reason = written.fault().map_or(reason, |_| StopReason::StorageFull);
        Outcome { reason, setup: &setup, tally: &tally, counts: written.counts(), target: None }
            .write_to(&mut manifest);
        verdict::add_to(&mut manifest, &setup, &samples, &names);
        manifest.device = Some(crate::platform::device::describe()).into();
        account.charge();
        manifest.cost.mut_or_insert_default().cpu_ns = Some(account.total());
        written.publish(&names, manifest, timeline)
    }
}
