//! From the config file's text to settings, or to the line that is wrong.

use super::text_format::{self, Fault, Mention};
use super::{parse_build, Config, DaemonBudget, FleetConfig, Limit};
use crate::model::proto::config as proto;
use crate::model::{Build, Labels, Trigger, MB};
use crate::platform::ON_ANDROID;
use std::ops::RangeInclusive;

pub(super) fn read_fields(text: &str) -> Result<(proto::Config, Checker), Fault> {
    // A comment runs to a newline, so with bare carriage returns it would swallow the file.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut file = proto::Config::new();
    let mentions = text_format::merge(&text, &mut file)?;
    Ok((file, Checker { mentions }))
}

pub fn parse(text: &str) -> Result<Config, Fault> {
    let (file, check) = read_fields(text)?;
    let mut config = Config::default();

    let limits = &mut config.limits;
    let given = &file.limits;
    for (name, limit, given, range) in [
        ("duration_seconds", &mut limits.duration_seconds, &given.duration_seconds, 1..=86_400),
        ("frequency_hz", &mut limits.frequency_hz, &given.frequency_hz, 1..=100_000),
        ("file_kb", &mut limits.file_kb, &given.file_kb, 64..=1 << 24),
        ("memory_mb", &mut limits.memory_mb, &given.memory_mb, 4..=1 << 16),
        ("cpu_percent", &mut limits.cpu_percent, &given.cpu_percent, 1..=100),
        ("sessions", &mut limits.sessions, &given.sessions, 1..=64),
        (
            "calls_per_second",
            &mut limits.calls_per_second,
            &given.calls_per_second,
            1..=100_000_000,
        ),
    ] {
        *limit = check.limit(name, *limit, given, range)?;
    }

    config.budget =
        check.budget(&file.budget, DaemonBudget::around(&config.limits), DaemonBudget::MAX)?;
    config.override_ceilings = check.override_ceilings(&file.overrides)?;

    let store = &mut config.store;
    let given = &file.store;
    if let Some(mb) = check.number(&["quota_mb"], given.quota_mb, 1..=1 << 24)? {
        store.quota_bytes = mb * MB;
    }
    if let Some(count) = check.number(&["max_captures"], given.max_captures, 1..=500)? {
        store.max_captures = count as usize;
    }
    if let Some(mb) = check.number(&["keep_free_mb"], given.keep_free_mb, 0..=1 << 30)? {
        store.keep_free_bytes = mb * MB;
    }
    store.dropbox = given.dropbox();

    let access = &mut config.access;
    let given = &file.access;
    access.allow_uids.clone_from(&given.allow_uid);
    access.allow_packages = trimmed(&given.allow_package);
    access.never_profile = trimmed(&given.never_profile);
    for (name, is_set) in [
        ("build_type", given.has_build_type()),
        ("packages_list", given.has_packages_list()),
        ("build", file.fleet.has_build()),
        ("model", file.fleet.has_model()),
    ] {
        if is_set && ON_ANDROID {
            return Err(check.fault(&[name], "comes from the device on Android; remove it"));
        }
    }
    if let Some(name) = &given.build_type {
        let unknown = || check.fault(&["build_type"], "must be \"user\", \"userdebug\" or \"eng\"");
        access.build = Some(parse_build(name).ok_or_else(unknown)?);
    }
    if let Some(path) = &given.packages_list {
        access.packages_list = path.into();
    }

    config.fleet = FleetConfig {
        labels: Labels::parse(&file.fleet.label)
            .map_err(|fault| check.fault(&["label"], &format!("values {fault}")))?,
        build: file.fleet.build.as_deref().map(Trigger::tag_from),
        model: file.fleet.model.as_deref().map(Trigger::tag_from),
    };

    let loan = check.number(&["max_loan_seconds"], file.counters.max_loan_seconds, 1..=86_400)?;
    config.max_loan_seconds = loan.unwrap_or(config.max_loan_seconds);

    config.history = check.history(&file.history, config.access.build == Some(Build::User))?;
    config.triggers = check.triggers(&file.triggers)?;
    config.timeline = check.timeline(&file.timeline)?;

    config.follow =
        file.follow.enabled.unwrap_or(config.follow || config.history.system_wide_hz > 0);
    config.checkpoint_dir = file.follow.checkpoint_dir.as_ref().map(Into::into);
    Ok(config)
}

pub(super) fn trimmed(names: &[String]) -> Vec<String> {
    names.iter().map(|name| name.trim().into()).collect()
}

pub(super) struct Checker {
    pub mentions: Vec<Mention>,
}

impl Checker {
    /// Looks for the path's fields in turn. One that is repeated counts through the entries of a list.
    pub(super) fn fault(&self, path: &[&str], problem: &str) -> Fault {
        let mut mentions = self.mentions.iter();
        let next = |name: &&str| mentions.find(|it| it.path.last().is_some_and(|it| it == name));
        let found = path.iter().map_while(next).last();
        let mut names = path.to_vec();
        names.dedup();
        Fault {
            line: found.map_or(1, |mention| mention.line),
            message: format!("{} {problem}", names.join(".")),
        }
    }

