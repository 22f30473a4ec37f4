//! Debug sections, which linkers may compress. Go's does by default.

use super::{Elf, Section};
use crate::image::fields::Fields;
use crate::model::MB;
use elf::abi;
use elf::file::Class;
use flate2::bufread::ZlibDecoder;
use std::io::Read;

/// Chromium's `.debug_frame` has 60 MB.
const MAX_UNPACKED_BYTES: u64 = 256 * MB;

#[derive(Clone, Copy, PartialEq)]
enum Packing {
    None,
    Zlib,
    /// The platform has no decoder for it.
    #[cfg(feature = "host")]
    Zstd,
}

pub struct DebugSection<'a> {
    elf: &'a Elf,
    /// Without the header of its compression.
    stored: Section,
    packing: Packing,
    /// Once unpacked, as its header claims.
    pub size: u64,
}

impl<'a> DebugSection<'a> {
    /// `name` is what follows `.debug_`.
    pub fn find(elf: &'a Elf, name: &str) -> Option<Self> {
        let header = elf.section_header(&format!(".debug_{name}"));
        let Some(header) = header else { return Self::find_in_older_form(elf, name) };
        let stored = Section::of_header(header);
        if header.sh_flags & u64::from(abi::SHF_COMPRESSED) == 0 {
            return Some(Self { elf, stored, packing: Packing::None, size: stored.size });
        }
        let head_bytes = if elf.class() == Class::ELF64 { 24 } else { 12 };
        let head = elf.read(stored.offset, head_bytes)?;
        let size = match elf.class() {
            Class::ELF64 => head.u64_at(8)?,
            Class::ELF32 => head.u32_at(4)? as u64,
        };
        let packing = match head.u32_at(0)? as u32 {
            abi::ELFCOMPRESS_ZLIB => Packing::Zlib,
            #[cfg(feature = "host")]
            abi::ELFCOMPRESS_ZSTD => Packing::Zstd,
            _ => return None,
        };
        Some(Self { elf, stored: after(stored, head_bytes)?, packing, size })
    }

    /// Go wrote this until 1.18.
    fn find_in_older_form(elf: &'a Elf, name: &str) -> Option<Self> {
        let stored = elf.section(&format!(".zdebug_{name}"))?;
        let head = elf.read(stored.offset, 12)?;
        let size = u64::from_be_bytes(*head.strip_prefix(b"ZLIB")?.first_chunk()?);
        Some(Self { elf, stored: after(stored, 12)?, packing: Packing::Zlib, size })
    }

    /// Whether reading it takes more memory than the file has bytes.
    #[cfg(feature = "host")]
    pub fn is_compressed(&self) -> bool {
        self.packing != Packing::None
    }

    /// None if it is damaged, or would unpack past the limit.
    pub fn read(&self) -> Option<Vec<u8>> {
        let is_within = self.size.max(self.stored.size) <= MAX_UNPACKED_BYTES;
        (is_within || self.packing == Packing::None).then_some(())?;
        let stored = self.elf.read(self.stored.offset, self.stored.size)?;
        match self.packing {
            Packing::None => Some(stored),
            Packing::Zlib => self.unpack(ZlibDecoder::new(&stored[..])),
            #[cfg(feature = "host")]
            Packing::Zstd => self.unpack(zstd::Decoder::with_buffer(&stored[..]).ok()?),
        }
    }

    /// Memory grows with what comes out, since the header may lie.
    fn unpack(&self, decoder: impl Read) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        decoder.take(self.size).read_to_end(&mut bytes).ok()?;
        bytes.shrink_to_fit();
        (bytes.len() as u64 == self.size).then_some(bytes)
    }
}

fn after(section: Section, bytes: u64) -> Option<Section> {
    let offset = section.offset.checked_add(bytes)?;
    Some(Section { offset, size: section.size.checked_sub(bytes)?, ..section })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::fixture::ElfBuilder;
    use crate::model::Arch;

    fn read(plain: &[u8], claimed: u64) -> Option<Vec<u8>> {
        let mut section = [&b"ZLIB"[..], &claimed.to_be_bytes()].concat();
        let mut encoder = flate2::bufread::ZlibEncoder::new(plain, flate2::Compression::fast());
        encoder.read_to_end(&mut section).unwrap();
        let file = ElfBuilder::new(Arch::Arm64).section(".zdebug_frame", 0, &section).build();
        DebugSection::find(&Elf::from_memory(file).unwrap(), "frame").unwrap().read()
    }

    #[test]
    fn no_more_is_unpacked_than_the_header_claims_and_the_limit_allows() {
        let plain = [7; 5000];
        assert_eq!(read(&plain, 5000), Some(plain.into()));
        assert_eq!(read(&plain, 10), Some(vec![7; 10]));
        assert_eq!(read(&plain, 5001), None);
        assert_eq!(read(&plain, u64::MAX), None);
    }
}
