//! What /proc says of processes and of the kernel. Any of it may be refused, or vanish.

mod maps;
pub mod tasks;

pub use maps::{maps, read_maps};

use crate::model::{Nanos, ProcessId, Tier, SECOND};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::Path;

/// The unit of times in /proc, on every architecture that Android runs on.
const TICK: Nanos = SECOND / 100;
/// A longer name is cut to this in `comm`.
pub const COMM_BYTES: usize = 15;
const MAX_NAME_BYTES: u64 = 255;

pub struct Stat {
    pub id: ProcessId,
    pub parent_pid: u32,
    /// The main thread's name.
    pub comm: Vec<u8>,
    /// The CPU time of all its threads.
    pub cpu_time: Nanos,
}

pub fn stat(pid: u32) -> io::Result<Stat> {
    parse_stat(pid, &fs::read(format!("/proc/{pid}/stat"))?)
        .ok_or(io::ErrorKind::InvalidData.into())
}

pub fn parse_stat(pid: u32, line: &[u8]) -> Option<Stat> {
    // The name may hold spaces and brackets of its own.
    let open = line.iter().position(|&byte| byte == b'(')?;
    let close = line.iter().rposition(|&byte| byte == b')')?;
    let fields: Vec<_> = std::str::from_utf8(&line[close + 1..]).ok()?.split_whitespace().collect();
    let time = |field: usize| fields.get(field - 3)?.parse::<u64>().ok()?.checked_mul(TICK);
    Some(Stat {
        id: ProcessId { pid, started_boottime: time(22)? },
        parent_pid: fields.get(1)?.parse().ok()?,
        comm: line.get(open + 1..close)?.to_vec(),
        cpu_time: time(14)?.checked_add(time(15)?)?,
    })
}

/// The first number on a line of /proc/PID/status, such as `Uid` (the real one) or `Tgid`.
pub fn status_number(pid: u32, key: &str) -> io::Result<u64> {
    status_field(pid, key, 10)
}

fn status_field(pid: u32, key: &str, radix: u32) -> io::Result<u64> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let number = |line: &str| {
        let digits = line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next()?;
        u64::from_str_radix(digits, radix).ok()
    };
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(number)
        .ok_or(io::ErrorKind::InvalidData.into())
}

pub fn uid(pid: u32) -> io::Result<u32> {
    status_number(pid, "Uid").map(|uid| uid as u32)
}

/// By the daemon's own capabilities. SELinux may still refuse their use.
pub fn own_tier() -> Tier {
    const SYS_PTRACE: u64 = 1 << 19;
    const SYS_ADMIN: u64 = 1 << 21;
    match status_field(std::process::id(), "CapEff", 16).unwrap_or(0) {
        held if held & SYS_PTRACE != 0 => Tier::Privileged,
        held if held & SYS_ADMIN != 0 => Tier::SysAdmin,
        _ => Tier::Stock,
    }
}

/// How readily the process would be killed for memory. Android gives the app in front 0, and
/// those behind it more.
pub fn oom_adjustment(pid: u32) -> Option<i32> {
    fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).ok()?.trim().parse().ok()
}

/// The scheduler's totals for one thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SchedStat {
    pub ran: Nanos,
    /// For a CPU, while runnable.
    pub waited: Nanos,
    /// How often it has got a CPU.
    pub turns: u64,
}

pub fn schedstat(pid: u32, tid: u32) -> io::Result<SchedStat> {
    let mut line = [0; 64];
    let length = File::open(format!("/proc/{pid}/task/{tid}/schedstat"))?.read(&mut line)?;
    let line = String::from_utf8_lossy(&line[..length]);
    let mut numbers = line.split_whitespace().map_while(|number| number.parse().ok());
    let mut next = || numbers.next().ok_or(io::ErrorKind::InvalidData);
    Ok(SchedStat { ran: next()?, waited: next()?, turns: next()? })
}

/// Takes no descriptor, so it still answers when there are none left.
pub fn has_thread(pid: u32, tid: u32) -> bool {
    Path::new(&format!("/proc/{pid}/task/{tid}")).exists()
}

