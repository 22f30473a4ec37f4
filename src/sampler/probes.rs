//! Finds the functions whose calls are to be counted.

use crate::image::{entry_points, Elf};
use crate::model::{printable, printable_path, Arch, Contents, Error, ErrorKind, Result};
use crate::process::MapSources;
use crate::symbolize::readable;
use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Each takes two events on each CPU, and the kernel takes tens of milliseconds to close one.
const MAX_FUNCTIONS: usize = 16;
const MAX_PROBES: usize = 32;
const MAX_FILES: usize = 256;
const MAX_NAME_BYTES: usize = 1024;

/// One way into a function. Overloads, and a compiler's specialised copies, each have their own.
#[derive(Clone)]
pub struct CallProbe {
    pub symbol: String,
    pub image: String,
    pub file: Arc<CStr>,
    pub offset: u64,
}

pub struct ProbeSearch<'a> {
    missing: Vec<&'a str>,
    found: Vec<CallProbe>,
}

impl<'a> ProbeSearch<'a> {
    pub fn new(functions: &'a [String]) -> Result<Self> {
        let mut missing: Vec<_> =
            functions.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).collect();
        let mut seen = HashSet::new();
        missing.retain(|&name| seen.insert(name));
        if !(1..=MAX_FUNCTIONS).contains(&missing.len())
            || missing.iter().any(|it| it.len() > MAX_NAME_BYTES)
        {
            return Err(Error::invalid(format!(
                "name from 1 to {MAX_FUNCTIONS} functions to count, each of ordinary length"
            )));
        }
        Ok(Self { missing, found: Vec::new() })
    }

    /// A function is that of the first file to define it.
    pub fn in_files(mut self, paths: &[String]) -> Result<Vec<CallProbe>> {
        if paths.len() > MAX_FILES {
            return Err(Error::invalid(format!(
                "name at most {MAX_FILES} files to look for functions in"
            )));
        }
        for path in paths.iter().map(Path::new) {
            let elf = Elf::open(path).filter(|_| path.is_absolute()).ok_or_else(|| {
                Error::invalid(format!(
                    "cannot read {} as ELF; give the full path of a program or a library",
                    printable_path(path)
                ))
            })?;
            self.search(&elf, path.as_os_str().as_bytes())?;
        }
        self.finish()
    }

    /// From the lowest address up, so the program comes first.
    pub fn in_process(mut self, pid: u32, sources: &MapSources) -> Result<Vec<CallProbe>> {
        let images = sources.passing_images();
        let space = sources.load(pid).space;
        let mut seen = HashSet::new();
        for mapping in space.chunks().iter().flat_map(|chunk| chunk.iter()) {
            let name = mapping.file.name();
            let is_java = name.ends_with(b".oat") || name.ends_with(b".odex");
            let is_wanted =
                !self.missing.is_empty() && !is_java && mapping.file.contents == Contents::Code;
            let elf =
                (is_wanted && seen.insert(mapping.image_key())).then(|| images.open(pid, mapping));
            elf.flatten().into_iter().try_for_each(|elf| self.search(&elf, name))?;
        }
        self.finish()
    }

    fn search(&mut self, elf: &Elf, image: &[u8]) -> Result<()> {
        let path =
            elf.path.as_ref().and_then(|path| CString::new(path.as_os_str().as_bytes()).ok());
        let Some(file) = path.filter(|_| !self.missing.is_empty()).map(Arc::<CStr>::from) else {
            return Ok(());
        };
        let words: Vec<_> =
            self.missing.iter().filter_map(|name| name.rsplit([':', '~']).next()).collect();
        let mut defined = HashSet::new();
        for entry in entry_points(elf, &words) {
            let Some(name) = original_of(&entry.name) else { continue };
            let symbol = readable(name);
            let Some(&asked) =
                self.missing.iter().find(|&&it| it == symbol || it.as_bytes() == name)
            else {
                continue;
            };
            let refuse = |why: &str| {
                ErrorKind::Unsupported.because(format!("cannot count {}: {why}", printable(asked)))
            };
            if elf.arch() != Some(Arch::NATIVE) || Arch::NATIVE == Arch::Arm {
                return Err(refuse(
                    "the kernel can probe only its own 64-bit code; use a 64-bit build",
                ));
            }
            if entry.is_indirect {
                return Err(refuse("it only chooses a variant for this CPU; name the variant that `profiler report` shows"));
            }
            defined.insert(asked);
            let is_new =
                |&offset: &u64| !self.found.iter().any(|it| it.offset == offset && it.file == file);
            let Some(offset) = elf.layout.offset_of(entry.address).filter(is_new) else { continue };
            if self.found.len() == MAX_PROBES {
                return Err(refuse(
                    "it has too many overloads or instances; give one's mangled name",
                ));
            }
            self.found.push(CallProbe {
                symbol,
                image: String::from_utf8_lossy(image).into(),
                file: file.clone(),
                offset,
            });
        }
        self.missing.retain(|name| !defined.contains(name));
        Ok(())
    }

    fn finish(self) -> Result<Vec<CallProbe>> {
        match self.missing.is_empty() {
            true => Ok(self.found),
            false => Err(ErrorKind::NotFound.because(format!(
                "no function is named {}; it may be inlined or stripped, or in a file that --calls-in must name",
                printable(self.missing.join(", "))
            ))),
        }
    }
}

/// The name without the mark of a specialised copy. None for a piece that is jumped to from within.
fn original_of(symbol: &[u8]) -> Option<&[u8]> {
    let mut parts = symbol.split(|&byte| byte == b'.');
    let name = parts.next()?;
    let marks: [&[u8]; 5] = [b"isra", b"constprop", b"llvm", b"lto_priv", b"__uniq"];
    match parts.all(|part| marks.contains(&part) || part.iter().all(u8::is_ascii_digit)) {
        true => Some(name),
        // Go's names have dots of their own.
        false => (!symbol.starts_with(b"_Z")).then_some(symbol),
    }
}

#[cfg(test)]
#[test]
fn a_specialised_copy_is_its_function_and_a_piece_is_not() {
    let symbols = ["f.constprop.0.isra.0", "f.part.0", "_Z1fv.cold", "_Z1fv.llvm.12", "main.run"];
    let originals =
        symbols.map(|it| original_of(it.as_bytes()).map(|it| std::str::from_utf8(it).unwrap()));
    assert_eq!(originals, [Some("f"), Some("f.part.0"), None, Some("_Z1fv"), Some("main.run")]);
}
