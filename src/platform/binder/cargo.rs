//! Binder through rsbinder: the kernel's driver, or binder RPC on a Unix socket.

use super::{CallerClass, CaptureInfo, Console, IProfilerCallback, IProfilerService, SERVICE_NAME};
use crate::model::lock;
use aidl::IProfilerCallback::BnProfilerCallback;
use aidl::IProfilerService::BnProfilerService;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rsbinder::rpc::transport::UnixTransport;
use rsbinder::rpc::{FileDescriptorTransportMode, RpcServer};
use rsbinder::{ExceptionCode, Interface, ProcessState, SIBinder};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

pub use generated::android::system::profiler as aidl;
pub use generated::com::android::internal::os as dropbox_aidl;
pub use rsbinder::{BinderResult as Result, ParcelFileDescriptor, Status, Strong};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/aidl.rs"));
}

/// Android 16's.
const RPC_WIRE_VERSION: u32 = 2;

/// Each connection has a thread, and a client has two connections.
fn max_connections(class: CallerClass) -> usize {
    match class {
        CallerClass::System => 256,
        CallerClass::Admitted => 128,
        CallerClass::Refused => 16,
    }
}

pub fn service_error(code: i32, message: &str) -> Status {
    Status::new_service_specific_error(code, Some(message.to_owned()))
}

pub fn error_message(status: &Status) -> String {
    match status.message() {
        Some(message) if status.exception_code() == ExceptionCode::ServiceSpecific => {
            message.into()
        }
        _ => format!("the call to profilerd failed ({status}); check that it is still running"),
    }
}

pub fn calling_uid() -> u32 {
    rsbinder::get_calling_uid()
}

/// Zero if the caller made the call one-way.
pub fn calling_pid() -> u32 {
    u32::try_from(rsbinder::get_calling_pid()).unwrap_or(0)
}

/// A caller's callback, to be called later.
///
/// Binder RPC numbers one-way calls, and restarts the count when a proxy is dropped. If the client
/// is passing the same object again just then, its own count goes on and it discards the next call.
/// So the proxies of connected clients are held, the most recent ones at least.
pub fn keep_callback(callback: &Strong<dyn IProfilerCallback>) -> Strong<dyn IProfilerCallback> {
    const MAX_HELD: usize = 256;
    #[derive(Default)]
    struct Held(Mutex<Vec<SIBinder>>);
    impl rsbinder::DeathRecipient for Held {
        fn binder_died(&self, dead: &rsbinder::WIBinder) {
            // Dropped once the lock is free.
            let _gone: Vec<_> = take_where(&mut lock(&self.0), |binder| binder == dead);
        }
    }
    fn take_where(held: &mut Vec<SIBinder>, wanted: impl Fn(&SIBinder) -> bool) -> Vec<SIBinder> {
        let (taken, kept) = std::mem::take(held).into_iter().partition(wanted);
        *held = kept;
        taken
    }
    static HELD: LazyLock<Arc<Held>> = LazyLock::new(Arc::default);

    let binder = callback.as_binder();
    if binder.is_remote() && binder.as_proxy().is_none() {
        let mut held = lock(&HELD.0);
        let is_known = !take_where(&mut held, |known| *known == binder).is_empty();
        let _oldest = (held.len() >= MAX_HELD).then(|| held.remove(0));
        if is_known || binder.link_to_death_arc(&HELD).is_ok() {
            held.push(binder);
        }
    }
    callback.clone()
}

pub fn new_callback(
    on_finished: impl Fn(&CaptureInfo) + Send + Sync + 'static,
) -> Strong<dyn IProfilerCallback> {
    struct Callback<F>(F);
    impl<F: Send + Sync> Interface for Callback<F> {}
    impl<F: Fn(&CaptureInfo) + Send + Sync> IProfilerCallback for Callback<F> {
        fn onFinished(&self, info: &CaptureInfo) -> Result<()> {
            self.0(info);
            Ok(())
        }
    }
    BnProfilerCallback::new_binder(Callback(on_finished))
}

macro_rules! implement_interface {
    ($service:ty) => {
        impl rsbinder::Interface for $service {
            fn dump(&self, out: &mut dyn std::io::Write, _: &[String]) -> rsbinder::Result<()> {
                Ok($crate::platform::binder::Console::dump_text(self, out)?)
            }
        }
    };
}
pub(crate) use implement_interface;

pub fn has_kernel_binder() -> bool {
    [rsbinder::DEFAULT_BINDER_PATH, rsbinder::LEGACY_BINDER_PATH]
        .iter()
        .any(|path| Path::new(path).exists())
}

fn start_kernel_binder() -> std::result::Result<(), String> {
    ProcessState::init_default()
        .map_err(|error| format!("cannot open the binder driver: {error}"))?;
    ProcessState::start_thread_pool();
    Ok(())
}

