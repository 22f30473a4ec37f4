//! Fuzzes the parser that `PARSER` names. One program for them all saves linking each.

#![no_main]

use profilerd::internals::{Parser, PARSERS};
use std::sync::LazyLock;

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("PARSER names no parser").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    PARSER(bytes);
});
