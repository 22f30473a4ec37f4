//! A stand-in for logd, which speaks its reader protocol.

use nix::errno::Errno;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::SystemTime;

pub struct Logd(UnixListener);

pub struct LogReader {
    socket: UnixStream,
    pub request: String,
}

impl Logd {
    pub fn listen(path: &Path) -> Self {
        let listener: OwnedFd =
            socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)
                .unwrap();
        socket::bind(listener.as_raw_fd(), &UnixAddr::new(path).unwrap()).unwrap();
        socket::listen(&listener, Backlog::new(1).unwrap()).unwrap();
        Self(listener.into())
    }

    pub fn accept(&self) -> LogReader {
        let ((socket, _), mut request) = (self.0.accept().unwrap(), [0; 256]);
        let length = socket::recv(socket.as_raw_fd(), &mut request, MsgFlags::empty()).unwrap();
        LogReader { socket, request: String::from_utf8_lossy(&request[..length]).into() }
    }

    /// Whether `accept` has a reader to return.
    pub fn has_caller(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}

impl LogReader {
    /// As with logd, a reader that has gone just misses it.
    pub fn send_raw(&self, packet: &[u8]) {
        let sent = socket::send(self.socket.as_raw_fd(), packet, MsgFlags::MSG_NOSIGNAL);
        assert!(matches!(sent, Ok(_) | Err(Errno::EPIPE | Errno::ECONNRESET)), "{sent:?}");
    }

    fn send(&self, buffer: u32, pid: i32, uid: u32, payload: &[u8]) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let header = [
            (28 << 16) | payload.len() as u32,
            pid as u32,
            pid as u32,
            now.as_secs() as u32,
            now.subsec_nanos(),
            buffer,
            uid,
        ];
        self.send_raw(&[&header.map(u32::to_le_bytes).concat(), payload].concat());
    }

    /// A line in the main buffer, from the process's main thread.
    pub fn line(&self, pid: i32, uid: u32, tag: &str, message: &str) {
        self.send(0, pid, uid, format!("\x04{tag}\0{message}\0").as_bytes());
    }

    /// The window manager's `screen_toggled` event.
    pub fn screen(&self, is_on: bool) {
        self.send(2, 1, 1000, &[&70000u32.to_le_bytes()[..], &[0, is_on.into(), 0, 0, 0]].concat());
    }

    /// `wm_on_top_resumed_gained_called`, with a token and no more.
    #[allow(dead_code)] // Only the tests of chains call it.
    pub fn app_in_front(&self, pid: i32, uid: u32) {
        self.send(2, pid, uid, &[&30064u32.to_le_bytes()[..], &[3, 1, 0, 7, 0, 0, 0]].concat());
    }

    /// An `am_anr` event about `pid`, logged by `uid`.
    pub fn anr(&self, pid: i32, uid: u32) {
        let int = |value: i32| [&[0][..], &value.to_le_bytes()].concat();
        let text = |value: &str| {
            [&[2][..], &(value.len() as u32).to_le_bytes(), value.as_bytes()].concat()
        };
        let fields =
            [int(0), int(pid), text("com.example"), int(0), text("Input dispatching timed out")];
        self.send(2, 1, uid, &[&30008u32.to_le_bytes()[..], &[3, 5], &fields.concat()].concat());
    }
}
