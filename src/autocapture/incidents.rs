//! Turns triggers into captures: applies the rules, merges those that overlap, and counts the rest.

use super::incident::{Incident, IncidentFiles};
use super::merged::MergedTriggers;
use crate::config::Rule;
use crate::history::History;
use crate::model::{lock, ErrorKind, Gate, Nanos, Result, StopReason, Trigger, TriggerSource};
use crate::session::{Ending, Requester, Sessions};
use crate::sys::thread::{self, Turns};
use crate::sys::{clock, memory, procfs};
use crate::triggers::{rule_for, Budgets, Spender, Suppression};
use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

const BUDGETS: &str = "budgets";

pub type OnCaptured = Box<dyn Fn(&Ending, Requester) + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TriggerOutcome {
    Captured(i64),
    Merged(i64),
    Suppressed(Suppression),
}

impl TriggerOutcome {
    fn name(self) -> &'static str {
        match self {
            Self::Captured(_) => "captured",
            Self::Merged(_) => "merged",
            Self::Suppressed(why) => why.name(),
        }
    }
}

/// A line of `status`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TriggerClass {
    pub kind: String,
    pub outcome: &'static str,
}

pub struct Incidents {
    rules: Mutex<Arc<[Rule]>>,
    pub history: Arc<History>,
    sessions: Arc<Sessions>,
    max_file_bytes: u64,
    on_captured: OnCaptured,
    /// Held while a trigger is placed, which may wait briefly for the disk, and while an incident is closed.
    placing: Turns,
    state: Mutex<IncidentBook>,
    changed: Condvar,
}

#[derive(Default)]
struct IncidentBook {
    budgets: Budgets,
    /// At most one for each uid that may read captures.
    open: Vec<Incident>,
    /// On their way to the writing thread.
    new_files: Vec<IncidentFiles>,
    writing: Option<Incident>,
    last_closed: Option<Incident>,
    counts: BTreeMap<TriggerClass, u64>,
    /// Why the last capture could not be opened.
    storage_fault: Option<ErrorKind>,
    history_changed: bool,
    closing: bool,
}

/// What the writing thread does next, with no lock held.
enum Chore {
    Write(i64),
    UpdateCopy(Box<Incident>),
    RefreshSymbols,
}

