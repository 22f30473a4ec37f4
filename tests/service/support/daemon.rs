//! A real daemon, and a client that knows only its AIDL.

use super::{eventually, profiler, Capture, Process, Run, Scratch, PATIENCE};
use aidl::CaptureInfo::CaptureInfo;
use aidl::IProfilerCallback::{BnProfilerCallback, IProfilerCallback};
use aidl::IProfilerService::{IProfilerService, ERROR_NOT_FOUND};
use aidl::SessionConfig::SessionConfig;
use nix::sys::signal::Signal;
use rsbinder::entry::{WireProfile, WireVersion};
use rsbinder::Strong;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{channel, Receiver, Sender};

pub use generated::android::system::profiler as aidl;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/aidl.rs"));
}

const PROGRAM: &str = env!("CARGO_BIN_EXE_profilerd");

pub struct Daemon {
    pub process: Process,
    pub scratch: Scratch,
    arguments: Vec<String>,
}

impl Daemon {
    pub fn start(config: &str) -> Self {
        Self::start_in(Scratch::new(), config, &[])
    }

    pub fn start_in(scratch: Scratch, config: &str, arguments: &[&str]) -> Self {
        Self::start_as(scratch, config, &[&[PROGRAM], arguments].concat())
    }

    /// `launcher` is a command that runs the rest of its arguments.
    pub fn start_through(launcher: &[&str], config: &str) -> Self {
        Self::start_in_through(Scratch::new(), launcher, config)
    }

    pub fn start_in_through(scratch: Scratch, launcher: &[&str], config: &str) -> Self {
        Self::start_as(scratch, config, &[launcher, &[PROGRAM]].concat())
    }

    /// For a launcher that changes to a user who may have no way into the build's folder.
    pub fn start_unprivileged(scratch: Scratch, launcher: &[&str], config: &str) -> Self {
        Self::start_unprivileged_with(scratch, launcher, config, &[])
    }

    pub fn start_unprivileged_with(
        scratch: Scratch,
        launcher: &[&str],
        config: &str,
        arguments: &[String],
    ) -> Self {
        let copy = scratch.path("profilerd");
        Command::new("cp").arg(PROGRAM).arg(&copy).ok();
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        Self::start_as(scratch, config, &[launcher, &[copy.to_str().unwrap()], &arguments].concat())
    }

    /// For its next start.
    pub fn add_arguments(&mut self, arguments: &[&str]) {
        self.arguments.extend(arguments.iter().map(|&argument| argument.into()));
    }

    fn start_as(scratch: Scratch, config: &str, arguments: &[&str]) -> Self {
        scratch.write("config", config);
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.into()).collect();
        Self { process: launch(&scratch, &arguments), scratch, arguments }
    }

    /// Ends it, and starts it again on the same data.
    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.start_again();
    }

    pub fn stop(&mut self, signal: Signal) {
        self.process.signal(signal);
        self.process.child.wait().unwrap();
    }

    pub fn start_again(&mut self) {
        self.process = launch(&self.scratch, &self.arguments);
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.scratch.path("log")).unwrap()
    }

    pub fn verb(&self, arguments: &[&str]) -> Command {
        self.pointed_here(profiler(), arguments)
    }

    pub fn verb_as(&self, uid: u32, arguments: &[&str]) -> Command {
        self.pointed_here(self.scratch.profiler_as(uid), arguments)
    }

    fn pointed_here(&self, mut command: Command, arguments: &[&str]) -> Command {
        command
            .current_dir(self.scratch.path(""))
            .arg("--socket")
            .arg(self.scratch.path("socket"))
            .args(arguments);
        command
    }

    /// Waits for it.
    pub fn capture_of(&self, id: i64) -> Capture {
        let client = self.client();
        let listed = eventually("the capture", || {
            client.service.listCaptures().unwrap().into_iter().find(|it| it.id == id)
        });
        Capture::read(Path::new(&listed.path))
    }

    /// A copy of a finished capture, for when the data directory is out of the test's sight.
    pub fn fetch(&self, id: i64) -> Capture {
        let bytes = self.verb(&["cat", &id.to_string()]).output().unwrap().stdout;
        Capture::read(&self.scratch.write(&format!("{id}.perf.data"), bytes))
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.scratch.path("socket"))
    }
}

