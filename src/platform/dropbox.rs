//! Hands finished captures to DropBox, which Android's log uploaders read.

use super::binder::dropbox_aidl::IDropBoxManagerService::IDropBoxManagerService;
use super::binder::{find_service, has_kernel_binder, ParcelFileDescriptor};
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const TAG: &str = "profilerd";
/// DropBox's quota for all tags can be this low, so a larger entry could evict every crash report.
const MAX_BYTES: u64 = 10 << 20;
/// Neither text nor gzipped: DropBox compresses it.
const BINARY: i32 = 0;
/// Each holds a thread and a file, for as long as system_server hangs.
const MAX_WAITING: usize = 4;

/// For as long as a slow boot takes to start it.
pub fn wait_for_service() {
    const TRIES: usize = 600;
    let is_missing = |_: &usize| find_service::<dyn IDropBoxManagerService>("dropbox").is_none();
    for _ in (0..TRIES).take_while(|_| has_kernel_binder()).take_while(is_missing) {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

/// Takes a freshly opened capture, and blocks until system_server has copied it.
pub fn hand_over(capture: File) -> Result<(), String> {
    let bytes = capture.metadata().map_err(|error| format!("cannot read its size: {error}"))?.len();
    if bytes > MAX_BYTES {
        return Err(format!(
            "it has {bytes} bytes and DropBox is given at most {} MiB; lower limits.file_kb",
            MAX_BYTES >> 20
        ));
    }
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    unless_crowded(&WAITING, || {
        find_service::<dyn IDropBoxManagerService>("dropbox")
            .ok_or("no \"dropbox\" service is running; off Android, turn store.dropbox off")?
            .addFile(TAG, &ParcelFileDescriptor::new(capture), BINARY)
            .map_err(|status| format!("DropBox refused it: {status}"))
    })
}

fn unless_crowded(
    waiting: &AtomicUsize,
    call: impl FnOnce() -> Result<(), String>,
) -> Result<(), String> {
    let outcome = match waiting.fetch_add(1, Relaxed) {
        ..MAX_WAITING => call(),
        _ => Err(format!("DropBox has not yet taken the {MAX_WAITING} before it")),
    };
    waiting.fetch_sub(1, Relaxed);
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_past_the_cap_is_refused_with_its_size() {
        let capture = tempfile::tempfile().unwrap();
        capture.set_len(MAX_BYTES + 1).unwrap();
        let refusal = hand_over(capture).unwrap_err();
        assert!(refusal.contains("10485761 bytes") && refusal.contains("10 MiB"), "{refusal}");
    }

    #[test]
    fn a_hung_dropbox_holds_only_a_few_calls() {
        fn pile_up(waiting: &AtomicUsize, held: &mut usize) -> Result<(), String> {
            unless_crowded(waiting, || {
                *held += 1;
                pile_up(waiting, held)
            })
        }
        let waiting = AtomicUsize::new(0);
        let mut held = 0;
        assert!(pile_up(&waiting, &mut held).is_err());
        assert_eq!((held, waiting.into_inner()), (MAX_WAITING, 0));
    }

    #[cfg(not(soong))]
    #[test]
    fn without_kernel_binder_the_refusal_names_the_setting() {
        let capture = tempfile::tempfile().unwrap();
        capture.set_len(MAX_BYTES).unwrap();
        assert!(hand_over(capture).unwrap_err().contains("store.dropbox"));
    }
}
