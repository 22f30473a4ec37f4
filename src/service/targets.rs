//! From a caller's `SessionConfig` to the processes that it means.

use crate::model::{Error, Gate, Result};
use crate::platform::binder::SessionConfig;
use crate::process::{Aim, Choice, ProcessName, Target, MAX_TARGETS};

const MAX_NAME_BYTES: usize = 255;

#[derive(Default)]
pub struct Chosen {
    pub targets: Vec<Target>,
    pub aim: Aim,
    pub note: Option<String>,
}

pub fn choose(config: &SessionConfig, gate: Option<&Gate>) -> Result<Chosen> {
    let has_name = !config.processName.is_empty();
    let mut chosen = match (config.pid, has_name, config.systemWide) {
        (pid @ ..0, ..) => return Err(not_a_pid(pid)),
        (_, false, _) if config.waitForStart => {
            return Err(Error::invalid("only a name can be waited for; give --name"))
        }
        (0, false, true) if config.morePids.is_empty() => return Ok(Chosen::default()),
        (1.., false, false) => by_pids(config)?,
        (0, true, false) if config.morePids.is_empty() => by_name(config, gate)?,
        _ => {
            return Err(Error::invalid(
                "name exactly one target: a pid from 1 up, a process name, or the whole system",
            ))
        }
    };
    chosen.aim.processes = chosen.targets.iter().map(|target| target.id).collect();
    chosen.aim.from_exec = config.fromExec && !config.waitForStart;
    chosen.aim.takes_children = !config.skipExistingChildren && !config.fromExec;
    Ok(chosen)
}

fn not_a_pid(pid: i32) -> Error {
    Error::invalid(format!("{pid} is not a pid; give one from 1 up"))
}

fn by_pids(config: &SessionConfig) -> Result<Chosen> {
    if config.morePids.len() >= MAX_TARGETS {
        return Err(Error::invalid(format!("give at most {MAX_TARGETS} pids, or their parent's")));
    }
    let mut targets: Vec<Target> = Vec::new();
    for &pid in [config.pid].iter().chain(&config.morePids) {
        let pid = u32::try_from(pid).ok().filter(|&pid| pid > 0).ok_or_else(|| not_a_pid(pid))?;
        if targets.iter().all(|known| known.id.pid != pid) {
            targets.push(Target::with_pid(pid)?);
        }
    }
    Ok(Chosen { targets, ..Chosen::default() })
}

fn by_name(config: &SessionConfig, gate: Option<&Gate>) -> Result<Chosen> {
    let mut name = ProcessName::new(&config.processName, config.androidUser.try_into().ok());
    if config.processName.len() > MAX_NAME_BYTES || name.as_bytes().is_empty() {
        return Err(Error::invalid(format!(
            "no process name is empty, or has over {MAX_NAME_BYTES} bytes; check the name"
        )));
    }
    if config.waitForStart {
        return Ok(Chosen {
            aim: Aim { awaited: Some(name), ..Aim::default() },
            ..Chosen::default()
        });
    }
    let Choice { targets, android_user, note } = Choice::of_name(&name, gate)?;
    name.android_user = Some(android_user);
    Ok(Chosen { targets, aim: Aim { package: Some(name), ..Aim::default() }, note })
}
