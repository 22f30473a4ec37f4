//! Hides arm64's augmentation letters from gimli, which refuses any entry that has one.

/// `B` says which key signed the return address, and `G` that MTE tags the frame. Neither has data,
/// and the walker strips signatures and tags whatever the table says.
const IGNORED: &[u8] = b"BG";

#[derive(Clone, Copy)]
pub(super) enum TableFormat {
    EhFrame,
    DebugFrame,
}

/// Rewrites the section's common entries in place. No other byte moves.
pub(super) fn drop_ignored_letters(section: &mut [u8], format: TableFormat) {
    let common_id = match format {
        TableFormat::EhFrame => [0; 4],
        TableFormat::DebugFrame => [0xff; 4],
    };
    let mut rest = section;
    while let Some((entry, after)) = split_entry(rest) {
        if entry.starts_with(&common_id) {
            rewrite(&mut entry[common_id.len()..]);
        }
        rest = after;
    }
}

/// The first entry without its length, and what follows it. No compiler for arm64 writes the 64-bit
/// format, whose mark reads as a length that does not fit.
fn split_entry(bytes: &mut [u8]) -> Option<(&mut [u8], &mut [u8])> {
    let (length, rest) = bytes.split_first_chunk_mut()?;
    rest.split_at_mut_checked(u32::from_le_bytes(*length) as usize)
}

/// The string gets shorter, and the code alignment after it takes up the room, since a LEB128
/// number may have leading zeros.
fn rewrite(entry: &mut [u8]) -> Option<()> {
    let (version, fields) = entry.split_first_mut()?;
    let letters = fields.iter().position(|&byte| byte == 0)?;
    let is_ignored = |letter: &u8| IGNORED.contains(letter);
    fields[..letters].iter().any(is_ignored).then_some(())?;
    // Version 4 has the sizes of an address and of a segment in between.
    let alignment_at = letters + if *version == 4 { 3 } else { 1 };
    let alignment = *fields.get(alignment_at).filter(|&&byte| byte < 0x80)?;

    let mut rewritten = fields[..letters].to_vec();
    rewritten.retain(|letter| !is_ignored(letter));
    rewritten.extend(&fields[letters..alignment_at]);
    rewritten.push(alignment | 0x80);
    rewritten.resize(alignment_at, 0x80);
    rewritten.push(0);
    fields[..=alignment_at].copy_from_slice(&rewritten);
    Some(())
}
