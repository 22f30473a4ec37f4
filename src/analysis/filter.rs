//! Which samples to keep.

use std::str::FromStr;

use wildmatch::WildMatch;

use super::catalog::{Catalog, FrameId, FunctionId, ImageId, NameId, StackId};
use super::profile::Profile;
use super::read::{demangle, SampledThread};
use super::spelling::spellings;
use super::times::TimeFilter;
use crate::explain::Link;
use crate::model::IntMap;

/// The kernel keeps this much of a thread's name.
const KERNEL_NAME_BYTES: usize = 15;

/// A sample must pass each kind of filter, and any one of a kind will do.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Keep this process. Each filter may be repeated, and a name may have * and ?
    #[arg(short, long, value_name = "NAME|PID", aliases = ["pid", "pids"], value_delimiter = ',')]
    process: Vec<Pattern>,
    /// Keep this thread
    #[arg(short, long, value_name = "NAME|TID", aliases = ["tid", "tids", "comms"], value_delimiter = ',')]
    thread: Vec<Pattern>,
    /// Keep samples whose leaf is in this image
    #[arg(long, value_name = "NAME|PATH", alias = "dsos", value_delimiter = ',')]
    image: Vec<Pattern>,
    /// Keep samples whose leaf is this function
    #[arg(long, value_name = "NAME")]
    symbol: Vec<Pattern>,
    /// Keep samples with this function anywhere in their stack. A tree starts at it
    #[arg(long, value_name = "NAME")]
    pub through: Vec<Pattern>,
    #[command(flatten)]
    pub times: TimeFilter,
}

#[derive(Clone)]
pub struct Pattern {
    pub text: String,
    wildcards: WildMatch,
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = demangle(text.trim().as_bytes());
        let wildcards = WildMatch::new(&text);
        Some(Self { text, wildcards }).filter(|it| !it.text.is_empty()).ok_or("give a name")
    }
}

impl Pattern {
    pub fn matches_name(&self, symbol: &str) -> bool {
        spellings(symbol).any(|name| self.wildcards.matches(name))
    }

    pub fn matches_function(&self, function: FunctionId, catalog: &Catalog) -> bool {
        self.matches_name(catalog.symbol(function))
    }

    fn matches_image(&self, image: ImageId, catalog: &Catalog) -> bool {
        [catalog.path(image), catalog.file_name(image)].iter().any(|it| self.wildcards.matches(it))
    }

    /// A name too long for the kernel keeps its start, or under Android's runtime its end.
    fn matches_task(&self, id: u32, name: &str) -> bool {
        let is_part = self.text.starts_with(name) || self.text.ends_with(name);
        self.text.parse() == Ok(id)
            || self.wildcards.matches(name)
            || (name.len() == KERNEL_NAME_BYTES && is_part)
    }
}

fn passes(patterns: &[Pattern], matches: impl Fn(&Pattern) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().any(matches)
}

impl Filter {
    pub fn has_names(&self) -> bool {
        let kinds = [&self.process, &self.thread, &self.image, &self.symbol, &self.through];
        kinds.iter().any(|patterns| !patterns.is_empty())
    }

    /// Whether the filters of processes and threads keep this one.
    pub fn keeps_task(&self, task: &Link) -> bool {
        passes(&self.process, |it| it.matches_task(task.pid, &task.process_name))
            && passes(&self.thread, |it| it.matches_task(task.tid, &task.thread_name))
    }

    /// All but `times`, which apply as a file is read.
    pub fn apply(&self, profile: &mut Profile) {
        if !self.has_names() {
            return;
        }
        let catalog = &profile.catalog;
        let task =
            |patterns, id, name: NameId| passes(patterns, |it| it.matches_task(id, &catalog[name]));
        let mut threads = IntMap::default();
        let mut leaves = IntMap::default();
        let mut callers = IntMap::default();
        let mut keeps = |thread: SampledThread, stack: StackId| {
            let is_chosen = *threads.entry(thread).or_insert_with(|| {
                task(&self.process, thread.pid, thread.process_name)
                    && task(&self.thread, thread.tid, thread.name)
            });
            // Code that was inlined is also that of the functions that hold it.
            let inlined =
                catalog[stack].iter().take_while(|&&frame| catalog[frame].is_inlined).count();
            let ends_well = catalog[stack].iter().take(inlined + 1).any(|&frame| {
                *leaves.entry(catalog.function_of(frame)).or_insert_with_key(|&leaf| {
                    passes(&self.image, |it| it.matches_image(catalog[leaf].image, catalog))
                        && passes(&self.symbol, |it| it.matches_function(leaf, catalog))
                })
            });
            let goes_through = |&frame: &FrameId| {
                *callers.entry(catalog.function_of(frame)).or_insert_with_key(|&function| {
                    passes(&self.through, |it| it.matches_function(function, catalog))
                })
            };
            is_chosen && ends_well && catalog[stack].iter().any(goes_through)
        };
        for source in &mut profile.sources {
            source.sums.retain(|sum| keeps(sum.thread, sum.stack));
            source.samples.retain(|sample| keeps(sample.thread, sample.stack));
        }
    }
}
