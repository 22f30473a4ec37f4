//! `profilerd --prepare-stop`. init kills a service 200 ms after it has asked it to stop, which is
//! too soon to finish a capture. So the rc file first runs this, which returns once they are done.

use super::Service;
use crate::model::checksum;
use nix::sys::signal::{kill, Signal};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{geteuid, Pid};
use std::io::{self, Read};
#[cfg(target_os = "android")]
use std::os::android::net::SocketAddrExt;
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

/// init runs no other action while it waits, so a hung daemon may not hold it up for longer.
const PATIENCE: Duration = Duration::from_secs(4);
/// init would start a daemon again that exits before it is stopped. Where no stop follows, the
/// daemon must not stay for good, refusing every session.
const LINGER: Duration = Duration::from_secs(5);

/// Has no file, so it needs no label and works while the data directory does not.
fn address(data_dir: &Path) -> io::Result<SocketAddr> {
    let path = std::path::absolute(data_dir)?;
    let name = format!("profilerd-stop-{:x}", checksum(path.as_os_str().as_bytes()));
    SocketAddr::from_abstract_name(name)
}

pub fn listen(service: Service, data_dir: &Path) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address(data_dir)?)?;
    let is_ours = |caller: &UnixStream| {
        let peer = getsockopt(caller, PeerCredentials);
        peer.is_ok_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid()))
    };
    let serve = move || loop {
        match listener.accept() {
            Ok((caller, _)) if is_ours(&caller) => {
                service.shut_down();
                log::info!("ready to stop");
                drop((caller, listener));
                std::thread::sleep(LINGER);
                let _ = kill(Pid::this(), Signal::SIGTERM);
                return;
            }
            Ok(_) => {}
            // There is no descriptor to be had, for now.
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    };
    std::thread::Builder::new().name("stop".into()).spawn(serve).map(drop)
}

/// With no daemon, there is nothing to wait for.
pub fn prepare(data_dir: &Path) -> io::Result<()> {
    let mut daemon = match UnixStream::connect_addr(&address(data_dir)?) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(()),
        connected => connected?,
    };
    daemon.set_read_timeout(Some(PATIENCE))?;
    // The daemon hangs up when it is done.
    daemon.read(&mut [0]).map(drop)
}
