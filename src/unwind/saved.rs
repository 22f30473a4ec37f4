//! One stack saved in a folder, in the layout of libunwindstack's `offline_files`.

use super::{Lookup, Registers, StackCopy, TableSource, Tables, Walker};
use crate::image::{functions, Elf, ImageSource, Symbol};
use crate::model::{
    printable_path, AddressSpace, Arch, Contents, Cut, Error, ErrorKind, MappedFile, Mapping,
    Result, Stack, MB,
};
use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_TABLE_BYTES: u64 = 1024 * MB;
/// In the order of their DWARF numbers.
const X86_64_REGISTERS: [&str; 8] = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"];

pub struct SavedStack {
    pub arch: Arch,
    registers: Registers,
    /// Each part of the stack's memory, and its address.
    parts: Vec<(u64, Vec<u8>)>,
    walker: Walker,
    pub space: AddressSpace,
    pub files: SavedFiles,
    pub stack: Stack,
}

pub struct SavedFiles {
    folder: PathBuf,
    /// Where the files that several saved stacks share really are.
    links: HashMap<String, String>,
    tables: HashMap<u64, std::result::Result<Tables, Cut>>,
    jit_code: Vec<SavedJitCode>,
}

struct SavedJitCode {
    tables: Tables,
    functions: Vec<Symbol>,
}

fn flaw(path: &Path, what: impl std::fmt::Display) -> Error {
    ErrorKind::InvalidArgument.because(format!(
        "{}: {what}; a saved stack is a folder with regs.txt, maps.txt, stack.data and the \
         binaries",
        printable_path(path)
    ))
}

/// What `parse` makes of each line that is not blank.
fn lines<T>(path: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let text = fs::read_to_string(path).map_err(|error| flaw(path, error))?;
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let bad = |number| flaw(path, format_args!("line {number} is malformed"));
    lines.map(|(number, line)| parse(line.trim()).ok_or_else(|| bad(number))).collect()
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits.trim().trim_start_matches("0x"), 16).ok()
}

/// Only `is_wide` tells arm64 from Arm where the file has just `pc`, `sp` and `lr`.
fn read_registers(path: &Path, is_wide: bool) -> Result<(Arch, Registers)> {
    let pair = |line: &str| line.split_once(':').and_then(|(k, v)| Some((k.to_owned(), hex(v)?)));
    let values: HashMap<_, _> = lines(path, pair)?.into_iter().collect();
    let has = |name| values.contains_key(name);
    let (arch, pc) = match (values.get("rip"), values.get("pc")) {
        (Some(&pc), _) if has("rsp") => (Arch::X86_64, pc),
        (_, Some(&pc)) if has("sp") && !has("r0") && (has("x0") || is_wide) => (Arch::Arm64, pc),
        (_, Some(&pc)) if has("sp") => (Arch::Arm, pc),
        _ => return Err(flaw(path, "these are not the registers of Arm, arm64 or x86_64")),
    };
    let mut registers = Registers { arch, pc, ..Registers::default() };
    for number in 0..32 {
        let name = match (arch, number) {
            (Arch::X86_64, 0..8) => X86_64_REGISTERS[usize::from(number)].into(),
            (Arch::Arm, 12) if has("ip") => "ip".into(),
            (Arch::Arm, 13) => "sp".into(),
            (Arch::Arm, 14) => "lr".into(),
            (Arch::X86_64 | Arch::Arm, _) => format!("r{number}"),
            (Arch::Arm64, 30) if has("lr") => "lr".into(),
            (Arch::Arm64, 31) => "sp".into(),
            (Arch::Arm64, _) => format!("x{number}"),
        };
        values.get(&name).into_iter().for_each(|&value| registers.set(number, value));
    }
    Ok((arch, registers))
}