/// Does not wait for a service that is yet to start.
pub fn find_service<T: rsbinder::FromIBinder + ?Sized>(name: &str) -> Option<Strong<T>> {
    ProcessState::is_initialized().then(|| rsbinder::hub::check_interface(name).ok())?
}

/// Registers with the service manager, and serves on background threads.
pub fn publish(
    service: impl IProfilerService + Console + Clone + Sync + 'static,
) -> std::result::Result<(), String> {
    start_kernel_binder()?;
    rsbinder::hub::add_service(SERVICE_NAME, BnProfilerService::new_binder(service).as_binder())
        .map_err(|error| format!("the service manager did not take \"{SERVICE_NAME}\": {error}"))
}

/// Listens on a Unix socket, and serves on background threads.
pub fn publish_on_socket(
    service: impl IProfilerService + Sync + 'static,
    path: &Path,
    class_of: impl Fn(u32) -> CallerClass + Send + 'static,
) -> std::io::Result<()> {
    let binder = BnProfilerService::new_binder(service).as_binder();
    let server = |class| new_server(class, binder.clone()).map_err(std::io::Error::other);
    let servers = [
        server(CallerClass::System)?,
        server(CallerClass::Admitted)?,
        server(CallerClass::Refused)?,
    ];

    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    // Anyone may connect, so that a refusal can name the uid.
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o666))?;
    let accept = move || accept(&listener, &servers, class_of);
    std::thread::Builder::new().name("accept".into()).spawn(accept).map(drop)
}

fn new_server(class: CallerClass, service: SIBinder) -> rsbinder::Result<Arc<RpcServer>> {
    // rsbinder's own accept loop wakes every 5 ms, so its listener is a throwaway and ours blocks.
    let now = std::time::UNIX_EPOCH.elapsed().ok();
    let unused = format!("profilerd-{}-{}-{now:?}", std::process::id(), class as u8);
    let server = RpcServer::setup_unix_server_abstract(unused.as_bytes())?;
    server.set_android13plus(RPC_WIRE_VERSION);
    server.set_supported_fd_modes(&[FileDescriptorTransportMode::Unix]);
    server.set_handshake_timeout(Some(Duration::from_secs(10)));
    server.add_service(SERVICE_NAME, service)?;
    Ok(server)
}

fn accept(
    listener: &UnixListener,
    servers: &[Arc<RpcServer>; 3],
    class_of: impl Fn(u32) -> CallerClass,
) {
    let mut dropped = 0u64;
    let serve = |stream: UnixStream| {
        let uid = getsockopt(&stream, PeerCredentials)?.uid();
        let class = class_of(uid);
        let server = &servers[class as usize];
        let most = max_connections(class);
        // Every connection's thread holds the server.
        if Arc::strong_count(server) > most {
            return Err(std::io::Error::other(format!("uid {uid} and its like have {most} open")));
        }
        let transport = UnixTransport::from_stream(stream).map_err(std::io::Error::other)?;
        server.serve_connection(Box::new(transport));
        Ok(())
    };
    for stream in listener.incoming() {
        let stream = stream.inspect_err(|_| std::thread::sleep(Duration::from_millis(100)));
        if let Err(error) = stream.and_then(serve) {
            dropped += 1;
            if dropped.is_power_of_two() {
                log::warn!("dropped a connection: {error}; {dropped} so far");
            }
        }
    }
}

/// A daemon in another process.
#[cfg(feature = "host")]
pub struct Connection {
    pub service: Strong<dyn IProfilerService>,
    _rpc_session: Option<rsbinder::Client>,
}

#[cfg(feature = "host")]
impl Connection {
    pub fn over_kernel_binder() -> std::result::Result<Self, String> {
        start_kernel_binder()?;
        match rsbinder::hub::check_interface(SERVICE_NAME) {
            Ok(service) => Ok(Self { service, _rpc_session: None }),
            Err(error) => Err(format!("the service manager has no \"{SERVICE_NAME}\" ({error})")),
        }
    }

    pub fn over_socket(path: &Path) -> rsbinder::Result<Self> {
        use rsbinder::entry::{WireProfile, WireVersion};
        let version =
            WireVersion::new(RPC_WIRE_VERSION).map_err(|_| rsbinder::StatusCode::BadValue)?;
        // rsbinder refuses a relative path.
        let uri = rsbinder::Uri::new(rsbinder::Endpoint::unix(std::path::absolute(path)?));
        let client = rsbinder::Client::open_with(
            uri.with_wire(WireProfile::Android13Plus(version)),
            |options, _| {
                options.fd_mode = Some(FileDescriptorTransportMode::Unix);
                options.incoming_connections = Some(1);
            },
        )?;
        Ok(Self { service: client.get(SERVICE_NAME)?, _rpc_session: Some(client) })
    }
}
