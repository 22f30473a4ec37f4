//! The page's data as text: a line of JSON and columns of varints, in gzip, in base64.

use std::io::{self, Read, Write};

use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use flate2::write::GzEncoder;
use flate2::Compression;
use serde_json::Value;

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// The columns of ten million samples would add a seventh to their memory, so full pieces wait compressed.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct PackedColumn {
    pieces: Vec<Vec<u8>>,
    rest: Vec<u8>,
}

impl PackedColumn {
    pub fn push(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.rest.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.rest.push(value as u8);
        if self.rest.len() >= PIECE_BYTES {
            let mut piece = Vec::new();
            if DeflateEncoder::new(&self.rest[..], Compression::fast())
                .read_to_end(&mut piece)
                .is_ok()
            {
                self.pieces.push(piece);
                self.rest.clear();
            }
        }
    }

    fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        for piece in &self.pieces {
            io::copy(&mut DeflateDecoder::new(&piece[..]), out)?;
        }
        out.write_all(&self.rest)
    }
}

/// `captures` are JSON, and join the header, which is an object that is not empty.
pub fn write_packed<'a>(
    header: &Value,
    captures: impl Iterator<Item = String>,
    columns: impl Iterator<Item = &'a PackedColumn>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut gzip = GzEncoder::new(InBase64 { out, rest: Vec::new() }, Compression::new(4));
    gzip.write_all(b"{\"captures\":[")?;
    for (index, capture) in captures.enumerate() {
        write!(gzip, "{}{capture}", if index > 0 { "," } else { "" })?;
    }
    writeln!(gzip, "],{}", &header.to_string()[1..])?;
    for column in columns {
        column.write_to(&mut gzip)?;
    }
    let InBase64 { out, rest } = gzip.finish()?;
    out.write_all(base64(&rest).as_bytes())
}

struct InBase64<'a> {
    out: &'a mut dyn Write,
    /// Three bytes make four digits, so up to two wait here.
    rest: Vec<u8>,
}

impl Write for InBase64<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.rest.extend(bytes);
        let ready = self.rest.drain(..self.rest.len() / 3 * 3);
        self.out.write_all(base64(ready.as_slice()).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Without padding, which browsers do not need.
fn base64(bytes: &[u8]) -> String {
    let digits = |three: &[u8]| {
        let bits = three.iter().zip([16, 8, 0]).map(|(&byte, at)| usize::from(byte) << at);
        let bits: usize = bits.sum();
        [18, 12, 6, 0]
            .map(|at| char::from(BASE64[bits >> at & 63]))
            .into_iter()
            .take(three.len() + 1)
    };
    bytes.chunks(3).flat_map(digits).collect()
}

#[cfg(test)]
#[test]
fn base64_ends_right_at_every_length() {
    let texts = [&b""[..], b"f", b"fo", b"foo", b"foob", b"\xfb\xff\xfe"].map(base64);
    assert_eq!(texts, ["", "Zg", "Zm8", "Zm9v", "Zm9vYg", "+//+"]);
}

#[cfg(test)]
#[test]
fn a_column_of_several_pieces_comes_out_whole() {
    let values = || (0..5 * PIECE_BYTES / 2).map(|it| (it % 127) as u8);
    let mut column = PackedColumn::default();
    values().for_each(|value| column.push(value.into()));
    let mut bytes = Vec::new();
    column.write_to(&mut bytes).unwrap();
    assert!(column.pieces.len() == 2 && bytes.into_iter().eq(values()));
}
