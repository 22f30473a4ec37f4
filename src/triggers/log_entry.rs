//! The log entries that tell of a stall. Any app can write any text, so who is meant comes from
//! the entry's header, which logd fills from the sender's credentials.

use super::anr;
use crate::model::{Labels, Length, Nanos, Trigger, TriggerSource, MILLISECOND, SECOND};
use crate::platform::screen::ScreenState;
use std::str::FromStr;

pub const SYSTEM_UID: u32 = 1000;
const HEADER_BYTES: usize = 28;
const EVENTS_BUFFER: u32 = 2;
const AM_ANR: u32 = 30008;
const WATCHDOG: u32 = 2802;
/// `wm_on_top_resumed_gained_called`, which the app logs itself.
const TOP_RESUMED_GAINED: u32 = 30064;
const SCREEN_TOGGLED: u32 = 70000;
const WATCHDOG_TIMEOUT: Nanos = 60 * SECOND;
/// Longer than any history, and than any stall that a device survives.
const LONGEST: Nanos = 600 * SECOND;

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub monotonic: Nanos,
    pub realtime: Nanos,
}

#[derive(Debug, PartialEq)]
pub enum LogReport {
    Stall(Trigger),
    /// SurfaceFlinger was late with a frame. The trigger has no pid, since an app logs this.
    LateComposition(Trigger),
    /// The main display's.
    Screen(ScreenState),
    /// This process says that its activity has come to the front.
    InFront(u32),
}

impl LogReport {
    pub fn stall_ended(&self) -> Option<Nanos> {
        match self {
            Self::Stall(trigger) | Self::LateComposition(trigger) => Some(trigger.ended),
            Self::Screen(_) | Self::InFront(_) => None,
        }
    }
}

struct LogEntry<'a> {
    pid: u32,
    tid: u32,
    uid: u32,
    /// On the monotonic clock.
    logged: Nanos,
    payload: &'a [u8],
}

/// Skipped frames are taken to be those of a display that runs at `refresh_hz`.
pub fn report_in(packet: &[u8], now: Now, refresh_hz: u32) -> Option<LogReport> {
    let word = |at: usize| packet.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
    let payload_bytes = (word(0)? & 0xffff) as usize;
    let header_bytes = Some((word(0)? >> 16) as usize).filter(|&bytes| bytes >= HEADER_BYTES)?;
    let stamp = u64::from(word(12)?) * SECOND + u64::from(word(16)?);
    // An entry from before a step of the wall clock is taken to be new.
    let age = now.realtime.checked_sub(stamp).filter(|&age| age < LONGEST).unwrap_or(0);
    let entry = LogEntry {
        pid: valid_pid(word(4)?)?,
        tid: word(8)?,
        uid: word(24)?,
        logged: now.monotonic.saturating_sub(age),
        payload: packet.get(header_bytes..)?.get(..payload_bytes)?,
    };
    match word(20)? {
        EVENTS_BUFFER if entry.payload.starts_with(&TOP_RESUMED_GAINED.to_le_bytes()) => {
            Some(LogReport::InFront(entry.pid))
        }
        EVENTS_BUFFER if entry.uid == SYSTEM_UID => entry.event(),
        EVENTS_BUFFER => None,
        _ => entry.line(refresh_hz),
    }
}

