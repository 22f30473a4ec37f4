//! Tells what went wrong between here and the daemon, from what adb and `cmd` say.

use crate::commands::Failure;
use crate::model::printable;
use std::io;

const FAILED_CALL: &str = "cmd: Failure calling service profiler: ";
const SHELL_FOUND_NO_PROGRAM: i32 = 127;
const CMD_FOUND_NO_SERVICE: i32 = 20;
const DISCONNECTED: i32 = 255;

pub fn cannot_start(error: io::Error) -> Failure {
    Failure::Refused(match error.kind() {
        io::ErrorKind::NotFound => {
            "there is no adb on the PATH; install Android's platform tools, or run lunch".into()
        }
        _ => format!("cannot run adb: {error}; check the adb on the PATH"),
    })
}

/// The cause, if this output ends with `cmd`'s report of a failed call.
pub fn failed_call(output: &[u8]) -> Option<String> {
    let end = output.strip_suffix(b")\n")?;
    let end = String::from_utf8_lossy(&end[end.len().saturating_sub(160)..]);
    Some(format!("{})", end.rsplit_once(FAILED_CALL)?.1))
}

/// None where the verb itself has answered, well or badly.
pub fn recognise(
    code: Option<i32>,
    last_output: &[u8],
    said: &str,
    serial: Option<&str>,
) -> Option<String> {
    let Some(code) = code else { return Some("adb was killed; try again".into()) };
    if let Some(cause) = failed_call(last_output).filter(|_| code != 0) {
        return Some(format!(
            "the call to profilerd failed: {cause}; see `adb logcat` for a crash or a denial"
        ));
    }
    let fault = match code {
        // Older versions begin with "error". So does a mistake in the arguments, but that gives 2.
        1 => {
            let mut lines = said.lines();
            let own = |line| ["adb: ", "error: "].iter().find_map(|it| str::strip_prefix(line, it));
            return lines.find_map(own).map(|cause| of_adb(cause, serial));
        }
        CMD_FOUND_NO_SERVICE if said.contains("Can't find service") => {
            "profilerd is not running on the device; add it to the build, or start it with `adb \
             shell setprop persist.profilerd.enabled 1`"
        }
        SHELL_FOUND_NO_PROGRAM => "the device has no `cmd` program; boot it into Android",
        DISCONNECTED => "the device was disconnected; check its cable, and `adb devices`",
        _ => return None,
    };
    Some(fault.into())
}

fn of_adb(cause: &str, serial: Option<&str>) -> String {
    let has = |words: &[&str]| words.iter().any(|words| cause.contains(words));
    let fault = if cause.starts_with("device '") && cause.ends_with("' not found") {
        let fix = if serial.is_some() { "give it as --adb=SERIAL" } else { "set ANDROID_SERIAL" };
        return format!("{}; find its serial with `adb devices`, and {fix}", printable(cause));
    } else if has(&["no devices"]) {
        "no device is connected; plug one in and turn on USB debugging, or use `adb connect`"
    } else if has(&["more than one"]) {
        "several devices are connected; choose one of `adb devices` with --adb=SERIAL"
    } else if has(&["unauthorized", "still authorizing"]) {
        "the device has not authorized this computer; unlock it and allow USB debugging"
    } else if has(&["offline", "still connecting"]) {
        "the device is offline; wait for it to boot, or run `adb reconnect offline`"
    } else if has(&["insufficient permissions"]) {
        "this user may not open the device's USB port; join the plugdev group, or add a udev rule"
    } else {
        return format!("adb failed: {cause}; check `adb devices`");
    };
    fault.into()
}
