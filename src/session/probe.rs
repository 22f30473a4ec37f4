//! A short session whose samples go to the daemon itself, so that it can see whether they are right.

use super::sampling::Sampling;
use super::Sessions;
use crate::model::{Error, Keeper, Kept, Nanos, Result, Sample, MILLISECOND};
use crate::perf::Tally;
use crate::pmu::Borrow;
use crate::sampler::{Plan, Setup};
use crate::symbolize::Symbolizer;

const MAX_SAMPLES: usize = 1 << 14;
const POLL: Nanos = 20 * MILLISECOND;

pub struct Probe {
    pub samples: Vec<Kept>,
    pub names: Symbolizer,
    pub setup: Setup,
    pub tally: Tally,
    /// On the files that could not be opened.
    pub file_notes: Vec<String>,
}

impl Probe {
    /// Samples for as long as `work` runs, on a thread of its own. Also returns its result.
    pub(super) fn run<T: Send>(
        sessions: &Sessions,
        mut plan: Plan,
        work: impl FnOnce() -> T + Send,
    ) -> Result<(Self, T)> {
        let Sampling { mut sampler, images, claim: _claim, .. } =
            Sampling::start(&mut plan, Borrow::Never, false, sessions)?;
        let mut keeper = Keeper::default();
        let mut samples = Vec::new();
        let mut keep = |sample: &Sample| {
            if samples.len() < MAX_SAMPLES {
                samples.push(keeper.keep(sample));
            }
        };
        let result = std::thread::scope(|scope| {
            let worker =
                std::thread::Builder::new().name("doctor".into()).spawn_scoped(scope, work);
            let worker = worker.map_err(|error| Error::exhausted("a thread", error))?;
            while !worker.is_finished() {
                sampler.drain(&mut keep);
                sampler.wait([], POLL);
            }
            worker.join().map_err(|_| Error::exhausted("a thread", "it failed"))
        })?;
        let setup = sampler.setup.clone();
        let tally = sampler.finish(&mut keep);
        let mut names = Symbolizer::default();
        names.learn(&samples, &images);
        let file_notes = crate::image::file_notes(&images);
        Ok((Self { samples, names, setup, tally, file_notes }, result))
    }
}
