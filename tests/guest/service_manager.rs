//! The guest's service manager. Like Android's, it asks SELinux who may add and find a name.

use rsbinder::hub::android_16::android::os::{
    Service::Service, ServiceWithMetadata::ServiceWithMetadata,
};
use rsbinder::{
    Binder, ExceptionCode, Interface, Parcel, ProcessState, Remotable, SIBinder, Status, StatusCode,
};
use std::collections::HashMap;
use std::error::Error;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::sync::Mutex;

// Positions in Android 16's IServiceManager.aidl.
const GET_SERVICE_2: u32 = 2;
const CHECK_SERVICE_2: u32 = 4;
const ADD_SERVICE: u32 = 5;

struct ServiceManager {
    /// From a `service_contexts` file.
    labels: HashMap<String, String>,
    services: Mutex<HashMap<String, SIBinder>>,
}

impl ServiceManager {
    fn caller_may(&self, permission: &str, name: &str) -> bool {
        let caller = rsbinder::get_calling_sid().unwrap_or_default();
        let caller = caller.to_string_lossy();
        let allowed = self.labels.get(name).is_some_and(|label| {
            policy_allows(&caller, label, permission).expect("SELinux should answer")
        });
        if !allowed {
            println!("denied {{ {permission} }} for name={name} scontext={caller}");
        }
        allowed
    }
}

fn policy_allows(source: &str, target: &str, permission: &str) -> Result<bool, Box<dyn Error>> {
    let number = |path: &str| -> Result<u32, Box<dyn Error>> {
        let path = format!("/sys/fs/selinux/class/service_manager/{path}");
        Ok(fs::read_to_string(path)?.trim().parse()?)
    };
    let mut access = File::options().read(true).write(true).open("/sys/fs/selinux/access")?;
    access.write_all(format!("{source} {target} {}", number("index")?).as_bytes())?;
    let mut answer = String::new();
    access.read_to_string(&mut answer)?;
    let allowed = u32::from_str_radix(answer.split(' ').next().unwrap_or_default(), 16)?;
    Ok(allowed & (1 << (number(&format!("perms/{permission}"))? - 1)) != 0)
}

impl Remotable for ServiceManager {
    fn descriptor() -> &'static str {
        "android.os.IServiceManager"
    }

    fn on_transact(
        &self,
        code: u32,
        call: &mut Parcel,
        reply: &mut Parcel,
    ) -> rsbinder::Result<()> {
        let mut services = self.services.lock().unwrap();
        match code {
            GET_SERVICE_2 | CHECK_SERVICE_2 => {
                let name: String = call.read()?;
                let service = services.get(&name).filter(|_| self.caller_may("find", &name));
                let found = ServiceWithMetadata { service: service.cloned(), isLazyService: false };
                reply.write(&Status::from(ExceptionCode::None))?;
                reply.write(&Service::ServiceWithMetadata(found))
            }
            ADD_SERVICE => {
                let name: String = call.read()?;
                if !self.caller_may("add", &name) {
                    return reply.write(&Status::from(ExceptionCode::Security));
                }
                services.insert(name, call.read()?);
                reply.write(&Status::from(ExceptionCode::None))
            }
            _ => Err(StatusCode::UnknownTransaction),
        }
    }

    fn on_dump(&self, _: &mut dyn Write, _: &[String]) -> rsbinder::Result<()> {
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: guest-servicemanager SERVICE_CONTEXTS")?;
    let labels = fs::read_to_string(path)?
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, label)| (name.to_owned(), label.trim().to_owned()))
        .collect();
    let manager = Binder::new(ServiceManager { labels, services: Mutex::default() });
    ProcessState::init_default()?.become_context_manager(manager.as_binder())?;
    println!("ready");
    Ok(ProcessState::join_thread_pool()?)
}
