//! A report that something went wrong.

use super::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trigger {
    /// `jank`, `anr`, `watchdog`, `pressure`, `cpu_hog`, or a caller's own word.
    pub kind: String,
    /// `call`, `logd`, `psi` or `cpu_share`.
    pub source: &'static str,
    /// Who says so.
    pub uid: u32,
    /// None for the whole system.
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// Zero if it is not known.
    pub lasted: Nanos,
    pub ended: Nanos,
    pub tag: String,
}

impl Trigger {
    pub const MAX_TAG_BYTES: usize = 128;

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
