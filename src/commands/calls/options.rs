//! Turns the flags of a session into its request.

use crate::commands::flags::{CallOptions, RecordOptions, SessionOptions, StatOptions};
use crate::platform::binder::SessionConfig;

impl SessionOptions {
    pub fn config(&self) -> SessionConfig {
        let groups = self.group.iter().map(|group| format!("{{{group}}}"));
        let always = self.use_devfreq_counters.then(|| "always".into());
        SessionConfig {
            pid: self.pid.first().copied().unwrap_or(0),
            morePids: self.pid.iter().skip(1).copied().collect(),
            skipExistingChildren: self.skip_existing_children,
            processName: self.name.clone().unwrap_or_default(),
            androidUser: self.user.unwrap_or(-1),
            systemWide: self.pid.is_empty() && self.name.is_none(),
            durationMillis: self.duration.unwrap_or(0),
            event: self.event.iter().cloned().chain(groups).collect::<Vec<_>>().join(","),
            borrowCounters: always.or(self.borrow_counters.clone()).unwrap_or_default(),
            maxCpuPercent: self.cpu_limit.unwrap_or(0),
            urgent: self.urgent,
            tag: self.tag.clone().unwrap_or_default(),
            ..Default::default()
        }
    }
}

impl RecordOptions {
    pub fn config(&self) -> SessionConfig {
        let (call_graph, stack_bytes) = self.call_graph.clone().unwrap_or_default();
        SessionConfig {
            frequencyHz: self.frequency.unwrap_or(0),
            period: self.period.unwrap_or(0),
            callGraph: call_graph,
            stackBytes: stack_bytes,
            offCpu: self.off_cpu,
            labels: self.label.clone(),
            maxFileKb: self.size_limit.unwrap_or(0),
            maxMemoryMb: self.memory_limit.unwrap_or(0),
            waitForStart: self.wait || self.wait_timeout.is_some(),
            waitMillis: self.wait_timeout.unwrap_or(0),
            ..self.counted.added_to(self.session.config())
        }
    }
}

impl StatOptions {
    pub fn config(&self) -> SessionConfig {
        self.counted.added_to(self.session.config())
    }
}

impl CallOptions {
    fn added_to(&self, config: SessionConfig) -> SessionConfig {
        // The daemon has another working directory.
        let in_full = |file: &String| {
            std::path::absolute(file).map_or(file.clone(), |it| it.to_string_lossy().into())
        };
        SessionConfig {
            countedFunctions: self.calls.clone(),
            countedFiles: self.calls_in.iter().map(in_full).collect(),
            maxCallsPerSecond: self.calls_limit.unwrap_or(0).into(),
            ..config
        }
    }
}
