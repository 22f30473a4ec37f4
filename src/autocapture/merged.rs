//! The triggers that one capture answers, and the span of time that they ask for.

use crate::config::Rule;
use crate::explain::{is_hang, main_trigger, reported_span};
use crate::history::Focus;
use crate::model::proto::manifest as proto;
use crate::model::{Labels, Length, Nanos, Span, Trigger, TriggerSource, SECOND};

const MAX_LISTED_TRIGGERS: usize = 64;
/// A capture with no seconds after still takes in a trigger that comes while it waits its turn.
const MAX_MERGING: Nanos = 2 * SECOND;

#[derive(Clone)]
pub struct MergedTriggers {
    pub opened: Nanos,
    /// When the capture is to be written.
    pub due: Nanos,
    /// Where its history is to begin.
    pub from: Nanos,
    rules: Vec<Rule>,
    listed: Vec<proto::Trigger>,
    /// Those of each listed trigger.
    labels: Vec<Labels>,
    unlisted: u64,
}

impl MergedTriggers {
    pub fn new(now: Nanos) -> Self {
        Self {
            opened: now,
            due: now,
            from: now,
            rules: Vec::new(),
            listed: Vec::new(),
            labels: Vec::new(),
            unlisted: 0,
        }
    }

    /// More of what a capture already holds costs no budget. A new kind answers to its own rule.
    pub fn has_rule(&self, rule: &Rule) -> bool {
        self.rules.contains(rule)
    }

    /// Whether a watch and a reporter tell of the same stall, one of them in this trigger.
    pub fn has_same_stall(&self, trigger: &Trigger) -> bool {
        // A log line may follow its frame by this much.
        const SLACK: Nanos = SECOND / 10;
        let stall = Span::ending_at(trigger.ended, trigger.lasted.nanos().saturating_add(SLACK));
        self.listed.iter().any(|listed| {
            let sources = [Some(trigger.source), TriggerSource::named(listed.source())];
            let is_then = reported_span(listed).overlap(stall) > 0
                || (trigger.end_is_unknown && listed.lasted_ns() >= trigger.lasted.nanos() / 2);
            sources.contains(&Some(TriggerSource::Watch)) && listed.pid == trigger.pid && is_then
        })
    }

    pub fn hung_pids(&self) -> impl Iterator<Item = u32> + '_ {
        self.listed.iter().filter(|trigger| is_hang(trigger)).filter_map(|trigger| trigger.pid)
    }

    pub fn focus(&self) -> Focus {
        let focus = |main: &proto::Trigger| {
            let stall = reported_span(main);
            // With no length, the stall is most likely just before its report.
            let stall = if stall.length() > 0 { stall } else { Span::ending_at(stall.to, SECOND) };
            Focus { pid: main.pid, stall }
        };
        main_trigger(&self.listed).map(focus).unwrap_or_default()
    }

    pub fn priority(&self) -> u32 {
        self.rules.iter().map(|rule| rule.priority).max().unwrap_or(0)
    }

    pub fn add(&mut self, rule: &Rule, trigger: Trigger, process: String, now: Nanos) {
        let is_new = !self.has_rule(rule);
        let latest_end = if is_new { Nanos::MAX } else { self.opened + rule.after + MAX_MERGING };
        self.due = self.due.max(latest_end.min(now + rule.after));
        let began = trigger.ended.saturating_sub(trigger.lasted.nanos());
        self.from = self.from.min(began.saturating_sub(rule.before));
        self.rules.extend(is_new.then(|| rule.clone()));
        if !is_new && self.listed.len() >= MAX_LISTED_TRIGGERS {
            self.unlisted += 1;
            return;
        }
        self.labels.push(trigger.labels);
        self.listed.push(proto::Trigger {
            kind: Some(trigger.kind),
            source: Some(trigger.source.name().into()),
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

    pub fn write_to(&self, manifest: &mut proto::Manifest) {
        let main = main_trigger(&self.listed).cloned().unwrap_or_default();
        // A watch may have seen first what a caller then reports with labels.
        let is_of_process = |(listed, _): &(&proto::Trigger, &Labels)| listed.pid == main.pid;
        let mut labelled: Vec<_> =
            self.listed.iter().zip(&self.labels).filter(is_of_process).collect();
        labelled.retain(|(_, labels)| !labels.0.is_empty());
        let own = labelled.iter().find(|(listed, _)| **listed == main).or(labelled.first());
        manifest.labels = own.map(|(_, labels)| labels.stored()).unwrap_or_default();
        let target = main.pid.map(|pid| proto::Target {
            pid: Some(pid),
            name: main.process_name,
            ..Default::default()
        });
        manifest.target = target.into();
        manifest.trigger = main.kind;
        manifest.tag = main.tag;
        manifest.priority = main.priority;
        manifest.triggers = self.listed.clone();
        manifest.unlisted_triggers = (self.unlisted > 0).then_some(self.unlisted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn rule(kind: &str, after: Nanos, priority: u32) -> Rule {
        let model = Config::default().triggers.rules[0].clone();
        Rule { kind: kind.into(), before: SECOND, after, priority, ..model }
    }

    fn add(merged: &mut MergedTriggers, rule: &Rule, second: u64) {
        let trigger = Trigger {
            kind: rule.kind.clone(),
            lasted: Length::Measured(2 * SECOND),
            ended: second * SECOND,
            ..Trigger::default()
        };
        merged.add(rule, trigger, String::new(), second * SECOND);
    }

    #[test]
    fn a_stream_of_one_kind_cannot_hold_a_capture_open_but_a_new_kind_gets_its_seconds() {
        let jank = rule("jank", SECOND, 1);
        let mut merged = MergedTriggers::new(100 * SECOND);
        (100..110).for_each(|second| add(&mut merged, &jank, second));
        assert_eq!(merged.from, 97 * SECOND);
        assert_eq!(merged.due, 103 * SECOND);
        add(&mut merged, &rule("anr", 5 * SECOND, 3), 110);
        assert_eq!(merged.due, 115 * SECOND);
        assert_eq!(merged.priority(), 3);
    }

    #[test]
    fn a_burst_is_counted_and_cannot_crowd_out_a_worse_trigger() {
        let jank = rule("jank", 0, 1);
        let mut merged = MergedTriggers::new(100 * SECOND);
        (0..100).for_each(|_| add(&mut merged, &jank, 100));
        add(&mut merged, &rule("anr", 0, 3), 100);
        let mut manifest = proto::Manifest::default();
        merged.write_to(&mut manifest);
        assert_eq!(manifest.triggers.len(), 65);
        assert_eq!(manifest.unlisted_triggers(), 36);
        assert_eq!(manifest.trigger(), "anr");
    }
}
