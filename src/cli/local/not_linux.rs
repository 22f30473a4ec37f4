//! Stands in for this folder on a host that cannot record.

use super::output::Output;
use super::record::RecordVerb;
use super::stat::StatVerb;
use super::top::Stopper;
use super::Transport;
use crate::commands::{ControlVerb, DoctorOptions, EventsOptions, Failure, Outcome, TopOptions};
use crate::sys::signal::StopSignals;
use serde_json::Value;
use std::io::{self, Write};

fn needs_linux<T>() -> Outcome<T> {
    let why = "profiling this machine needs Linux; give --adb to profile an Android device";
    Err(Failure::Refused(why.into()))
}

pub fn prepare() {}

pub fn record(_: &RecordVerb, _: &Transport, _: StopSignals, _: Output) -> Outcome<u8> {
    needs_linux()
}

pub fn stat(_: &StatVerb, _: &Transport, _: StopSignals, _: Box<dyn Write>) -> Outcome {
    needs_linux()
}

pub fn top(
    _: &TopOptions,
    _: &Transport,
    _: impl FnOnce(Stopper) -> io::Result<()>,
    _: &mut dyn FnMut(Value) -> io::Result<()>,
    _: &mut dyn Write,
) -> Outcome {
    needs_linux()
}

pub fn events(_: &EventsOptions, _: &Transport) -> Outcome {
    needs_linux()
}

pub fn doctor(_: &DoctorOptions, _: &Transport) -> Outcome {
    needs_linux()
}

pub enum LocalDaemon {}

impl LocalDaemon {
    pub fn reach(_: &Transport) -> Outcome<Self> {
        needs_linux()
    }

    pub fn run(&self, _: ControlVerb, _: &mut dyn Write, _: &mut dyn Write) -> Outcome {
        match *self {}
    }

    pub fn run_words(&self, _: &[String]) -> u8 {
        match *self {}
    }
}
