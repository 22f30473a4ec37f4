//! A client generated from the first release's AIDL, against today's daemon.

use super::Release;
use crate::support::{code_of, eventually, Process, PATIENCE};
use aidl::IProfilerCallback::{BnProfilerCallback, IProfilerCallback};
use aidl::IProfilerService::{IProfilerService, ERROR_NOT_FOUND};
use aidl::{Anomaly::Anomaly, CaptureInfo::CaptureInfo};
use aidl::{SessionConfig::SessionConfig, WatchConfig::WatchConfig};
use generated::android::system::profiler as aidl;
use rsbinder::{FromIBinder, Interface, ParcelFileDescriptor, Strong};
use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{channel, Sender};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/released_aidl.rs"));
}

struct Callback(Sender<(i64, String, String)>);

impl Interface for Callback {}

impl IProfilerCallback for Callback {
    fn onFinished(&self, info: &CaptureInfo) -> rsbinder::BinderResult<()> {
        self.0.send((info.id, info.tag.clone(), info.stopReason.clone())).unwrap();
        Ok(())
    }
}

#[test]
fn it_can_call_every_method() {
    let daemon = Release::all().next().unwrap().daemon();
    let connection = daemon.client();
    let app = Process::start(Path::new("sleep"), &["600"]);
    let service: Strong<dyn IProfilerService> =
        FromIBinder::try_from(connection.service.as_binder()).unwrap();
    let (pid, (sender, endings)) = (app.pid(), channel());

    let captures = service.listCaptures().unwrap();
    assert!(captures.len() == 3 && captures[0].verdict.contains("decode_bitmap"));
    let file = File::from(std::os::fd::OwnedFd::from(service.openCapture(1).unwrap()));
    assert_eq!(file.metadata().unwrap().len(), captures[2].sizeBytes as u64);
    service.deleteCapture(1).unwrap();
    assert_eq!(code_of(service.openCapture(1)), ERROR_NOT_FOUND);

    let config = SessionConfig { pid, tag: "old".into(), untilExit: true, ..Default::default() };
    let callback = BnProfilerCallback::new_binder(Callback(sender));
    let id = service.start(&config, Some(&callback)).unwrap();
    service.stop(id).unwrap();
    assert_eq!(endings.recv_timeout(PATIENCE).unwrap(), (id, "old".into(), "requested".into()));

    let config = SessionConfig { event: "cs".into(), ..config };
    let id = service.startCounting(&config, &Default::default()).unwrap();
    service.stop(id).unwrap();
    let ended = || service.getCounts(id, 0).ok().filter(|it| !it.stopReason.is_empty());
    assert_eq!(eventually("the counts", ended).rows[0].counts.len(), 1);
    assert!(service.listEvents().unwrap().events.iter().any(|it| it.name == "cpu-clock"));
    assert!(service.getAbilities().unwrap().iter().any(|it| it.name == "kernel_symbols"));

    let own = |name| ParcelFileDescriptor::new(File::open(format!("/proc/self/{name}")).unwrap());
    service.lendMappings(&own("maps")).unwrap();
    service.lendMemory(&own("mem")).unwrap();
    let watch = WatchConfig { pid, ..Default::default() };
    service.watch(&watch).unwrap();
    let id = service.record(pid, 300).unwrap();
    let status = service.getStatus().unwrap();
    assert_eq!((status.lenders, status.watches.len(), status.sessions[0].id), (1, 1, id));
    service.unwatch(&watch).unwrap();

    let anomaly = Anomaly { kind: "anr".into(), pid, ..Default::default() };
    assert!(service.trigger(&anomaly).unwrap().captureId > id);
    service.reportAnomaly(&anomaly).unwrap();
    let heard =
        || service.getStatus().unwrap().triggerCounts.iter().map(|it| it.count).sum::<i64>();
    eventually("both reports", || (heard() == 2).then_some(()));
}