impl LogEntry<'_> {
    /// Of the process that logged the entry, and ending as it did so.
    fn stall(&self, kind: &str, lasted: Length, tag: &str) -> Trigger {
        Trigger {
            kind: kind.into(),
            source: TriggerSource::Logd,
            uid: self.uid,
            pid: Some(self.pid),
            tid: None,
            lasted: if lasted.nanos() > LONGEST { Length::Estimated(LONGEST) } else { lasted },
            ended: self.logged,
            end_is_unknown: false,
            tag: Trigger::tag_from(tag),
            labels: Labels::default(),
        }
    }

    /// A priority byte, then the tag and the message, each ending with a NUL.
    fn line(&self, refresh_hz: u32) -> Option<LogReport> {
        let mut parts = self.payload.get(1..)?.splitn(3, |&byte| byte == 0);
        let tag = parts.next()?;
        let message = parts.next()?;
        let message = || String::from_utf8_lossy(message);
        let jank = |lasted| {
            self.stall("jank", lasted, &format!("{}: {}", String::from_utf8_lossy(tag), message()))
        };
        let millis_after = |prefix| {
            let millis: u32 = leading_number(message().strip_prefix(prefix)?)?;
            Some(Length::reported(u64::from(millis) * MILLISECOND))
        };
        let trigger = match tag {
            b"Choreographer" => {
                let count = leading_number(message().strip_prefix("Skipped ")?)?;
                let lasted = Length::Frames { count, assumed_hz: refresh_hz };
                Trigger { tid: Some(self.tid), ..jank(lasted) }
            }
            b"Looper" => {
                Trigger { tid: Some(self.tid), ..jank(millis_after("Slow dispatch took ")?) }
            }
            // These two are not logged by the thread that stalled.
            b"HWUI" | b"OpenGLRenderer" => {
                let lasted = millis_after("Davey! duration=")?;
                Trigger { ended: self.frame_completed(&message()), ..jank(lasted) }
            }
            b"FrameTracker" => return self.missed_frame(&message()),
            _ => return None,
        };
        Some(LogReport::Stall(trigger))
    }

    /// HWUI may log a frame well after it, but gives its times.
    fn frame_completed(&self, message: &str) -> Nanos {
        let given = message.split_once(" FrameCompleted=").and_then(|(_, it)| leading_number(it));
        let plausible = self.logged.saturating_sub(LONGEST).max(1)..self.logged;
        given.filter(|time| plausible.contains(time)).unwrap_or(self.logged)
    }

    /// `Missed App frame:TYPE, VSYNC_ID, NANOSECONDS, CUJ=NAME`, for each frame, once the whole
    /// interaction is over. The length is zero where HWUI gave none, and old releases stop at TYPE.
    fn missed_frame(&self, message: &str) -> Option<LogReport> {
        let (culprit, rest) = message.strip_prefix("Missed ")?.split_once(" frame:")?;
        let (fields, interaction) = rest.split_once(", CUJ=").unwrap_or((rest, message));
        let nanos = fields.split(", ").nth(2).and_then(|field| field.parse().ok()).unwrap_or(0);
        let named =
            rest.split_once(", CUJ=").map(|(_, name)| Labels::of("interaction", name.trim()));
        let labels = named.unwrap_or_default();
        let jank = |lasted, tag: String| Trigger {
            end_is_unknown: true,
            labels: labels.clone(),
            ..self.stall("jank", lasted, &tag)
        };
        match culprit {
            "App" => Some(LogReport::Stall(jank(
                Length::reported(nanos),
                format!("FrameTracker: {interaction}"),
            ))),
            "SF" => {
                // It is still the time that the app took over the frame.
                let lasted = if nanos > 0 { Length::Estimated(nanos) } else { Length::Unknown };
                let tag = format!("FrameTracker of process {}: {interaction}", self.pid);
                Some(LogReport::LateComposition(Trigger { pid: None, ..jank(lasted, tag) }))
            }
            _ => None,
        }
    }

    /// A tag number, then values, each after a byte that gives its type.
    fn event(&self) -> Option<LogReport> {
        let (tag, values) = self.payload.split_first_chunk()?;
        match (u32::from_le_bytes(*tag), values) {
            // A list: the user, the pid, the package, flags, and the reason.
            (AM_ANR, [3, _, 0, _, _, _, _, 0, rest @ ..]) => {
                let (pid, rest) = rest.split_first_chunk()?;
                let pid = valid_pid(u32::from_le_bytes(*pid))?;
                let reason = string(rest)
                    .and_then(|(_, rest)| string(rest.get(5..)?))
                    .map(|(reason, _)| reason)
                    .unwrap_or_default();
                let anr = self.stall("anr", anr::length_in(&reason), &reason);
                Some(LogReport::Stall(Trigger { pid: Some(pid), tid: Some(pid), ..anr }))
            }
            (WATCHDOG, values) => {
                let lasted = Length::Estimated(WATCHDOG_TIMEOUT);
                Some(LogReport::Stall(self.stall("watchdog", lasted, &string(values)?.0)))
            }
            // A third value tells of the lock screen.
            (SCREEN_TOGGLED, [0, 0, 0, 0, 0, ..]) => Some(LogReport::Screen(ScreenState::Off)),
            (SCREEN_TOGGLED, [0, 1, 0, 0, 0, ..]) => Some(LogReport::Screen(ScreenState::On)),
            _ => None,
        }
    }
}

fn valid_pid(pid: u32) -> Option<u32> {
    (1..1 << 31).contains(&pid).then_some(pid)
}

