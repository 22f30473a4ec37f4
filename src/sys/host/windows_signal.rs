//! Stands in for `signal.rs` on Windows, where Ctrl-C calls a handler.

use std::io;
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::OnceLock;

static RAISE: OnceLock<Sender<()>> = OnceLock::new();

pub struct StopSignals(Receiver<()>);

impl StopSignals {
    pub fn block() -> io::Result<Self> {
        let (raise, raised) = channel();
        RAISE.get_or_init(|| raise);
        ctrlc::set_handler(Self::raise).map_err(io::Error::other)?;
        Ok(Self(raised))
    }

    pub fn wait(&self) -> io::Result<()> {
        self.0.recv().map_err(io::Error::other)
    }

    pub fn raise() {
        // It fails only if nothing waits any more.
        let _ = RAISE.get().map(|raise| raise.send(()));
    }
}
