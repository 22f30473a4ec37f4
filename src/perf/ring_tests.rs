//! Records that no kernel here would write, in a ring that is a file.

use super::changes::Changes;
use super::channel::Channel;
use super::record::{ChangeKind, Header, RawSample};
use super::tally::Tally;
use crate::image::fixture::words;
use crate::sys::memory::page_bytes;
use crate::sys::perf::record::{COMM, CONTEXT_USER, SAMPLE};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Where `perf_event_mmap_page` has the head.
const HEAD: u64 = 1024;

struct FakeKernel {
    file: File,
    head: u64,
    ring_bytes: u64,
}

impl FakeKernel {
    fn with_reader() -> (Self, Changes) {
        let file = tempfile::tempfile().unwrap();
        let ring_bytes = 4 * page_bytes();
        file.set_len(page_bytes() + ring_bytes).unwrap();
        let changes = Changes::on(Channel::over(file.try_clone().unwrap(), ring_bytes));
        (Self { file, head: 0, ring_bytes }, changes)
    }

    fn publish(&mut self, record: &[u8]) {
        for word in record.chunks(8) {
            self.file.write_all_at(word, page_bytes() + self.head % self.ring_bytes).unwrap();
            self.head += 8;
        }
        self.file.write_all_at(&self.head.to_ne_bytes(), HEAD).unwrap();
    }
}

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[u64::from(kind) | (8 + body.len() as u64) << 48]), body].concat()
}

fn rename(time: u64, padding: usize) -> Vec<u8> {
    let name = [b"name\0\0\0\0".to_vec(), vec![0; 8 * padding]].concat();
    record(COMM, &[words(&[7]), name, words(&[7, time, 0, 1])].concat())
}

fn times(changes: &mut Changes, tally: &mut Tally) -> Vec<u64> {
    changes.read(tally);
    let taken = std::iter::from_fn(|| changes.next_until(u64::MAX));
    let check = |it: super::record::Change| {
        assert_eq!(it.kind, ChangeKind::Rename(b"name"[..].into()));
        it.time
    };
    taken.map(check).collect()
}

#[test]
fn padded_and_wrapped_records_are_read_and_unknown_ones_are_skipped_and_counted() {
    let ((mut kernel, mut changes), mut tally) = (FakeKernel::with_reader(), Tally::default());
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..1000 {
        kernel.publish(&rename(2 * round, random.usize(..20)));
        kernel.publish(&record(random.u32(64..), &vec![random.u8(..); 8 * random.usize(..40)]));
        kernel.publish(&rename(2 * round + 1, 0));
        assert_eq!(times(&mut changes, &mut tally), [2 * round, 2 * round + 1]);
    }
    assert!(kernel.head > kernel.ring_bytes);
    assert_eq!((tally.skipped_records, changes.take_missed()), (1000, false));
}

#[test]
fn a_record_with_an_impossible_size_costs_what_was_behind_it_and_no_more() {
    for size in [0, 4, 4096] {
        let ((mut kernel, mut changes), mut tally) = (FakeKernel::with_reader(), Tally::default());
        kernel.publish(
            &[rename(1, 0), words(&[u64::from(COMM) | size << 48]), rename(2, 0)].concat(),
        );
        assert_eq!(times(&mut changes, &mut tally), [1]);
        assert_eq!((tally.skipped_records, changes.take_missed()), (1, true));
        kernel.publish(&rename(3, 0));
        assert_eq!(times(&mut changes, &mut tally), [3]);
    }
}

#[test]
fn a_full_ring_has_missed_records_before_it_can_say_so() {
    let ((mut kernel, mut changes), mut tally) = (FakeKernel::with_reader(), Tally::default());
    while kernel.head + 64 < kernel.ring_bytes {
        kernel.publish(&rename(1, 0));
    }
    changes.read(&mut tally);
    assert!(changes.take_missed());
}

#[test]
fn a_sample_with_more_fields_than_were_asked_for_is_still_read() {
    let padded =
        record(SAMPLE, &words(&[1, 0x1234, 7, 99, 0, 1000, 2, CONTEXT_USER, 0x1234, 0, 0, 0]));
    let header = Header::parse(&padded).unwrap();
    let sample = RawSample::parse(header.misc, &padded[8..], |_| Default::default()).unwrap();
    assert_eq!((sample.tick.time, sample.tick.period), (99, 1000));
    assert_eq!(sample.chain(CONTEXT_USER).collect::<Vec<_>>(), [0x1234]);
}
