//! One automatic capture: what is asked of it, and how it is written.

use super::early::EarlyCopy;
use super::merged::MergedTriggers;
use super::verdict;
use crate::capture::Counts;
use crate::config::Rule;
use crate::history::{Depth, Gathered, History, Sources, Standstill, Watch, WatchStatus};
use crate::model::proto::manifest as proto;
use crate::model::{Gate, IntMap, Nanos, Result, StopReason, Trigger, KB, SECOND};
use crate::session::manifest::{self, SessionOutcome};
use crate::session::{Ending, Requester};
use crate::store::{DraftRoom, PendingDraft, Stored, Writer, WriterLimits, SAVE};
use crate::sys::clock::{self, CpuAccount};
use crate::timeline::{Parts, Track};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Processes that are sampled for the seconds after, because nothing watches them.
const MAX_RECORDED: usize = 4;
/// For a capture's mappings, names and timeline.
const USUAL_EXTRA_BYTES: u64 = 512 * KB;

/// The rest of a draft's room is for its journal, which repeats its manifest and some of its names.
fn file_bytes_in(room: u64) -> u64 {
    room / 3 * 2
}

/// What is asked of a capture. Triggers add to it until it is due.
#[derive(Clone)]
pub struct Incident {
    pub id: i64,
    pub requester: Requester,
    pub gate: Option<Gate>,
    pub triggers: MergedTriggers,
    pub recorded: Vec<SecondsAfter>,
    /// On the seconds after.
    pub notes: BTreeSet<String>,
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
        let is_its = |status: WatchStatus| status.pid == pid && status.state.is_sampling();
        let is_watched = pid.is_some() && history.watches().iter().any(|it| is_its(it.status()));
        let has_room = !self.triggers.has_rule(rule) || self.recorded.len() < MAX_RECORDED;
        let is_strained = rule.kind == Trigger::PRESSURE || history.is_shedding();
        let is_covered = is_strained && pid.is_none() && history.has_system_wide();
        if rule.after == 0 || is_recorded || is_watched || is_covered || !has_room {
            return;
        }
        let depth = if is_strained { Depth::Light } else { Depth::Full };
        match history.record_after(pid, depth, self.requester, self.gate.clone()) {
            Ok(watch) => self.recorded.push(SecondsAfter { pid, watch }),
            Err(error) => {
                self.notes.insert(format!("The seconds after were not recorded: {error}."));
                return;
            }
        }
        let light = "To spare a device under pressure, the seconds after were sampled at a low rate and with frame pointers.";
        self.notes.extend(is_strained.then(|| light.into()));
    }

    fn sources(&self, history: &History, standstills: Vec<Arc<Standstill>>) -> Sources {
        let oldest = clock::monotonic().saturating_sub(history.config.seconds * SECOND);
        Sources {
            requester: self.requester,
            gate: self.gate.clone(),
            from: self.triggers.from.max(oldest.min(self.triggers.opened)),
            focus: self.triggers.focus(),
            recorded: self.recorded.iter().map(|it| it.watch.clone()).collect(),
            standstills,
        }
    }
}

/// An incident's files. The thread that writes captures owns it.
pub struct IncidentFiles {
    pub draft: PendingDraft,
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
    pub fn new(draft: PendingDraft, requester: Requester, track: Option<Arc<Track>>) -> Self {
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
        let draft = self.draft.made()?;
        draft.priority = incident.triggers.priority();
        let mut copy = match self.copy.take() {
            Some(mut copy) => copy.extend(&sources, history).map(|()| copy)?,
            None => {
                let early = draft.early_copy()?;
                let file_bytes = max_file_bytes.min(file_bytes_in(early.room().at_most));
                let account = self.account.clone();
                EarlyCopy::start(early, &sources, manifest.clone(), history, file_bytes, account)?
            }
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
        let mut copy = self.copy.take();
        let published = self.publish(incident, history, reason, max_file_bytes, &mut copy);
        copy.into_iter().for_each(EarlyCopy::discard);
        Ending::of(published, &unwritten)
    }

    /// The early copy gives up its room first, if there is none for both.
    fn publish(
        mut self,
        incident: &Incident,
        history: &History,
        mut reason: StopReason,
        max_file_bytes: u64,
        copy: &mut Option<EarlyCopy>,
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
        manifest.notes.extend(incident.notes.iter().cloned());
        let mut draft = self.draft.wait()?;
        draft.priority = incident.triggers.priority();
        let DraftRoom { without_evicting, .. } = draft.room();
        if file_bytes_in(without_evicting) < 2 * gathered.sample_bytes() + USUAL_EXTRA_BYTES {
            copy.take().into_iter().for_each(EarlyCopy::discard);
        }
        let room = file_bytes_in(draft.room().at_most);
        let is_store_short = room < max_file_bytes;
        let max_file_bytes = max_file_bytes.min(room);
        let left_out = gathered.trim(max_file_bytes, sources.focus, kernel_text);
        if left_out > 0 {
            reason = if is_store_short { StopReason::StorageFull } else { StopReason::SizeLimit };
            let limit = if is_store_short {
                "store.quota_mb, or make room on the disk"
            } else {
                "limits.file_kb"
            };
            manifest.notes.push(format!(
                "{left_out} samples did not fit, and those furthest from the stall were left out. Raise {limit}."
            ));
        }
        gathered.keep_sampled_events();
        gathered.write_to(&mut manifest);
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
            targets: &[],
        }
        .write_to(&mut opening);
        opening.clear_empty_reason();
        let limits = WriterLimits { file_bytes: max_file_bytes, queue_bytes: max_file_bytes };
        let account = self.account;
        let mut writer = Writer::start(
            draft.into(),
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
            targets: &[],
        }
        .write_to(&mut manifest);
        verdict::add_to(&mut manifest, &setup, &samples, &names);
        account.charge();
        manifest.cost.mut_or_insert_default().cpu_ns = Some(account.total());
        written.publish(&names, manifest, timeline)
    }
}
