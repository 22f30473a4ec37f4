//! Counts calls exactly, with uprobes. The kernel takes a probe out when its last descriptor closes.
//!
//! The events are per CPU, so other processes that run the same file trap too. Events of the target
//! alone would have to be inherited by its new threads, and the kernel then fails their `clone`.

use super::passes::{Passes, PASSES};
use super::probes::CallProbe;
use crate::model::proto::manifest::{CallCount, Manifest};
use crate::model::{
    Allowance, Arch, ErrorKind, IntMap, Keeper, Kept, Nanos, Result, Sample, Stack, Tick, MB,
    SECOND,
};
use crate::perf::{refusal, Channel, Feed, OpenFault, RawSample, Reach, RingEntry, Tally};
use crate::process::{Scope, Subject};
use crate::sys::perf::{field, flag, Attr};
use crate::sys::{clock, cpu};
use std::os::fd::BorrowedFd;

const PMU_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
/// Of the limit's worth of calls.
const BURST: Nanos = 4 * SECOND;
const MAX_ARCS: usize = 4096;
const LINK_REGISTER: u64 = 1 << 30;

#[derive(Clone)]
pub struct CallPlan {
    pub probes: Vec<CallProbe>,
    pub max_per_second: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct ArcKey {
    tid: u32,
    epoch: u64,
    callee: u64,
    caller: u64,
}

pub struct CallCounter {
    /// One for each pass.
    pub channels: [Channel; PASSES],
    pub tally: CallTally,
    plan: CallPlan,
    allowance: Allowance,
    was_too_frequent: bool,
    cpu_gaps: usize,
}

pub struct CallTally {
    /// For each probe.
    counts: Vec<u64>,
    /// Each has the number of its calls as its period.
    arcs: IntMap<ArcKey, Kept>,
    keeper: Keeper,
    address_mask: u64,
    /// In any process.
    unpaid_traps: u64,
    passes: Passes,
    lost_samples: u64,
}

impl CallTally {
    /// Gives the call's time if there is no room for another arc.
    pub fn take(
        &mut self,
        pass: usize,
        entry: RingEntry,
        scope: &mut Scope,
        tally: &mut Tally,
        keeps_arcs: bool,
    ) -> Option<Nanos> {
        let raw = match entry {
            RingEntry::Sample(raw) if self.passes.begins_call(pass, raw.tick) => raw,
            RingEntry::Loss(_, lost) => {
                self.lost_samples += lost;
                self.unpaid_traps += lost / PASSES as u64;
                return None;
            }
            RingEntry::Sample(_) | RingEntry::Other(..) => return None,
        };
        self.unpaid_traps += 1;
        scope.advance_to(raw.tick.time, tally);
        let subject = scope.subject(raw.tick, tally)?;
        *self.counts.get_mut(usize::from(raw.tick.event))? += 1;
        if keeps_arcs {
            self.add_arc(&raw, &subject);
        }
        (self.arcs.len() >= MAX_ARCS).then_some(raw.tick.time)
    }

    fn add_arc(&mut self, raw: &RawSample, subject: &Subject) {
        let Subject { space, process_name, thread_name, .. } = *subject;
        let caller = Arch::NATIVE.call_site(raw.only_word().unwrap_or(0) & self.address_mask);
        let key = ArcKey { tid: raw.tick.tid, epoch: space.epoch(), callee: raw.address, caller };
        let first = || {
            let callers = space.find_code(caller).map(|_| caller);
            let stack = &Stack {
                user: [raw.address].into_iter().chain(callers).collect(),
                ..Stack::default()
            };
            self.keeper.keep(&Sample {
                tick: Tick { period: 0, ..raw.tick },
                process_name,
                thread_name,
                space,
                stack,
            })
        };
        self.arcs.entry(key).or_insert_with(first).tick.period += 1;
    }

    pub fn take_arcs(&mut self) -> impl Iterator<Item = Kept> + '_ {
        self.keeper = Keeper::default();
        self.arcs.drain().map(|(_, arc)| arc)
    }
}

fn feed(kind: u32, probe: &CallProbe) -> Feed {
    let mut attr = Attr {
        kind,
        more_config: [0, probe.offset],
        period_or_frequency: 1,
        sample_type: field::COMMON,
        flags: flag::EXCLUDE_CALLCHAIN_KERNEL | flag::EXCLUDE_CALLCHAIN_USER,
        ..Attr::default()
    };
    // At a function's first instruction, that is where its return address is.
    if Arch::NATIVE == Arch::X86_64 {
        attr.sample_type |= field::STACK_USER;
        attr.stack_bytes = 8;
    } else {
        attr.sample_type |= field::REGS_USER;
        attr.user_registers = LINK_REGISTER;
    }
    Feed { probed_file: Some(probe.file.clone()), ..attr.into() }
}

