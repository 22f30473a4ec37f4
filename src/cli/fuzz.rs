//! The entry for fuzzers: a command line, as far as the checked request. Nothing is run.

use super::{Arguments, ControlVerb, Verb};
use crate::config::Config;
use crate::session::Requester;
use clap::Parser;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Words with spaces between them.
pub fn command_line(bytes: &[u8]) -> bool {
    let words = bytes.split(|&byte| byte == b' ').map(OsStr::from_bytes);
    let arguments = Arguments::try_parse_from(words).map_err(|error| error.to_string());
    if let Ok(Arguments { verb: Verb::Control(ControlVerb::Start(options)), .. }) = &arguments {
        // So that no other process is looked for.
        let mut config = options.config();
        config.pid = std::process::id() as i32;
        config.processName = String::new();
        config.systemWide = false;
        let uid = nix::unistd::getuid().as_raw();
        let caller = Requester { uid, open_to_shell: false, hide_kernel: true, restricted: false };
        let _ = crate::service::request(
            &config,
            &Config::default().limits,
            caller,
            None,
            0,
            &Default::default(),
        );
    }
    arguments.is_ok()
}
