//! Cooldowns, and hourly and daily budgets. Each rule has its own, so jank cannot spend an ANR's.

use super::Suppression;
use crate::config::Rule;
use crate::model::proto::budgets as proto;
use crate::model::{Nanos, Trigger, TriggerSource, SECOND};
use crate::platform::packages::{app_id, FIRST_APP_ID};
use protobuf::Message;

const HOUR: Nanos = 3600 * SECOND;
const DAY: Nanos = 24 * HOUR;

struct Spending {
    rule: String,
    uid: u32,
    /// On the boot clock, which runs in suspend and is never set. Negative in an earlier boot.
    at: i128,
}

/// Whose budget a trigger spends.
#[derive(Clone, Copy)]
pub enum Spender {
    System(u32),
    /// Half of the system's at most. Anyone can write what they like to the log.
    Sharer(u32),
    /// On a user build, a caller that is not the system has one of its own.
    Guest(u32),
}

impl Spender {
    /// `guest` is the uid that will read the capture, if that is a guest's.
    pub fn of(trigger: &Trigger, guest: Option<u32>) -> Self {
        const SHELL: u32 = 2000;
        let uid = trigger.uid;
        let is_shells_line = trigger.source == TriggerSource::Logd && uid == SHELL;
        match guest {
            Some(guest) => Self::Guest(guest),
            None if is_shells_line || app_id(uid) >= FIRST_APP_ID => Self::Sharer(uid),
            None => Self::System(uid),
        }
    }
}

#[derive(Default)]
pub struct Budgets(Vec<Spending>);

fn key(rule: &Rule) -> String {
    [&rule.kind].into_iter().chain(&rule.processes).cloned().collect::<Vec<_>>().join(" ")
}

impl Budgets {
    /// Counts a capture against the rule, if there is room.
    pub fn spend(
        &mut self,
        rule: &Rule,
        spender: Spender,
        boottime: Nanos,
    ) -> Result<(), Suppression> {
        let (uid, key) = match spender {
            Spender::System(uid) | Spender::Sharer(uid) => (uid, key(rule)),
            Spender::Guest(uid) => (uid, format!("{} (uid {uid})", key(rule))),
        };
        let now = i128::from(boottime);
        self.0.retain(|spending| now - spending.at < DAY.into());
        let spent = |span: Nanos, only_own: bool| {
            let counts = |it: &&Spending| {
                it.rule == key && now - it.at < span.into() && (!only_own || it.uid == uid)
            };
            self.0.iter().filter(counts).count() as u64
        };
        let is_sharer = matches!(spender, Spender::Sharer(_));
        let has_had_half = |span, budget: u64| is_sharer && spent(span, true) >= budget.div_ceil(2);
        if spent(DAY, false) >= rule.per_day {
            return Err(Suppression::DailyBudget);
        } else if spent(HOUR, false) >= rule.per_hour {
            return Err(Suppression::HourlyBudget);
        } else if spent(rule.cooldown, false) > 0 {
            return Err(Suppression::Cooldown);
        } else if has_had_half(HOUR, rule.per_hour) || has_had_half(DAY, rule.per_day) {
            return Err(Suppression::AppShare);
        }
        self.0.push(Spending { rule: key, uid, at: now });
        Ok(())
    }

    /// Takes back the last spending.
    pub fn refund(&mut self) {
        self.0.pop();
    }

    pub fn to_bytes(
        &self,
        boot_id: Option<String>,
        boottime: Nanos,
        realtime: Nanos,
    ) -> std::io::Result<Vec<u8>> {
        let spent = self.0.iter().map(|spending| proto::Spending {
            rule: Some(spending.rule.clone()),
            uid: Some(spending.uid),
            age_ns: u64::try_from(i128::from(boottime) - spending.at).ok(),
            ..Default::default()
        });
        let boottime_ns = Some(boottime);
        let realtime_ns = Some(realtime);
        Ok(proto::Budgets {
            boot_id,
            boottime_ns,
            realtime_ns,
            spent: spent.collect(),
            ..Default::default()
        }
        .write_to_bytes()?)
    }

