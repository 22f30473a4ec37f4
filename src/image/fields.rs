//! Little-endian fields of untrusted bytes.

pub trait Fields {
    fn u16_at(&self, at: usize) -> Option<usize>;
    fn u32_at(&self, at: usize) -> Option<usize>;
    fn u64_at(&self, at: usize) -> Option<u64>;
    /// A LEB128 number, which `at` moves past.
    fn varint(&self, at: &mut usize) -> Option<u64>;
}

impl Fields for [u8] {
    fn u16_at(&self, at: usize) -> Option<usize> {
        Some(u16::from_le_bytes(*self.get(at..)?.first_chunk()?).into())
    }

    fn u32_at(&self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*self.get(at..)?.first_chunk()?) as usize)
    }

    fn u64_at(&self, at: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.get(at..)?.first_chunk()?))
    }

    /// At most 35 bits, so sums of these cannot overflow.
    fn varint(&self, at: &mut usize) -> Option<u64> {
        let rest = self.get(*at..)?;
        let bytes = &rest[..=rest.iter().take(5).position(|&byte| byte < 0x80)?];
        *at += bytes.len();
        Some(bytes.iter().rev().fold(0, |value, byte| (value << 7) | u64::from(byte & 0x7f)))
    }
}
