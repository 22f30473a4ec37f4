//! Settings for the sources and rules of triggers.

use super::parse::{trimmed, Checker};
use super::text_format::Fault;
use crate::model::proto::config as proto;
use crate::model::{spelled, Nanos, Trigger, MILLISECOND, SECOND};
use crate::platform::ON_ANDROID;

/// The kind of the rule that takes every kind without one of its own.
pub const ANY_KIND: &str = "*";
const MAX_ENTRIES: usize = 64;
const DEFAULT_REFRESH_HZ: u32 = 60;
const DEFAULT_STALL_MS: u64 = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct TriggerConfig {
    pub logd: bool,
    /// The display's usual rate.
    pub refresh_hz: u32,
    pub pressures: Vec<Pressure>,
    pub cpu_hog: Option<CpuHog>,
    /// A watched thread's own stall is a trigger from this length on.
    pub min_stall: Option<Nanos>,
    /// The first that matches applies.
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pressure {
    pub resource: Resource,
    pub extent: Extent,
    pub stall: Nanos,
    pub window: Nanos,
}

spelled! {
    /// Its file in /proc/pressure.
    pub enum Resource { Cpu = "cpu", Io = "io", Memory = "memory" }
}

spelled! {
    /// Whether some tasks wait, or all that are not idle.
    pub enum Extent { Some = "some", Full = "full" }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuHog {
    pub percent: u64,
    pub span: Nanos,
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
    // The seconds before, after and of cooldown; the budgets for an hour and a day; the priority.
    let rule =
        |kind: &str, [before, after, cooldown]: [u64; 3], per_hour, per_day, priority| Rule {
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
    vec![
        rule("watchdog", [30, 1, 60], 4, 12, 110),
        rule("anr", [10, 2, 10], 6, 24, 100),
        rule("jank", [5, 1, 30], 10, 40, 20),
        rule(Trigger::STALL, [5, 1, 30], 10, 40, 15),
        rule(Trigger::PRESSURE, [5, 2, 300], 2, 8, 10),
        rule(Trigger::CPU_HOG, [5, 2, 300], 2, 8, 10),
        rule(ANY_KIND, [5, 1, 30], 6, 24, 30),
    ]
}

impl Default for TriggerConfig {
    fn default() -> Self {
        Self {
            logd: ON_ANDROID,
            refresh_hz: DEFAULT_REFRESH_HZ,
            pressures: Vec::new(),
            cpu_hog: None,
            min_stall: None,
            rules: built_in_rules(),
        }
    }
}

impl Checker {
    pub(super) fn triggers(&self, given: &proto::Triggers) -> Result<TriggerConfig, Fault> {
        let rules = self.rules(given, &built_in_rules())?;
        let cpu_hog = |given: &proto::CpuHog| {
            let percent =
                self.number(&["cpu_hog", "percent"], given.percent, 1..=10_000)?.unwrap_or(80);
            let seconds = self.number(&["cpu_hog", "seconds"], given.seconds, 1..=3600)?;
            Ok(CpuHog { percent, span: seconds.unwrap_or(30) * SECOND })
        };
        let refresh_hz = self.number(&["refresh_hz"], given.refresh_hz, 1..=1000)?;
        Ok(TriggerConfig {
            logd: given.logd.unwrap_or(ON_ANDROID),
            refresh_hz: refresh_hz.map_or(DEFAULT_REFRESH_HZ, |rate| rate as u32),
            pressures: given
                .pressure
                .iter()
                .enumerate()
                .map(|(index, it)| self.pressure(index, it))
                .collect::<Result<_, _>>()?,
            cpu_hog: given.cpu_hog.as_ref().map(cpu_hog).transpose()?,
            min_stall: self.min_stall(given)?,
            rules,
        })
    }

    pub(super) fn min_stall(&self, given: &proto::Triggers) -> Result<Option<Nanos>, Fault> {
        let Some(stall) = given.stall.as_ref() else { return Ok(None) };
        let millis = self.number(&["stall", "ms"], stall.ms, 1..=600_000)?;
        Ok(Some(millis.unwrap_or(DEFAULT_STALL_MS) * MILLISECOND))
    }

    /// Those that are given, then those of `base` for all other kinds.
    pub(super) fn rules(&self, given: &proto::Triggers, base: &[Rule]) -> Result<Vec<Rule>, Fault> {
        if given.rule.len() + given.pressure.len() > MAX_ENTRIES {
            return Err(self.fault(
                &["triggers"],
                &format!("has more than {MAX_ENTRIES} entries; remove some"),
            ));
        }
        let rules = given.rule.iter().enumerate().map(|(index, rule)| self.rule(index, rule));
        let rules: Vec<_> = rules.collect::<Result<_, _>>()?;
        let kept = base.iter().filter(|old| rules.iter().all(|rule| rule.kind != old.kind));
        Ok(rules.iter().chain(kept).cloned().collect())
    }

    fn pressure(&self, index: usize, given: &proto::Pressure) -> Result<Pressure, Fault> {
        let path = |field| [vec!["pressure"; index + 1], vec![field]].concat();
        let resource =
            Resource::named(&given.resource().trim().to_ascii_lowercase()).ok_or_else(|| {
                self.fault(&path("resource"), "must be \"cpu\", \"io\" or \"memory\"")
            })?;
        let extent = if given.full() { Extent::Full } else { Extent::Some };
        let window =
            self.number(&path("window_ms"), given.window_ms, 500..=10_000)?.unwrap_or(2000)
                * MILLISECOND;
        let stall =
            window / 100 * self.number(&path("percent"), given.percent, 1..=100)?.unwrap_or(50);
        Ok(Pressure { resource, extent, stall, window })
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
