//! arm64 and x86_64 machine code, as text.

use std::ops::Range;

use yaxpeax_arch::{Decoder, LengthedInstruction, U8Reader};

use crate::analysis::symbols::Binary;
use crate::model::Arch;

const ARM_INSTRUCTION_BYTES: u64 = 4;
const ARM_PAGE_BYTES: u64 = 4096;

/// Each instruction's addresses and text. Together they cover the extent.
pub fn disassemble(binary: &Binary, extent: Range<u64>) -> Option<Vec<(Range<u64>, String)>> {
    let elf = binary.code.as_ref()?;
    let arch = elf.arch().filter(|&arch| arch != Arch::Arm)?;
    let place = elf.rest_of_segment(extent.start)?;
    let code = elf.read(place.offset, extent.end - extent.start)?;
    let mut address = extent.start;
    let mut instructions = Vec::new();
    while address < extent.end {
        let bytes = code.get((address - extent.start) as usize..)?;
        let (length, text) = decode(arch, bytes);
        let end = address.saturating_add(length);
        let text = text.map_or("(not an instruction)".into(), |text| {
            let base = match arch {
                Arch::X86_64 => end,
                Arch::Arm64 if text.starts_with("adrp") => address & !(ARM_PAGE_BYTES - 1),
                Arch::Arm64 | Arch::Arm => address,
            };
            with_target(&text, base, &extent, binary).unwrap_or(text)
        });
        instructions.push((address..end, text));
        address = end;
    }
    Some(instructions)
}

fn decode(arch: Arch, bytes: &[u8]) -> (u64, Option<String>) {
    match arch {
        Arch::X86_64 => match yaxpeax_x86::amd64::InstDecoder::default().decode_slice(bytes) {
            Ok(instruction) => (instruction.len().to_const().max(1), Some(instruction.to_string())),
            Err(_) => (1, None),
        },
        Arch::Arm => (2, None),
        Arch::Arm64 => {
            let decoder = yaxpeax_arm::armv8::a64::InstDecoder::default();
            let instruction = decoder.decode(&mut U8Reader::new(bytes)).ok();
            (ARM_INSTRUCTION_BYTES, instruction.map(|it| it.to_string()))
        }
    }
}

/// Turns a closing `$+0x10` into the address that it means, with the function there if it is another.
fn with_target(text: &str, base: u64, extent: &Range<u64>, binary: &Binary) -> Option<String> {
    let (head, offset) = text.rsplit_once('$')?;
    let target = base.wrapping_add_signed(i64::from_str_radix(&offset.replace("0x", ""), 16).ok()?);
    let is_call = !extent.contains(&target) && !text.starts_with("adrp");
    Some(match is_call.then(|| binary.function_at(target)).flatten() {
        Some((_, name)) => format!("{head}{target:#x} <{name}>"),
        None => format!("{head}{target:#x}"),
    })
}