fn leading_number<T: FromStr>(text: &str) -> Option<T> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn string(value: &[u8]) -> Option<(String, &[u8])> {
    let (length, rest) = value.strip_prefix(&[2])?.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((String::from_utf8_lossy(text).into(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Now = Now { monotonic: 50 * SECOND, realtime: 1_000_002 * SECOND };
    const LOGGED: Nanos = 48 * SECOND;

    fn stall_in(packet: &[u8]) -> Option<Trigger> {
        match report_in(packet, NOW, 120)? {
            LogReport::Stall(trigger) => Some(trigger),
            _ => None,
        }
    }

    fn line(text: &str) -> Vec<u8> {
        packet(0, 10_001, format!("\x04{text}\0").as_bytes())
    }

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
        for (text, millis, tid) in [
            ("Choreographer\0Skipped 72 frames!  The application may be busy.", 600, Some(701)),
            ("Looper\0Slow dispatch took 215ms main h=x c=null m=1", 215, Some(701)),
            ("HWUI\0Davey! duration=812ms; Flags=0, ", 812, None),
            (
                "FrameTracker\0Missed App frame:JANK_APPLICATION, 90417, 18204113, CUJ=J<A>",
                18,
                None,
            ),
            ("FrameTracker\0Missed App frame:UNKNOWN: 88, 60570, 7311231400, CUJ=J<A>", 7311, None),
            ("FrameTracker\0Missed App frame:8", 0, None),
        ] {
            let found = stall_in(&line(text)).unwrap();
            assert_eq!((&*found.kind, found.pid, found.tid), ("jank", Some(700), tid), "{text}");
            assert_eq!(found.lasted.nanos() / MILLISECOND, millis, "{text}");
            assert_eq!(found.lasted.is_estimate(), text.starts_with("Choreographer"), "{text}");
            assert_eq!(found.ended, LOGGED, "{text}");
            assert_eq!(found.end_is_unknown, text.starts_with("FrameTracker"), "{text}");
        }
    }

    #[test]
    fn other_lines_report_nothing() {
        for text in [
            "Looper\0Slow delivery took 215ms main",
            "Chat\0Skipped 60 frames!",
            "Choreographer\0Skipped 99999999999999999999 frames!",
            "FrameTracker\0Missing SF jank callback for vsyncId: 7, CUJ=J<A>",
        ] {
            assert_eq!(report_in(&line(text), NOW, 60), None, "{text}");
        }
    }

    #[test]
    fn a_frame_that_surface_flinger_missed_is_not_the_apps() {
        let packet = line("FrameTracker\0Missed SF frame:JANK_COMPOSER, 9, 33066868, CUJ=J<A>");
        let Some(LogReport::LateComposition(found)) = report_in(&packet, NOW, 60) else { panic!() };
        assert_eq!((found.pid, found.lasted), (None, Length::Estimated(33_066_868)));
    }

    #[test]
    fn a_davey_ends_when_its_frame_did_unless_that_cannot_be() {
        for (completed, ended) in [(47 * SECOND, 47 * SECOND), (49 * SECOND, LOGGED), (0, LOGGED)] {
            let text =
                format!("HWUI\0Davey! duration=812ms; Flags=0, FrameCompleted={completed}, ");
            assert_eq!(stall_in(&line(&text)).unwrap().ended, ended);
        }
    }

    #[test]
    fn only_the_system_is_believed_about_the_screen() {
        let heard = |uid, value: u32| {
            let event = [&SCREEN_TOGGLED.to_le_bytes()[..], &[0], &value.to_le_bytes()].concat();
            report_in(&packet(2, uid, &event), NOW, 60)
        };
        assert_eq!(heard(1000, 0), Some(LogReport::Screen(ScreenState::Off)));
        assert_eq!(heard(1000, 1), Some(LogReport::Screen(ScreenState::On)));
        assert_eq!([heard(1000, 2), heard(10_001, 0)], [None, None]);
    }

    #[test]
    fn only_the_system_is_believed_about_an_anr_or_a_watchdog() {
        let watchdog = [WATCHDOG.to_le_bytes().to_vec(), text("Blocked in monitor")].concat();
        let found = |uid, payload| {
            stall_in(&packet(2, uid, payload))
                .map(|it| (it.kind, it.pid, it.lasted.nanos() / MILLISECOND))
        };
        let anr = anr();
        assert_eq!(found(1000, &anr), Some(("anr".into(), Some(4242), 5003)));
        assert_eq!(found(1000, &watchdog), Some(("watchdog".into(), Some(700), 60_000)));
        assert_eq!([found(10_001, &anr), found(10_001, &watchdog)], [None, None]);
    }

    #[test]
    fn damaged_packets_stay_within_bounds() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut found = 0;
        let whole =
            [packet(2, 1000, &anr()), packet(0, 1, b"\x04Looper\0Slow dispatch took 9ms\0")];
        for round in 0..20_000 {
            let mut packet = whole[round % 2].clone();
            let at = random.usize(..packet.len());
            packet[at] = random.u8(..);
            packet.truncate(random.usize(..4 * packet.len()));
            if let Some(trigger) = stall_in(&packet) {
                assert!(trigger.ended <= NOW.monotonic && trigger.lasted.nanos() <= LONGEST);
                assert!(trigger.tag.len() <= 128);
                found += 1;
            }
        }
        assert!(found > 1000);
    }
}
