//! Turns context switches into samples of the time that threads spend off a CPU. Such a sample is
//! stamped with the end of its span, has the span's length as its period, and has the stack with
//! which the thread left the CPU.

use crate::model::{Cut, IntMap, Keeper, Kept, Nanos, Sample, Stack, Tick};
use crate::process::Subject;
use crate::sys::procfs::{self, SchedStat};
use std::collections::VecDeque;

const MAX_SWITCHES: usize = 1 << 15;
const MAX_THREADS: usize = 1 << 14;
const SWEEP_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    In,
    Blocked,
    Preempted,
}

#[derive(Default)]
struct OffCpuThread {
    pid: u32,
    /// The sample taken as it left, which comes just before the record of the switch.
    leaving: Option<Kept>,
    /// Set while it is off a CPU. Its time is when that began.
    away: Option<(Kept, Switch)>,
    /// What the scheduler had counted, when last asked, plus the preemptions seen since.
    counted: Option<SchedStat>,
}

pub struct OffCpu {
    /// The index of the `asleep` event. `runnable` is the next.
    asleep: u8,
    /// There are no switch records, so the scheduler's totals are all that there is.
    polled: bool,
    keeper: Keeper,
    no_stack: Stack,
    /// Those that are ahead of the samples, which may be waiting for tables.
    switches: VecDeque<(Kept, Switch)>,
    threads: IntMap<u32, OffCpuThread>,
    batch: Vec<Kept>,
    heard_until: Nanos,
    swept_bytes: usize,
    pub dropped: u64,
}

impl OffCpu {
    pub fn new(asleep: u8, polled: bool) -> Self {
        let no_stack = Stack { cut: Some(Cut::NoSwitchSample), ..Stack::default() };
        Self {
            asleep,
            polled,
            keeper: Keeper::default(),
            no_stack,
            switches: VecDeque::new(),
            threads: IntMap::default(),
            batch: Vec::new(),
            heard_until: 0,
            swept_bytes: 0,
            dropped: 0,
        }
    }

    fn without_stack(&mut self, tick: Tick, subject: &Subject) -> Kept {
        let Subject { process_name, thread_name, space, .. } = *subject;
        self.keeper.keep(&Sample { tick, process_name, thread_name, space, stack: &self.no_stack })
    }

    /// Takes a thread to be asleep since `tick`, unless it turns out to be running.
    pub fn meet(&mut self, tick: Tick, subject: &Subject) {
        let away = Some((self.without_stack(tick, subject), Switch::Blocked));
        let counted = procfs::schedstat(tick.pid, tick.tid).ok();
        self.threads.entry(tick.tid).or_insert(OffCpuThread {
            pid: tick.pid,
            leaving: None,
            away,
            counted,
        });
    }

    /// The last switch of a thread that has exited is ignored, since it begins no span.
    pub fn switch(&mut self, tick: Tick, switch: Switch, subject: &Subject) {
        if self.switches.len() >= MAX_SWITCHES {
            self.dropped += 1;
        } else if switch == Switch::In || !subject.has_exited {
            let kept = self.without_stack(tick, subject);
            self.switches.push_back((kept, switch));
        }
    }

    pub fn sample(&mut self, sample: &Sample) {
        self.heard_until = sample.tick.time;
        // A sum of calls says nothing of where its thread is now.
        if sample.tick.event > self.asleep + 1 {
            return self.batch.push(self.keeper.keep(sample));
        }
        self.apply_switches(sample.tick.time);
        let kept = self.keeper.keep(sample);
        if let Some(thread) = self.threads.get_mut(&kept.tick.tid).filter(|_| !self.polled) {
            // It is on a CPU, whatever was thought.
            thread.away = None;
        }
        if kept.tick.event != self.asleep {
            self.batch.push(kept);
        } else if let Some(thread) = self.thread(kept.tick) {
            thread.leaving = Some(kept);
        }
    }

    fn thread(&mut self, Tick { pid, tid, .. }: Tick) -> Option<&mut OffCpuThread> {
        let has_room = self.threads.len() < MAX_THREADS || self.threads.contains_key(&tid);
        self.dropped += u64::from(!has_room);
        has_room.then(|| {
            self.threads
                .entry(tid)
                .or_insert_with(|| OffCpuThread { pid, ..OffCpuThread::default() })
        })
    }

