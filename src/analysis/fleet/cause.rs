//! A cause's identity, which must not change with the build, nor with who named its function.

use crate::analysis::explained::Explained;
use crate::analysis::spelling::source_name;
use crate::explain::Explanation;

/// After these, a compiler puts a number that changes when other code does.
const NUMBERED: [&str; 3] =
    ["$$ExternalSyntheticLambda", "$$Lambda$", "$$InternalSyntheticLambda$"];

/// The qualified name alone, which is all that the device knows of a C++ function. A frame with no name
/// is its file's, since an offset means nothing in another build.
pub fn bare_name(symbol: &str) -> String {
    const ANONYMOUS: &str = "(anonymous namespace)";
    const STAND_IN: &str = "\0";
    let name = source_name(symbol.split_once("[+").map_or(symbol, |(file, _)| file));
    // A Rust method may begin with its type, in angle brackets.
    if name.starts_with('<') {
        return name.into();
    }
    let name = name.replace(ANONYMOUS, STAND_IN);
    let has_parameters = name.contains('(');
    let mut bare = String::new();
    let mut depth = 0u32;
    for c in name.chars() {
        let is_operator = (bare.ends_with("::operator") || bare == "operator")
            && !c.is_alphanumeric()
            && c != '_';
        match c {
            _ if is_operator => break,
            '<' if !bare.ends_with('.') => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            '(' | '[' if !bare.is_empty() && !bare.ends_with('.') => break,
            // What came before was a return type.
            ' ' if has_parameters => bare.clear(),
            _ => bare.push(c),
        }
    }
    without_lambda_numbers(&bare.replace(STAND_IN, ANONYMOUS))
}

fn without_lambda_numbers(name: &str) -> String {
    if let Some(at) = NUMBERED.iter().find_map(|mark| Some(name.find(mark)? + mark.len())) {
        return [&name[..at], name[at..].find('.').map_or("", |dot| &name[at + dot..])].concat();
    }
    let is_number = |c: char| c.is_ascii_digit() && name.contains("lambda$");
    name.trim_end_matches(is_number).into()
}

impl Explained {
    /// The root cause in words. `rename` may give a function the name that it has in a later build.
    pub fn cause_with<'a>(&self, rename: impl Fn(&str) -> Option<&'a str>) -> String {
        let mut own = self.explanation.own.clone();
        let mut chains: Vec<_> = self.explanation.chains.iter().take(1).cloned().collect();
        let links = chains.iter_mut().flat_map(|chain| &mut chain.links).chain([&mut own]);
        for function in links.filter_map(|link| link.function.as_mut()) {
            function.name = bare_name(rename(&function.name).unwrap_or(&function.name)).into();
        }
        Explanation { own, chains, ..Explanation::default() }.root_text()
    }

    pub fn cause(&self) -> String {
        self.cause_with(|_| None)
    }
}

#[cfg(test)]
#[test]
fn a_function_has_one_name_on_the_device_on_the_host_and_in_every_build() {
    use crate::analysis::demangle;
    use crate::symbolize::readable;
    for (mangled, bare) in [
        ("_ZNK7android7Surface5queryEiPi", "android::Surface::query"),
        ("_ZN2ui4drawIiEEvT_.llvm.123", "ui::draw"),
        ("_ZN2ui4ListIiE4sortEv", "ui::List::sort"),
        ("_ZN12_GLOBAL__N_14loadEv", "(anonymous namespace)::load"),
        ("_ZN2ui4TaskclEv", "ui::Task::operator"),
        ("_ZN2ui4TaskltERKS0_", "ui::Task::operator"),
        ("_ZZN2ui4postEvENKUlvE_clEv", "ui::post"),
        ("_ZN2ui4nameB5cxx11Ev", "ui::name"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("decode.isra.0", "decode"),
        ("com.app.Feed.<init>", "com.app.Feed.<init>"),
        ("com.app.Feed.lambda$bind$12", "com.app.Feed.lambda$bind$"),
        ("com.app.Feed$$ExternalSyntheticLambda7.run", "com.app.Feed$$ExternalSyntheticLambda.run"),
        ("libz.so[+12ab]", "libz.so"),
    ] {
        let names = [demangle(mangled.as_bytes()), readable(mangled.as_bytes())];
        assert_eq!(names.each_ref().map(|name| bare_name(name)), [bare; 2], "{names:?}");
    }
}
