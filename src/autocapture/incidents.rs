//! Turns triggers into captures: applies the rules, merges those that overlap, and counts the rest.

use super::incident::Incident;
use crate::config::Rule;
use crate::history::History;
use crate::model::{lock, Error, ErrorKind, Gate, Nanos, Result, StopReason, Trigger, SECOND};
use crate::session::{Ending, Requester, Sessions};
use crate::sys::{clock, disk, memory, procfs};
use crate::triggers::{rule_for, Budgets, Suppression};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// A capture with no seconds after still takes in a trigger that comes while it waits its turn.
const MAX_MERGING: Nanos = 2 * SECOND;

pub type OnCaptured = Box<dyn Fn(&Ending, Requester) + Send + Sync>;

pub struct Incidents {
    rules: Vec<Rule>,
    pub history: Arc<History>,
    sessions: Arc<Sessions>,
    budget_file: PathBuf,
    max_file_bytes: u64,
    on_captured: OnCaptured,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    budgets: Budgets,
    /// At most one for each uid that may read captures.
    open: Vec<Incident>,
    /// The id of the one being written, and whose it is.
    writing: Option<(i64, Requester)>,
    /// By the kind of their rule, and by what became of them.
    counts: BTreeMap<(String, &'static str), u64>,
    /// Why the last capture could not be opened.
    storage_fault: Option<ErrorKind>,
    budgets_unsaved: bool,
    history_changed: bool,
    closing: bool,
}

impl Incidents {
    pub fn start(
        rules: Vec<Rule>,
        history: Arc<History>,
        sessions: Arc<Sessions>,
        budget_file: PathBuf,
        max_file_bytes: u64,
        on_captured: OnCaptured,
    ) -> Result<Arc<Self>> {
        let saved = disk::read_state(&budget_file).unwrap_or_default();
        let budgets =
            Budgets::from_bytes(&saved, procfs::boot_id(), clock::boottime(), clock::realtime());
        let state = Mutex::new(State { budgets, history_changed: true, ..State::default() });
        let incidents = Arc::new(Self {
            rules,
            history,
            sessions,
            budget_file,
            max_file_bytes,
            on_captured,
            state,
            changed: Condvar::new(),
        });
        let running = incidents.clone();
        let thread =
            std::thread::Builder::new().name("incidents".into()).spawn(move || running.run());
        thread.map(|_| incidents).map_err(|error| Error::exhausted("a thread", error))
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
        let known = self.rules.iter().any(|rule| rule.kind == trigger.kind);
        let kind = if known { trigger.kind.clone() } else { "other".into() };
        let mut state = lock(&self.state);
        let placed = rule_for(&self.rules, &trigger, &process)
            .and_then(|rule| self.place(&mut state, rule, trigger, process, requester, gate));
        let outcome = placed.map_or_else(Suppression::name, |(_, outcome)| outcome);
        let count = state.counts.entry((kind.clone(), outcome)).or_default();
        *count += 1;
        // A burst gets a few lines, not thousands.
        if placed.is_err() && count.is_power_of_two() {
            log::info!("dropped a trigger of kind {kind} ({outcome}); {count} so far");
        }
        placed.map(|(id, _)| id)
    }

    fn place(
        &self,
        state: &mut State,
        rule: &Rule,
        trigger: Trigger,
        process: String,
        requester: Requester,
        gate: &dyn Fn() -> Option<Gate>,
    ) -> std::result::Result<(i64, &'static str), Suppression> {
        let now = clock::monotonic();
        if state.closing {
            return Err(Suppression::ShuttingDown);
        }
        let open = state.open.iter().position(|open| open.requester.uid == requester.uid);
        // More of what a capture already holds costs nothing. A new kind answers to its own rule.
        let is_free = open.is_some_and(|index| state.open[index].has_rule_of(rule));
        if !is_free {
            state.budgets.spend(rule, trigger.uid, clock::boottime())?;
        }
        let gate = open.map_or_else(gate, |index| state.open[index].gate.clone());
        let verdict = trigger.pid.zip(gate.as_ref()).map_or(Some(true), |(pid, gate)| gate(pid));
        let index = match open {
            // Of a process that has exited, nobody can say. Its samples are withheld later.
            _ if !verdict.unwrap_or(!requester.restricted) => Err(Suppression::NotAllowed),
            Some(index) => Ok(index),
            None => self.open(state, rule, requester, gate),
        };
        if !is_free && index.is_err() {
            state.budgets.refund();
        }
        let incident = &mut state.open[index?];
        let latest_end =
            if is_free { incident.opened + rule.after + MAX_MERGING } else { Nanos::MAX };
        incident.due = incident.due.max(latest_end.min(now + rule.after));
        incident.add(rule, trigger, process, &self.history);
        state.budgets_unsaved |= !is_free;
        self.changed.notify_all();
        Ok((incident.draft.id, if open.is_some() { "merged" } else { "captured" }))
    }

