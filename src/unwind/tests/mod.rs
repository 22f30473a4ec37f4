//! Hand-built stacks and tables. Each test is named for the hazard that it guards against.

mod arm64;
mod rig;
mod untrusted;
mod x86_64;