    fn apply_switches(&mut self, until: Nanos) {
        while self.switches.front().is_some_and(|(first, _)| first.tick.time < until) {
            let Some((now, switch)) = self.switches.pop_front() else { break };
            let Some(thread) = self.thread(now.tick) else { continue };
            if switch != Switch::In {
                let tick = now.tick;
                thread.away = Some((Kept { tick, ..thread.leaving.take().unwrap_or(now) }, switch));
            } else if let Some((left, why)) = thread.away.take() {
                let span = span(&left, now.tick.time, now.tick.cpu, 0);
                if let (Switch::Preempted, Some(counted)) = (why, &mut thread.counted) {
                    counted.waited += span.tick.period;
                }
                self.push_span(span, why);
            }
        }
    }

    fn push_span(&mut self, mut span: Kept, why: Switch) {
        span.tick.event = self.asleep + u8::from(why == Switch::Preempted);
        self.batch.push(span);
    }

    /// The time of the last sample that it was given.
    pub fn heard_until(&self) -> Nanos {
        self.heard_until
    }

    /// Hands over all up to `until`. With `cut`, spans that are still open are handed over too, and
    /// go on.
    pub fn release(&mut self, until: Nanos, cut: bool, sink: &mut dyn FnMut(&Sample)) {
        self.apply_switches(until);
        match self.polled {
            true => self.poll(until, cut),
            false => self.split_sleeps(),
        }
        if cut && !self.polled {
            let open = self.threads.values_mut().filter_map(|thread| thread.away.as_mut());
            let cut = |(left, why): &mut (Kept, Switch)| {
                let so_far = span(left, until, left.tick.cpu, 0);
                left.tick.time = so_far.tick.time;
                (so_far, *why)
            };
            open.map(cut)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|(span, why)| self.push_span(span, why));
        }
        self.batch.sort_by_key(|kept| kept.tick.time);
        self.batch
            .drain(..)
            .filter(|kept| kept.tick.period > 0)
            .for_each(|kept| sink(&kept.sample()));
        if self.keeper.memory_bytes() > self.swept_bytes + SWEEP_BYTES {
            self.keeper.sweep();
            self.swept_bytes = self.keeper.memory_bytes();
        }
    }

    /// No record tells when a sleeper was woken. The scheduler does count its wait for a CPU, so
    /// what preemptions do not account for is taken from the ends of the sleeps, longest first.
    fn split_sleeps(&mut self) {
        let mut sleeps: Vec<_> =
            (0..self.batch.len()).filter(|&at| self.batch[at].tick.event == self.asleep).collect();
        sleeps.sort_by_key(|&at| {
            (self.batch[at].tick.tid, std::cmp::Reverse(self.batch[at].tick.period))
        });
        let mut last_tid = None;
        let mut unexplained = 0;
        for at in sleeps {
            let Tick { pid, tid, period, .. } = self.batch[at].tick;
            if last_tid.replace(tid) != Some(tid) {
                let now = procfs::schedstat(pid, tid).ok();
                let before = self
                    .threads
                    .get_mut(&tid)
                    .and_then(|thread| std::mem::replace(&mut thread.counted, now));
                unexplained = now
                    .zip(before)
                    .map_or(0, |(now, before)| now.waited.saturating_sub(before.waited));
            }
            let waited = unexplained.min(period);
            unexplained -= waited;
            let mut woken = self.batch[at].clone();
            woken.tick.period = waited;
            let asleep = &mut self.batch[at].tick;
            asleep.time -= waited;
            asleep.period = period - waited;
            self.push_span(woken, Switch::Preempted);
        }
    }

    /// The scheduler counts a wait only when it is over, so a thread is accounted for once it has
    /// run.
    fn poll(&mut self, now: Nanos, cut: bool) {
        let mut spans = Vec::new();
        for OffCpuThread { away, counted, .. } in self.threads.values_mut() {
            let (Some((since, _)), Some(before)) = (away, counted) else { continue };
            let Ok(after) = procfs::schedstat(since.tick.pid, since.tick.tid) else { continue };
            if after != *before || cut {
                let ran = after.ran.saturating_sub(before.ran);
                let off = span(since, now, 0, ran);
                let waited = after.waited.saturating_sub(before.waited).min(off.tick.period);
                let woken = off.tick.time.saturating_sub(ran);
                let part =
                    |time, period| Kept { tick: Tick { time, period, ..off.tick }, ..off.clone() };
                spans.push((part(woken - waited, off.tick.period - waited), Switch::Blocked));
                spans.push((part(woken, waited), Switch::Preempted));
                since.tick.time = off.tick.time;
                *before = after;
            }
        }
        spans.into_iter().for_each(|(span, why)| self.push_span(span, why));
    }

    /// Forgets threads that have exited.
    pub fn retain(&mut self, is_alive: impl Fn(u32, u32) -> bool) {
        self.threads.retain(|&tid, thread| is_alive(thread.pid, tid));
    }
}

