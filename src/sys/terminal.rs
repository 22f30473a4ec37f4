//! The terminal, for a program that draws on all of it.

use std::io;

/// Standard input gives each key at once and unseen, Ctrl-C among them, until this is dropped.
pub struct Keys(libc::termios);

impl Keys {
    pub fn take() -> io::Result<Self> {
        // SAFETY: all zeroes is a valid `termios`.
        let mut before: libc::termios = unsafe { std::mem::zeroed() };
        // SAFETY: `before` outlives the call.
        if unsafe { libc::tcgetattr(libc::STDIN_FILENO, &mut before) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let mut raw = before;
        raw.c_lflag &= !(libc::ICANON | libc::ECHO | libc::ISIG);
        (raw.c_cc[libc::VMIN], raw.c_cc[libc::VTIME]) = (1, 0);
        set(&raw).map(|()| Self(before))
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = set(&self.0);
    }
}

fn set(modes: &libc::termios) -> io::Result<()> {
    // SAFETY: `modes` outlives the call.
    match unsafe { libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, modes) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The lines of standard output's terminal, if it says.
pub fn height() -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`, which outlives the call.
    let status = unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    (status == 0 && size.ws_row > 0).then_some(size.ws_row.into())
}
