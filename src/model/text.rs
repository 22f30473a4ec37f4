//! Names and tags come from other programs; they must not steer a terminal or forge a log line.

use std::path::Path;

/// The bytes as one line of text, with control characters spelled out.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut line = String::new();
    for c in String::from_utf8_lossy(bytes.as_ref()).chars() {
        let moves_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || moves_text {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

pub fn printable_path(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn only_steering_characters_change() {
        assert_eq!(printable("naïve <b> \"x\" 線程"), "naïve <b> \"x\" 線程");
        assert_eq!(printable("a\nb\x1b[2J\u{202e}"), "a\\nb\\u{1b}[2J\\u{202e}");
        assert_eq!(printable(b"a\xffb"), "a\u{fffd}b");
    }
}
