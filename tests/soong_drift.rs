//! Android.bp must describe the same device code as Cargo.toml.

use android_bp::{BluePrint, Module, Value};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use toml::Table;

const BLUEPRINT: &str = include_str!("../Android.bp");
const MANIFEST: &str = include_str!("../Cargo.toml");

/// The crates in use that AOSP ships: the module's name, and the features that it is built with.
/// Any other crate is staged, with the features that Cargo.toml asks for.
const PLATFORM_CRATES: &[(&str, &str, &str)] = &[
    ("android_logger", "libandroid_logger", ""),
    ("clap", "libclap", "derive error-context help std usage"),
    ("elf", "libelf_rust", "default std to_str"),
    ("fastrand", "libfastrand", "alloc default std"),
    // It is built on zlib. A back end adds nothing to the interface that the daemon uses.
    ("flate2", "libflate2", "zlib rust_backend"),
    ("libc", "liblibc", "default std"),
    ("log", "liblog_rust", "default std"),
    (
        "nix",
        "libnix",
        "event feature fs inotify ioctl mman mount net poll process sched signal socket term \
         time uio user",
    ),
    ("protobuf", "libprotobuf", "default"),
    ("rustc-demangle", "librustc_demangle", "default"),
    ("rustix", "librustix", "alloc event fs mm std"),
    ("serde_json", "libserde_json", "default std"),
    ("tempfile", "libtempfile", "default"),
];

/// What the `rsbinder` feature and build.rs provide in a Cargo build.
const SOONG_ONLY: &[&str] = &[
    "android.system.profiler-rust",
    "libbinder_rs",
    "libprofilerd_protos",
    "librustutils",
    "profilerd_dropbox_aidl-rust",
];

/// Behind the `host` feature, which Soong never sets.
const HOST_SOURCES: &[&str] = &["src/analysis", "src/bin/profiler.rs", "src/cli"];

#[test]
fn android_bp_matches_cargo_toml() {
    assert_eq!(drift(BLUEPRINT, MANIFEST), Vec::<String>::new());
}

#[test]
fn every_platform_crate_of_the_daemon_has_its_versions_listed() {
    let listed = include_str!("soong/crates").lines().filter(|line| !line.starts_with('#'));
    let listed: BTreeSet<_> = listed.filter_map(|line| line.split(' ').next()).collect();
    let manifest: Table = MANIFEST.parse().unwrap();
    let used = device_crates(&manifest).map(|(name, _)| name.as_str());
    let shipped = used.filter(|name| PLATFORM_CRATES.iter().any(|known| known.0 == *name));
    assert_eq!(listed, shipped.collect());
}

#[test]
fn each_kind_of_drift_is_named() {
    let version = format!("version = \"{}\"", env!("CARGO_PKG_VERSION"));
    for (from, to, complaint) in [
        ("[dependencies]\n", "[dependencies]\nitoa = \"1\"\n", "lacks libitoa_profilerd"),
        ("\nlibc = ", "\n# libc = ", "lists liblibc"),
        ("\"mman\"", "\"mman\", \"ptrace\"", "builds nix without ptrace"),
        ("edition = \"2021\"", "edition = \"2024\"", "edition"),
        (&version, "version = \"999.0.0\"", "cargo_pkg_version"),
    ] {
        let found = drift(BLUEPRINT, &MANIFEST.replacen(from, to, 1));
        assert!(found.iter().any(|line| line.contains(complaint)), "{to}: {found:?}");
    }
}

#[test]
fn unit_tests_use_only_crates_that_the_soong_test_links() {
    let blueprint = BluePrint::parse(BLUEPRINT).unwrap();
    let linked = strings(module(&blueprint, "profilerd_test"), "rustlibs");
    let manifest: Table = MANIFEST.parse().unwrap();
    for file in files_under(Path::new("src")) {
        if HOST_SOURCES.iter().any(|host| file.starts_with(host)) {
            continue;
        }
        let source = std::fs::read_to_string(&file).unwrap_or_default();
        for name in manifest["dev-dependencies"].as_table().unwrap().keys() {
            let used = source.contains(&format!("{}::", name.replace('-', "_")));
            assert!(!used || linked.contains(&module_name(name)), "{file:?} uses {name}");
        }
    }
}

