//! Does work on the disk for threads that must not wait for it, in the order in which it was asked for.

use super::{clock, thread};
use crate::model::{lock, ErrorKind, Nanos, Result, MILLISECOND};
use std::collections::VecDeque;
use std::sync::mpsc::{channel, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MAX_WAITING: usize = 256;
/// A disk that works answers within this.
const PATIENCE: Nanos = 250 * MILLISECOND;

type Job = Box<dyn FnOnce() + Send>;

/// Its thread lives only while there is something to do.
#[derive(Default)]
pub struct Errands(Arc<Mutex<ErrandQueue>>);

#[derive(Default)]
struct ErrandQueue {
    waiting: VecDeque<Job>,
    /// When the one that is under way began.
    began: Option<Nanos>,
}

pub struct Errand<T> {
    answer: Receiver<Result<T>>,
    /// By then the disk has had its chance.
    overdue_at: Nanos,
}

impl Errands {
    /// Never waits.
    pub fn start<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Errand<T>> {
        let (sender, answer) = channel();
        let now = clock::monotonic();
        let mut queue = lock(&self.0);
        if queue.waiting.len() >= MAX_WAITING {
            return Err(stalled());
        }
        if queue.began.is_none() {
            let queue = self.0.clone();
            thread::spawn("disk", move || run(&queue))?;
        }
        // Whoever asked may have stopped waiting.
        queue.waiting.push_back(Box::new(move || _ = sender.send(job())));
        Ok(Errand { answer, overdue_at: *queue.began.get_or_insert(now) + PATIENCE })
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.0).began.is_none()
    }

    /// For how long the disk has not answered, if that is unusual.
    pub fn stalled_for(&self) -> Option<Nanos> {
        let began = lock(&self.0).began?;
        Some(clock::monotonic().saturating_sub(began)).filter(|&time| time > 8 * PATIENCE)
    }
}

fn run(queue: &Mutex<ErrandQueue>) {
    loop {
        let mut locked = lock(queue);
        let job = locked.waiting.pop_front();
        locked.began = job.is_some().then(clock::monotonic);
        drop(locked);
        let Some(job) = job else { return };
        job();
    }
}

pub fn stalled() -> crate::model::Error {
    ErrorKind::Storage.because("the disk does not answer; try again when it does")
}

impl<T> Errand<T> {
    /// None if the disk is slow. The errand goes on.
    pub fn wait_briefly(&self) -> Option<Result<T>> {
        self.wait_for(Duration::from_nanos(self.overdue_at.saturating_sub(clock::monotonic())))
    }

    pub fn wait_for(&self, patience: Duration) -> Option<Result<T>> {
        match self.answer.recv_timeout(patience) {
            Ok(answer) => Some(answer),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(stalled())),
        }
    }

    pub fn wait(&self) -> Result<T> {
        self.answer.recv().unwrap_or_else(|_| Err(stalled()))
    }
}

#[cfg(test)]
#[test]
fn an_errand_that_hangs_holds_up_no_asker_and_the_rest_keep_their_order() {
    let errands = Errands::default();
    let (release, released) = channel::<()>();
    let hung = errands.start(move || Ok(released.recv().is_err())).unwrap();
    assert!(hung.wait_briefly().is_none());
    let (sender, done) = channel();
    let start = |number| {
        let sender = sender.clone();
        errands.start(move || Ok(sender.send(number))).ok()
    };
    let taken: Vec<_> = (0..1000).map_while(start).collect();
    assert!((MAX_WAITING - 1..=MAX_WAITING).contains(&taken.len()));
    drop(release);
    assert!(hung.wait().unwrap());
    assert!(done.iter().take(taken.len()).eq(0..taken.len()));
}
