//! C++ and Rust names for a verdict. The platform has no crate that demangles C++, and a verdict needs
//! only the qualified name, with no arguments.

use crate::image::STUB_SUFFIX;
use std::fmt::Write;

/// A longer name stays as it is.
const MAX_BYTES: usize = 1024;

/// A name that is neither, or that is beyond this reader, comes back as it is.
pub fn readable(symbol: &[u8]) -> String {
    let name = String::from_utf8_lossy(symbol);
    let (name, suffix) = split_stub(&name);
    rust_name(name, MAX_BYTES).or_else(|| cpp(name)).unwrap_or_else(|| name.into()) + suffix
}

/// The name of the function that a stub is for, and the suffix that marks a stub.
pub fn split_stub(name: &str) -> (&str, &str) {
    name.strip_suffix(STUB_SUFFIX).map_or((name, ""), |function| (function, STUB_SUFFIX))
}

/// Back-references let a short name stand for gigabytes.
pub struct BoundedName {
    pub text: String,
    pub max_bytes: usize,
}

impl Write for BoundedName {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.text.push_str(text);
        (self.text.len() <= self.max_bytes).then_some(()).ok_or(std::fmt::Error)
    }
}

/// Without its hash.
pub fn rust_name(name: &str, max_bytes: usize) -> Option<String> {
    let symbol = rustc_demangle::try_demangle(name).ok().filter(|_| name.starts_with('_'))?;
    let mut name = BoundedName { text: String::new(), max_bytes };
    write!(name, "{symbol:#}").ok().map(|()| name.text)
}

/// The Itanium ABI's mangling.
fn cpp(name: &str) -> Option<String> {
    let mut rest = Mangled(name.strip_prefix("_Z")?);
    // A lambda or a local class is called after the function that it is in.
    while rest.eat("Z") {}
    let is_nested = rest.eat("N");
    while is_nested && ["K", "V", "R", "O"].iter().any(|qualifier| rest.eat(qualifier)) {}
    let mut parts: Vec<String> = Vec::new();
    while !(is_nested && rest.eat("E")) {
        if rest.eat("St") {
            parts.push("std".into());
        } else if rest.eat("I") {
            rest.skip_arguments()?;
        } else if rest.eat("B") {
            rest.identifier()?;
        } else if !rest.eat("L") {
            parts.push(rest.part(parts.last())?);
            if !is_nested {
                break;
            }
        }
    }
    Some(parts.join("::"))
}

struct Mangled<'a>(&'a str);

impl<'a> Mangled<'a> {
    fn eat(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at_checked(bytes)?;
        self.0 = rest;
        Some(taken)
    }

    fn take_through(&mut self, end: char) -> Option<&'a str> {
        self.take(self.0.find(end)? + 1)
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let length = self.take(self.0.find(|c: char| !c.is_ascii_digit())?)?.parse().ok()?;
        self.take(length)
    }

    fn part(&mut self, class: Option<&String>) -> Option<String> {
        match self.0.as_bytes() {
            [b'0'..=b'9', ..] => match self.identifier()? {
                "_GLOBAL__N_1" => Some("(anonymous namespace)".into()),
                name => Some(name.into()),
            },
            [b'C', b'1'..=b'5', ..] => self.take(2).and(class.cloned()),
            [b'D', b'0'..=b'5', ..] => self.take(2).and(class.map(|class| format!("~{class}"))),
            [b'c', b'l', ..] => self.take(2).map(|_| "operator()".into()),
            [b'a'..=b'z', b'A'..=b'z', ..] => self.take(2).map(|_| "operator".into()),
            _ => None,
        }
    }

    /// Of a template, whose `I` has been taken.
    fn skip_arguments(&mut self) -> Option<()> {
        let mut depth = 1;
        while depth > 0 {
            match self.0.as_bytes() {
                [b'0'..=b'9', ..] => self.identifier(),
                [b'S', b'a'..=b'z', ..] | [b'D', b'a'..=b's', ..] => self.take(2),
                [b'S' | b'T' | b'A', ..] => self.take_through('_'),
                [b'L', b'a'..=b'z', ..] => self.take_through('E'),
                // An enumeration's value.
                [b'L', b'N', ..] => self.take_through('E').and_then(|_| self.take_through('E')),
                [b'E', ..] => self.take(1).inspect(|_| depth -= 1),
                [b'I' | b'N' | b'J' | b'F' | b'X' | b'Z', ..] => {
                    self.take(1).inspect(|_| depth += 1)
                }
                [b'L' | b'U', ..] => None,
                _ => self.take(1),
            }?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::readable;

    const NAMES: [(&str, &str); 11] = [
        (
            "_ZN7android14IPCThreadState14talkWithDriverEb",
            "android::IPCThreadState::talkWithDriver",
        ),
        ("_ZNK3art6Thread4ParkEbl", "art::Thread::Park"),
        ("_ZL10decode_allPKc", "decode_all"),
        ("_ZN3art7Monitor4LockILNS_10LockReasonE1EEEvPNS_6ThreadE", "art::Monitor::Lock"),
        ("_ZNSt3__16vectorIiNS_9allocatorIiEEE9push_backEOi", "std::__1::vector::push_back"),
        ("_ZN12_GLOBAL__N_15CacheD2Ev", "(anonymous namespace)::Cache::~Cache"),
        ("_ZZN5Scene4drawEvENK3$_0clEv", "Scene::draw"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
        ("f", "f"),
        ("_ZN99short", "_ZN99short"),
    ];

    #[test]
    fn a_name_loses_its_mangling_and_its_arguments() {
        for (mangled, plain) in NAMES {
            assert_eq!(readable(mangled.as_bytes()), plain);
        }
    }

    #[test]
    fn a_damaged_name_never_panics_and_never_grows_long() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let mut name = random.choice(NAMES).unwrap().0.as_bytes().to_vec();
            let at = random.usize(..name.len());
            name[at] = random.u8(..);
            name.truncate(random.usize(at..=name.len()));
            assert!(readable(&name).len() <= 200);
        }
    }
}
