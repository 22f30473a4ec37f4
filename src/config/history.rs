//! Settings for history, and for the sources and rules of triggers.

use super::parse::{Checker, Fault};
use crate::model::proto::config as proto;
use crate::model::{Nanos, Trigger, MILLISECOND, SECOND};
use crate::platform::ON_ANDROID;

/// The kind of the rule that takes every kind without one of its own.
pub const ANY_KIND: &str = "*";
const MAX_ENTRIES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct HistoryConfig {
    pub seconds: u64,
    /// Zero for no system-wide history.
    pub system_wide_hz: u64,
    pub watches: Vec<String>,
    pub thread_names: Vec<String>,
    pub watch_cpu_wide: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TriggerConfig {
    pub logd: bool,
    pub pressures: Vec<Pressure>,
    /// A share of one core in percent, and for how long.
    pub cpu_hog: Option<(u64, Nanos)>,
    /// The first that matches applies.
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pressure {
    pub resource: String,
    /// `some` or `full`.
    pub extent: &'static str,
    pub stall: Nanos,
    pub window: Nanos,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub kind: String,
    /// Empty for any.
    pub processes: Vec<String>,
    pub min_lasted: Nanos,
    pub before: Nanos,
    pub after: Nanos,
    pub cooldown: Nanos,
    pub per_hour: u64,
    pub per_day: u64,
    pub priority: u32,
}

fn built_in_rules() -> Vec<Rule> {
    let rule = |(kind, [before, after, cooldown], per_hour, per_day, priority): (
        &str,
        [u64; 3],
        _,
        _,
        _,
    )| Rule {
        kind: kind.into(),
        processes: Vec::new(),
        min_lasted: 0,
        before: before * SECOND,
        after: after * SECOND,
        cooldown: cooldown * SECOND,
        per_hour,
        per_day,
        priority,
    };
    let rules = [
        ("watchdog", [30, 1, 60], 4, 12, 110),
        ("anr", [10, 2, 10], 6, 24, 100),
        ("jank", [5, 1, 30], 10, 40, 20),
        ("pressure", [5, 2, 300], 2, 8, 10),
        ("cpu_hog", [5, 2, 300], 2, 8, 10),
        (ANY_KIND, [5, 1, 30], 6, 24, 30),
    ];
    rules.into_iter().map(rule).collect()
}

impl Default for HistoryConfig {
    fn default() -> Self {
        let thread_names = ["RenderThread", "android.ui", "android.anim", "android.display"]
            .map(Into::into)
            .into();
        Self {
            seconds: 30,
            system_wide_hz: 0,
            watches: Vec::new(),
            thread_names,
            watch_cpu_wide: false,
        }
    }
}

impl Default for TriggerConfig {
    fn default() -> Self {
        Self { logd: ON_ANDROID, pressures: Vec::new(), cpu_hog: None, rules: built_in_rules() }
    }
}

fn trimmed(names: &[String]) -> Vec<String> {
    names.iter().map(|name| name.trim().into()).collect()
}

impl Checker<'_> {
    pub(super) fn history(
        &self,
        given: &proto::History,
        on_user_build: bool,
    ) -> Result<HistoryConfig, Fault> {
        let mut history =
            HistoryConfig { watch_cpu_wide: given.watch_cpu_wide(), ..HistoryConfig::default() };
        history.seconds = self
            .number(&["history", "seconds"], given.seconds, 1..=300)?
            .unwrap_or(history.seconds);
        let rate = self
            .number(&["history", "system_wide_hz"], given.system_wide_hz, 1..=1000)?
            .unwrap_or(99);
        if given.watch.len() > HistoryConfig::MAX_WATCHES {
            return Err(self.fault(
                &["history", "watch"],
                &format!("is given more than {} times; remove some", HistoryConfig::MAX_WATCHES),
            ));
        }
        if !given.thread.is_empty() {
            history.thread_names = trimmed(&given.thread);
        }
        if given.on_user_builds() || !on_user_build {
            history.system_wide_hz = if given.system_wide() { rate } else { 0 };
            history.watches = trimmed(&given.watch);
        }
        Ok(history)
    }

    pub(super) fn triggers(&self, given: &proto::Triggers) -> Result<TriggerConfig, Fault> {
        if given.rule.len() + given.pressure.len() > MAX_ENTRIES {
            return Err(self.fault(
                &["triggers"],
                &format!("has more than {MAX_ENTRIES} entries; remove some"),
            ));
        }
        let mut rules: Vec<_> = given
            .rule
            .iter()
            .enumerate()
            .map(|(index, rule)| self.rule(index, rule))
            .collect::<Result<_, _>>()?;
        let mut built_in = built_in_rules();
        built_in.retain(|built_in| rules.iter().all(|rule| rule.kind != built_in.kind));
        rules.extend(built_in);
        let cpu_hog = |given: &proto::CpuHog| {
            let percent =
                self.number(&["cpu_hog", "percent"], given.percent, 1..=10_000)?.unwrap_or(80);
            Ok((
                percent,
                self.number(&["cpu_hog", "seconds"], given.seconds, 1..=3600)?.unwrap_or(30)
                    * SECOND,
            ))
        };
        Ok(TriggerConfig {
            logd: given.logd.unwrap_or(ON_ANDROID),
            pressures: given
                .pressure
                .iter()
                .enumerate()
                .map(|(index, it)| self.pressure(index, it))
                .collect::<Result<_, _>>()?,
            cpu_hog: given.cpu_hog.as_ref().map(cpu_hog).transpose()?,
            rules,
        })
    }

    fn pressure(&self, index: usize, given: &proto::Pressure) -> Result<Pressure, Fault> {
        let path = |field| [vec!["pressure"; index + 1], vec![field]].concat();
        let resource = given.resource().trim().to_ascii_lowercase();
        if !["cpu", "io", "memory"].contains(&&*resource) {
            return Err(self.fault(&path("resource"), "must be \"cpu\", \"io\" or \"memory\""));
        }
        let window =
            self.number(&path("window_ms"), given.window_ms, 500..=10_000)?.unwrap_or(2000)
                * MILLISECOND;
        let stall =
            window / 100 * self.number(&path("percent"), given.percent, 1..=100)?.unwrap_or(50);
        Ok(Pressure { resource, extent: if given.full() { "full" } else { "some" }, stall, window })
    }

    /// What a rule leaves out comes from the built-in rule for its kind.
    fn rule(&self, index: usize, given: &proto::Rule) -> Result<Rule, Fault> {
        let path = |field| [vec!["rule"; index + 1], vec![field]].concat();
        let kind = Trigger::kind_from(given.kind())
            .or((given.kind() == ANY_KIND).then(|| ANY_KIND.into()));
        let base = kind.as_ref().and_then(|kind| {
            built_in_rules().into_iter().find(|rule| [kind, ANY_KIND].contains(&&*rule.kind))
        });
        let (kind, base) = kind.zip(base).ok_or_else(|| {
            self.fault(&path("kind"), "must be one word, such as \"jank\", or \"*\"")
        })?;
        let number = |field, given, most, unit, or: u64| {
            Ok(self.number(&path(field), given, 0..=most)?.map_or(or, |number| number * unit))
        };
        Ok(Rule {
            kind,
            processes: trimmed(&given.process),
            min_lasted: number("min_lasted_ms", given.min_lasted_ms, 600_000, MILLISECOND, 0)?,
            before: number("before_seconds", given.before_seconds, 300, SECOND, base.before)?,
            after: number("after_seconds", given.after_seconds, 60, SECOND, base.after)?,
            cooldown: number(
                "cooldown_seconds",
                given.cooldown_seconds,
                86_400,
                SECOND,
                base.cooldown,
            )?,
            per_hour: number("per_hour", given.per_hour, 1000, 1, base.per_hour)?,
            per_day: number("per_day", given.per_day, 1000, 1, base.per_day)?,
            priority: number("priority", given.priority, 1000, 1, base.priority.into())? as u32,
        })
    }
}

impl HistoryConfig {
    pub const MAX_WATCHES: usize = 8;
}
