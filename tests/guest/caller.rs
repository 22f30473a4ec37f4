//! Calls the service over kernel binder as platform code would, knowing only the AIDL.

use generated::android::system::profiler::{Anomaly::Anomaly, IProfilerService::IProfilerService};
use generated::com::android::internal::os::IDropBoxManagerService as dropbox;
use rsbinder::{ParcelFileDescriptor, ProcessState, Strong};
use std::error::Error;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

mod slow;
mod uploader;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/aidl.rs"));
}

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: guest-caller COMMAND
  record PID SECONDS FILE   record, wait, copy the capture to FILE and print its id
  report PID MS FILE        report, one way, jank of that length that ended when FILE last changed
  listen FILE               as an uploader, add each capture's sequence, id, trigger and summary size to FILE
  abilities                 print them as JSON
  dump [direct]             as dumpsys, through a pipe or else straight to standard output
  spin TRIGGER              keep a CPU busy, and lend its mappings when the file TRIGGER appears
  dropbox DIRECTORY         stand in for DropBox, which keeps each entry as DIRECTORY/TAG
  serve-slowly              stand in for DropBox, and take long over each call
  call-slowly TRIGGER       draw frames, and call it when the file TRIGGER appears
  read FILE                 copy FILE to standard output";

fn main() -> std::process::ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => 0.into(),
        Err(error) => {
            eprintln!("guest-caller: {error}");
            1.into()
        }
    }
}

fn run(arguments: &[&str]) -> Result {
    match *arguments {
        ["record", pid, seconds, file] => record(pid.parse()?, seconds.parse()?, file),
        ["report", pid, lasted, file] => report(pid.parse()?, lasted.parse()?, file),
        ["listen", file] => uploader::listen(file),
        ["abilities"] => abilities(),
        ["dump"] => dump_through_pipe(),
        ["dump", "direct"] => dump(std::io::stdout().as_fd().try_clone_to_owned()?),
        ["spin", trigger] => spin_and_lend(trigger),
        ["dropbox", directory] => serve_as_dropbox(DropBox(directory.into())),
        ["serve-slowly"] => slow::serve(),
        ["call-slowly", trigger] => slow::call_when(trigger.as_ref()),
        ["read", file] => print(File::open(file)?),
        _ => Err(USAGE.into()),
    }
}

fn service() -> Result<Strong<dyn IProfilerService>> {
    ProcessState::init_default()?;
    rsbinder::hub::check_interface("profiler").map_err(|_| "cannot find the service".into())
}

fn print(mut file: File) -> Result {
    std::io::copy(&mut file, &mut std::io::stdout())?;
    Ok(())
}

fn record(pid: i32, seconds: i32, file: &str) -> Result {
    let service = service()?;
    let id = service.record(pid, seconds)?;
    while !service.getStatus()?.recentEndings.iter().any(|ending| ending.id == id) {
        std::thread::sleep(Duration::from_millis(200));
    }
    let mut capture = File::from(OwnedFd::from(service.openCapture(id)?));
    std::io::copy(&mut capture, &mut File::create(file)?)?;
    println!("{id}");
    Ok(())
}

fn report(pid: i32, lasted: i64, file: &str) -> Result {
    let service = service()?;
    let ago = std::fs::metadata(file)?.modified()?.elapsed()?.as_millis().try_into()?;
    Ok(service.reportAnomaly(&Anomaly {
        kind: "jank".into(),
        pid,
        lastedMillis: lasted,
        endedMillisAgo: ago,
        ..Anomaly::default()
    })?)
}

fn abilities() -> Result {
    let mut all = serde_json::json!({});
    for ability in service()?.getAbilities()? {
        all[ability.name] =
            serde_json::json!({ "available": ability.available, "remedy": ability.remedy });
    }
    println!("{all}");
    Ok(())
}

fn dump(to: OwnedFd) -> Result {
    Ok(service()?.as_binder().as_proxy().ok_or("not a remote service")?.dump(to, &[])?)
}

fn dump_through_pipe() -> Result {
    let (reader, writer) = nix::unistd::pipe()?;
    // A dump is far smaller than a pipe's buffer.
    dump(writer)?;
    print(reader.into())
}

struct DropBox(PathBuf);

impl rsbinder::Interface for DropBox {}

impl dropbox::IDropBoxManagerService for DropBox {
    fn addFile(
        &self,
        tag: &str,
        file: &ParcelFileDescriptor,
        _: i32,
    ) -> rsbinder::BinderResult<()> {
        let mut entry = File::from(file.as_fd().try_clone_to_owned().unwrap());
        std::io::copy(&mut entry, &mut File::create(self.0.join(tag)).unwrap()).unwrap();
        println!("stored {tag}");
        Ok(())
    }
}

fn serve_as_dropbox(server: impl dropbox::IDropBoxManagerService + 'static) -> Result {
    ProcessState::init_default()?;
    let service = dropbox::BnDropBoxManagerService::new_binder(server);
    rsbinder::hub::add_service("dropbox", service.as_binder())?;
    println!("ready");
    Ok(ProcessState::join_thread_pool()?)
}

fn spin_and_lend(trigger: &str) -> Result {
    println!("spinning");
    loop {
        spin();
        if std::fs::remove_file(trigger).is_ok() {
            service()?.lendMappings(&ParcelFileDescriptor::new(File::open("/proc/self/maps")?))?;
            println!("lent");
        }
    }
}

#[inline(never)]
fn spin() {
    let mut state = 1u64;
    while state < 5_000_000 {
        state = std::hint::black_box(state) + 1;
    }
}
