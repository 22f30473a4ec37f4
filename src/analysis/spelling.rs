//! The several ways in which people and compilers write one function's name.

/// What compilers add to the name of a copy or a part of a function, before a number.
const NUMBERED_SUFFIXES: [&str; 7] =
    [".llvm.", ".__uniq.", ".isra.", ".constprop.", ".part.", ".lto_priv.", ".cold."];

/// Without those additions, which change from build to build.
pub fn source_name(symbol: &str) -> &str {
    let name = symbol.split(" [clone ").next().unwrap_or(symbol);
    let numbered = NUMBERED_SUFFIXES.iter().filter_map(|suffix| {
        let (head, number) = name.split_once(suffix)?;
        number.starts_with(|c: char| c.is_ascii_digit()).then_some(head)
    });
    let name = numbered.min_by_key(|head| head.len()).unwrap_or(name);
    // A Java method may be called that too, but its name has more dots.
    let plain = [".cold", ".cfi"].iter().find_map(|suffix| name.strip_suffix(suffix));
    plain.filter(|head| !head.contains('.')).unwrap_or(name)
}

/// With and without those additions, its parameters, its template's arguments and its return type.
pub fn spellings(symbol: &str) -> impl Iterator<Item = &str> {
    let name = source_name(symbol);
    let starts = name.match_indices('(').filter(|(at, _)| *at > 0).map(|(at, _)| &name[..at]);
    let forms = [symbol, name].into_iter().chain(starts);
    let forms = forms.flat_map(|form| [Some(form), without_template_arguments(form)]).flatten();
    forms.flat_map(|form| [form, without_return_type(form)]).filter(|form| !form.is_empty())
}

fn without_template_arguments(name: &str) -> Option<&str> {
    let mut depth = 0;
    let opens = |c| {
        depth += i32::from(c == '>') - i32::from(c == '<');
        depth == 0
    };
    Some(&name[..name.ends_with('>').then(|| name.rfind(opens))??])
}

fn without_return_type(name: &str) -> &str {
    let mut depth = 0;
    let mut start = 0;
    for (at, c) in name.char_indices() {
        match c {
            // The parameters begin.
            '(' if depth == 0 && at > start => break,
            '<' | '(' => depth += 1,
            '>' | ')' => depth -= 1,
            ' ' if depth == 0 && !name[..at].ends_with("operator") => start = at + 1,
            _ => {}
        }
    }
    &name[start..]
}

/// `a, b, c and 2 more`.
pub fn first_few(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut items = items.into_iter();
    let listed: Vec<_> = items.by_ref().take(3).map(|it| it.as_ref().to_owned()).collect();
    match items.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

#[cfg(test)]
#[test]
fn a_function_answers_to_its_usual_spellings_and_no_others() {
    for (symbol, right, wrong) in [
        ("work.__uniq.12.llvm.479", &["work"][..], "work.__uniq"),
        ("work.cold", &["work"], "cold"),
        ("com.app.Start.cold", &["com.app.Start.cold"], "com.app.Start"),
        ("f(int) [clone .isra.0] [clone .cold]", &["f", "f(int)"], "f(long)"),
        (
            "unsigned long ns::t<int, char>(int) const",
            &["ns::t", "ns::t<int, char>", "ns::t<int, char>(int) const"],
            "const",
        ),
        ("std::vector<int>::push(int)", &["std::vector<int>::push"], "std::vector"),
        ("void (anonymous namespace)::g<int>()", &["(anonymous namespace)::g"], ""),
        ("operator new(unsigned long)", &["operator new"], "new"),
    ] {
        let all: Vec<_> = spellings(symbol).collect();
        assert!(right.iter().all(|it| all.contains(it)) && !all.contains(&wrong), "{all:?}");
    }
}
