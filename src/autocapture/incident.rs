//! One automatic capture: what is asked of it, and how it is written.

use super::early::EarlyCopy;
use super::merged::MergedTriggers;
use super::verdict;
use crate::capture::Counts;
use crate::config::Rule;
use crate::history::{Gathered, History, Sources, Standstill, Watch};
use crate::model::proto::manifest as proto;
use crate::model::{Gate, IntMap, Nanos, Result, StopReason, SECOND};
use crate::session::manifest::{self, SessionOutcome};
use crate::session::{Ending, Requester};
use crate::store::{device, Draft, Stored, Writer, WriterLimits, SAVE};
use crate::sys::clock::{self, CpuAccount};
use crate::timeline::{Parts, Track};
use std::sync::Arc;

/// Processes that are sampled for the seconds after, because nothing watches them.
const MAX_RECORDED: usize = 4;

/// What is asked of a capture. Triggers add to it until it is due.
#[derive(Clone)]
pub struct Incident {
    pub id: i64,
    pub requester: Requester,
    pub gate: Option<Gate>,
    pub triggers: MergedTriggers,
    pub recorded: Vec<SecondsAfter>,
}

#[derive(Clone)]
pub struct SecondsAfter {
    /// None for the whole system.
    pid: Option<u32>,
    watch: Arc<Watch>,
}

impl Incident {
    /// Starts sampling the process, if the rule wants seconds after and nothing samples it yet.
    pub fn record_after(&mut self, rule: &Rule, pid: Option<u32>, history: &History) {
        let is_recorded = self.recorded.iter().any(|it| it.pid.is_none() || it.pid == pid);
        let is_watched = pid.is_some() && history.watches().iter().any(|it| it.status().pid == pid);
        let has_room = !self.triggers.has_rule(rule) || self.recorded.len() < MAX_RECORDED;
        if rule.after > 0 && !is_recorded && !is_watched && has_room {
            match history.record_after(pid, self.requester, self.gate.clone()) {
                Ok(watch) => self.recorded.push(SecondsAfter { pid, watch }),
                Err(error) => log::warn!("capture {} has no seconds after: {error}", self.id),
            }
        }
    }

    fn sources(&self, history: &History, standstills: Vec<Arc<Standstill>>) -> Sources {
        let oldest = clock::monotonic().saturating_sub(history.config.seconds * SECOND);
        Sources {
            requester: self.requester,
            gate: self.gate.clone(),
            from: self.triggers.from.max(oldest.min(self.triggers.opened)),
            recorded: self.recorded.iter().map(|it| it.watch.clone()).collect(),
            standstills,
        }
    }
}

/// An incident's files. The thread that writes captures owns it.
pub struct IncidentFiles {
    pub draft: Draft,
    bare_manifest: proto::Manifest,
    /// When its early copy is next to be brought up to date.
    pub copy_due: Nanos,
    copy: Option<EarlyCopy>,
    /// By pid.
    standstills: IntMap<u32, Arc<Standstill>>,
    account: CpuAccount,
    track: Option<Arc<Track>>,
}

impl IncidentFiles {
    pub fn new(draft: Draft, requester: Requester, track: Option<Arc<Track>>) -> Self {
        Self {
            bare_manifest: manifest::bare(draft.id, requester.uid),
            draft,
            copy_due: 0,
            copy: None,
            standstills: IntMap::default(),
            account: CpuAccount::default(),
            track,
        }
    }

    /// As the capture would have it now.
    fn manifest(&self, incident: &Incident) -> proto::Manifest {
        let mut manifest = self.bare_manifest.clone();
        incident.triggers.write_to(&mut manifest);
        manifest
    }

    /// A process that has hung is looked at once, and at once: it may soon be killed.
    fn sources(&mut self, incident: &Incident, history: &History) -> Sources {
        for pid in incident.triggers.hung_pids() {
            if self.standstills.len() < MAX_RECORDED && !self.standstills.contains_key(&pid) {
                let taken = Standstill::take(pid, &history.sources, self.account.clone());
                let warn =
                    |error: &_| log::warn!("capture {} lacks stuck threads: {error}", incident.id);
                self.standstills.insert(pid, Arc::new(taken.inspect_err(warn).unwrap_or_default()));
            }
        }
        incident.sources(history, self.standstills.values().cloned().collect())
    }

    pub fn update_copy(&mut self, incident: &Incident, history: &History, max_file_bytes: u64) {
        CpuAccount::default().charge();
        self.draft.priority = incident.triggers.priority();
        let copy = self.updated_copy(incident, history, max_file_bytes);
        let warn = |error: &_| log::warn!("capture {} has no early copy: {error}", incident.id);
        self.copy = copy.inspect_err(warn).ok();
        self.copy_due = if self.copy.is_some() { clock::monotonic() + SAVE } else { Nanos::MAX };
        self.account.charge();
    }

    fn updated_copy(
        &mut self,
        incident: &Incident,
        history: &History,
        max_file_bytes: u64,
    ) -> Result<EarlyCopy> {
        let sources = self.sources(incident, history);
        let manifest = self.manifest(incident);
        let mut copy = match self.copy.take() {
            Some(mut copy) => copy.extend(&sources, history).map(|()| copy)?,
            None => EarlyCopy::start(
                self.draft.early_copy()?,
                &sources,
                manifest.clone(),
                history,
                max_file_bytes,
                self.account.clone(),
            )?,
        };
        let new_parts = || self.track.clone().map(|track| Parts::new(track, sources.from));
        copy.timeline = copy.timeline.or_else(new_parts);
        copy.save(manifest);
        Ok(copy)
    }

    pub fn write(
        mut self,
        incident: &Incident,
        history: &History,
        reason: StopReason,
        max_file_bytes: u64,
    ) -> Ending {
        let unwritten = self.manifest(incident);
        let copy = self.copy.take();
        self.draft.priority = incident.triggers.priority();
        let ending =
            Ending::of(self.publish(incident, history, reason, max_file_bytes), &unwritten);
        copy.into_iter().for_each(EarlyCopy::discard);
        ending
    }

    fn publish(
        mut self,
        incident: &Incident,
        history: &History,
        reason: StopReason,
        max_file_bytes: u64,
    ) -> Result<Stored> {
        CpuAccount::default().charge();
        let sources = self.sources(incident, history);
        let images = history.sources.images();
        let mut manifest = self.manifest(incident);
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
        gathered.write_sleeps_to(&mut manifest);
        let Gathered { samples, setup, mut tally, .. } = gathered;
        manifest::of_history(
            &mut manifest,
            &samples,
            &setup,
            history.config.system_wide_hz,
            max_file_bytes,
        );

        let mut opening = manifest.clone();
        SessionOutcome {
            reason,
            setup: &setup,
            tally: &tally,
            counts: &Counts::default(),
            target: None,
        }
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
        SessionOutcome {
            reason,
            setup: &setup,
            tally: &tally,
            counts: written.counts(),
            target: None,
        }
        .write_to(&mut manifest);
        verdict::add_to(&mut manifest, &setup, &samples, &names);
        manifest.device = Some(device::describe()).into();
        account.charge();
        manifest.cost.mut_or_insert_default().cpu_ns = Some(account.total());
        written.publish(&names, manifest, timeline)
    }
}
