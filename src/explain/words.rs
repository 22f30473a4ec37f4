//! An explanation in plain words.

use super::{Basis, Cause, Explanation, Function};
use crate::model::{printable, Nanos, MILLISECOND};

/// Keeps a full store's list within one transaction.
const MAX_NAME_CHARS: usize = 120;

impl Function {
    pub fn is_kernel(&self) -> bool {
        self.image.starts_with("[kernel")
    }

    /// `[truncated]` or `[unknown]`.
    pub fn is_marker(&self) -> bool {
        self.name.starts_with('[')
    }

    /// Whether it is code that every program goes through, and so tells little of this one.
    pub fn is_system(&self) -> bool {
        const PACKAGES: [&str; 6] =
            ["java.", "jdk.", "sun.", "libcore.", "android.system.", "android.os.BinderProxy."];
        const FILES: [&str; 9] = [
            "[kernel",
            "[vdso]",
            "libc.so",
            "libc++",
            "libstdc++",
            "libpthread",
            "ld-linux",
            "libart.so",
            "libopenjdk",
        ];
        let file = self.image.rsplit('/').next().unwrap_or_default();
        self.is_marker()
            || FILES.iter().any(|start| file.starts_with(start))
            || PACKAGES.iter().any(|start| self.name.starts_with(start))
    }
}

/// What a stack waits for, by the names of the system's functions at its leaf.
pub fn wait_kind(stack: &[Function]) -> &'static str {
    const SIGNS: [(&str, &[&str]); 5] = [
        ("binder", &["binder_", "IPCThreadState"]),
        ("sleep", &["nanosleep", "usleep", "Thread.sleep", "Monitor::Sleep"]),
        ("poll", &["poll", "select", "pipe_", "sock_", "recv"]),
        (
            "lock",
            &[
                "futex",
                "mutex_lock",
                "_lock_wait",
                "rwlock",
                "cond_wait",
                "cond_timedwait",
                "sem_wait",
                "Monitor",
                "Mutex",
            ],
        ),
        (
            "io",
            &[
                "io_schedule",
                "vfs_",
                "filemap_",
                "fsync",
                "fdatasync",
                "pread",
                "pwrite",
                "libc_read",
                "libc_write",
            ],
        ),
    ];
    let system: Vec<_> = stack
        .iter()
        .rev()
        .take_while(|function| function.is_system() || function.image.contains("libbinder"))
        .collect();
    // The kernel takes its own locks on the way to a disk.
    let shows = |kind: &str, sign: &str, function: &Function| {
        function.name.contains(sign) && !(kind == "lock" && function.is_kernel() && sign != "futex")
    };
    let found = SIGNS.iter().find(|(kind, signs)| {
        system.iter().any(|function| signs.iter().any(|sign| shows(kind, sign, function)))
    });
    let is_transfer = || system.iter().any(|function| ["read", "write"].contains(&&*function.name));
    found.map_or_else(|| if is_transfer() { "io" } else { "other" }, |(kind, _)| kind)
}

fn millis(time: Nanos) -> Nanos {
    time.saturating_add(MILLISECOND / 2) / MILLISECOND
}

/// As the number is spoken: an 80 ms stall, an 11000 ms stall, but a 110 ms stall.
fn article_for(number: u64) -> &'static str {
    match number {
        1000.. => article_for(number / 1000),
        8 | 11 | 18 | 80..=89 | 800..=899 => "an",
        _ => "a",
    }
}

impl Cause {
    /// The spelling in JSON.
    #[cfg(feature = "host")]
    pub fn name(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked(_) => "blocked",
            Self::Starved(_) => "starved",
            Self::NoStall => "no_stall",
            Self::NotFound => "not_found",
            Self::TooFewSamples => "too_few_samples",
        }
    }
}

impl Explanation {
    /// The cause alone, the same for every capture that has it.
    pub fn cause_text(&self) -> String {
        let place = self
            .function
            .as_ref()
            .map(|function| format!(" in {:.MAX_NAME_CHARS$}", function.name))
            .unwrap_or_default();
        printable(match &self.cause {
            Cause::Running => format!("ran{place}"),
            Cause::Blocked("sleep") => format!("slept{place}"),
            Cause::Blocked("lock") => format!("waited for a lock{place}"),
            Cause::Blocked("io") => format!("waited for file I/O{place}"),
            Cause::Blocked("binder") => format!("waited for a binder call{place}"),
            Cause::Blocked("poll") => format!("waited for input{place}"),
            Cause::Blocked(_) => format!("was blocked{place}"),
            Cause::Starved(Some((holder, ..))) => {
                format!("waited for a CPU that {holder:.MAX_NAME_CHARS$} held")
            }
            Cause::Starved(None) => "waited for a CPU".into(),
            Cause::NoStall => "did nothing unusual".into(),
            Cause::NotFound => "has no stall like the reported one in its history".into(),
            Cause::TooFewSamples => "has too few samples to tell".into(),
        })
    }

    pub fn verdict(&self) -> String {
        let who = match (&*self.process_name, &*self.thread_name) {
            ("", "") if self.pid == 0 => "the system".into(),
            ("", "") => format!("process {}", self.pid),
            (process, thread) if self.tid == self.pid || thread.is_empty() => {
                format!("{process:.MAX_NAME_CHARS$}")
            }
            (process, thread) => format!("{thread:.MAX_NAME_CHARS$} of {process:.MAX_NAME_CHARS$}"),
        };
        let (who, cause, stall) = (printable(who), self.cause_text(), millis(self.stall.length()));
        let article =
            if self.basis == Basis::Measured { article_for(stall) } else { "an estimated" };
        match self.cause {
            Cause::NoStall => format!("No stall: {who} {cause}"),
            Cause::NotFound => format!("{who} {cause}"),
            Cause::TooFewSamples => format!("{who} {cause} ({} in the stall)", self.samples),
            _ => format!(
                "{who} {cause} for {} ms of {article} {stall} ms stall",
                millis(self.evidence).min(stall)
            ),
        }
    }
}
