//! `--adb`: runs `cmd profiler` on a device.

mod absent;
mod app;
mod faults;
mod record;
mod words;

pub use app::App;
pub use record::record;
pub use words::Words;

use crate::commands::{Failure, Outcome};
use crate::model::printable;
use crate::sys::host::helper;
use crate::sys::signal::StopSignals;
use serde_json::Value;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use std::time::Duration;

const MAX_PIECE_BYTES: u64 = 1 << 20;
const MAX_REMARK_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Adb {
    /// With none, adb chooses: the one device, or $ANDROID_SERIAL.
    pub serial: Option<String>,
}

/// Takes the device's standard output, a line at a time where it has lines.
type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

impl Adb {
    /// What the device says on standard error goes to `err` once it has ended.
    pub fn run(&self, words: &[impl AsRef<str>], out: Sink, err: &mut dyn Write) -> Outcome {
        // adb joins its arguments with spaces and gives them to a shell, so there is one, quoted.
        let line = shlex::try_join(words.iter().map(AsRef::as_ref)).map_err(io::Error::other)?;
        self.shell(&format!("cmd profiler {line}"), out, err)
    }

    fn shell(&self, script: &str, out: Sink, err: &mut dyn Write) -> Outcome {
        let mut child = self.command(script).spawn().map_err(faults::cannot_start)?;
        let output = child.stdout.take();
        let remarks = child.stderr.take();
        let listener = std::thread::Builder::new().spawn(move || {
            let mut said = Vec::new();
            if let Some(mut remarks) = remarks {
                let _ = remarks.by_ref().take(MAX_REMARK_BYTES).read_to_end(&mut said);
                let _ = io::copy(&mut remarks, &mut io::sink());
            }
            String::from_utf8_lossy(&said).into_owned()
        })?;
        let held = output.map_or(Ok(Vec::new()), |output| pass_on(output, out));
        if held.is_err() {
            // adbd then hangs up on the command.
            let _ = child.kill();
        }
        let status = child.wait()?;
        let said = listener.join().unwrap_or_default();
        let held = held?;
        if let Some(fault) = faults::recognise(status.code(), &held, &said, self.serial.as_deref())
        {
            return Err(Failure::Refused(fault));
        }
        if !held.is_empty() {
            out(&held)?;
        }
        said.lines().try_for_each(|line| writeln!(err, "{}", printable(line)))?;
        match status.code() {
            Some(0) => Ok(()),
            code => Err(Failure::Reported(code.unwrap_or(1) as u8)),
        }
    }

    fn command(&self, script: &str) -> Command {
        let mut adb = Command::new("adb");
        adb.args(self.serial.iter().flat_map(|serial| ["-s", serial]));
        // With no terminal, the bytes are unchanged and the two streams stay apart.
        adb.args(["shell", "-T", script]);
        adb.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        helper::as_helper(&mut adb);
        adb
    }

    pub fn copy(&self, words: &[impl AsRef<str>], out: &mut dyn Write) -> Outcome {
        let mut write = |bytes: &[u8]| out.write_all(bytes).and_then(|()| out.flush());
        self.run(words, &mut write, &mut io::stderr())
    }

    /// Runs this program's verb on the device instead.
    pub fn relay(&self) -> Outcome {
        self.copy(&Words::of_program().all(), &mut io::stdout())
    }

    pub fn json(&self, words: &[impl AsRef<str>]) -> Outcome<Value> {
        let mut answer = Vec::new();
        self.copy(words, &mut answer)?;
        parse(&answer).map_err(|error| Failure::Refused(error.to_string()))
    }

    fn sessions(&self) -> Outcome<Vec<Value>> {
        let mut status = self.json(&["status", "--json"])?;
        Ok(status["sessions"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Returns a way to stop the session that these words will start, for a verb that prints no id.
    pub fn stopper(&self, words: &mut Words) -> impl FnOnce() + Send {
        let adb = self.clone();
        let tag = words.unique_tag();
        move || {
            // It may not have begun yet. If it never does, its own command says why.
            while let Ok(sessions) = adb.sessions() {
                if let Some(ours) = sessions.iter().find(|session| session["tag"] == *tag) {
                    let words = ["stop", &ours["id"].to_string()];
                    return drop(adb.run(&words, &mut |_| Ok(()), &mut io::sink()));
                }
                std::thread::sleep(Duration::from_millis(200));
            }
        }
    }
}

/// For a device, whose daemon starts no command.
pub fn refuse_command(words: &[std::ffi::OsString]) -> Outcome {
    let refusal =
        "--adb cannot run a command; start it with `adb shell` after `record --wait --name`, or give its -p";
    words.is_empty().then_some(()).ok_or(Failure::Refused(refusal.into()))
}

pub fn parse(answer: &[u8]) -> io::Result<Value> {
    serde_json::from_slice(answer).map_err(|error| {
        io::Error::other(format!("the device's answer is not JSON ({error}); update its profilerd"))
    })
}

/// `cmd` reports a failed call on standard output. Returns the last piece if it may be that.
fn pass_on(output: impl Read, out: Sink) -> io::Result<Vec<u8>> {
    let mut output = BufReader::new(output);
    let mut held = Vec::new();
    let mut piece = Vec::new();
    while output.by_ref().take(MAX_PIECE_BYTES).read_until(b'\n', &mut piece)? > 0 {
        if !held.is_empty() {
            out(&std::mem::take(&mut held))?;
        }
        match faults::failed_call(&piece) {
            Some(_) => held.clone_from(&piece),
            None => out(&piece)?,
        }
        piece.clear();
    }
    Ok(held)
}

/// The first signal asks for an orderly end. A device may not answer, so the second ends the program.
pub fn on_signals(
    signals: StopSignals,
    first: impl FnOnce() + Send + 'static,
    before_exit: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let listen = move || -> io::Result<()> {
        signals.wait()?;
        std::thread::Builder::new().spawn(first)?;
        signals.wait()?;
        before_exit();
        std::process::exit(130)
    };
    std::thread::Builder::new().spawn(listen).map(drop)
}
