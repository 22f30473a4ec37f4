//! The signatures in libbinder_rs that the device code uses. Nothing here ever runs.
//!
//! A type has only the traits that the real one has, so that code which passes here builds there.

use std::ffi::CStr;
use std::fmt::{self, Display};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

pub type Result<T> = std::result::Result<T, Status>;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
#[repr(i32)]
pub enum StatusCode {
    BAD_VALUE,
    FAILED_TRANSACTION,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ExceptionCode {
    SERVICE_SPECIFIC,
}

#[derive(Debug, Eq, PartialEq)]
pub struct Status(());

impl Status {
    pub fn new_service_specific_error_str<T: AsRef<str>>(_: i32, _: Option<T>) -> Self {
        unimplemented!()
    }
    pub fn exception_code(&self) -> ExceptionCode {
        unimplemented!()
    }
    pub fn service_specific_error(&self) -> i32 {
        unimplemented!()
    }
    pub fn get_description(&self) -> String {
        unimplemented!()
    }
}

impl Display for Status {
    fn fmt(&self, _: &mut fmt::Formatter) -> fmt::Result {
        unimplemented!()
    }
}

impl std::error::Error for Status {}

pub struct SpIBinder(());

pub trait Interface: Send + Sync + 'static {
    fn as_binder(&self) -> SpIBinder {
        unimplemented!()
    }
    fn dump(&self, _: &mut dyn Write, _: &[&CStr]) -> std::result::Result<(), StatusCode> {
        unimplemented!()
    }
}

pub trait FromIBinder: Interface {}

pub struct Strong<I: FromIBinder + ?Sized>(Box<I>);

impl<I: FromIBinder + ?Sized> Clone for Strong<I> {
    fn clone(&self) -> Self {
        unimplemented!()
    }
}

impl<I: FromIBinder + ?Sized> std::ops::Deref for Strong<I> {
    type Target = I;
    fn deref(&self) -> &I {
        unimplemented!()
    }
}

#[derive(Default)]
#[non_exhaustive]
pub struct BinderFeatures {}

#[derive(Debug)]
pub struct ParcelFileDescriptor(());

impl ParcelFileDescriptor {
    pub fn new<F: Into<OwnedFd>>(_: F) -> Self {
        unimplemented!()
    }
}

impl AsRef<OwnedFd> for ParcelFileDescriptor {
    fn as_ref(&self) -> &OwnedFd {
        unimplemented!()
    }
}

impl From<ParcelFileDescriptor> for OwnedFd {
    fn from(_: ParcelFileDescriptor) -> Self {
        unimplemented!()
    }
}

impl AsRawFd for ParcelFileDescriptor {
    fn as_raw_fd(&self) -> RawFd {
        unimplemented!()
    }
}

pub struct ProcessState;

impl ProcessState {
    pub fn start_thread_pool() {}
}

pub struct ThreadState;

impl ThreadState {
    pub fn get_calling_uid() -> u32 {
        unimplemented!()
    }
    pub fn get_calling_pid() -> i32 {
        unimplemented!()
    }
}

pub fn add_service(_: &str, _: SpIBinder) -> std::result::Result<(), StatusCode> {
    unimplemented!()
}

pub fn check_interface<T: FromIBinder + ?Sized>(
    _: &str,
) -> std::result::Result<Strong<T>, StatusCode> {
    unimplemented!()
}

pub mod binder_impl {
    pub type status_t = i32;

    pub struct InterfaceClass(());

    /// Its type is in a crate that only libbinder_rs may link.
    mod hidden {
        pub struct Class(());
    }

    impl From<InterfaceClass> for *const hidden::Class {
        fn from(_: InterfaceClass) -> Self {
            unimplemented!()
        }
    }

    pub trait Remotable {
        fn get_class() -> InterfaceClass {
            unimplemented!()
        }
    }
}
