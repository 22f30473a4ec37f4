//! Holds `src/` to the table of floors in the architecture page.

use std::collections::HashMap;
use std::path::Path;

/// Zero is the base.
fn floors() -> HashMap<&'static str, u32> {
    let page = include_str!("../docs/architecture.md");
    let rows = page.lines().map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    let modules = rows.filter_map(|cells| {
        let floor = match *cells.get(1)? {
            "Base" => 0,
            number => number.parse::<u32>().ok()? + 1,
        };
        Some(cells[2].split('`').skip(1).step_by(2).map(move |module| (module, floor)))
    });
    modules.flatten().collect()
}

fn visit_sources(folder: &Path, visit: &mut impl FnMut(&Path, &str)) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            visit_sources(&path, visit);
        } else if path.extension().is_some_and(|suffix| suffix == "rs") {
            visit(&path, &std::fs::read_to_string(&path).unwrap());
        }
    }
}

#[test]
fn imports_go_down_the_floors() {
    let floors = floors();
    let mut imports = 0;
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in source.read_dir().unwrap().map(Result::unwrap).filter(|it| it.path().is_dir()) {
        let module = entry.file_name().into_string().unwrap();
        if ["bin", "internals"].contains(&&*module) {
            continue;
        }
        let floor = *floors.get(&*module).unwrap_or_else(|| panic!("{module} has no floor"));
        visit_sources(&entry.path(), &mut |path, text| {
            for rest in text.split("crate::").skip(1) {
                assert!(!rest.starts_with('{'), "{path:?}: give each module its own `use`");
                let used = rest.split(|c: char| !c.is_ascii_lowercase()).next().unwrap();
                let is_below = floors.get(used).is_none_or(|&it| it < floor);
                assert!(is_below || used == module || used == "model", "{path:?} uses {used}");
                imports += 1;
            }
        });
    }
    assert!(imports > 100);
}