fn parse_mapping(line: &str) -> Option<Mapping> {
    let mut rest = line;
    let mut field = || {
        let (field, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        rest = after.trim_start();
        field
    };
    let [addresses, rights, offset, _device, _inode] = std::array::from_fn(|_| field());
    let (start, end) = addresses.split_once('-')?;
    let is_code = rights.contains('x');
    let offset = hex(offset)?;
    let contents = if is_code { Contents::Code } else { Contents::Bytecode };
    let is_anonymous = rest.is_empty() || rest.trim_start_matches('<').starts_with("anonymous:");
    let path = if is_code && is_anonymous { MappedFile::ANONYMOUS } else { rest.as_bytes() };
    let file = Arc::new(MappedFile { contents, ..MappedFile::named(path) });
    Some(Mapping { start: hex(start)?, end: hex(end)?, offset, file })
}

/// `NAME0.data`, `NAME1.data` and so on.
fn numbered(folder: &Path, name: &str) -> Vec<PathBuf> {
    let paths = (0..).map(|number| folder.join(format!("{name}{number}.data")));
    paths.take_while(|path| path.exists()).collect()
}

/// The file starts with the address of the memory that follows.
fn read_dump(path: &PathBuf) -> Result<(u64, Vec<u8>)> {
    let bytes = fs::read(path).map_err(|error| flaw(path, error))?;
    let (start, bytes) = bytes.split_first_chunk().ok_or_else(|| flaw(path, "it is cut"))?;
    Ok((u64::from_le_bytes(*start), bytes.to_vec()))
}

fn read_stack(folder: &Path) -> Result<Vec<(u64, Vec<u8>)>> {
    let mut paths = numbered(folder, "stack");
    paths.extend(paths.is_empty().then(|| folder.join("stack.data")));
    paths.iter().map(read_dump).collect()
}

fn read_jit_code(folder: &Path) -> Vec<SavedJitCode> {
    let read = |path: &PathBuf| {
        let elf = Elf::from_memory(read_dump(path).ok()?.1)?;
        Some(SavedJitCode {
            tables: Tables::load(&elf, MAX_TABLE_BYTES).ok()?,
            functions: functions(&elf)?,
        })
    };
    numbered(folder, "jit").iter().filter_map(read).collect()
}

impl SavedStack {
    pub fn load(folder: &Path) -> Result<Self> {
        let mappings = lines(&folder.join("maps.txt"), parse_mapping);
        let link = |line: &str| line.split_once(' ').map(|(to, name)| (name.into(), to.into()));
        let links = Some(folder.join("links.txt")).filter(|path| path.exists());
        let links = links.map_or(Ok(Vec::new()), |path| lines(&path, link))?.into_iter().collect();
        let jit_code = read_jit_code(folder);
        let files = SavedFiles { folder: folder.into(), links, tables: HashMap::new(), jit_code };
        let first_arch = mappings.iter().flatten().find_map(|mapping| files.open(mapping)?.arch());
        let (arch, registers) =
            read_registers(&folder.join("regs.txt"), first_arch != Some(Arch::Arm))?;
        let mut space = AddressSpace::default();
        let mut highest = registers.sp();
        for mapping in mappings? {
            highest = highest.max(mapping.end);
            space.insert(mapping);
        }
        // No address has a bit above the highest one's, so those are authentication codes.
        let address_mask = u64::MAX >> (highest | 1).leading_zeros();
        Ok(Self {
            arch,
            registers,
            parts: read_stack(folder)?,
            walker: Walker::new(arch, if arch == Arch::Arm64 { address_mask } else { u64::MAX }),
            space,
            files,
            stack: Stack::default(),
        })
    }

    /// Sets `stack`.
    pub fn walk(&mut self) {
        let Self { registers, parts, walker, space, files, stack, .. } = self;
        let copy = StackCopy { others: parts, ..StackCopy::new(0, &[]) };
        // A dump may leave out the words next to the stack pointer.
        let first = parts.first().map_or(0, |(start, _)| *start);
        let copy = copy.part_at(first).part_at(registers.sp());
        // These tables are never late.
        let _ = walker.walk(registers, copy, space, files, stack);
    }

    /// The frames as libunwindstack gives them. It takes the instruction that a signal interrupted
    /// for a return address, where the walker does not.
    pub fn libunwindstack_frames(&mut self) -> Vec<u64> {
        let Self { arch, walker, space, files, stack, .. } = self;
        let mut frames = stack.user.clone();
        for (caller, &callee) in frames.iter_mut().skip(1).zip(&stack.user) {
            if *caller != 0 && walker.is_signal_trampoline(callee, space, files) {
                *caller = arch.call_site(*caller);
            }
            if *arch == Arch::Arm && !walker.is_signal_trampoline(*caller, space, files) {
                *caller = space
                    .find_code(*caller)
                    .map_or(*caller, |it| files.start_of_arm_call(it, *caller));
            }
        }
        frames
    }
}

impl SavedFiles {
    /// A call has four bytes, but for Thumb's through a register.
    fn start_of_arm_call(&self, mapping: &Mapping, call_site: u64) -> u64 {
        let start = call_site.wrapping_sub(2);
        let code = self.source(mapping).and_then(|it| it.read(mapping.file_offset(start & !1), 4));
        let is_wide = matches!(code.as_deref(), Some([_, 0xf0..=0xff, _, 0xe0..=0xff]));
        if call_site % 2 == 0 || is_wide {
            start
        } else {
            call_site
        }
    }

    fn jit_code_at(&self, address: u64) -> Option<(&Tables, &Symbol)> {
        let mut all = self
            .jit_code
            .iter()
            .flat_map(|it| it.functions.iter().map(|function| (&it.tables, function)));
        all.find(|(_, function)| address.wrapping_sub(function.address) < function.length)
    }

    pub fn jit_function(&self, address: u64) -> Option<Symbol> {
        self.jit_code_at(address).map(|(_, function)| function.clone())
    }

    pub fn source(&self, mapping: &Mapping) -> Option<ImageSource> {
        let name = std::str::from_utf8(&mapping.file.path).ok()?;
        let path = self.folder.join(self.links.get(name).map_or(name, String::as_str));
        path.is_file().then_some(())?;
        // The signal trampoline is looked for only in an image that was never a file.
        match name.trim_start_matches('[').starts_with("vdso") {
            true => fs::read(path).ok().map(ImageSource::Memory),
            false => ImageSource::from_file(File::open(path).ok()?),
        }
    }

    pub fn open(&self, mapping: &Mapping) -> Option<Elf> {
        Elf::mapped_by(mapping, self.source(mapping)?)
    }
}

impl TableSource for SavedFiles {
    fn tables(&mut self, mapping: &Mapping) -> Lookup<'_> {
        if !self.tables.contains_key(&mapping.start) {
            let elf = self.open(mapping).ok_or(Cut::UnreadableImage);
            let tables = elf.and_then(|elf| Tables::load(&elf, MAX_TABLE_BYTES));
            self.tables.insert(mapping.start, tables);
        }
        self.tables[&mapping.start].as_ref().map_or_else(|&cut| Lookup::Missing(cut), Lookup::Ready)
    }

    fn generated(&mut self, _: &AddressSpace, address: u64) -> Lookup<'_> {
        self.jit_code_at(address)
            .map_or(Lookup::Missing(Cut::NoUnwindInfo), |(tables, _)| Lookup::Ready(tables))
    }
}
