//! Reads back what the log holds, to see whose lines the daemon is shown and what SELinux denied it.

use super::logd::{connect, MAX_PACKET_BYTES};
use crate::model::{Nanos, SECOND};
use crate::platform::packages::FIRST_APP_ID;
use crate::sys::{clock, wait};
use nix::sys::socket::{self, MsgFlags};
use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

const REQUEST: &[u8] = b"dumpAndClose lids=0,2,3 tail=20000";
const PATIENCE: Nanos = 2 * SECOND;
const UID_OFFSET: usize = 24;
const MAX_DENIALS: usize = 8;

#[derive(Default)]
pub struct LogDump {
    pub entries: u64,
    /// Without the group `log`, a reader gets only its own.
    pub others_entries: u64,
    /// For each denial, the rule that would allow it.
    pub missing_rules: BTreeSet<String>,
}

impl LogDump {
    pub fn read(path: &Path) -> nix::Result<Self> {
        let logd = connect(path)?;
        socket::send(logd.as_raw_fd(), REQUEST, MsgFlags::MSG_NOSIGNAL)?;
        let own_uid = nix::unistd::geteuid().as_raw();
        let deadline = clock::monotonic() + PATIENCE;
        let mut dump = Self::default();
        let mut packet = [0; MAX_PACKET_BYTES];
        while let Some(time_left) = deadline.checked_sub(clock::monotonic()) {
            if !wait::readable([logd.as_fd()], time_left) {
                break;
            }
            match socket::recv(logd.as_raw_fd(), &mut packet, MsgFlags::empty())? {
                0 => break,
                length => dump.add(&packet[..length], own_uid),
            }
        }
        Ok(dump)
    }

    fn add(&mut self, packet: &[u8], own_uid: u32) {
        let Some((uid, payload)) = packet.get(UID_OFFSET..).and_then(<[u8]>::split_first_chunk)
        else {
            return;
        };
        let uid = u32::from_le_bytes(*uid);
        self.entries += 1;
        self.others_entries += u64::from(uid != own_uid);
        // An app can log any text.
        if uid < FIRST_APP_ID && self.missing_rules.len() < MAX_DENIALS {
            self.missing_rules.extend(missing_rule(&String::from_utf8_lossy(payload)));
        }
    }
}

fn missing_rule(line: &str) -> Option<String> {
    let denial = line.split_once("avc:")?.1.trim_start().strip_prefix("denied")?;
    let (permissions, fields) = denial.split_once('{')?.1.split_once('}')?;
    // The last, since a file's name comes before these and may hold anything.
    let field = |key| fields.rsplit_once(key)?.1.split([' ', '\0']).next();
    let type_in = |key| field(key)?.split(':').nth(2);
    let target = type_in(" tcontext=")?;
    let class = field(" tclass=")?;
    (type_in(" scontext=")? == "profilerd")
        .then(|| format!("allow profilerd {target}:{class} {{ {} }};", permissions.trim()))
}

#[cfg(test)]
#[test]
fn only_the_daemons_own_denials_become_rules() {
    let entry = |uid: u32, domain: &str| {
        let line = format!(
            "\u{5}auditd\0type=1400 audit(0.0:9): avc:  denied  {{ read open }} for name=\"x\" \
             scontext=u:r:{domain}:s0 tcontext=u:object_r:proc_stat:s0 tclass=file permissive=0\0"
        );
        [&[0; UID_OFFSET][..], &uid.to_le_bytes(), line.as_bytes()].concat()
    };
    let mut dump = LogDump::default();
    for packet in [entry(10_123, "profilerd"), entry(1036, "vold"), vec![0; 9]] {
        dump.add(&packet, 7640);
    }
    assert!(dump.missing_rules.is_empty());
    dump.add(&entry(7640, "profilerd"), 7640);
    assert_eq!(
        Vec::from_iter(dump.missing_rules),
        ["allow profilerd proc_stat:file { read open };"]
    );
    assert_eq!([dump.entries, dump.others_entries], [3, 2]);
}