/// From when the thread left until `end`, less the time that it ran meanwhile.
fn span(left: &Kept, end: Nanos, cpu: u32, ran: Nanos) -> Kept {
    let time = end.max(left.tick.time);
    Kept {
        tick: Tick { time, cpu, period: (time - left.tick.time).saturating_sub(ran), ..left.tick },
        ..left.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::AddressSpace;

    const ASLEEP: u8 = 1;
    const RUNNABLE: u8 = 2;

    /// No thread has this id, so the scheduler has no totals for it.
    fn tick(time: Nanos) -> Tick {
        Tick { time, pid: u32::MAX - 1, tid: u32::MAX - 1, period: 1, event: ASLEEP, cpu: 0 }
    }

    fn leave_from(off_cpu: &mut OffCpu, time: Nanos, address: u64, why: Switch) {
        let stack = &Stack { user: vec![address], ..Stack::default() };
        let space = &AddressSpace::default();
        off_cpu.sample(&Sample {
            tick: tick(time),
            process_name: b"",
            thread_name: b"",
            space,
            stack,
        });
        switch(off_cpu, time, why);
    }

    fn switch(off_cpu: &mut OffCpu, time: Nanos, switch: Switch) {
        let space = &AddressSpace::default();
        let subject =
            Subject { space, process_name: b"", thread_name: b"", blind: false, has_exited: false };
        off_cpu.switch(tick(time), switch, &subject);
    }

    /// The event, the end, the length and the leaf of each span.
    fn release(
        off_cpu: &mut OffCpu,
        until: Nanos,
        cut: bool,
    ) -> Vec<(u8, Nanos, Nanos, Option<u64>)> {
        let mut spans = Vec::new();
        off_cpu.release(until, cut, &mut |Sample { tick, stack, .. }| {
            spans.push((tick.event, tick.time, tick.period, stack.user.first().copied()))
        });
        spans
    }

    #[test]
    fn a_span_has_the_stack_that_the_thread_left_with_and_never_an_earlier_one() {
        let mut off_cpu = OffCpu::new(ASLEEP, false);
        leave_from(&mut off_cpu, 10, 0xa, Switch::Blocked);
        switch(&mut off_cpu, 30, Switch::In);
        leave_from(&mut off_cpu, 40, 0xb, Switch::Preempted);
        switch(&mut off_cpu, 45, Switch::In);
        switch(&mut off_cpu, 50, Switch::Blocked);
        switch(&mut off_cpu, 57, Switch::In);
        let spans =
            [(ASLEEP, 30, 20, Some(0xa)), (RUNNABLE, 45, 5, Some(0xb)), (ASLEEP, 57, 7, None)];
        assert_eq!(release(&mut off_cpu, 100, false), spans);
    }

    #[test]
    fn a_sleep_that_is_cut_goes_on_and_counts_no_moment_twice() {
        let mut off_cpu = OffCpu::new(ASLEEP, false);
        leave_from(&mut off_cpu, 10, 0xa, Switch::Blocked);
        assert_eq!(release(&mut off_cpu, 20, false), []);
        assert_eq!(release(&mut off_cpu, 50, true), [(ASLEEP, 50, 40, Some(0xa))]);
        switch(&mut off_cpu, 60, Switch::In);
        assert_eq!(release(&mut off_cpu, 100, true), [(ASLEEP, 60, 10, Some(0xa))]);
    }
}