/// A main thread that has exited leads to none of its process's memory, files or arguments. Any
/// other thread's id serves in place of the pid.
pub fn living_thread(pid: u32) -> u32 {
    let has_exited = |tid: u32| {
        let line = fs::read(format!("/proc/{pid}/task/{tid}/stat")).unwrap_or_default();
        line.rsplit(|&byte| byte == b')')
            .next()
            .is_none_or(|rest| rest.is_empty() || rest.starts_with(b" Z"))
    };
    let other = || threads(pid).ok()?.into_iter().find(|&tid| !has_exited(tid));
    has_exited(pid).then(other).flatten().unwrap_or(pid)
}

pub fn thread_name(pid: u32, tid: u32) -> io::Result<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm"))?;
    name.pop();
    Ok(name)
}

/// The last part of the process's `argv[0]`. For an Android app, that is its process name.
pub fn command_name(pid: u32) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    let mut read = |tid| {
        File::open(format!("/proc/{tid}/cmdline"))?.take(MAX_NAME_BYTES).read_to_end(&mut line)
    };
    if read(pid)? == 0 {
        read(living_thread(pid))?;
    }
    let program = line.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(program.rsplit(|&byte| byte == b'/').next().unwrap_or_default().to_vec())
}

/// Undoes the cut in a main thread's name: the kernel keeps its start, and Android its end.
pub fn full_name(pid: u32, comm: &[u8]) -> Vec<u8> {
    // A native service's main thread takes such a name when it joins its binder pool.
    let is_pool_thread = comm.starts_with(b"binder:");
    (comm.len() == COMM_BYTES || is_pool_thread)
        .then(|| command_name(pid).ok())
        .flatten()
        .filter(|name| {
            (is_pool_thread && !name.is_empty()) || name.starts_with(comm) || name.ends_with(comm)
        })
        .unwrap_or_else(|| comm.to_vec())
}

pub fn pids() -> io::Result<Vec<u32>> {
    numbered_entries("/proc")
}

pub fn threads(pid: u32) -> io::Result<Vec<u32>> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// The processes that a thread has started. Empty without `CONFIG_PROC_CHILDREN`.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

fn numbered_entries(directory: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(directory)?.map_while(Result::ok);
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Whether the descriptor is that process's real `maps` or `mem`, and not a file of the lender's
/// making.
pub fn is_file_of(file: &File, pid: u32, name: &str) -> bool {
    use nix::sys::statfs::fstatfs;
    let on_proc = match (fstatfs(file), nix::sys::statfs::statfs("/proc/self")) {
        (Ok(lent), Ok(proc)) => lent.filesystem_type() == proc.filesystem_type(),
        _ => false,
    };
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    on_proc && path.is_ok_and(|path| path == Path::new(&format!("/proc/{pid}/{name}")))
}

/// A setting under /proc/sys/kernel.
pub fn kernel_setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// Whether our pids are the kernel's own, as those in tracepoints are.
pub fn has_kernel_pids() -> bool {
    const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
    // A kernel with no pid namespaces has no such link.
    fs::read_link("/proc/self/ns/pid").map_or(true, |link| link.as_os_str() == FIRST_PID_NAMESPACE)
}

pub fn boot_id() -> Option<String> {
    kernel_setting("random/boot_id")
}

/// The daemon's SELinux domain, where it has one.
pub fn selinux_domain() -> Option<String> {
    let context = fs::read_to_string("/proc/self/attr/current").ok()?;
    Some(context.trim_end_matches(['\0', '\n']).split(':').nth(2)?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let line = b"7 (a) R 9 (\xff) S 1 7 7 0 -1 0 0 0 0 0 30 12 0 0 20 0 1 0 555 0 0\n";
        let stat = parse_stat(7, line).unwrap();
        assert_eq!(stat.comm, b"a) R 9 (\xff");
        assert_eq!((stat.id.started_boottime, stat.cpu_time), (555 * TICK, 42 * TICK));
        assert!(parse_stat(7, b"7 ) (").is_none());
    }

    #[test]
    fn only_a_real_maps_file_of_that_process_passes_as_one() {
        let me = std::process::id();
        let open = |path| File::open(path).unwrap();
        assert!(is_file_of(&open("/proc/self/maps"), me, "maps"));
        assert!(!is_file_of(&open("/proc/self/maps"), me + 1, "maps"));
        assert!(!is_file_of(&open("/proc/self/status"), me, "maps"));
    }
}
