//! Sends `log` to logcat on Android, and to stderr elsewhere.

use crate::model::printable;
use log::{LevelFilter, Log, Metadata, Record};

/// Stands in for the `log.tag.profilerd` property off Android.
const LEVEL_VARIABLE: &str = "PROFILERD_LOG";

/// Installs the logger, and sends panics through it.
pub fn init(default_level: LevelFilter) {
    if log::set_boxed_logger(Box::new(Logger { default_level })).is_ok() {
        log::set_max_level(LevelFilter::Debug);
        std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
    }
}

struct Logger {
    default_level: LevelFilter,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Read each time, so that setprop needs no restart.
        let setting = super::properties::get(c"log.tag.profilerd");
        let setting = setting.or_else(|| std::env::var(LEVEL_VARIABLE).ok());
        let level = setting.as_deref().and_then(parse_level).unwrap_or(self.default_level);
        // What matters of a library's troubles comes back as an error, and is logged then.
        let ours = metadata.target().starts_with(env!("CARGO_PKG_NAME"));
        metadata.level() <= level && (ours || level >= LevelFilter::Debug)
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            write(record.level(), &printable(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

/// As liblog does, goes by the first letter.
fn parse_level(setting: &str) -> Option<LevelFilter> {
    match setting.trim().bytes().next()?.to_ascii_uppercase() {
        b'V' | b'D' => Some(LevelFilter::Debug),
        b'I' => Some(LevelFilter::Info),
        b'W' => Some(LevelFilter::Warn),
        b'E' => Some(LevelFilter::Error),
        b'F' | b'A' | b'S' => Some(LevelFilter::Off),
        _ => None,
    }
}

#[cfg(target_os = "android")]
fn write(level: log::Level, line: &str) {
    use android_logger::{AndroidLogger, Config};
    let config = Config::default().with_tag("profilerd").with_max_level(LevelFilter::Debug);
    // Without a format of our own, each line would start with its module's path.
    let config = config.format(|out, record| write!(out, "{}", record.args()));
    AndroidLogger::new(config)
        .log(&Record::builder().level(level).args(format_args!("{line}")).build());
}

#[cfg(not(target_os = "android"))]
fn write(level: log::Level, line: &str) {
    use std::io::Write;
    // One write keeps threads' lines apart. With stderr gone there is nobody to tell.
    let _ = std::io::stderr()
        .write_all(format!("{:.1} profilerd: {line}\n", level.as_str()).as_bytes());
}