    /// A damaged file gives fresh budgets.
    pub fn from_bytes(
        bytes: &[u8],
        boot_id: Option<String>,
        boottime: Nanos,
        realtime: Nanos,
    ) -> Self {
        let saved = proto::Budgets::parse_from_bytes(bytes).unwrap_or_default();
        // Across a reboot only the wall clock can tell, and it may not be set yet.
        let since_saved = match boot_id.is_some() && saved.boot_id == boot_id {
            true => boottime.saturating_sub(saved.boottime_ns()),
            false => realtime.saturating_sub(saved.realtime_ns()).max(boottime),
        };
        let saved_at = i128::from(boottime) - i128::from(since_saved);
        let spending = |it: &proto::Spending| Spending {
            rule: it.rule().into(),
            uid: it.uid(),
            at: saved_at - i128::from(it.age_ns()),
        };
        Self(saved.spent.iter().map(spending).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::TriggerConfig;
    use Suppression::*;

    fn rule(kind: &str) -> Rule {
        let rule =
            TriggerConfig::default().rules.into_iter().find(|rule| rule.kind == kind).unwrap();
        Rule { cooldown: 10 * SECOND, per_hour: 2, per_day: 3, ..rule }
    }

    #[test]
    fn each_rule_has_its_own_cooldown_and_budgets() {
        let mut budgets = Budgets::default();
        let mut at = |kind, seconds| {
            budgets.spend(&rule(kind), Spender::System(1000), seconds * SECOND).err()
        };
        assert_eq!(
            [0, 9, 10, 99].map(|time| at("jank", time)),
            [None, Some(Cooldown), None, Some(HourlyBudget)]
        );
        assert_eq!(at("anr", 99), None);
        assert_eq!(
            [3601, 9000, 86_401].map(|time| at("jank", time)),
            [None, Some(DailyBudget), None]
        );
    }

    #[test]
    fn a_guest_spends_nothing_of_the_systems() {
        let mut budgets = Budgets::default();
        let mut at =
            |spender, seconds| budgets.spend(&rule("anr"), spender, seconds * SECOND).err();
        let shell = [0, 20, 40].map(|time| at(Spender::Guest(2000), time));
        assert_eq!(shell, [None, None, Some(HourlyBudget)]);
        assert_eq!(at(Spender::System(1000), 21), None);
    }

    #[test]
    fn one_app_leaves_half_for_the_others() {
        let mut budgets = Budgets::default();
        let spent = [(10_001, 0), (10_001, 20), (10_002, 40)].map(|(uid, time)| {
            budgets.spend(&rule("jank"), Spender::Sharer(uid), time * SECOND).err()
        });
        assert_eq!(spent, [None, Some(AppShare), None]);
    }

    #[test]
    fn a_restart_a_reboot_or_a_step_of_the_clock_gives_nothing_back_early() {
        let mut budgets = Budgets::default();
        let boot = |id: &str| Some(id.to_owned());
        let wall = 1000 * DAY;
        [0, 20].into_iter().for_each(|time| {
            budgets.spend(&rule("jank"), Spender::System(0), time * SECOND).unwrap()
        });
        let saved = budgets.to_bytes(boot("a"), 20 * SECOND, wall).unwrap();
        let after = |id, boottime, realtime| {
            Budgets::from_bytes(&saved, boot(id), boottime, realtime)
                .spend(&rule("jank"), Spender::System(0), boottime)
                .err()
        };
        assert_eq!(after("a", 60 * SECOND, wall + 9 * DAY), Some(HourlyBudget));
        assert_eq!(after("b", 5 * SECOND, wall + 600 * SECOND), Some(HourlyBudget));
        assert_eq!(after("b", 5 * SECOND, 0), Some(HourlyBudget));
        assert_eq!(after("b", 5 * SECOND, wall + 2 * HOUR), None);
    }
}
