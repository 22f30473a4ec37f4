//! Stops an app on a device, and starts it cold.

use super::Adb;
use crate::commands::{Failure, Outcome};
use crate::model::printable;
use std::io;

const AS_A_LAUNCHER: [&str; 4] =
    ["-a", "android.intent.action.MAIN", "-c", "android.intent.category.LAUNCHER"];

pub struct App {
    adb: Adb,
    package: String,
    /// PACKAGE/CLASS.
    component: String,
    user: String,
}

/// What the program said, on both streams. `am` reports some failures only in words.
fn run(adb: &Adb, words: &[&str]) -> Outcome<String> {
    let line = shlex::try_join(words.iter().copied()).map_err(io::Error::other)?;
    let mut said = Vec::new();
    let mut remarks = Vec::new();
    let outcome =
        adb.shell(&line, &mut |bytes| io::Write::write_all(&mut said, bytes), &mut remarks);
    let said = String::from_utf8_lossy(&[said, remarks].concat()).trim().to_owned();
    match outcome {
        Ok(()) if !said.lines().any(|line| line.starts_with("Error")) => Ok(said),
        Ok(()) | Err(Failure::Reported(_)) => Err(Failure::Refused(format!(
            "`{}` failed: {}; check the package and --activity",
            printable(&line),
            printable(said)
        ))),
        Err(failure) => Err(failure),
    }
}

impl App {
    /// `process` is the package, or one of its `:service` processes.
    pub fn find(
        adb: &Adb,
        process: &str,
        activity: Option<&str>,
        user: Option<i32>,
    ) -> Outcome<Self> {
        let package = process.trim().split(':').next().unwrap_or_default();
        let user = user.map_or("current".into(), |user| user.to_string());
        let component = match activity.map(str::trim) {
            Some(whole) if whole.contains('/') => whole.into(),
            Some(class) => format!("{package}/{class}"),
            None => {
                let ask = ["cmd", "package", "resolve-activity", "--brief", "--user", &user];
                let answer = run(adb, &[&ask[..], &AS_A_LAUNCHER, &[package]].concat())?;
                let own = answer
                    .lines()
                    .map(str::trim)
                    .find(|line| line.starts_with(&format!("{package}/")));
                let missing = format!("{} has no one activity for the launcher; check that it is installed, or give --activity", printable(package));
                own.ok_or(Failure::Refused(missing))?.into()
            }
        };
        Ok(Self { adb: adb.clone(), package: package.into(), component, user })
    }

    pub fn stop(&self) -> Outcome {
        run(&self.adb, &["am", "force-stop", "--user", &self.user, &self.package]).map(drop)
    }

    pub fn start(&self) -> Outcome {
        run(
            &self.adb,
            &[&["am", "start", "--user", &self.user][..], &AS_A_LAUNCHER, &["-n", &self.component]]
                .concat(),
        )
        .map(drop)
    }
}
