//! How much may sample or count at once. All such work takes a place here first.

use crate::config::{HistoryConfig, Limit};
use crate::model::{lock, ErrorKind, Result};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

/// One name may stand for a process of each of this many Android users.
pub const MAX_WATCHED_USERS: usize = 3;
const MAX_SECONDS_AFTER: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Session,
    /// Shares its places with `Session`, and may go up to their ceiling.
    UrgentSession,
    Watch,
    /// A process that nothing watches, sampled after a trigger.
    SecondsAfter,
}

pub struct Admission {
    sessions: Limit,
    taken: Mutex<Taken>,
    freed: Condvar,
}

#[derive(Default)]
struct Taken {
    sessions: u64,
    watches: u64,
    seconds_after: u64,
    is_closed: bool,
}

impl Taken {
    fn of(&mut self, class: Class) -> &mut u64 {
        match class {
            Class::Session | Class::UrgentSession => &mut self.sessions,
            Class::Watch => &mut self.watches,
            Class::SecondsAfter => &mut self.seconds_after,
        }
    }
}

/// Dropping it frees the place.
pub struct Place {
    admission: Arc<Admission>,
    class: Class,
}

impl Admission {
    pub fn new(sessions: Limit) -> Arc<Self> {
        Arc::new(Self { sessions, taken: Mutex::default(), freed: Condvar::new() })
    }

    pub fn admit(self: &Arc<Self>, class: Class) -> Result<Place> {
        let limit = match class {
            Class::Session => self.sessions.default,
            Class::UrgentSession => self.sessions.ceiling,
            // And one more name, for the app in front.
            Class::Watch => ((HistoryConfig::MAX_WATCHES + 1) * MAX_WATCHED_USERS) as u64,
            Class::SecondsAfter => MAX_SECONDS_AFTER,
        };
        let mut taken = lock(&self.taken);
        let refusal = match class {
            _ if taken.is_closed => "the daemon is shutting down; try again when it is back".into(),
            _ if *taken.of(class) < limit => {
                *taken.of(class) += 1;
                return Ok(Place { admission: self.clone(), class });
            }
            Class::Session | Class::UrgentSession => format!(
                "the limit of {limit} sessions at once is reached; wait, stop one, or raise \
                 limits.sessions in the config"
            ),
            Class::Watch => format!("{limit} processes are watched already; unwatch one"),
            Class::SecondsAfter => {
                format!("{limit} processes are being sampled after other triggers; watch this one")
            }
        };
        Err(ErrorKind::Busy.because(refusal))
    }

    /// Lets nothing more in.
    pub fn close(&self) {
        lock(&self.taken).is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.taken).is_closed
    }

    pub fn wait_for_sessions(&self, patience: Duration) {
        let taken = lock(&self.taken);
        drop(self.freed.wait_timeout_while(taken, patience, |taken| taken.sessions > 0));
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        *lock(&self.admission.taken).of(self.class) -= 1;
        self.admission.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_its_own_places_and_none_outlasts_closing() {
        let admission = Admission::new(Limit::new(1, 2));
        let first = admission.admit(Class::Session).unwrap();
        assert!(admission.admit(Class::Session).is_err());
        let urgent = admission.admit(Class::UrgentSession).unwrap();
        assert!(admission.admit(Class::UrgentSession).is_err());
        let after: Vec<_> =
            (0..20).map_while(|_| admission.admit(Class::SecondsAfter).ok()).collect();
        assert_eq!(after.len() as u64, MAX_SECONDS_AFTER);
        drop((first, urgent));
        assert!(admission.admit(Class::Session).is_ok());
        admission.close();
        assert!(admission.admit(Class::Watch).is_err());
    }
}
