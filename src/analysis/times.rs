//! The part of each recording's time to keep.

use std::path::Path;
use std::str::FromStr;

use super::profile::Extent;
use super::read::FileSample;
use crate::explain::main_trigger;
use crate::model::proto::manifest::Manifest;
use crate::model::{printable_path, ErrorKind, Nanos, Result, Span};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct TimeFilter {
    /// Keep samples from this time: seconds into the recording, or as in 250ms or trigger-2s
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<Time>,
    /// Keep samples up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<Time>,
    /// Keep the samples of the stall that the trigger reported
    #[arg(long, conflicts_with_all = ["from", "to"])]
    during_stall: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Time {
    SinceStart(Nanos),
    SinceTrigger(i64),
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let text = text.to_lowercase().replace(' ', "");
        let nanos = |text: &str| {
            let (number, unit) = [("ms", 1e6), ("us", 1e3), ("s", 1e9), ("", 1e9)]
                .into_iter()
                .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
            number
                .parse()
                .ok()
                .filter(|it: &f64| it.is_finite())
                .map(|it| (it * unit).round() as i64)
        };
        match text.strip_prefix("trigger") {
            Some("") => Some(Self::SinceTrigger(0)),
            Some(rest) if rest.starts_with(['+', '-']) => nanos(rest).map(Self::SinceTrigger),
            Some(_) => None,
            None => nanos(&text).and_then(|it| it.try_into().ok()).map(Self::SinceStart),
        }
        .ok_or("give a time into the recording, as in 1.5 or 250ms, or one such as trigger-2s")
    }
}

impl TimeFilter {
    pub const DURING_STALL: Self = Self { from: None, to: None, during_stall: true };

    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.during_stall
    }

    pub fn window(&self, path: &Path, manifest: Option<&Manifest>) -> Result<Window> {
        let refuse = |why: &str| {
            ErrorKind::InvalidArgument.because(format!("{} {why}", printable_path(path)))
        };
        let trigger = || {
            let trigger = manifest.and_then(|it| main_trigger(&it.triggers));
            trigger.ok_or_else(|| {
                refuse("has no trigger; give times into the recording, as in --from 1.5")
            })
        };
        let mut from = self.from;
        let mut to = self.to;
        if self.during_stall {
            if trigger()?.end_is_unknown() {
                return Err(refuse("does not say when its stall was; use --from and --to"));
            }
            let lasted = i64::try_from(trigger()?.lasted_ns()).ok().filter(|&it| it > 0);
            let lasted = lasted.ok_or_else(|| {
                refuse("does not say how long its stall lasted; use --from trigger-1s --to trigger")
            })?;
            from = Some(Time::SinceTrigger(-lasted));
            to = Some(Time::SinceTrigger(0));
        }
        let start = manifest.and_then(|it| it.start.monotonic_ns);
        let since_start = |time| match time {
            Time::SinceStart(nanos) => Ok(i128::from(nanos)),
            Time::SinceTrigger(nanos) => trigger().map(|it| {
                i128::from(it.ended_monotonic_ns()) + i128::from(nanos)
                    - i128::from(start.unwrap_or(0))
            }),
        };
        let from = from.map_or(Ok(i128::MIN), since_start)?;
        let to = to.map_or(Ok(i128::MAX), since_start)?;
        if from > to {
            return Err(refuse("has no such time: --from is after --to"));
        }
        Ok(Window { start, from, to })
    }
}

pub struct Window {
    /// In another recorder's file, unknown until the first sample.
    start: Option<Nanos>,
    from: i128,
    to: i128,
}

impl From<Span> for Window {
    fn from(span: Span) -> Self {
        Self { start: Some(0), from: span.from.into(), to: span.to.into() }
    }
}

impl Window {
    pub fn start(&self) -> Nanos {
        self.start.unwrap_or(0)
    }

    /// Another recorder's file starts at its first sample.
    pub fn start_by(&mut self, first_sample: Nanos) {
        self.start.get_or_insert(first_sample);
    }

    /// A sample that covers a time keeps only its part in the window.
    pub fn clip(&self, sample: FileSample, extent: Extent) -> Option<FileSample> {
        let time = i128::from(sample.time) - i128::from(self.start());
        let (began, ended) = match extent {
            Extent::Instant => (time, time),
            Extent::UpToSample => (time - i128::from(sample.period), time),
            Extent::FromSample => (time, time + i128::from(sample.period)),
        };
        if began >= self.from && ended <= self.to {
            return Some(sample);
        }
        let (began, ended) = (began.max(self.from), ended.min(self.to));
        let period = u64::try_from(ended - began).ok().filter(|&it| it > 0)?;
        let time = time.clamp(began, ended) + i128::from(self.start());
        Some(FileSample { time: time.try_into().unwrap_or(0), period, ..sample })
    }
}

#[cfg(test)]
#[test]
fn times_are_read_as_people_type_them() {
    for (text, time) in [
        ("1.5", Some(Time::SinceStart(1_500_000_000))),
        (" 250 MS", Some(Time::SinceStart(250_000_000))),
        ("Trigger - 2s", Some(Time::SinceTrigger(-2_000_000_000))),
        ("trigger+10us", Some(Time::SinceTrigger(10_000))),
        ("trigger", Some(Time::SinceTrigger(0))),
        ("-1", None),
        ("trigger2", None),
        ("nan", None),
        ("", None),
    ] {
        assert_eq!(text.parse().ok(), time, "{text}");
    }
}