impl Incidents {
    pub fn start(
        rules: Vec<Rule>,
        history: Arc<History>,
        sessions: Arc<Sessions>,
        max_file_bytes: u64,
        on_captured: OnCaptured,
    ) -> Result<Arc<Self>> {
        let saved = sessions.store.read_state(BUDGETS);
        let budgets =
            Budgets::from_bytes(&saved, procfs::boot_id(), clock::boottime(), clock::realtime());
        let state = IncidentBook { budgets, history_changed: true, ..IncidentBook::default() };
        let incidents = Arc::new(Self {
            rules: Mutex::new(rules.into()),
            history,
            sessions,
            max_file_bytes,
            on_captured,
            placing: Turns::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let running = incidents.clone();
        thread::spawn("incidents", move || running.run())?;
        Ok(incidents)
    }

    /// Returns the id of the capture that will list the trigger. `gate` is called only for a
    /// new capture.
    pub fn submit(
        &self,
        trigger: Trigger,
        requester: Requester,
        gate: &dyn Fn() -> Option<Gate>,
    ) -> std::result::Result<i64, Suppression> {
        let process = trigger.pid.map(|pid| self.history.sources.name_of(pid)).unwrap_or_default();
        // Callers choose their kinds, so only those with a rule are counted apart.
        let rules = lock(&self.rules).clone();
        let known = rules.iter().any(|rule| rule.kind == trigger.kind);
        let kind = if known { trigger.kind.clone() } else { "other".into() };
        let outcome = rule_for(&rules, &trigger, &process)
            .and_then(|rule| self.place(rule, trigger, process, requester, gate))
            .unwrap_or_else(TriggerOutcome::Suppressed);
        let count = self.count(TriggerClass { kind: kind.clone(), outcome: outcome.name() });
        match outcome {
            TriggerOutcome::Captured(id) | TriggerOutcome::Merged(id) => Ok(id),
            TriggerOutcome::Suppressed(why) => {
                // A burst gets a few lines, not thousands.
                if count.is_power_of_two() {
                    log::info!("dropped a trigger of kind {kind} ({}); {count} so far", why.name());
                }
                Err(why)
            }
        }
    }

    /// What has been spent under a rule's kind and processes stays spent.
    pub fn set_rules(&self, rules: &[Rule]) {
        *lock(&self.rules) = rules.into();
    }

    fn count(&self, class: TriggerClass) -> u64 {
        *lock(&self.state).counts.entry(class).and_modify(|count| *count += 1).or_insert(1)
    }

    fn place(
        &self,
        rule: &Rule,
        trigger: Trigger,
        process: String,
        requester: Requester,
        gate: &dyn Fn() -> Option<Gate>,
    ) -> std::result::Result<TriggerOutcome, Suppression> {
        let _turn = self.placing.take();
        let now = clock::monotonic();
        let mut state = lock(&self.state);
        if state.closing {
            return Err(Suppression::ShuttingDown);
        }
        let open = state.open.iter().find(|open| open.requester.uid == requester.uid).cloned();
        let is_told = |it: &Incident| {
            it.requester.uid == requester.uid && it.triggers.has_same_stall(&trigger)
        };
        // A log line that comes after the stall's capture has closed would only repeat that.
        let is_lesser = trigger.source != TriggerSource::Call && !Trigger::is_grave(&trigger.kind);
        if let Some(closed) =
            state.last_closed.as_ref().filter(|it| is_lesser && open.is_none() && is_told(it))
        {
            return Ok(TriggerOutcome::Merged(closed.id));
        }
        let is_free =
            open.as_ref().is_some_and(|open| open.triggers.has_rule(rule) || is_told(open));
        if !is_free {
            let spender = Spender::of(&trigger, requester.restricted.then_some(requester.uid));
            state.budgets.spend(rule, spender, clock::boottime())?;
        }
        drop(state);
        let refund = |_: &Suppression| {
            if !is_free {
                lock(&self.state).budgets.refund();
            }
        };

        let gate = open.as_ref().map_or_else(gate, |open| open.gate.clone());
        let verdict = trigger.pid.zip(gate.as_ref()).map_or(Some(true), |(pid, gate)| gate(pid));
        // Of a process that has exited, nobody can say. Its samples are withheld later.
        if !verdict.unwrap_or(!requester.restricted) {
            return Err(Suppression::NotAllowed).inspect_err(refund);
        }
        let mut files = None;
        let mut incident = match open {
            Some(open) => open,
            None => {
                let new = self.open_files(rule, requester, gate.clone()).inspect_err(refund)?;
                let id = files.insert(new).draft.id;
                let triggers = MergedTriggers::new(now);
                Incident {
                    id,
                    requester,
                    gate,
                    triggers,
                    recorded: Vec::new(),
                    notes: Default::default(),
                }
            }
        };
        incident.record_after(rule, trigger.pid, &self.history);
        incident.triggers.add(rule, trigger, process, now);
        let outcome = match files {
            Some(_) => TriggerOutcome::Captured(incident.id),
            None => TriggerOutcome::Merged(incident.id),
        };

        let boot_id = (!is_free).then(procfs::boot_id).flatten();
        let mut state = lock(&self.state);
        state.open.retain(|open| open.id != incident.id);
        state.open.push(incident);
        state.new_files.extend(files);
        let save = || state.budgets.to_bytes(boot_id, clock::boottime(), clock::realtime()).ok();
        let budgets = (!is_free).then(save).flatten();
        drop(state);
        // The store logs a failure.
        budgets.into_iter().for_each(|bytes| drop(self.sessions.store.save_state(BUDGETS, bytes)));
        self.changed.notify_all();
        Ok(outcome)
    }

    fn open_files(
        &self,
        rule: &Rule,
        requester: Requester,
        gate: Option<Gate>,
    ) -> std::result::Result<IncidentFiles, Suppression> {
        let draft = self.sessions.store.create(requester.as_owner(), rule.priority);
        let fault = draft.as_ref().err().map(|error| error.kind);
        let is_news = std::mem::replace(&mut lock(&self.state).storage_fault, fault) != fault;
        let draft = draft.map_err(|error| {
            if is_news {
                log::warn!("triggers cannot be captured: {error}");
            }
            Suppression::Storage
        })?;
        log::info!("capture {} started by a trigger of kind {}", draft.id, rule.kind);
        let track = self.sessions.timeline.track_with_past(requester.audience(None, gate));
        Ok(IncidentFiles::new(draft, requester, track))
    }

    /// Whether the id is that of a capture which is not finished yet, and which the caller may see.
    pub fn is_pending(&self, id: i64, caller: Requester) -> bool {
        let state = lock(&self.state);
        let mut pending = state.open.iter().chain(&state.writing);
        pending.any(|incident| incident.id == id && caller.may_see(incident.requester))
    }

    pub fn counts(&self) -> BTreeMap<TriggerClass, u64> {
        lock(&self.state).counts.clone()
    }

    /// Call after a watch has been added or removed.
    pub fn history_changed(&self) {
        lock(&self.state).history_changed = true;
        self.changed.notify_all();
    }

    /// Writes what is open at once, and waits for that.
    pub fn shut_down(&self, patience: Duration) {
        let turn = self.placing.take();
        let mut state = lock(&self.state);
        state.closing = true;
        drop(turn);
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, patience, |state| {
            !state.open.is_empty() || state.writing.is_some()
        }));
    }

