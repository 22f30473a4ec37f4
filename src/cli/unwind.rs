//! The `unwind` verb: one saved stack, through the daemon's own walker.

use crate::analysis::demangle;
use crate::commands::Outcome;
use crate::image::{methods_at, symbols_at, Symbol};
use crate::model::{printable, Arch, Contents, Mapping};
use crate::unwind::SavedStack;
use std::io::Write;
use std::path::Path;

pub fn run(folder: &Path, out: &mut dyn Write) -> Outcome {
    let mut saved = SavedStack::load(folder)?;
    saved.walk();
    for (number, address) in saved.libunwindstack_frames().into_iter().enumerate() {
        let (pc, place) = match saved.space.find(address) {
            Some(mapping) => describe(&saved, mapping, address),
            None => (address, "[unknown]".into()),
        };
        let digits = 2 * usize::from(saved.arch.word_bytes());
        writeln!(out, "#{number:02} pc {pc:0digits$x}  {place}")?;
    }
    if let Some(cause) = saved.stack.cut {
        eprintln!("profiler: the stack stops short of its root: {}", cause.name());
    }
    Ok(())
}

/// The address as its image counts them, then the image and the symbol.
fn describe(saved: &SavedStack, mapping: &Mapping, address: u64) -> (u64, String) {
    let files = &saved.files;
    let thumb_bit = u64::from(saved.arch == Arch::Arm);
    let offset = mapping.file_offset(address);
    let mut image = mapping.file.path.clone();
    let mut pc = offset;
    let mut symbol = None;
    if mapping.file.contents == Contents::Bytecode {
        symbol = files.source(mapping).and_then(|file| methods_at(&file, &[offset]).pop());
    } else if let Some(function) = files.jit_function(address) {
        symbol = Some(Symbol { address: mapping.file_offset(function.address), ..function });
    } else if let Some(elf) = files.open(mapping) {
        pc = elf.layout.address_of(offset).unwrap_or(offset);
        symbol = symbols_at(&elf, &[pc]).pop();
        image = elf.entry_name.as_ref().map_or(image, |name| mapping.file.entry(name).path);
    }
    let symbol = symbol.map_or(String::new(), |symbol| {
        match pc.saturating_sub(symbol.address) & !thumb_bit {
            0 => format!(" ({})", printable(demangle(&symbol.name))),
            into => format!(" ({}+{into})", printable(demangle(&symbol.name))),
        }
    });
    // libunwindstack counts a dex pc from its mapping's start.
    let is_bytecode = mapping.file.contents == Contents::Bytecode;
    (if is_bytecode { address - mapping.start } else { pc }, printable(image) + &symbol)
}
