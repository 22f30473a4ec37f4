//! Which rule a trigger falls under.

use crate::config::{Rule, ANY_KIND};
use crate::model::{Length, Trigger, TriggerSource};

/// Why a trigger gave no capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suppression {
    NoRule,
    TooShort,
    Cooldown,
    HourlyBudget,
    DailyBudget,
    /// One app may spend only half of a budget.
    AppShare,
    NotAllowed,
    Storage,
    ShuttingDown,
}

impl Suppression {
    /// The spelling in the AIDL and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoRule => "no_rule",
            Self::TooShort => "too_short",
            Self::Cooldown => "cooldown",
            Self::HourlyBudget => "hourly_budget",
            Self::DailyBudget => "daily_budget",
            Self::AppShare => "app_share",
            Self::NotAllowed => "not_allowed",
            Self::Storage => "storage",
            Self::ShuttingDown => "shutting_down",
        }
    }
}

pub fn rule_for<'a>(
    rules: &'a [Rule],
    trigger: &Trigger,
    process: &str,
) -> Result<&'a Rule, Suppression> {
    let kind =
        if rules.iter().any(|rule| rule.kind == trigger.kind) { &trigger.kind } else { ANY_KIND };
    let covers = |rule: &&Rule| {
        rule.kind == kind
            && (rule.processes.is_empty() || rule.processes.iter().any(|name| name == process))
    };
    match rules.iter().find(covers) {
        None => Err(Suppression::NoRule),
        Some(rule) if is_too_short(trigger, rule) => Err(Suppression::TooShort),
        Some(rule) => Ok(rule),
    }
}

/// A caller that gives no length has judged the stall itself. A log line has been judged by nobody.
fn is_too_short(trigger: &Trigger, rule: &Rule) -> bool {
    let is_vouched_for = trigger.lasted == Length::Unknown && trigger.source == TriggerSource::Call;
    trigger.lasted.nanos() < rule.min_lasted && !is_vouched_for
}
