//! Reaches tracefs where it is not mounted.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::ptr::null;

const FSOPEN_CLOEXEC: libc::c_long = 1;
const FSCONFIG_CMD_CREATE: libc::c_long = 6;
const FSMOUNT_CLOEXEC: libc::c_long = 1;
const NONE: libc::c_long = 0;

/// A mount that is in no directory, so that nobody else sees it. It ends with this value.
pub struct PrivateTracefs(OwnedFd);

impl PrivateTracefs {
    /// Needs CAP_SYS_ADMIN.
    pub fn mount() -> io::Result<Self> {
        let name = c"tracefs".as_ptr();
        // SAFETY: the name ends in a zero, and the call returns a new descriptor.
        let opened = unsafe { own(libc::syscall(libc::SYS_fsopen, name, FSOPEN_CLOEXEC)) }?;
        let context = libc::c_long::from(opened.as_raw_fd());
        let nothing = null::<u8>();
        // SAFETY: this command reads no key and no value. If it fails, so does the next call.
        unsafe {
            libc::syscall(libc::SYS_fsconfig, context, FSCONFIG_CMD_CREATE, nothing, nothing, NONE)
        };
        // SAFETY: no pointers are passed, and the call returns a new descriptor.
        unsafe { own(libc::syscall(libc::SYS_fsmount, context, FSMOUNT_CLOEXEC, NONE)) }.map(Self)
    }

    pub fn root(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// # Safety
///
/// `returned` is -1, or a descriptor that nothing else owns.
unsafe fn own(returned: libc::c_long) -> io::Result<OwnedFd> {
    match returned {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the caller's promise.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }),
    }
}
