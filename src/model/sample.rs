//! A sample once its stack has been walked.

use super::{AddressSpace, Nanos};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arch {
    #[default]
    X86_64,
    Arm64,
    /// 32-bit, with Thumb.
    Arm,
}

impl Arch {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else if cfg!(target_arch = "arm") {
        Self::Arm
    } else {
        Self::X86_64
    };

    pub fn word_bytes(self) -> u8 {
        if self == Self::Arm {
            4
        } else {
            8
        }
    }

    /// The spelling of `uname -m`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
            Self::Arm => "armv7l",
        }
    }

    /// An address inside the call that would return here. The return address itself may belong
    /// to the next function.
    pub fn call_site(self, return_address: u64) -> u64 {
        return_address.wrapping_sub(match self {
            Self::X86_64 => 1,
            Self::Arm64 => 4,
            // Thumb's return addresses are odd. So no instruction begins at a call site.
            Self::Arm => 2,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// Unwinds a copy of this many bytes of stack.
    Dwarf {
        stack_bytes: u32,
    },
    /// Takes the kernel's walk of the frame pointers.
    FramePointers,
    None,
}

impl Default for CallGraph {
    fn default() -> Self {
        Self::Dwarf { stack_bytes: Self::MAX_STACK_BYTES }
    }
}

impl CallGraph {
    /// The most that the kernel will copy.
    pub const MAX_STACK_BYTES: u32 = 65_528;

    pub fn name(self) -> &'static str {
        match self {
            Self::Dwarf { .. } => "dwarf",
            Self::FramePointers => "fp",
            Self::None => "none",
        }
    }

    pub fn stack_bytes(self) -> u32 {
        match self {
            Self::Dwarf { stack_bytes } => stack_bytes,
            Self::FramePointers | Self::None => 0,
        }
    }
}

/// Why a stack stops short of its thread's root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cut {
    StackCopyEnded,
    NoMapping,
    NoUnwindInfo,
    UnreadableImage,
    BadUnwindInfo,
    TablesLate,
    MemoryLimit,
    FramePointersEnded,
    Not64Bit,
    NoTargetMemory,
    /// The thread left its CPU unseen, or its stack may not be taken then.
    NoSwitchSample,
}

impl Cut {
    /// The spelling in manifests and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::StackCopyEnded => "stack_copy_ended",
            Self::NoMapping => "no_mapping",
            Self::NoUnwindInfo => "no_unwind_info",
            Self::UnreadableImage => "unreadable_image",
            Self::BadUnwindInfo => "bad_unwind_info",
            Self::TablesLate => "tables_late",
            Self::MemoryLimit => "memory_limit",
            Self::FramePointersEnded => "frame_pointers_ended",
            Self::Not64Bit => "not_64_bit",
            Self::NoTargetMemory => "no_target_memory",
            Self::NoSwitchSample => "no_switch_sample",
        }
    }
}

/// Leaf first. Callers are call sites, not return addresses. An interpreter's frame is followed by
/// its dex pc.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
    pub cut: Option<Cut>,
}

impl Stack {
    /// Stands for all kernel frames where their addresses must not be stored.
    pub const HIDDEN_KERNEL: u64 = 0xffff_ffff_0000_0000;
    /// Stands for the address of `_text` where kernel addresses are stored, but it is not known.
    pub const UNKNOWN_KERNEL_TEXT: u64 = 0xffff_0000_0000_0000;
    /// The name of a kernel frame for which the recorder had none.
    pub const UNNAMED_KERNEL: &'static str = "[kernel]";
}

/// When and where an event fired, and how much of it the sample stands for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    pub time: Nanos,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub period: u64,
    /// An index into the capture's events.
    pub event: u8,
}

impl Tick {
    /// False for the idle task, a task outside our pid namespace, and a thread in its last
    /// microseconds, whose id the kernel has taken back and gives as -1.
    pub fn has_thread(&self) -> bool {
        self.pid != 0 && self.pid != u32::MAX && self.tid != u32::MAX
    }
}

/// All that a capture needs to know of one sample. It holds no stack memory.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub tick: Tick,
    pub process_name: &'a [u8],
    pub thread_name: &'a [u8],
    /// The process's mappings at that moment.
    pub space: &'a AddressSpace,
    pub stack: &'a Stack,
}