    /// What is left out stays as it is in `base`.
    pub(super) fn budget(
        &self,
        given: &proto::Budget,
        base: DaemonBudget,
        most: DaemonBudget,
    ) -> Result<DaemonBudget, Fault> {
        let megabytes = 8..=(most.memory_bytes / MB) as i64;
        let megabytes = self.number(&["budget", "memory_mb"], given.memory_mb, megabytes)?;
        let percents = 1..=most.cpu_percent as i64;
        let percent = self.number(&["budget", "cpu_percent"], given.cpu_percent, percents)?;
        Ok(DaemonBudget {
            memory_bytes: megabytes.map_or(base.memory_bytes, |megabytes| megabytes * MB),
            cpu_percent: percent.unwrap_or(base.cpu_percent),
        })
    }

    pub(super) fn number(
        &self,
        path: &[&str],
        given: Option<i64>,
        range: RangeInclusive<i64>,
    ) -> Result<Option<u64>, Fault> {
        match given {
            Some(value) if !range.contains(&value) => {
                let problem =
                    format!("is {value}; it must be from {} to {}", range.start(), range.end());
                Err(self.fault(path, &problem))
            }
            given => Ok(given.map(|value| value as u64)),
        }
    }

    /// Where only one of the pair is given, the built-in other makes way for it.
    fn limit(
        &self,
        name: &str,
        built_in: Limit,
        given: &proto::Limit,
        range: RangeInclusive<i64>,
    ) -> Result<Limit, Fault> {
        let default = self.number(&[name, "default"], given.default, range.clone())?;
        let ceiling = self.number(&[name, "ceiling"], given.ceiling, range)?;
        let ceiling = ceiling.unwrap_or(built_in.ceiling.max(default.unwrap_or(0)));
        match default.unwrap_or(built_in.default.min(ceiling)) {
            default if default <= ceiling => Ok(Limit::new(default, ceiling)),
            default => Err(self.fault(
                &[name, "default"],
                &format!("is {default}; it must not pass the ceiling of {ceiling}"),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_editors_save_it_reads_as_a_clean_one() {
        let clean = "limits {\n  frequency_hz { ceiling: 500 }\n}\nstore { quota_mb: 3 }\n";
        let saved = format!("\u{feff}# café\r\n\r\n{}\t\r\n# end", clean.replace('\n', " \r\n"));
        let config = parse(clean).unwrap();
        assert_eq!(parse(&saved).unwrap(), config);
        assert_eq!(parse(&saved.replace('\n', "")).unwrap(), config);
        assert_eq!(config.limits.frequency_hz, Limit::new(500, 500));
        assert_eq!(config.store.quota_bytes, 3 * MB);
        assert_eq!(parse("").unwrap(), Config::default());
    }

    #[test]
    fn the_letter_case_of_a_word_does_not_matter() {
        let with = |build, resource, kind| {
            parse(&format!(
                "access {{ build_type: {build:?} }} triggers {{ pressure {{ resource: \
                 {resource:?} }} rule {{ kind: {kind:?} }} }}"
            ))
            .unwrap()
        };
        assert_eq!(with("UserDebug", " Memory", "ANR"), with("userdebug", "memory", "anr"));
        assert_eq!(parse("store {\n dropbox: TRUE }").unwrap_err().line, 2);
    }

    #[test]
    fn every_fault_names_its_line() {
        for (text, line, words) in [
            ("\nlimits {\n  frequncy_hz { default: 1 }\n}\n", 3, "frequncy_hz"),
            ("store {\n  quota_mb: lots\n}\n", 2, "proto/config.proto"),
            ("store {\n\n  quota_mb: 5\n", 3, "proto/config.proto"),
            ("# quota_mb\nstore {\n  quota_mb: -1\n}\n", 3, "from 1 to"),
            (
                "limits {\nfile_kb { default: 99 }\nsessions {\nceiling: 2\ndefault: 3 } }",
                5,
                "ceiling of 2",
            ),
            (
                "triggers {\nrule { kind: \"rule\" per_day: 1 }\nrule { kind: \"anr\"\nper_day: \
                 -1 } }",
                4,
                "rule.per_day is",
            ),
            ("triggers { rule: [{ kind: 'a' },\n{ kind: 'b' per_day: -1 }] }", 2, "rule.per_day"),
            ("access {\n  build_type: \"retail\"\n}\n", 2, "build_type"),
        ] {
            let fault = parse(text).unwrap_err();
            assert_eq!(fault.line, line, "{text:?}: {fault:?}");
            assert!(fault.message.contains(words), "{text:?}: {fault:?}");
        }
    }
}
