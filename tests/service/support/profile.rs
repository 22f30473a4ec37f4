//! A capture, as `profiler` reads it back.

use super::{profiler, Run};
use std::path::{Path, PathBuf};

pub struct Capture {
    pub path: PathBuf,
    pub info: serde_json::Value,
    /// The thread, then its frames from the root; and the weight.
    pub stacks: Vec<(Vec<String>, u64)>,
}

impl Capture {
    pub fn read(path: &Path) -> Self {
        Self::read_with(path, &[])
    }

    pub fn read_with(path: &Path, options: &[&str]) -> Self {
        let stack = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ').unwrap();
            (frames.split(';').map(String::from).collect(), weight.parse().unwrap())
        };
        let folded =
            profiler().args(["export", "--format", "folded"]).args(options).arg(path).ok().out;
        let info = profiler().args(["info", "--json"]).arg(path).ok().json();
        Self { path: path.into(), info, stacks: folded.lines().map(stack).collect() }
    }

    /// System-wide history may hold other runs of the target's program.
    pub fn target_only(&self, options: &[&str]) -> Self {
        let pid = self.info["target"]["pid"].to_string();
        Self::read_with(&self.path, &[options, &["-p", &pid]].concat())
    }

    pub fn count(&self, key: &str) -> u64 {
        self.info[key].as_u64().unwrap()
    }

    /// The stacks that hold these frames, in this order.
    fn with<'a>(&'a self, path: &'a [&str]) -> impl Iterator<Item = &'a (Vec<String>, u64)> {
        let holds = |frames: &[String]| {
            let mut frames = frames.iter();
            path.iter().all(|wanted| frames.any(|frame| frame == wanted))
        };
        self.stacks.iter().filter(move |(frames, _)| holds(frames))
    }

    pub fn weight(&self, path: &[&str]) -> u64 {
        self.with(path).map(|(_, weight)| weight).sum()
    }

    /// For a failure's message.
    pub fn listing(&self, path: &[&str]) -> String {
        let lines = self
            .with(path)
            .take(30)
            .map(|(frames, weight)| format!("\n{} {weight}", frames.join(";")));
        lines.fold(self.info["counts"].to_string(), |all, line| all + &line)
    }

    /// The percentage of the stacks with `whole` that also hold `part`.
    pub fn percent(&self, part: &[&str], whole: &[&str]) -> f64 {
        100.0 * self.weight(part) as f64 / self.weight(whole) as f64
    }

    /// The path's leaf was sampled, and every time with all these callers and an uncut stack.
    #[track_caller]
    pub fn assert_whole(&self, path: &[&str]) {
        let leaf = *path.last().unwrap();
        let found = self.percent(path, &[leaf]) - self.percent(&["[truncated]", leaf], &[leaf]);
        assert!(found >= 97.0, "{found}% have {path:?} in {}", self.listing(&[leaf]));
    }

    #[track_caller]
    pub fn assert_split(&self, tolerance: f64) {
        for (name, truth) in [("burn_60", 60.0), ("burn_25", 25.0), ("burn_15", 15.0)] {
            let share = self.percent(&[name], &["one_round"]);
            assert!((share - truth).abs() <= tolerance, "{name} has {share:.1}% of {}", self.info);
        }
    }
}