fn launch(scratch: &Scratch, arguments: &[String]) -> Process {
    let mut command = Command::new(&arguments[0]);
    command.args(&arguments[1..]);
    for (flag, name) in [("--socket", "socket"), ("--data-dir", "data"), ("--config", "config")] {
        command.arg(flag).arg(scratch.path(name));
    }
    let mut process =
        Process::spawn(command.stderr(std::fs::File::create(scratch.path("log")).unwrap()));
    eventually("the daemon serve", || {
        let exited = process.child.try_wait().unwrap().is_some();
        let log = std::fs::read_to_string(scratch.path("log")).unwrap();
        assert!(!exited, "{log}");
        log.contains("serving").then_some(())
    });
    process
}

pub struct Client {
    pub service: Strong<dyn IProfilerService>,
    /// What its callback has been told.
    pub endings: Receiver<CaptureInfo>,
    callback: Strong<dyn IProfilerCallback>,
    session: rsbinder::Client,
}

/// Its thread for callbacks would keep the connection open.
impl Drop for Client {
    fn drop(&mut self) {
        self.session.session().unwrap().close_session();
    }
}

struct Callback(Sender<CaptureInfo>);

impl rsbinder::Interface for Callback {}

impl IProfilerCallback for Callback {
    fn onFinished(&self, info: &CaptureInfo) -> rsbinder::BinderResult<()> {
        let mut parcel = rsbinder::Parcel::new();
        parcel.write(info)?;
        parcel.set_data_position(0);
        let _ = self.0.send(parcel.read()?);
        Ok(())
    }
}

impl Client {
    pub fn connect(socket: &Path) -> Self {
        let wire = WireProfile::Android13Plus(WireVersion::new(2).unwrap());
        let uri = rsbinder::Uri::new(rsbinder::Endpoint::unix(socket)).with_wire(wire);
        let session = rsbinder::Client::open_with(uri, |options, _| {
            options.fd_mode = Some(rsbinder::rpc::FileDescriptorTransportMode::Unix);
            options.incoming_connections = Some(1);
        });
        let (session, (sender, endings)) = (session.unwrap(), channel());
        let callback = BnProfilerCallback::new_binder(Callback(sender));
        Self { service: session.get("profiler").unwrap(), endings, callback, session }
    }

    pub fn start(&self, config: &SessionConfig) -> rsbinder::BinderResult<i64> {
        self.service.start(config, Some(&self.callback))
    }

    /// Records a process until it exits.
    pub fn follow(&self, process: &Process) -> i64 {
        self.start(&SessionConfig { pid: process.pid(), untilExit: true, ..Default::default() })
            .unwrap()
    }

    /// Reports a stall that must not be suppressed, and returns its capture's id.
    pub fn report(
        &self,
        kind: &str,
        pid: i32,
        lasted_millis: u32,
        ended: std::time::Instant,
    ) -> i64 {
        let anomaly = aidl::Anomaly::Anomaly {
            kind: kind.into(),
            pid,
            lastedMillis: lasted_millis.into(),
            endedMillisAgo: ended.elapsed().as_millis() as i64,
            ..Default::default()
        };
        let result = self.service.trigger(&anomaly).unwrap();
        assert_eq!(result.suppressedBy, "");
        result.captureId
    }

    pub fn ending(&self) -> CaptureInfo {
        self.endings.recv_timeout(PATIENCE).unwrap()
    }

    pub fn next_capture(&self) -> Capture {
        Capture::read(Path::new(&self.ending().path))
    }

    /// Fails if the capture is listed while the daemon still takes it for unfinished.
    #[track_caller]
    pub fn delete_once_listed(&self, id: i64) {
        let is_listed = |_: &_| self.service.listCaptures().unwrap().iter().any(|it| it.id == id);
        // The gap to catch is as short as one write to the disk.
        eventually("the capture", || (0..1000).find(is_listed));
        self.service.deleteCapture(id).unwrap();
        assert_eq!(code_of(self.service.openCapture(id)), ERROR_NOT_FOUND);
    }

    pub fn wait_for_samples(&self, id: i64, samples: i64) {
        let has_them = || {
            self.service
                .getStatus()
                .unwrap()
                .sessions
                .iter()
                .any(|it| it.id == id && it.samples >= samples)
        };
        eventually("enough samples", || has_them().then_some(()));
    }
}

/// The `ERROR_` code of a call that must have failed.
#[track_caller]
pub fn code_of<T>(result: rsbinder::BinderResult<T>) -> i32 {
    result.map(drop).unwrap_err().service_specific_error()
}
