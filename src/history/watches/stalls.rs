//! Takes what the tracer finds, and does the part that may wait on the disk: it looks up the
//! functions that a thread sleeps in, and reports stalls as triggers.

use super::traced::TraceLetter;
use crate::explain::waits_for_work;
use crate::history::Functions;
use crate::model::{Kept, Length, Result, Stack, Trigger, TriggerSource};
use crate::process::MapSources;
use crate::sched::{Finding, Stall};
use crate::symbolize::Symbolizer;
use crate::sys::thread;
use crate::sys::wait::Address;
use std::sync::mpsc::{sync_channel, SyncSender};
use std::sync::{Arc, OnceLock};

const MAX_FINDINGS: usize = 128;
/// Only the leaf says what a thread waits for.
const NAMED_FRAMES: usize = 4;

pub type OnStall = Box<dyn Fn(Trigger) + Send + Sync>;

pub struct Stalls {
    findings: SyncSender<Finding>,
    dropped: u64,
}

impl Stalls {
    pub fn start(
        sources: Arc<MapSources>,
        tracer: Address<TraceLetter>,
        on_stall: Arc<OnceLock<OnStall>>,
    ) -> Result<Self> {
        let (findings, found) = sync_channel(MAX_FINDINGS);
        thread::spawn("stalls", move || {
            let mut symbolizer = Symbolizer::default();
            let mut is_idle = |sleep: &Kept| is_idle(sleep, &mut symbolizer, &sources);
            for finding in found {
                match finding {
                    Finding::NewSite(site, sleep) if is_idle(&sleep) => {
                        tracer.send(TraceLetter::Idle(sleep.tick.tid, site));
                    }
                    Finding::NewSite(..) => {}
                    // The tracer had not yet heard that the thread was idle there.
                    Finding::Stall(stall)
                        if stall.main_sleep.as_ref().is_some_and(&mut is_idle) => {}
                    Finding::Stall(stall) => {
                        on_stall.get().iter().for_each(|it| it(trigger_of(&stall)))
                    }
                }
            }
        })?;
        Ok(Self { findings, dropped: 0 })
    }

    /// Never waits.
    pub fn send(&mut self, finding: Finding) {
        if self.findings.try_send(finding).is_err() {
            self.dropped += 1;
            if self.dropped.is_power_of_two() {
                log::warn!("stalls come too fast to be looked at; {} dropped so far", self.dropped);
            }
        }
    }
}

fn is_idle(sleep: &Kept, symbolizer: &mut Symbolizer, sources: &MapSources) -> bool {
    let user = sleep.stack.user.iter().take(NAMED_FRAMES).copied().collect();
    let leaf = [Kept { stack: Arc::new(Stack { user, ..Stack::default() }), ..sleep.clone() }];
    symbolizer.learn(&leaf, &sources.images());
    waits_for_work(&Functions::new(symbolizer).of(&leaf[0]))
}

fn trigger_of(stall: &Stall) -> Trigger {
    Trigger {
        kind: Trigger::STALL.into(),
        source: TriggerSource::Watch,
        pid: Some(stall.pid),
        tid: Some(stall.tid),
        lasted: Length::Measured(stall.span.length()),
        ended: stall.span.to,
        ..Trigger::default()
    }
}
