//! A sampler with the counters that it uses: the start that `record`, `top` and probes share.

use super::Sessions;
use crate::image::{Images, KernelSymbols};
use crate::model::Result;
use crate::pmu::{Borrow, Claim, Purpose};
use crate::sampler::{Plan, Sampler};
use crate::sys::clock::CpuAccount;
use std::sync::Arc;

pub struct Sampling {
    pub sampler: Sampler,
    pub claim: Claim,
    pub images: Arc<Images>,
    pub account: CpuAccount,
    /// The address of the kernel's `_text`. None where kernel addresses are hidden.
    pub kernel_text: Option<u64>,
}

impl Sampling {
    /// Sampling has begun when this returns. The plan's events may have been regrouped.
    pub fn start(
        plan: &mut Plan,
        borrow: Borrow,
        hide_kernel: bool,
        sessions: &Sessions,
    ) -> Result<Self> {
        let claim = sessions.counters.claim(&mut plan.events, Purpose::Sampling, borrow)?;
        let tracepoints = plan.off_cpu.then(|| sessions.tracepoints.get().ok()).flatten();
        plan.switch_tracepoint = tracepoints.map(|points| points.switch);
        // Read first, while no ring buffer can fill.
        let kernel_text = (!hide_kernel).then(KernelSymbols::text_for_capture).flatten();
        let images = sessions.sources.images();
        let account = CpuAccount::default();
        let mut sampler =
            Sampler::start(plan, sessions.sources.clone(), images.clone(), account.clone())?;
        claim.use_only(sampler.setup.events.iter().map(|(event, _)| event.clone()));
        let kernel_text = kernel_text.filter(|_| sampler.setup.with_kernel);
        if kernel_text.is_none() {
            sampler.hide_kernel();
        }
        Ok(Self { sampler, claim, images, account, kernel_text })
    }
}
