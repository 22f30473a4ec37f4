//! The page's data as text: a line of JSON and columns of varints, in gzip, in base64.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use flate2::Compression;
use serde_json::Value;

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// A multiple of three, so that the pieces of base64 join.
const PIECE_BYTES: usize = 3 << 16;

#[derive(Default)]
pub struct PackedColumn(Vec<u8>);

impl PackedColumn {
    pub fn push(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

/// `captures` are JSON, and join the header, which is an object that is not empty.
pub fn write_packed<'a>(
    header: &Value,
    captures: Vec<String>,
    columns: impl Iterator<Item = &'a PackedColumn>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(4));
    gzip.write_all(b"{\"captures\":[")?;
    for (index, capture) in captures.into_iter().enumerate() {
        write!(gzip, "{}{capture}", if index > 0 { "," } else { "" })?;
    }
    writeln!(gzip, "],{}", &header.to_string()[1..])?;
    for column in columns {
        gzip.write_all(&column.0)?;
    }
    gzip.finish()?.chunks(PIECE_BYTES).try_for_each(|piece| out.write_all(base64(piece).as_bytes()))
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
