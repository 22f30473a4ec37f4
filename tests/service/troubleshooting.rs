//! The troubleshooting page is headed by messages that the programs really give.

use std::fs;
use std::path::Path;

fn sources(folder: &Path) -> String {
    let read = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => sources(&path),
        path => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    };
    fs::read_dir(folder).unwrap().map(read).collect()
}

#[test]
fn every_heading_is_in_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/troubleshooting.md")).unwrap();
    let sources = sources(&root.join("src"));
    // A long string is continued over several lines.
    let sources: String = sources.split("\\\n").map(str::trim_start).collect();
    let lines: Vec<_> = sources
        .lines()
        .filter(|line| line.contains('"') && !line.trim().starts_with("//"))
        .collect();
    let headings: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    let is_said = |heading: &str| {
        let holds = |line: &&str| {
            let mut parts = heading.trim_matches('`').split('…');
            parts.try_fold(*line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        };
        lines.iter().any(holds)
    };
    assert!(headings.len() > 20 && !is_said("`no such … message`"));
    let stale: Vec<_> = headings.into_iter().filter(|heading| !is_said(heading)).collect();
    assert!(stale.is_empty(), "{stale:#?}");
}
