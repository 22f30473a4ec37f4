//! How long the system had waited, by the reason that it gives for an ANR.

use crate::model::{Length, Nanos, MILLISECOND, SECOND};

/// Input dispatch's. It also stands for the reasons that have no timeout of the system's.
const SHORTEST_TIMEOUT: Nanos = 5 * SECOND;
/// How a reason starts, and the least of its default timeouts. In the background they are longer.
const TIMEOUTS: [(&str, Nanos); 4] = [
    ("Broadcast of ", 10 * SECOND),
    ("executing service ", 20 * SECOND),
    ("Context.startForegroundService() did not ", 30 * SECOND),
    // Ends with "failed to complete startup".
    ("Process ", 15 * SECOND),
];
/// The rest of such a reason is the app's own text.
const APP_REQUESTED: &str = "App requested: ";

pub fn length_in(reason: &str) -> Length {
    let timeout = TIMEOUTS.iter().find(|(start, _)| reason.starts_with(start));
    match waited_in(reason).filter(|_| !reason.starts_with(APP_REQUESTED)) {
        Some(waited) => Length::Measured(waited),
        None => Length::Estimated(timeout.map_or(SHORTEST_TIMEOUT, |&(_, timeout)| timeout)),
    }
}

/// Input dispatch writes `Waited 5003ms`, and services and broadcasts `waited 20001ms`. The last is
/// taken, since names that the app chose come before it.
fn waited_in(reason: &str) -> Option<Nanos> {
    let reason = reason.to_ascii_lowercase();
    let (_, rest) = reason.rsplit_once("waited ")?;
    let millis: u32 = rest.split_once("ms")?.0.parse().ok()?;
    Some(u64::from(millis) * MILLISECOND)
}

#[cfg(test)]
#[test]
fn each_reason_gives_its_length_or_owns_up_to_an_estimate() {
    let measured = |millis| Length::Measured(millis * MILLISECOND);
    let about = |seconds| Length::Estimated(seconds * SECOND);
    for (reason, length) in [
        ("executing service com.app/.Sync, waited 20001ms", measured(20_001)),
        ("Broadcast of Intent { act=a.B flg=0x10 }, waited 60002ms", measured(60_002)),
        (
            "Input dispatching timed out (Waited 1ms is not responding. Waited 5003ms for Key)",
            measured(5003),
        ),
        ("Input dispatching timed out (Main does not have a focused window)", about(5)),
        ("executing service com.app/.Sync", about(20)),
        ("Broadcast of Intent { act=waited 3 times }", about(10)),
        ("Context.startForegroundService() did not then call Service.startForeground()", about(30)),
        ("Process ProcessRecord{3f 7:com.app/u0a1} failed to complete startup", about(15)),
        ("No response to onStartJob", about(5)),
        ("ContentProvider not responding", about(5)),
        ("App requested: I waited 3ms", about(5)),
    ] {
        assert_eq!(length_in(reason), length, "{reason}");
    }
}
