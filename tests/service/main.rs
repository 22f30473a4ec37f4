//! The real programs, on real processes, perf events and binder.

#[macro_use]
mod support;

mod access;
mod accuracy;
mod always_on;
mod android_stacks;
mod bad_input;
mod bounds;
mod calls;
mod counters;
mod device_test;
mod doctor;
mod faults;
mod fleet;
mod following;
mod history;
mod java_stacks;
mod loans;
mod methods;
mod oversize;
mod phone;
mod record;
mod recovery;
mod released;
mod remote;
mod soak;
mod targets;
mod timeline;
mod top;
mod triggers;
mod troubleshooting;
mod uploads;
