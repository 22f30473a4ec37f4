//! The code of the processes and the kernel that are running on this machine.

mod art;
mod closed;
mod jit_folder;
mod kernel;
mod lent;
mod open;
mod packed;

pub use art::{ListEntry, TargetMemory};
pub use closed::{file_notes, is_compiled_java};
pub use jit_folder::PerfMap;
pub use kernel::KernelSymbols;
pub use lent::LentFiles;
pub use open::{modified_at, namesakes, Images};
