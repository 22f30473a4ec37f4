//! The log entries that tell of a stall. Any app can write any text, so who is meant comes from
//! the entry's header, which logd fills from the sender's credentials.

use crate::model::{Nanos, Trigger, MILLISECOND, SECOND};

const HEADER_BYTES: usize = 28;
const EVENTS_BUFFER: u32 = 2;
const SYSTEM_UID: u32 = 1000;
const AM_ANR: u32 = 30008;
const WATCHDOG: u32 = 2802;
/// The entry does not give the refresh rate.
const FRAME: Nanos = SECOND / 60;
/// Input dispatch's, which is the shortest.
const ANR_TIMEOUT: Nanos = 5 * SECOND;
const WATCHDOG_TIMEOUT: Nanos = 60 * SECOND;
/// Longer than any history, and than any stall that a device survives.
const LONGEST: Nanos = 600 * SECOND;

/// `now` is one moment on the monotonic clock and on the wall clock.
pub fn trigger_in(packet: &[u8], now: (Nanos, Nanos)) -> Option<Trigger> {
    let word = |at: usize| packet.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
    let (length, header_bytes) = ((word(0)? & 0xffff) as usize, (word(0)? >> 16) as usize);
    let payload =
        packet.get(header_bytes..)?.get(..length).filter(|_| header_bytes >= HEADER_BYTES)?;
    let (pid, tid, uid) = (word(4)?, word(8)?, word(24)?);
    let trigger = match word(20)? {
        EVENTS_BUFFER if uid == SYSTEM_UID => event(payload, pid)?,
        EVENTS_BUFFER => return None,
        _ => line(payload, pid, tid)?,
    };
    // An entry from before a step of the wall clock is taken to be new.
    let age = now
        .1
        .checked_sub(u64::from(word(12)?) * SECOND + u64::from(word(16)?))
        .filter(|&age| age < LONGEST);
    let (ended, lasted) = (now.0.saturating_sub(age.unwrap_or(0)), trigger.lasted.min(LONGEST));
    Some(Trigger { source: "logd", uid, ended, lasted, ..trigger })
        .filter(|trigger| trigger.pid.is_some_and(|pid| (1..1 << 31).contains(&pid)))
}

fn number_after(text: &str, prefix: &str) -> Option<u64> {
    text.strip_prefix(prefix)?
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse::<u32>()
        .ok()
        .map(u64::from)
}

/// A priority byte, then the tag and the message, each ending with a NUL.
fn line(payload: &[u8], pid: u32, tid: u32) -> Option<Trigger> {
    let mut parts = payload.get(1..)?.splitn(3, |&byte| byte == 0);
    let (tag, message) = (parts.next()?, parts.next()?);
    let message = || String::from_utf8_lossy(message);
    let (lasted, tid) = match tag {
        b"Choreographer" => (number_after(&message(), "Skipped ")? * FRAME, Some(tid)),
        b"Looper" => (number_after(&message(), "Slow dispatch took ")? * MILLISECOND, Some(tid)),
        // These two are not logged by the thread that stalled.
        b"HWUI" | b"OpenGLRenderer" => {
            (number_after(&message(), "Davey! duration=")? * MILLISECOND, None)
        }
        b"FrameTracker"
            if ["Missed App frame", "Missed SF frame"]
                .iter()
                .any(|start| message().starts_with(start)) =>
        {
            (0, None)
        }
        _ => return None,
    };
    let tag = match message().rsplit_once(", CUJ=") {
        Some((_, interaction)) => format!("FrameTracker: {interaction}"),
        None => format!("{}: {}", String::from_utf8_lossy(tag), message()),
    };
    Some(Trigger {
        kind: "jank".into(),
        pid: Some(pid),
        tid,
        lasted,
        tag: Trigger::tag_from(&tag),
        ..Trigger::default()
    })
}

/// A tag number, then values, each after a byte that gives its type.
fn event(payload: &[u8], logger: u32) -> Option<Trigger> {
    let (tag, values) = payload.split_first_chunk()?;
    let (kind, pid, lasted, text) = match (u32::from_le_bytes(*tag), values) {
        // A list: the user, the pid, the package, flags, and the reason.
        (AM_ANR, [3, _, 0, _, _, _, _, 0, rest @ ..]) => {
            let (pid, rest) = rest.split_first_chunk()?;
            let reason = string(rest)
                .and_then(|(_, rest)| string(rest.get(5..)?))
                .map(|(reason, _)| reason)
                .unwrap_or_default();
            let waited =
                reason.find("Waited ").and_then(|at| number_after(&reason[at..], "Waited "));
            (
                "anr",
                u32::from_le_bytes(*pid),
                waited.map_or(ANR_TIMEOUT, |millis| millis * MILLISECOND),
                reason,
            )
        }
        (WATCHDOG, values) => ("watchdog", logger, WATCHDOG_TIMEOUT, string(values)?.0),
        _ => return None,
    };
    let tid = (kind == "anr").then_some(pid);
    Some(Trigger {
        kind: kind.into(),
        pid: Some(pid),
        tid,
        lasted,
        tag: Trigger::tag_from(&text),
        ..Trigger::default()
    })
}

