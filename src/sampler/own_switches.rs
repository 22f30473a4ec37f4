//! Limits the stack copies of `--off-cpu` to the target's own context switches, so that other
//! processes do not pay for one at each of theirs.

use crate::model::ProcessId;
use crate::sys::{procfs, thread};
use std::ops::RangeInclusive;

/// The kernel tests each of them at every switch.
const MAX_RANGES: usize = 16;
/// Ids start again after a power of two, from this one up.
const SMALLEST_PID_MAX: u32 = 1 << 15;
const NEAR_WRAP: u32 = 4096;

/// For `sched_switch`. A filter cannot be changed, so it also passes every thread yet to be born.
pub fn filter(processes: &[ProcessId]) -> Option<String> {
    let newest = thread::spawn("next id", || nix::unistd::gettid().as_raw().unsigned_abs());
    let newest = newest.ok()?.join().ok()?;
    let test = |ids: &RangeInclusive<u32>| {
        format!("(prev_pid >= {} && prev_pid <= {})", ids.start(), ids.end())
    };
    let tids = processes.iter().flat_map(|it| procfs::threads(it.pid).unwrap_or_default());
    let ranges = ranges(tids.collect(), newest);
    Some(ranges.iter().map(test).collect::<Vec<_>>().join(" || "))
}

fn ranges(mut tids: Vec<u32>, newest: u32) -> Vec<RangeInclusive<u32>> {
    tids.sort_unstable();
    let mut ranges: Vec<_> = tids.into_iter().map(|tid| tid..=tid).collect();
    let gap_before = |index: usize| ranges[index].start() - ranges[index - 1].end();
    let mut breaks: Vec<_> = (1..ranges.len()).collect();
    breaks.sort_by_key(|&index| std::cmp::Reverse(gap_before(index)));
    breaks.truncate(MAX_RANGES - 1);
    breaks.extend([0, ranges.len()]);
    breaks.sort_unstable();
    breaks.dedup();
    ranges =
        breaks.windows(2).map(|it| *ranges[it[0]].start()..=*ranges[it[1] - 1].end()).collect();

    ranges.push(newest..=i32::MAX.unsigned_abs());
    if newest.next_power_of_two().max(SMALLEST_PID_MAX) - newest < NEAR_WRAP {
        ranges.push(1..=2 * NEAR_WRAP);
    }
    ranges
}

#[cfg(test)]
#[test]
fn every_thread_passes_now_and_after_the_ids_wrap_but_few_others_do() {
    let tids: Vec<u32> =
        (10_000..10_200).chain((0..40).map(|n| 11_000 + 3 * n)).chain([20_000]).collect();
    let passes = |newest, tid| ranges(tids.clone(), newest).iter().any(|ids| ids.contains(&tid));
    assert!(tids.iter().chain(&[25_001]).all(|&tid| passes(25_000, tid)));
    assert!([400, 9_999, 10_500, 15_000, 24_999].into_iter().all(|tid| !passes(25_000, tid)));
    assert!(passes(32_000, 400));
    assert!(ranges(tids, 25_000).len() <= MAX_RANGES + 1);
    assert_eq!(ranges(Vec::new(), 25_000).len(), 1);
}