#[test]
fn android_bp_names_every_interface_and_init_file_and_no_missing_one() {
    let mut named = BTreeSet::new();
    for module in &BluePrint::parse(BLUEPRINT).unwrap().modules {
        for property in ["crate_root", "init_rc", "license_text", "protos", "src", "srcs"] {
            for pattern in strings(module, property) {
                let files = matching(&pattern);
                assert!(!files.is_empty(), "Android.bp names {pattern}, which does not exist");
                named.extend(files);
            }
        }
    }
    // The build reads the first through profilerd-board.mk. A device copies from the second.
    named.extend(["init/config.fs".into(), "init/counters-example.rc".into()]);
    for file in ["aidl", "init", "proto"].iter().flat_map(|top| files_under(Path::new(top))) {
        assert!(named.contains(&file), "no module in Android.bp builds {file:?}");
    }
}

/// One line for each disagreement.
fn drift(blueprint: &str, manifest: &str) -> Vec<String> {
    let blueprint = BluePrint::parse(blueprint).unwrap();
    let defaults = module(&blueprint, "profilerd_defaults");
    let manifest: Table = manifest.parse().unwrap();
    let mut found = Vec::new();

    let library = module(&blueprint, "libprofilerd");
    for (module, property, key) in [
        (defaults, "edition", "edition"),
        (defaults, "cargo_pkg_version", "version"),
        // Soong gives it to the source as CARGO_PKG_NAME.
        (library, "crate_name", "name"),
    ] {
        let wanted = manifest["package"][key].as_str().unwrap();
        if module.get_string(property).map(String::as_str) != Some(wanted) {
            found.push(format!("Android.bp's {property} is not {wanted}"));
        }
    }

    let mut wanted: BTreeSet<String> = SOONG_ONLY.iter().map(|name| name.to_string()).collect();
    for (name, dependency) in device_crates(&manifest) {
        wanted.insert(module_name(name));
        if let Some((_, _, built)) = PLATFORM_CRATES.iter().find(|known| known.0 == name) {
            let absent = features(dependency).filter(|asked| built.split(' ').all(|f| f != *asked));
            found.extend(absent.map(|feature| format!("AOSP builds {name} without {feature}")));
        }
    }
    let listed = strings(defaults, "rustlibs");
    found.extend(wanted.difference(&listed).map(|name| format!("Android.bp lacks {name}")));
    found.extend(listed.difference(&wanted).map(|name| format!("only Android.bp lists {name}")));
    found
}

fn device_crates(manifest: &Table) -> impl Iterator<Item = (&String, &toml::Value)> {
    let android = &manifest["target"]["cfg(target_os = \"android\")"];
    [&manifest["dependencies"], &android["dependencies"]]
        .into_iter()
        .flat_map(|table| table.as_table().unwrap())
        .filter(|(_, dependency)| dependency.get("optional") != Some(&true.into()))
}

fn features(dependency: &toml::Value) -> impl Iterator<Item = &str> {
    let listed = dependency.get("features").and_then(toml::Value::as_array).into_iter().flatten();
    let default = dependency.get("default-features") != Some(&false.into());
    listed.filter_map(toml::Value::as_str).chain(default.then_some("default"))
}

fn module_name(name: &str) -> String {
    match PLATFORM_CRATES.iter().find(|known| known.0 == name) {
        Some((_, module, _)) => module.to_string(),
        None => format!("lib{}_profilerd", name.replace('-', "_")),
    }
}

fn module<'a>(blueprint: &'a BluePrint, name: &str) -> &'a Module {
    let named = |module: &&Module| module.get_string("name").is_some_and(|own| own == name);
    blueprint.modules.iter().find(named).unwrap_or_else(|| panic!("Android.bp has no {name}"))
}

/// A property that holds a string or a list of them.
fn strings(module: &Module, property: &str) -> BTreeSet<String> {
    let values = match module.get(property) {
        Some(Value::Array(values)) => values.iter().collect(),
        other => Vec::from_iter(other),
    };
    let text = |value: &Value| match value {
        Value::String(text) => text.clone(),
        other => panic!("{property} holds {other:?}, which is not a plain string"),
    };
    values.into_iter().map(text).collect()
}

/// The files that a path, or `FOLDER/*.EXTENSION`, stands for.
fn matching(pattern: &str) -> Vec<PathBuf> {
    let Some((folder, extension)) = pattern.split_once("/*.") else {
        return Vec::from_iter(Path::new(pattern).is_file().then(|| pattern.into()));
    };
    let mut files = files_under(Path::new(folder));
    files.retain(|file| {
        file.parent() == Some(Path::new(folder)) && file.extension() == Some(extension.as_ref())
    });
    files
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.is_file().then(|| path.into())),
    }
}