    fn open(
        &self,
        state: &mut State,
        rule: &Rule,
        requester: Requester,
        gate: Option<Gate>,
    ) -> std::result::Result<usize, Suppression> {
        let draft = self.sessions.store.create(requester.open_to_shell, rule.priority);
        let fault = draft.as_ref().err().map(|error| error.kind);
        let is_news = std::mem::replace(&mut state.storage_fault, fault) != fault;
        let draft = draft.map_err(|error| {
            if is_news {
                log::warn!("triggers cannot be captured: {error}");
            }
            Suppression::Storage
        })?;
        log::info!("capture {} started by a trigger of kind {}", draft.id, rule.kind);
        state.open.push(Incident::new(draft, requester, gate, &self.sessions.timeline));
        Ok(state.open.len() - 1)
    }

    /// Whether the id is that of a capture which is not finished yet, and which the caller may see.
    pub fn is_pending(&self, id: i64, caller: Requester) -> bool {
        let state = lock(&self.state);
        let mut pending =
            state.open.iter().map(|open| (open.draft.id, open.requester)).chain(state.writing);
        pending.any(|(pending, owner)| pending == id && caller.may_see(owner))
    }

    pub fn counts(&self) -> BTreeMap<(String, &'static str), u64> {
        lock(&self.state).counts.clone()
    }

    /// Call after a watch has been added or removed.
    pub fn history_changed(&self) {
        lock(&self.state).history_changed = true;
        self.changed.notify_all();
    }

    /// Writes what is open at once, and waits for that.
    pub fn shut_down(&self, patience: Duration) {
        let mut state = lock(&self.state);
        state.closing = true;
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, patience, |state| {
            !state.open.is_empty() || state.writing.is_some()
        }));
    }

    fn run(&self) {
        loop {
            let mut state = lock(&self.state);
            let now = clock::monotonic();
            let next = (0..state.open.len()).min_by_key(|&index| state.open[index].due);
            if std::mem::take(&mut state.budgets_unsaved) {
                let bytes =
                    state.budgets.to_bytes(procfs::boot_id(), clock::boottime(), clock::realtime());
                drop(state);
                if let Err(error) = bytes.and_then(|bytes| disk::replace(&self.budget_file, &bytes))
                {
                    log::warn!("cannot save the trigger budgets: {error}");
                }
            } else if let Some(index) =
                next.filter(|&index| state.closing || state.open[index].due <= now)
            {
                let incident = state.open.swap_remove(index);
                state.writing = Some((incident.draft.id, incident.requester));
                drop(state);
                let reason =
                    if incident.due > now { StopReason::Interrupted } else { StopReason::Duration };
                self.capture(incident, reason);
            } else if let Some(incident) = state.open.iter_mut().find(|it| it.copy_due <= now) {
                // The capture itself will need room beside it.
                let max_bytes =
                    self.max_file_bytes.min(self.sessions.store.usage().quota_bytes / 4);
                let (id, update) =
                    (incident.draft.id, incident.update_copy(&self.history, max_bytes));
                drop(state);
                let copy = update();
                if let Some(it) = lock(&self.state).open.iter_mut().find(|it| it.draft.id == id) {
                    it.keep_copy(copy);
                }
            } else if std::mem::take(&mut state.history_changed) {
                drop(state);
                self.history.refresh_kernel_symbols();
                memory::release_free_heap();
            } else if let Some(due) = state.open.iter().map(|it| it.due.min(it.copy_due)).min() {
                let pause = Duration::from_nanos(due - now);
                drop(self.changed.wait_timeout(state, pause));
            } else {
                drop(self.changed.wait(state).unwrap_or_else(PoisonError::into_inner));
            }
        }
    }

    fn capture(&self, incident: Incident, reason: StopReason) {
        let requester = incident.requester;
        let ending = incident.write(&self.history, reason, self.max_file_bytes);
        self.sessions.remember(&ending, requester.open_to_shell);
        // On a user build the log is no place for function names.
        if !requester.hide_kernel && ending.manifest.has_verdict() {
            log::info!("capture {}: {}", ending.manifest.session_id(), ending.manifest.verdict());
        }
        let mut state = lock(&self.state);
        (state.writing, state.history_changed) = (None, true);
        drop(state);
        self.changed.notify_all();
        (self.on_captured)(&ending, requester);
    }
}
