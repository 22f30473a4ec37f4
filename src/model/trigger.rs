//! A report that something went wrong.

use super::{spelled, Labels, Nanos, SECOND};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trigger {
    /// `jank`, `anr`, `watchdog`, `pressure`, `cpu_hog`, or a caller's own word.
    pub kind: String,
    pub source: TriggerSource,
    /// Who says so.
    pub uid: u32,
    /// None for the whole system.
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub lasted: Length,
    pub ended: Nanos,
    /// The stall was over by `ended`, but may have been long before.
    pub end_is_unknown: bool,
    pub tag: String,
    pub labels: Labels,
}

spelled! {
    #[derive(Default)]
    pub enum TriggerSource {
        #[default]
        Call = "call",
        Logd = "logd",
        Psi = "psi",
        CpuShare = "cpu_share",
        /// A watch saw the stall for itself.
        Watch = "watch",
    }
}

/// How long a stall was, and how well that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Length {
    #[default]
    Unknown,
    Measured(Nanos),
    Estimated(Nanos),
    /// Of a display whose rate at the time can only be assumed.
    Frames {
        count: u32,
        assumed_hz: u32,
    },
}

impl Length {
    /// Reporters give zero for a length that they do not know.
    pub fn reported(nanos: Nanos) -> Self {
        match nanos {
            0 => Self::Unknown,
            _ => Self::Measured(nanos),
        }
    }

    /// Zero if it is not known.
    pub fn nanos(self) -> Nanos {
        match self {
            Self::Unknown => 0,
            Self::Measured(nanos) | Self::Estimated(nanos) => nanos,
            Self::Frames { count, assumed_hz } => {
                u64::from(count) * SECOND / u64::from(assumed_hz.max(1))
            }
        }
    }

    pub fn is_estimate(self) -> bool {
        matches!(self, Self::Estimated(_) | Self::Frames { .. })
    }
}

impl Trigger {
    pub const MAX_TAG_BYTES: usize = 128;
    /// The kind of a stall that a watch saw for itself.
    pub const STALL: &'static str = "stall";
    pub const CPU_HOG: &'static str = "cpu_hog";
    pub const PRESSURE: &'static str = "pressure";

    /// Whether the kind is one that only the system may report.
    pub fn is_grave(kind: &str) -> bool {
        ["anr", "watchdog"].contains(&kind)
    }

    /// Whether the kind tells of a busy device, and not of one thread's stall.
    pub fn is_about_load(kind: &str) -> bool {
        [Self::CPU_HOG, Self::PRESSURE].contains(&kind)
    }

    /// A kind as it is stored, or None if the text cannot be one.
    pub fn kind_from(text: &str) -> Option<String> {
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let kind = Some(text.trim())
            .filter(|kind| (1..=32).contains(&kind.len()) && kind.bytes().all(is_word));
        kind.map(str::to_ascii_lowercase).filter(|kind| kind != "request")
    }

    /// As much of the text as a tag holds.
    pub fn tag_from(text: &str) -> String {
        text.char_indices()
            .take_while(|(at, c)| at + c.len_utf8() <= Self::MAX_TAG_BYTES)
            .map(|(_, c)| c)
            .collect()
    }
}