fn string(value: &[u8]) -> Option<(String, &[u8])> {
    let (length, rest) = value.strip_prefix(&[2])?.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((String::from_utf8_lossy(text).into(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: (Nanos, Nanos) = (50 * SECOND, 1_000_002 * SECOND);

    fn packet(buffer: u32, uid: u32, payload: &[u8]) -> Vec<u8> {
        let header = [(28 << 16) | payload.len() as u32, 700, 701, 1_000_000, 0, buffer, uid];
        header.into_iter().flat_map(u32::to_le_bytes).chain(payload.iter().copied()).collect()
    }

    fn text(value: &str) -> Vec<u8> {
        [&[2][..], &(value.len() as u32).to_le_bytes(), value.as_bytes()].concat()
    }

    fn anr() -> Vec<u8> {
        let int = |value: u32| [&[0][..], &value.to_le_bytes()].concat();
        let reason = text("Input dispatching timed out (Waited 5003ms for MotionEvent)");
        [
            AM_ANR.to_le_bytes().to_vec(),
            vec![3, 5],
            int(0),
            int(4242),
            text("com.app"),
            int(0),
            reason,
        ]
        .concat()
    }

    #[test]
    fn each_line_gives_its_length_and_its_sender() {
        for (line, millis, tid) in [
            (
                "Choreographer\0Skipped 60 frames!  The application may be busy.",
                Some(999),
                Some(701),
            ),
            ("Looper\0Slow dispatch took 215ms main h=x c=null m=1", Some(215), Some(701)),
            ("HWUI\0Davey! duration=812ms; Flags=0, ", Some(812), None),
            ("FrameTracker\0Missed App frame:JANK_APPLICATION, 7, CUJ=J<SHADE>", Some(0), None),
            ("Looper\0Slow delivery took 215ms main", None, None),
            ("Chat\0Skipped 60 frames!", None, None),
            ("Choreographer\0Skipped 99999999999999999999 frames!", None, None),
        ] {
            let found = trigger_in(&packet(0, 10_001, format!("\x04{line}\0").as_bytes()), NOW);
            let expected =
                millis.map(|millis| ("jank".into(), Some(700), tid, millis, 48 * SECOND));
            assert_eq!(
                found.map(|it| (it.kind, it.pid, it.tid, it.lasted / MILLISECOND, it.ended)),
                expected,
                "{line}"
            );
        }
    }

    #[test]
    fn only_the_system_is_believed_about_an_anr_or_a_watchdog() {
        let watchdog = [WATCHDOG.to_le_bytes().to_vec(), text("Blocked in monitor")].concat();
        let found = |uid, payload| {
            trigger_in(&packet(2, uid, payload), NOW)
                .map(|it| (it.kind, it.pid, it.lasted / MILLISECOND))
        };
        let anr = anr();
        assert_eq!(found(1000, &anr), Some(("anr".into(), Some(4242), 5003)));
        assert_eq!(found(1000, &watchdog), Some(("watchdog".into(), Some(700), 60_000)));
        assert_eq!([found(10_001, &anr), found(10_001, &watchdog)], [None, None]);
    }

    #[test]
    fn damaged_packets_stay_within_bounds() {
        let (mut random, mut found) = (fastrand::Rng::with_seed(4), 0);
        let whole =
            [packet(2, 1000, &anr()), packet(0, 1, b"\x04Looper\0Slow dispatch took 9ms\0")];
        for round in 0..20_000 {
            let mut packet = whole[round % 2].clone();
            let at = random.usize(..packet.len());
            packet[at] = random.u8(..);
            packet.truncate(random.usize(..4 * packet.len()));
            if let Some(trigger) = trigger_in(&packet, NOW) {
                assert!(
                    trigger.ended <= NOW.0 && trigger.lasted <= LONGEST && trigger.tag.len() <= 128
                );
                found += 1;
            }
        }
        assert!(found > 1000);
    }
}