impl CallCounter {
    /// Counting has begun when this returns.
    pub fn start(plan: CallPlan) -> Result<Self> {
        let no_rights = || {
            ErrorKind::PermissionDenied.because(
                "the kernel refused uprobes; run as root, or give the daemon CAP_SYS_ADMIN and the rules in docs/calls.md",
            )
        };
        let kind = match std::fs::read_to_string(PMU_TYPE).map(|text| text.trim().parse()) {
            Ok(Ok(kind)) => kind,
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                return Err(no_rights())
            }
            _ => {
                return Err(ErrorKind::Unsupported
                    .because("this kernel has no uprobes; build it with CONFIG_UPROBE_EVENTS"))
            }
        };
        let ring_bytes = cpu::share_of(8 * MB, MB..=4 * MB);
        let open = || {
            let feeds = plan.probes.iter().map(|probe| feed(kind, probe)).collect();
            let mut channel =
                Channel::open_waking_at((MB / 8) as u32, feeds, Reach::PerCpu, ring_bytes)?;
            channel.enable().map(|()| channel).map_err(OpenFault::Event)
        };
        let opened = open().and_then(|second_pass| Ok([open()?, second_pass]));
        let channels = opened.map_err(|fault| match fault {
            OpenFault::Event(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                no_rights()
            }
            OpenFault::Event(error) if error.raw_os_error() != Some(libc::EMFILE) => {
                ErrorKind::Unsupported.because(format!(
                    "the kernel cannot probe one of these functions: {error}; try each by itself"
                ))
            }
            fault => refusal::of_cpu_channel(fault, ring_bytes),
        })?;
        let tally = CallTally {
            counts: vec![0; plan.probes.len()],
            arcs: IntMap::default(),
            keeper: Keeper::default(),
            address_mask: cpu::code_address_mask(),
            unpaid_traps: 0,
            passes: Passes::default(),
            lost_samples: 0,
        };
        let allowance = Allowance::new(BURST, 1000, clock::monotonic());
        Ok(Self { channels, tally, plan, allowance, was_too_frequent: false, cpu_gaps: 0 })
    }

    pub fn revive(&mut self) {
        self.cpu_gaps += self.channels.iter_mut().rev().map(|it| it.revive().len()).sum::<usize>();
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.channels.iter().flat_map(Channel::wakers)
    }

    pub fn refresh(&mut self) {
        self.channels.iter_mut().for_each(Channel::refresh);
    }

    pub fn disable(&self) {
        self.channels.iter().for_each(Channel::disable);
    }

    pub fn memory_bytes(&self) -> u64 {
        self.channels.iter().map(Channel::memory_bytes).sum()
    }

    /// Whether the session must stop.
    pub fn is_too_frequent(&mut self, now: Nanos) -> bool {
        let traps = std::mem::take(&mut self.tally.unpaid_traps);
        self.allowance.spend(now, traps.saturating_mul(SECOND) / self.plan.max_per_second);
        self.was_too_frequent |= self.allowance.forgive();
        self.was_too_frequent
    }

    /// The probes are gone when this returns.
    pub fn finish(self, manifest: &mut Manifest) {
        for (probe, count) in self.plan.probes.iter().zip(self.tally.counts) {
            match manifest
                .calls
                .iter_mut()
                .find(|it| it.symbol() == probe.symbol && it.image() == probe.image)
            {
                Some(known) => known.set_count(known.count() + count),
                None => manifest.calls.push(CallCount {
                    symbol: Some(probe.symbol.clone()),
                    image: Some(probe.image.clone()),
                    count: Some(count),
                    ..Default::default()
                }),
            }
        }
        let unreported: u64 = self.channels.iter().map(Channel::unreported_losses).sum();
        let lost = (self.tally.lost_samples + unreported).div_ceil(PASSES as u64);
        manifest.lost_calls = Some(lost);
        let limit = self.plan.max_per_second;
        let notes = [
            (true, "Each counted call trapped into the kernel, so times are longer than without --calls.".into()),
            (lost > 0, format!("{lost} calls found no room, so the counts may be too low. Count fewer functions.")),
            (self.cpu_gaps > 0, "A CPU came online or woke and went unprobed for a moment, so the counts may be too low.".into()),
            (
                self.was_too_frequent,
                format!(
                    "The functions were called over {limit} times a second, in all processes together, so the counts \
                     end early. Count fewer, or raise --calls-limit."
                ),
            ),
        ];
        manifest.notes.extend(notes.into_iter().filter_map(|(is_so, note)| is_so.then_some(note)));
    }
}
