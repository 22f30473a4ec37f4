//! Which captures make way for a new one.

use super::Stored;
use crate::config::StoreConfig;
use std::cmp::Reverse;

/// That of a session which somebody asked for: above jank's, and below an ANR's.
pub const REQUEST_PRIORITY: u32 = 50;

/// On a user build shell and the other callers are guests, who never cost the system a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    System,
    Guests,
}

/// What a party's drafts may fill.
#[derive(Clone, Copy, Default)]
pub struct Reserved([u64; 2]);

impl Reserved {
    pub fn of(&mut self, party: Party) -> &mut u64 {
        &mut self.0[party as usize]
    }

    pub fn total(self) -> u64 {
        self.0.iter().sum()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub bytes: u64,
    pub captures: usize,
}

/// The store at one moment.
pub struct Holdings<'a> {
    /// Oldest first.
    pub captures: Vec<Stored>,
    pub reserved: Reserved,
    pub config: &'a StoreConfig,
    pub has_guests: bool,
}

fn priority(capture: &Stored) -> u32 {
    capture.manifest.priority.unwrap_or(REQUEST_PRIORITY)
}

impl Holdings<'_> {
    fn held_by(&self, party: Party) -> impl Iterator<Item = &Stored> {
        self.captures.iter().filter(move |capture| capture.party == party)
    }

    fn used_by(&self, party: Party) -> Room {
        let stored: u64 = self.held_by(party).map(|capture| capture.bytes).sum();
        Room {
            bytes: stored + self.reserved.0[party as usize],
            captures: self.held_by(party).count(),
        }
    }

    /// Guests have a quarter of the bytes, and the places that the system does not use: a tenth at least.
    fn share_of(&self, party: Party) -> Room {
        let StoreConfig { quota_bytes, max_captures, .. } = *self.config;
        let system = self.used_by(Party::System);
        match party {
            Party::System if !self.has_guests => {
                Room { bytes: quota_bytes, captures: max_captures }
            }
            Party::System => {
                Room { bytes: quota_bytes / 4 * 3, captures: max_captures - max_captures / 10 }
            }
            Party::Guests => Room {
                bytes: (quota_bytes / 4).min(quota_bytes.saturating_sub(system.bytes)),
                captures: max_captures.saturating_sub(system.captures),
            },
        }
    }

    /// Those that a capture of this priority may evict, oldest first. Captures of higher priority
    /// are spared, the highest and newest first, up to half of the share: so jank cannot push out an
    /// ANR, and old ANRs cannot keep everything else out.
    fn candidates(&self, party: Party, incoming: u32) -> Vec<&Stored> {
        let share = self.share_of(party);
        let mut higher: Vec<_> = self.held_by(party).filter(|it| priority(it) > incoming).collect();
        higher.sort_by_key(|capture| Reverse((priority(capture), capture.id)));
        let mut bytes = 0;
        let fits = |capture: &&Stored| {
            bytes += capture.bytes;
            bytes <= share.bytes / 2
        };
        let spared = higher.into_iter().take(share.captures / 2).take_while(fits);
        let spared: Vec<_> = spared.map(|capture| capture.id).collect();
        self.held_by(party).filter(|capture| !spared.contains(&capture.id)).collect()
    }

    /// What it can have with no eviction.
    pub fn spare_bytes(&self, party: Party) -> u64 {
        self.share_of(party).bytes.saturating_sub(self.used_by(party).bytes)
    }

    pub fn attainable_bytes(&self, party: Party, incoming: u32) -> u64 {
        let evictable: u64 = self.candidates(party, incoming).iter().map(|it| it.bytes).sum();
        self.share_of(party).bytes.saturating_sub(self.used_by(party).bytes - evictable)
    }

    /// Those that must go for it to have `wanted`. None if that would not be enough.
    pub fn victims(mut self, party: Party, incoming: u32, wanted: Room) -> Option<Vec<Stored>> {
        let mut victims = self.oldest_beyond(party, incoming, wanted)?;
        if party == Party::System {
            self.captures.retain(|capture| victims.iter().all(|victim| victim.id != capture.id));
            // Guests give back the places that they have borrowed.
            let borrowed = Room { bytes: 0, ..wanted };
            let all = || self.held_by(Party::Guests).cloned().collect();
            victims
                .extend(self.oldest_beyond(Party::Guests, u32::MAX, borrowed).unwrap_or_else(all));
        }
        Some(victims)
    }

    fn oldest_beyond(&self, party: Party, incoming: u32, wanted: Room) -> Option<Vec<Stored>> {
        let share = self.share_of(party);
        let mut used = self.used_by(party);
        let mut candidates = self.candidates(party, incoming).into_iter();
        let mut victims = Vec::new();
        while (wanted.bytes > 0 && used.bytes + wanted.bytes > share.bytes)
            || (wanted.captures > 0 && used.captures + wanted.captures > share.captures)
        {
            let victim = candidates.next()?;
            used.bytes -= victim.bytes;
            used.captures -= 1;
            victims.push(victim.clone());
        }
        Some(victims)
    }
}

#[cfg(test)]
mod tests {
    use super::Party::{Guests, System};
    use super::*;

    const ONE: Room = Room { bytes: 0, captures: 1 };

    /// Each capture has 10 of the 200 bytes, and one of the `max_captures` places.
    fn victims(
        held: &[Party],
        max_captures: usize,
        party: Party,
        wanted: Room,
    ) -> Option<Vec<i64>> {
        let config =
            &StoreConfig { quota_bytes: 200, max_captures, keep_free_bytes: 0, dropbox: false };
        let stored = |(id, &party)| Stored {
            id,
            path: Default::default(),
            bytes: 10,
            manifest: Default::default(),
            party,
            damaged_since: None,
        };
        let captures = (1..).zip(held).map(stored).collect();
        let holdings =
            Holdings { captures, reserved: Reserved::default(), config, has_guests: true };
        let victims = holdings.victims(party, 110, wanted)?;
        Some(victims.iter().map(|victim| victim.id).collect())
    }

    #[test]
    fn a_guest_never_costs_the_system_a_capture() {
        let bytes = |bytes| Room { bytes, captures: 0 };
        assert_eq!(victims(&[System, Guests, Guests], 3, Guests, ONE), Some(vec![2]));
        assert_eq!(victims(&[System, System, System], 3, Guests, ONE), None);
        assert_eq!(victims(&[System, Guests, Guests], 3, System, ONE), Some(vec![2]));
        assert_eq!(victims(&[System, Guests, Guests], 9, Guests, bytes(40)), Some(vec![2]));
        assert_eq!(victims(&[System, Guests], 9, Guests, bytes(51)), None);
        assert_eq!(victims(&[System, Guests], 9, System, bytes(140)), Some(vec![]));
    }

    #[test]
    fn the_system_leaves_guests_a_tenth_of_the_places() {
        let held = [vec![Guests], vec![System; 9]].concat();
        assert_eq!(victims(&held, 10, System, ONE), Some(vec![2]));
    }
}