    /// The writing thread.
    fn run(&self) {
        let mut files = BTreeMap::new();
        loop {
            match self.next_chore(&mut files) {
                Chore::Write(id) => {
                    let Some(incident) = self.close(id) else { continue };
                    if let Some(files) = files.remove(&id) {
                        self.capture(&incident, files);
                    }
                }
                Chore::UpdateCopy(incident) => {
                    // The capture itself will need room beside it.
                    let room = self.sessions.store.usage().quota_bytes / 4;
                    if let Some(files) = files.get_mut(&incident.id) {
                        files.update_copy(&incident, &self.history, self.max_file_bytes.min(room));
                    }
                }
                Chore::RefreshSymbols => {
                    self.history.prepare_kernel_symbols();
                    memory::release_free_heap();
                }
            }
        }
    }

    /// Sleeps until there is one.
    fn next_chore(&self, files: &mut BTreeMap<i64, IncidentFiles>) -> Chore {
        loop {
            let mut state = lock(&self.state);
            files.extend(state.new_files.drain(..).map(|new| (new.draft.id, new)));
            let now = clock::monotonic();
            let copy_due = |it: &Incident| files.get(&it.id).map_or(Nanos::MAX, |it| it.copy_due);
            let first = state.open.iter().min_by_key(|incident| incident.triggers.due);
            if let Some(incident) = first.filter(|it| state.closing || it.triggers.due <= now) {
                return Chore::Write(incident.id);
            } else if let Some(incident) = state.open.iter().find(|it| copy_due(it) <= now) {
                return Chore::UpdateCopy(Box::new(incident.clone()));
            } else if std::mem::take(&mut state.history_changed) {
                return Chore::RefreshSymbols;
            }
            match state.open.iter().map(|it| it.triggers.due.min(copy_due(it))).min() {
                Some(due) => {
                    drop(self.changed.wait_timeout(state, Duration::from_nanos(due - now)))
                }
                None => drop(self.changed.wait(state)),
            }
        }
    }

    /// No trigger joins it after this. None if one has just put it off.
    fn close(&self, id: i64) -> Option<Incident> {
        let _turn = self.placing.take();
        let mut state = lock(&self.state);
        let is_due = |it: &Incident| state.closing || it.triggers.due <= clock::monotonic();
        let index = state.open.iter().position(|it| it.id == id && is_due(it))?;
        let incident = state.open.swap_remove(index);
        state.last_closed = Some(Incident { recorded: Vec::new(), ..incident.clone() });
        state.writing = Some(incident);
        state.writing.clone()
    }

    fn capture(&self, incident: &Incident, files: IncidentFiles) {
        let requester = incident.requester;
        let is_early = incident.triggers.due > clock::monotonic();
        let reason = if is_early { StopReason::Interrupted } else { StopReason::Duration };
        let ending = files.write(incident, &self.history, reason, self.max_file_bytes);
        self.sessions.remember(&ending, requester.open_to_shell);
        // On a user build the log is no place for function names.
        if !requester.hide_kernel && ending.manifest.has_verdict() {
            log::info!("capture {}: {}", ending.manifest.session_id(), ending.manifest.verdict());
        }
        let mut state = lock(&self.state);
        state.writing = None;
        state.history_changed = true;
        drop(state);
        self.changed.notify_all();
        (self.on_captured)(&ending, requester);
    }
}
