//! Restores the Java names that R8 or ProGuard shortened.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use proguard::{ProguardMapping, ProguardRecord};

use crate::model::{printable_path, ErrorKind, Result, MB};

const MAX_FILE_BYTES: u64 = 2048 * MB;

#[derive(PartialEq)]
struct MappedClass {
    original: String,
    /// By short name. Overloads may share one, and a profile does not tell them apart.
    methods: HashMap<String, BTreeSet<String>>,
}

/// By short name.
#[derive(Default)]
pub struct Mappings(HashMap<String, MappedClass>);

impl Mappings {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for path in paths {
            let own = Self::read_file(path)?.0;
            let clashes =
                own.iter().filter(|&(short, class)| all.0.get(short).is_some_and(|it| it != class));
            if let Some(short) = clashes.map(|(short, _)| short).min() {
                return Err(ErrorKind::InvalidArgument.because(format!(
"{} and an earlier mapping both use the name {short}; give one app's, and choose it with --process", printable_path(path))));
            }
            all.0.extend(own);
        }
        Ok(all)
    }

    fn read_file(path: &Path) -> Result<Self> {
        let refuse = |why: String| {
            ErrorKind::InvalidArgument.because(format!(
                "{} {why}; give --mapping the mapping.txt that R8 wrote",
                printable_path(path)
            ))
        };
        if path.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
            return Err(refuse(format!("is larger than {} MB", MAX_FILE_BYTES / MB)));
        }
        let text =
            std::fs::read_to_string(path).map_err(|it| refuse(format!("cannot be read: {it}")))?;
        Some(Self::parse(&text))
            .filter(|it| !it.is_empty())
            .ok_or_else(|| refuse("maps no class".into()))
    }

    fn parse(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let mut records = lines
            .filter_map(|it| ProguardMapping::new(it.trim_end().as_bytes()).iter().next()?.ok())
            .filter(|it| matches!(it, ProguardRecord::Class { .. } | ProguardRecord::Method { .. }))
            .peekable();
        let mut classes = HashMap::new();
        while let Some(record) = records.next() {
            let ProguardRecord::Class { original, obfuscated } = record else { continue };
            let mut class = MappedClass { original: original.into(), methods: HashMap::new() };
            while let Some(record) =
                records.next_if(|it| matches!(it, ProguardRecord::Method { .. }))
            {
                let ProguardRecord::Method { original, obfuscated, original_class, .. } = record
                else {
                    continue;
                };
                // The methods inlined at some lines come before the one that holds them.
                if lines_of(&record).is_none()
                    || lines_of(&record) != records.peek().and_then(lines_of)
                {
                    let name = format!("{}.{original}", original_class.unwrap_or(&class.original));
                    class.methods.entry(obfuscated.into()).or_default().insert(name);
                }
            }
            classes.insert(obfuscated.into(), class);
        }
        Self(classes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Of `a.b.c`, or of `int a.b.c(a.d)` as older runtimes spell it. None if nothing changes.
    pub fn original(&self, symbol: &str) -> Option<String> {
        let is_separator = |c| " (),[]".contains(c);
        let has_signature = symbol.contains('(');
        let restore = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            let rest = &piece[word.len()..];
            let original = match has_signature && rest != "(" {
                true => self.0.get(word).map(|class| class.original.clone()),
                false => self.method(word),
            };
            original.unwrap_or_else(|| word.into()) + rest
        };
        Some(symbol.split_inclusive(is_separator).map(restore).collect())
            .filter(|it: &String| it != symbol)
    }

    fn method(&self, name: &str) -> Option<String> {
        let (class, method) = name.rsplit_once('.')?;
        let class = self.0.get(class)?;
        Some(match class.methods.get(method) {
            Some(originals) => Vec::from_iter(originals.iter().cloned()).join(" or "),
            None => format!("{}.{method}", class.original),
        })
    }
}

/// A method's short name, and its lines in the shortened code.
fn lines_of<'a>(record: &ProguardRecord<'a>) -> Option<(&'a str, usize, usize)> {
    let ProguardRecord::Method { obfuscated, line_mapping, .. } = *record else { return None };
    let lines = line_mapping?;
    Some((obfuscated, lines.startline?, lines.endline?))
}

#[cfg(test)]
#[test]
fn a_method_gets_its_own_name_and_not_that_of_one_inlined_into_it() {
    let text = "# compiler: R8\ncom.app.Feed -> a.b:\n\
        # {\"id\":\"sourceFile\",\"fileName\":\"Feed.kt\"}\n    int size -> c\n    \
        1:2:int com.app.Row.height():7:8 -> c\n    1:2:void bind(int):20 -> c\n    \
        3:5:void bind(int):21:23 -> c\n    void open() -> d\n    void close(int) -> d\n    \
        1:1:void com.app.Util.moved():3:3 -> e\ncom.app.Row -> a.c:\n";
    for text in [text.into(), format!("\u{feff}{}", text.replace('\n', " \r\n\r\n"))] {
        let mappings = Mappings::parse(&text);
        for (short, original) in [
            ("a.b.c", Some("com.app.Feed.bind")),
            ("a.b.d", Some("com.app.Feed.close or com.app.Feed.open")),
            ("a.b.e", Some("com.app.Util.moved")),
            ("a.c.run", Some("com.app.Row.run")),
            ("a.c[] a.b.c(int, a.c)", Some("com.app.Row[] com.app.Feed.bind(int, com.app.Row)")),
            ("java.lang.Thread.run", None),
        ] {
            assert_eq!(mappings.original(short).as_deref(), original);
        }
    }
}
