//! One bound on a session.

use crate::model::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub default: u64,
    pub ceiling: u64,
}

impl Limit {
    pub const fn new(default: u64, ceiling: u64) -> Self {
        Self { default, ceiling }
    }

    pub fn scaled(self, factor: u64) -> Self {
        Self::new(self.default.saturating_mul(factor), self.ceiling.saturating_mul(factor))
    }

    /// What a request gets, where zero asks for the default. `setting` is its name in the config.
    pub fn grant(self, asked: i64, unit: &str, setting: &str) -> Result<u64> {
        let refuse =
            |fix: String| ErrorKind::InvalidArgument.because(format!("{asked} {unit} {fix}"));
        match u64::try_from(asked) {
            Ok(0) => Ok(self.default),
            Ok(asked) if asked <= self.ceiling => Ok(asked),
            Ok(_) => Err(refuse(format!(
                "is past the ceiling of {}; ask for less, or raise limits.{setting}.ceiling in \
                 the config",
                self.ceiling
            ))),
            Err(_) => Err(refuse(format!("is negative; ask for 1 to {}", self.ceiling))),
        }
    }
}
