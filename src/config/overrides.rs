//! The settings that can change while the daemon runs, within the ceilings of its config file.

use super::parse::{read_fields, Checker};
use super::text_format::Fault;
use super::{Config, Rule};
use crate::model::proto::config as proto;
use crate::model::{Error, Nanos, Result, SECOND};

/// These fields, and all that is in them.
const CHANGEABLE: [&[&str]; 5] = [
    &["triggers", "rule"],
    &["triggers", "stall"],
    &["history", "watch"],
    &["history", "watch_app_in_front"],
    &["budget"],
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OverrideCeilings {
    per_hour: u64,
    per_day: u64,
    after: Nanos,
}

impl Default for OverrideCeilings {
    fn default() -> Self {
        Self { per_hour: 100, per_day: 400, after: 10 * SECOND }
    }
}

impl Config {
    pub const MAX_OVERRIDE_BYTES: usize = 16 << 10;

    pub fn with_overrides(&self, text: &str) -> Result<Self> {
        if text.len() > Self::MAX_OVERRIDE_BYTES {
            return Err(Error::invalid(
                "the overrides are over 16 KB; give only what is to change",
            ));
        }
        let overridden = read_fields(text).and_then(|(given, check)| check.overrides(&given, self));
        overridden.map_err(|Fault { line, message }| {
            Error::invalid(format!("the overrides, line {line}: {message}"))
        })
    }
}

impl Checker {
    pub(super) fn override_ceilings(
        &self,
        given: &proto::OverrideCeilings,
    ) -> std::result::Result<OverrideCeilings, Fault> {
        let built_in = OverrideCeilings::default();
        let number = |field, given, most| self.number(&["overrides", field], given, 0..=most);
        let after = number("after_seconds", given.after_seconds, 60)?;
        Ok(OverrideCeilings {
            per_hour: number("per_hour", given.per_hour, 64_000)?.unwrap_or(built_in.per_hour),
            per_day: number("per_day", given.per_day, 64_000)?.unwrap_or(built_in.per_day),
            after: after.map_or(built_in.after, |seconds| seconds * SECOND),
        })
    }

    fn overrides(
        &self,
        given: &proto::Config,
        base: &Config,
    ) -> std::result::Result<Config, Fault> {
        let is_on_the_way = |path: &[String], to: &[&str]| path.iter().zip(to).all(|(a, b)| a == b);
        let is_changeable = |path| CHANGEABLE.iter().any(|to| is_on_the_way(path, to));
        if let Some(fixed) = self.mentions.iter().find(|it| !is_changeable(&it.path)) {
            let changeable = CHANGEABLE.map(|path| path.join(".")).join(", ");
            let field = fixed.path.join(".");
            let message = format!("only the config file can set {field}; give only {changeable}");
            return Err(Fault { line: fixed.line, message });
        }
        let mut config = base.clone();
        config.budget = self.budget(&given.budget, base.budget, base.budget)?;
        config.triggers.min_stall = self.min_stall(&given.triggers)?.or(base.triggers.min_stall);
        config.triggers.rules = self.rules(&given.triggers, &base.triggers.rules)?;
        let new_rules = config.triggers.rules.iter().take(given.triggers.rule.len());
        self.hold_rules_to(base.override_ceilings, new_rules)?;

        let history = &mut config.history;
        if !given.history.watch.is_empty() {
            history.watches = self.watches(&given.history)?;
        }
        history.watch_app_in_front =
            given.history.watch_app_in_front.unwrap_or(history.watch_app_in_front);
        if !history.is_allowed && (history.watch_app_in_front || !history.watches.is_empty()) {
            let problem = "needs history.on_user_builds in the config file; leave it out";
            return Err(self.fault(&["history"], problem));
        }
        Ok(config)
    }

    fn hold_rules_to<'a>(
        &self,
        ceilings: OverrideCeilings,
        rules: impl Iterator<Item = &'a Rule>,
    ) -> std::result::Result<(), Fault> {
        let mut per_hour = 0;
        let mut per_day = 0;
        for (index, rule) in rules.enumerate() {
            per_hour += rule.per_hour;
            per_day += rule.per_day;
            for (field, asked, ceiling) in [
                ("per_hour", per_hour, ceilings.per_hour),
                ("per_day", per_day, ceilings.per_day),
                ("after_seconds", rule.after / SECOND, ceilings.after / SECOND),
            ] {
                if asked > ceiling {
                    let problem = format!(
                        "brings {field} to {asked}, past the ceiling of {ceiling}; ask for less, \
                         or raise overrides.{field} in the config file"
                    );
                    return Err(self.fault(&vec!["rule"; index + 1], &problem));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::parse::parse;

    const IMAGE: &str =
        "budget { memory_mb: 100 } overrides { per_hour: 30 } history { watch: 'a' }
        triggers { stall { ms: 300 } rule { kind: 'anr' per_hour: 500 } rule { kind: 'jank' } }";

    #[test]
    fn what_is_not_given_stays_as_the_file_has_it() {
        let image = parse(IMAGE).unwrap();
        assert_eq!(image.with_overrides("").unwrap(), image);
        let text = "triggers { rule { kind: 'jank' per_hour: 30 } } history { watch: '' }";
        let config = image.with_overrides(text).unwrap();
        let per_hour = |kind| {
            let rules = config.triggers.rules.iter().filter(|rule| rule.kind == kind);
            rules.map(|rule| rule.per_hour).collect::<Vec<_>>()
        };
        assert_eq!([per_hour("jank"), per_hour("anr")], [[30], [500]]);
        assert!(config.history.watches.is_empty());
        assert_eq!(
            (config.budget, config.triggers.min_stall),
            (image.budget, image.triggers.min_stall)
        );
    }

    #[test]
    fn nothing_gets_past_the_files_ceilings() {
        let user_build = parse(&format!("{IMAGE} access {{ build_type: 'user' }}")).unwrap();
        for (text, words) in [
            ("budget { memory_mb: 101 }", "from 8 to 100"),
            ("triggers { rule { kind: 'a' per_hour: 30 } rule { kind: 'b' } }", "per_hour to 36"),
            ("triggers { rule { kind: 'a' after_seconds: 11 } }", "ceiling of 10"),
            ("history { watch: 'b' }", "on_user_builds"),
            ("history { on_user_builds: true }", "can set history.on_user_builds"),
            ("overrides { per_hour: 999 }", "can set overrides"),
            ("access { allow_uid: 5 }", "can set access"),
        ] {
            let message = user_build.with_overrides(&format!("\n{text}")).unwrap_err().message;
            assert!(message.contains("line 2") && message.contains(words), "{text}: {message}");
        }
    }
}
