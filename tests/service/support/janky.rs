//! The example app that stalls to order.

use super::{Process, Scratch};
use std::io::Write;
use std::path::PathBuf;

impl Scratch {
    pub fn janky(&self, name: &str) -> PathBuf {
        self.compile("examples/workload/janky.c", name, &[])
    }
}

impl Process {
    /// Has `janky` stall, and returns for how many milliseconds it really did.
    pub fn stall(&mut self, kind: &str, millis: u32) -> u32 {
        self.ask_for_millis(&format!("{kind} {millis}"))
    }

    /// For how many milliseconds in all `janky` has stood still while it meant to compute.
    pub fn paused(&mut self) -> u32 {
        self.ask_for_millis("paused")
    }

    fn ask_for_millis(&mut self, order: &str) -> u32 {
        self.child.stdin.as_ref().unwrap().write_all(format!("{order}\n").as_bytes()).unwrap();
        self.line().rsplit(' ').next().unwrap().parse().unwrap()
    }
}
