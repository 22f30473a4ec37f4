//! Unwinds the copies of the stack in a `--call-graph dwarf` recording, with the daemon's walker.

use std::collections::{BTreeMap, HashMap};

use super::images::RecordedImages;
use super::record::UserCopy;
use crate::analysis::spelling::first_few;
use crate::model::{AddressSpace, Arch, Cut, Mapping, Stack, MB};
use crate::unwind::{Lookup, Registers, StackCopy, TableSource, Tables, Walker};

const MAX_TABLE_BYTES: u64 = 1024 * MB;

#[derive(Default)]
pub struct CopyUnwinder {
    walker: Option<Walker>,
    tables: LoadedTables,
    stack: Stack,
    /// The end of the highest mapping so far. A return address has no bit above those of it.
    pub highest_address: u64,
    too_deep: u64,
    not_walked: u64,
    /// The stacks that have stopped for want of a file, by its path.
    stopped_in: BTreeMap<Box<[u8]>, u64>,
}

#[derive(Default)]
struct LoadedTables {
    by_path: HashMap<Box<[u8]>, Result<Tables, Cut>>,
    bytes: u64,
}

struct HostTables<'a, 'b> {
    loaded: &'a mut LoadedTables,
    images: &'a mut RecordedImages<'b>,
}

impl TableSource for HostTables<'_, '_> {
    fn tables(&mut self, mapping: &Mapping) -> Lookup<'_> {
        let path = &mapping.file.path;
        let LoadedTables { by_path, bytes } = &mut *self.loaded;
        if !by_path.contains_key(path) {
            let code = self.images.code(mapping).ok_or(Cut::UnreadableImage);
            let tables =
                code.and_then(|elf| Tables::load(&elf, MAX_TABLE_BYTES.saturating_sub(*bytes)));
            *bytes += tables.as_ref().map_or(0, Tables::memory_bytes);
            by_path.insert(path.clone(), tables);
        }
        by_path[path].as_ref().map_or_else(|&cut| Lookup::Missing(cut), Lookup::Ready)
    }
}

impl CopyUnwinder {
    /// The user's frames. There are none if the registers are not those of Arm, arm64 or x86_64.
    pub fn walk(
        &mut self,
        copy: UserCopy,
        space: &AddressSpace,
        images: &mut RecordedImages,
    ) -> &Stack {
        let arch = images.recorder.arch_by(copy.register_mask);
        let registers =
            arch.and_then(|arch| Registers::from_masked(arch, copy.register_mask, copy.registers));
        let Some(registers) =
            registers.and_then(|it| if copy.is_64_bit { Some(it) } else { it.narrowed() })
        else {
            self.not_walked += 1;
            self.stack = Stack { cut: Some(Cut::Not64Bit), ..Stack::default() };
            return &self.stack;
        };
        let arch = registers.arch;
        let walker = self.walker.get_or_insert_with(|| Walker::new(arch, u64::MAX));
        if arch == Arch::Arm64 {
            walker.address_mask = u64::MAX >> (self.highest_address | 1).leading_zeros();
        }
        let stack = StackCopy::new(registers.sp(), copy.stack);
        let mut source = HostTables { loaded: &mut self.tables, images };
        // These tables are never late.
        let _ = walker.walk(&registers, stack, space, &mut source, &mut self.stack);
        match (self.stack.cut, self.stack.user.last().and_then(|&last| space.find(last))) {
            (Some(Cut::StackCopyEnded), _) if !copy.stack.is_empty() => self.too_deep += 1,
            (Some(Cut::UnreadableImage), Some(last)) => {
                *self.stopped_in.entry(last.file.path.clone()).or_default() += 1
            }
            _ => {}
        }
        &self.stack
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.too_deep > 0 {
            notes.push(format!(
                "{} stacks are deeper than the recording's copy of them; record with --call-graph \
                 dwarf,65528",
                self.too_deep
            ));
        }
        if !self.stopped_in.is_empty() {
            let mut paths = Vec::from_iter(&self.stopped_in);
            paths.sort_by_key(|(_, &stacks)| std::cmp::Reverse(stacks));
            notes.push(format!(
                "{} stacks stop in {}, for want of unwind tables; give --symbols the builds that \
                 were sampled",
                self.stopped_in.values().sum::<u64>(),
                first_few(paths.iter().map(|(path, _)| String::from_utf8_lossy(path)))
            ));
        }
        if self.not_walked > 0 {
            notes.push(format!(
                "{} samples hold a copy of the stack that is not of Arm, arm64 or x86_64, and is not \
                 unwound; record with frame pointers",
                self.not_walked
            ));
        }
        notes
    }
}
