//! This program's own arguments, as the device is to get them.

use crate::model::Trigger;
use clap::parser::ValueSource;
use clap::CommandFactory;

/// These are about the host.
const KEPT_HERE: [&str; 6] = ["adb", "socket", "binder", "output", "launch", "activity"];

/// A verb, its flags, and its other arguments.
pub struct Words {
    pub verb: String,
    flags: Vec<String>,
    values: Vec<String>,
}

impl Words {
    /// From what was parsed, so that a value is never taken for a flag.
    pub fn of_program() -> Self {
        let mut program = crate::cli::Arguments::command();
        let matches = program.get_matches_mut();
        let (verb, given) = matches.subcommand().unwrap_or(("", &matches));
        let mut words = Self { verb: verb.into(), flags: Vec::new(), values: Vec::new() };
        for argument in program.find_subcommand(verb).into_iter().flat_map(|it| it.get_arguments())
        {
            let id = argument.get_id().as_str();
            let is_given = given.try_contains_id(id).unwrap_or(false)
                && given.value_source(id) == Some(ValueSource::CommandLine);
            if !is_given || KEPT_HERE.contains(&id) {
                continue;
            }
            let values = given.get_raw(id).into_iter().flatten().map(|it| it.to_string_lossy());
            let long = argument.get_long().map(|name| format!("--{name}"));
            match long.or(argument.get_short().map(|letter| format!("-{letter}"))) {
                None => words.values.extend(values.map(String::from)),
                Some(flag) if !argument.get_action().takes_values() => words.flags.push(flag),
                Some(flag) => words.flags.extend(values.map(|value| format!("{flag}={value}"))),
            }
        }
        words
    }

    pub fn add_flag(&mut self, flag: &str) {
        if !self.flags.iter().any(|given| given == flag) {
            self.flags.push(flag.into());
        }
    }

    /// Gives the session a tag that no other has, after as much of the user's as still fits.
    pub(super) fn unique_tag(&mut self) -> String {
        const FLAG: &str = "--tag=";
        let given = self.flags.iter().find_map(|flag| flag.strip_prefix(FLAG)).unwrap_or_default();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let mark = format!("(adb {}-{now:x})", std::process::id());
        let mut tag = if given.is_empty() { String::new() } else { format!("{given} ") };
        while tag.len() + mark.len() > Trigger::MAX_TAG_BYTES {
            tag.pop();
        }
        tag += &mark;
        self.flags.retain(|flag| !flag.starts_with(FLAG));
        self.flags.push(format!("{FLAG}{tag}"));
        tag
    }

    pub fn all(&self) -> Vec<&str> {
        let divider = (!self.values.is_empty()).then_some("--");
        let words = std::iter::once(&self.verb).chain(&self.flags).map(String::as_str);
        words.chain(divider).chain(self.values.iter().map(String::as_str)).collect()
    }
}
