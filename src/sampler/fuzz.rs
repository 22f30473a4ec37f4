//! Entries for fuzzers: the kernel's records, ART's lists, and the saved process table.

use crate::capture::Encoder;
use crate::image::TargetMemory;
use crate::model::{AddressSpace, Arch, Sample, Stack, MB};
use crate::perf::{record, Change, RawSample};
use crate::process::{Past, Process, ProcessTable};
use crate::stacks::{jit_code, ArtNews, JitCode};
use crate::sys::perf::record::{CONTEXT_KERNEL, CONTEXT_USER, SAMPLE};

/// Every search of a space relies on this.
pub fn assert_in_order(space: &AddressSpace) {
    assert!(AddressSpace::from_chunks(space.chunks().to_vec()).is_some(), "{space:?}");
}

/// Records go through the process table, and into a capture whose own records must be whole.
pub fn ring(bytes: &[u8]) -> bool {
    let mut table = ProcessTable::default();
    let mut past = Past::default();
    let mut encoder = Encoder::new(2, Some(0xffff_ffff_8100_0000));
    for (header, body) in record::split(bytes) {
        let _ = (record::sample_time(body), record::trailer_tick(body), record::lost_count(body));
        let change = Change::parse(header, body).filter(|_| !Change::is_plain_data(header, body));
        if let Some(change) = change {
            table.processes.entry(change.pid).or_default();
            past.apply(change, &mut table);
        }
        let sample = RawSample::parse(header.misc, body, |_| Default::default());
        let Some(raw) = sample.filter(|_| header.kind == SAMPLE) else { continue };
        for user in
            [Arch::X86_64, Arch::Arm64, Arch::Arm].into_iter().filter_map(|it| raw.user_state(it))
        {
            assert!(user.stack.len() < body.len());
        }
        let [kernel, user] = [CONTEXT_KERNEL, CONTEXT_USER].map(|it| raw.chain(it).collect());
        let Process { space, comm: name, .. } = table.processes.entry(raw.tick.pid).or_default();
        let stack = &Stack { kernel, user, ..Stack::default() };
        encoder.push(
            &Sample { tick: raw.tick, process_name: name, thread_name: name, space, stack },
            MB,
        );
    }
    table.processes.values().for_each(|process| assert_in_order(&process.space));
    let chunk = encoder.take_chunk();
    assert_eq!(record::split(&chunk.bytes).map(|it| it.0.bytes).sum::<usize>(), chunk.bytes.len());
    chunk.counts.samples > 0
}

/// The file stands for a process's memory, with the list's descriptor at address zero.
pub fn jit_list(memory: std::fs::File) -> bool {
    let memory = TargetMemory { file: memory, word_bytes: 8 };
    let Some(listing) = memory.list(0, |_| false) else { return false };
    let entries = listing.entries.iter().take(16);
    let added: Vec<_> = entries.filter_map(|it| jit_code(*it, memory.copy(it, MB)?)).collect();
    let functions: Vec<_> =
        added.iter().flat_map(|it| &it.functions).map(|it| it.address).collect();
    let mut code = JitCode::default();
    code.update(ArtNews { added, ..ArtNews::default() });
    let found = functions.iter().take(64).flat_map(|&at| [(at, 0), (at, 500), (at, u64::MAX)]);
    found.filter(|&(address, time)| code.find(address, time).is_some()).count() > 0
}

pub fn checkpoint(path: &std::path::Path) -> bool {
    let Some(mut table) = crate::process::checkpoint::load(path) else { return false };
    for Process { space, .. } in table.processes.values_mut() {
        space.remove(0x5000_0000_0000, 0x7f00_0000_0000);
        assert_in_order(space);
    }
    !table.processes.is_empty()
}
