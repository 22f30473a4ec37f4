//! The labels by which a fleet's captures are sliced.

use super::proto::manifest::Label as StoredLabel;
use super::Trigger;
use std::collections::BTreeMap;

const MAX_LABELS: usize = 8;
const MAX_KEY_BYTES: usize = 32;

/// Values by their keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(pub BTreeMap<String, String>);

impl Labels {
    /// Each is `KEY=VALUE`. A value is cut as a tag is. The error is the rest of a sentence about them.
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        if texts.len() > MAX_LABELS {
            return Err(format!("are {}; give at most {MAX_LABELS}", texts.len()));
        }
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let is_key =
            |key: &str| (1..=MAX_KEY_BYTES).contains(&key.len()) && key.bytes().all(is_word);
        let parse = |text: &String| {
            let (key, value) = text.split_once('=').filter(|(key, _)| is_key(key.trim()))?;
            Some((key.trim().to_ascii_lowercase(), Trigger::tag_from(value.trim())))
        };
        let labels: Option<_> = texts.iter().map(parse).collect();
        labels.map(Self).ok_or(format!(
            "must each be KEY=VALUE, with a key of one word of at most {MAX_KEY_BYTES} letters"
        ))
    }

    pub fn of(key: &str, value: &str) -> Self {
        Self([(key.into(), Trigger::tag_from(value))].into())
    }

    pub fn from_stored(stored: &[StoredLabel]) -> Self {
        Self(stored.iter().map(|label| (label.key().into(), label.value().into())).collect())
    }

    pub fn stored(&self) -> Vec<StoredLabel> {
        let store = |(key, value): (&String, &String)| StoredLabel {
            key: Some(key.clone()),
            value: Some(value.clone()),
            ..Default::default()
        };
        self.0.iter().map(store).collect()
    }
}
