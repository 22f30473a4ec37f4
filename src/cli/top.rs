//! `profiler top`: the hottest functions, live.

use super::adb::{self, Words};
use super::{local, Transport};
use crate::analysis::demangle;
use crate::commands::{frame_lines, Outcome, TopOptions};
use crate::model::lock;
use crate::sys::host::terminal::{self, Keys};
use crate::sys::signal::StopSignals;
use serde_json::Value;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex};

/// The terminal's second screen, with no cursor and with long lines cut short; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_REST: &str = "\x1b[J";
const CTRL_C: u8 = 3;

/// Ends a session.
pub type Stopper = Box<dyn FnOnce() + Send>;

pub fn run(options: &TopOptions, transport: &Transport) -> Outcome {
    let signals = StopSignals::block()?;
    let screen = Arc::new(Mutex::new(None));
    let mut show = |mut frame: Value| {
        for row in frame.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(name) = row["mangled"].as_str().map(|name| demangle(name.as_bytes())) {
                row["symbol"] = name.into();
            }
        }
        match &mut *lock(&screen) {
            Some(screen) => TopScreen::draw(screen, frame, options),
            None => options.write_plain(&frame, &mut io::stdout()),
        }
    };
    let listen = |stop: Stopper| {
        if io::stdout().is_terminal() && !options.json {
            *lock(&screen) = Some(TopScreen::open()?);
        }
        let screen = screen.clone();
        adb::on_signals(signals, stop, move || drop(lock(&screen).take()))
    };

    // What is said on the second screen would go with it.
    let mut remarks = Vec::new();
    let outcome = match transport.adb() {
        Some(adb) => {
            let mut words = Words::of_program();
            words.add_flag("--json");
            listen(Box::new(adb.stopper(&mut words)))?;
            adb.run(&words.all(), &mut |line| show(adb::parse(line)?), &mut remarks)
        }
        None => local::top(options, transport, listen, &mut show, &mut remarks),
    };
    let last = lock(&screen).take().and_then(|mut screen| screen.last.take());
    last.iter().try_for_each(|frame| options.write_plain(frame, &mut io::stdout()))?;
    io::stderr().write_all(&remarks)?;
    outcome
}

/// The whole terminal, until this is dropped.
struct TopScreen {
    _keys: Option<Keys>,
    last: Option<Value>,
}

impl TopScreen {
    fn open() -> io::Result<Self> {
        let screen = Self { _keys: Keys::take().ok(), last: None };
        if screen._keys.is_some() {
            std::thread::Builder::new().spawn(quit_on_keys)?;
        }
        let mut out = io::stdout();
        write!(out, "{ENTER}{HOME}Sampling. q quits.").and_then(|()| out.flush()).map(|()| screen)
    }

    fn draw(&mut self, frame: Value, options: &TopOptions) -> io::Result<()> {
        let fitting = terminal::height().unwrap_or(24).saturating_sub(3);
        let mut lines = frame_lines(&frame, fitting.min(options.rows.map_or(fitting, usize::from)));
        lines[0] += ". q quits.";
        let text: String = lines.iter().flat_map(|line| [CLEAR_LINE, line, "\n"]).collect();
        self.last = Some(frame);
        let mut out = io::stdout();
        write!(out, "{HOME}{text}{CLEAR_REST}").and_then(|()| out.flush())
    }
}

impl Drop for TopScreen {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = write!(io::stdout(), "{LEAVE}").and_then(|()| io::stdout().flush());
    }
}

/// By way of a signal, so that keys and signals end it alike.
fn quit_on_keys() {
    let quits = Keys::pressed().filter(|key| [b'q', b'Q', CTRL_C].contains(key));
    quits.for_each(|_| StopSignals::raise());
}
