//! C++ and Rust names, as their source spells them.

use crate::symbolize::{rust_name, split_stub, BoundedName};

const MAX_NAME_BYTES: usize = 1 << 16;

/// A name that is neither comes back as it is.
pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    // Android's dynamic linker has its own copy of libc, under a prefix.
    let (owner, name) = name.strip_prefix("__dl_").map_or(("", &*name), |rest| ("[linker]", rest));
    let (name, suffix) = split_stub(name);
    let plain = rust_name(name, MAX_NAME_BYTES).or_else(|| cpp(name));
    [owner, plain.as_deref().unwrap_or(name), suffix].concat()
}

fn cpp(name: &str) -> Option<String> {
    // Without the prefix, a C function called `f` would be the type `float`.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok())??;
    let mut name = BoundedName { text: String::new(), max_bytes: MAX_NAME_BYTES };
    symbol.structured_demangle(&mut name, &Default::default()).ok().map(|()| name.text)
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn only_mangled_names_change() {
        for (mangled, plain) in [
            ("_ZN3art6Thread4ParkEbl", "art::Thread::Park(bool, long)"),
            ("__dl__Z4findPKc", "[linker]find(char const*)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("_Z4findPKc@plt", "find(char const*)@plt"),
            ("f", "f"),
            ("_Znot", "_Znot"),
        ] {
            assert_eq!(demangle(mangled.as_bytes()), plain);
        }
    }

    #[test]
    fn a_name_that_doubles_with_each_argument_stays_mangled() {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let arguments: Vec<_> = digits.map(|last| format!("S_IS{last}_S{last}_E")).collect();
        let name = |count: usize| format!("_Z1f1pIiiE{}", arguments[..count].concat());
        assert_eq!(demangle(name(1).as_bytes()), "f(p<int, int>, p<p<int, int>, p<int, int> >)");
        assert_eq!(demangle(name(36).as_bytes()), name(36));
    }
}
