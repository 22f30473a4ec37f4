//! Binder through the platform's libbinder_rs, with `cmd profiler` on top.

use super::{CaptureInfo, Console, IProfilerCallback, IProfilerService, SERVICE_NAME};
use aidl::IProfilerCallback::BnProfilerCallback;
use aidl::IProfilerService::BnProfilerService;
use binder::binder_impl::{status_t, Remotable};
use binder::{BinderFeatures, ExceptionCode, Interface, ProcessState, StatusCode, ThreadState};
use std::ffi::{c_char, c_int, c_void, CStr};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::path::Path;
use std::sync::OnceLock;

pub use android_system_profiler::aidl::android::system::profiler as aidl;
pub use binder::{ParcelFileDescriptor, Result, Status, Strong};
pub use profilerd_dropbox_aidl::aidl::com::android::internal::os as dropbox_aidl;

pub fn service_error(code: i32, message: &str) -> Status {
    // libbinder_rs drops a whole message that holds a NUL.
    Status::new_service_specific_error_str(code, Some(message.replace('\0', "\\0")))
}

pub fn error_message(status: &Status) -> String {
    if status.exception_code() != ExceptionCode::SERVICE_SPECIFIC {
        return format!("the call to profilerd failed ({status}); check that it is still running");
    }
    // libbinder_rs shows the message only inside "Status(-8, EX_SERVICE_SPECIFIC): 'CODE: TEXT'".
    let description = status.get_description();
    let quoted = description.split_once(&format!("'{}: ", status.service_specific_error()));
    quoted.and_then(|(_, text)| text.strip_suffix('\'')).unwrap_or(&description).into()
}

pub fn calling_uid() -> u32 {
    ThreadState::get_calling_uid()
}

/// Zero if the caller made the call one-way.
pub fn calling_pid() -> u32 {
    u32::try_from(ThreadState::get_calling_pid()).unwrap_or(0)
}

pub fn keep_callback(callback: &Strong<dyn IProfilerCallback>) -> Strong<dyn IProfilerCallback> {
    callback.clone()
}

pub fn new_callback(
    on_finished: impl Fn(&CaptureInfo) + Send + Sync + 'static,
) -> Strong<dyn IProfilerCallback> {
    struct Callback<F>(F);
    impl<F: Send + Sync + 'static> Interface for Callback<F> {}
    impl<F: Fn(&CaptureInfo) + Send + Sync + 'static> IProfilerCallback for Callback<F> {
        fn onFinished(&self, info: &CaptureInfo) -> Result<()> {
            self.0(info);
            Ok(())
        }
    }
    BnProfilerCallback::new_binder(Callback(on_finished), BinderFeatures::default())
}

macro_rules! implement_interface {
    ($service:ty) => {
        impl ::binder::Interface for $service {
            fn dump(
                &self,
                out: &mut dyn std::io::Write,
                _: &[&std::ffi::CStr],
            ) -> std::result::Result<(), ::binder::StatusCode> {
                $crate::platform::binder::Console::dump_text(self, out)
                    .map_err(|_| ::binder::StatusCode::FAILED_TRANSACTION)
            }
        }
    };
}
pub(crate) use implement_interface;

pub fn has_kernel_binder() -> bool {
    true
}

/// Does not wait for a service that is yet to start.
pub fn find_service<T: binder::FromIBinder + ?Sized>(name: &str) -> Option<Strong<T>> {
    binder::check_interface(name).ok()
}

/// Registers with the service manager, and serves on background threads.
pub fn publish(
    service: impl IProfilerService + Console + Clone + Sync + 'static,
) -> std::result::Result<(), String> {
    CONSOLE.set(Box::new(service.clone())).map_err(|_| "the service is already published")?;
    let class: *const _ = BnProfilerService::get_class().into();
    // SAFETY: the class lives as long as the process, and has no object yet that could read it.
    unsafe { AIBinder_Class_setHandleShellCommand(class.cast_mut().cast(), on_shell_command) };

    // It renames the thread that calls it, and the main thread's name is the process's in the
    // kernel's records.
    let starter = std::thread::Builder::new().spawn(ProcessState::start_thread_pool);
    let _ = starter.map_err(|error| format!("cannot start a thread: {error}"))?.join();
    let object = BnProfilerService::new_binder(service, BinderFeatures::default());
    binder::add_service(SERVICE_NAME, object.as_binder())
        .map_err(|error| format!("the service manager did not take \"{SERVICE_NAME}\": {error:?}"))
}

pub fn publish_on_socket(
    _: impl IProfilerService,
    _: &Path,
    _: impl Fn(u32) -> super::CallerClass,
) -> std::io::Result<()> {
    let reason = "the Soong build serves only kernel binder; leave out --socket";
    Err(std::io::Error::new(std::io::ErrorKind::Unsupported, reason))
}

/// The shell hook belongs to the class and takes no cookie.
static CONSOLE: OnceLock<Box<dyn Console + Send + Sync>> = OnceLock::new();

type ShellHandler =
    unsafe extern "C" fn(*mut c_void, c_int, c_int, c_int, *const *const c_char, u32) -> status_t;

extern "C" {
    // From libbinder_ndk's binder_shell.h. Android 16's libbinder_rs does not wrap it.
    fn AIBinder_Class_setHandleShellCommand(class: *mut c_void, handler: ShellHandler);
}

/// Runs `cmd profiler`, which exits with the result. libbinder_ndk lets only root and shell in.
///
/// # Safety
///
/// `out` and `err`, unless negative, must stay open throughout the call. `argv` must hold `argc`
/// NUL-terminated strings.
unsafe extern "C" fn on_shell_command(
    _binder: *mut c_void,
    _input: c_int,
    out: c_int,
    err: c_int,
    argv: *const *const c_char,
    argc: u32,
) -> status_t {
    let (Some(console), 0.., 0..) = (CONSOLE.get(), out, err) else {
        return StatusCode::BAD_VALUE as status_t;
    };
    let arguments: Vec<String> = (0..argc as usize)
        // SAFETY: the caller promises that many strings. `argv` is null only when there are none.
        .map(|index| unsafe { CStr::from_ptr(*argv.add(index)) }.to_string_lossy().into_owned())
        .collect();
    // SAFETY: both are open, and ManuallyDrop leaves them for their owner to close.
    let borrow = |fd| ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
    console.run_command(&arguments, &mut *borrow(out), &mut *borrow(err)).into()
}
