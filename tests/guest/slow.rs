//! A 60 Hz loop that makes one slow binder call, and the server that is slow.

use crate::{dropbox, Result};
use rsbinder::{ParcelFileDescriptor, ProcessState, Strong};
use std::path::Path;
use std::time::{Duration, Instant};

const FRAME: Duration = Duration::from_millis(16);
const CALL: Duration = Duration::from_millis(800);

struct SlowServer;

impl rsbinder::Interface for SlowServer {}

impl dropbox::IDropBoxManagerService for SlowServer {
    fn addFile(&self, _: &str, _: &ParcelFileDescriptor, _: i32) -> rsbinder::BinderResult<()> {
        decode_all();
        Ok(())
    }
}

#[inline(never)]
fn decode_all() {
    let began = Instant::now();
    while began.elapsed() < CALL {
        let mut state = 1u64;
        while state < 100_000 {
            state = std::hint::black_box(state) + 1;
        }
    }
}

pub fn serve() -> Result {
    crate::serve_as_dropbox(SlowServer)
}

#[inline(never)]
fn fetch_settings(server: &Strong<dyn dropbox::IDropBoxManagerService>) -> Result {
    let file = ParcelFileDescriptor::new(std::fs::File::open("/dev/null")?);
    Ok(server.addFile("settings", &file, 0)?)
}

pub fn call_when(trigger: &Path) -> Result {
    ProcessState::init_default()?;
    let server = rsbinder::hub::check_interface("dropbox")?;
    println!("ready");
    let mut has_called = false;
    loop {
        if trigger.exists() && !std::mem::replace(&mut has_called, true) {
            fetch_settings(&server)?;
        }
        std::thread::sleep(FRAME);
    }
}
