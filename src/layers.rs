//! Holds the rule that a folder imports only from those below it, which also rules out circles.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top down. `docs/architecture.md` says what each is for.
const LAYERS: [&str; 17] = [
    "api", "inspect", "manage", "capture", "engine", "forms", "check", "catalog", "failures",
    "citus", "settings", "pg", "affected", "spec", "report", "rule", "error",
];

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name)
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The first word of each path that starts with `crate::`, those in `crate::{a, b::c}` included.
fn imports(code: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let paths = rest
            .strip_prefix('{')
            .map_or(vec![rest], |list| list.split(';').next().unwrap().split(',').collect());
        found.extend(paths.into_iter().filter_map(|path| {
            path.trim_start().split(|char: char| !char.is_alphanumeric() && char != '_').next()
        }));
    }
    found
}

#[test]
fn every_module_has_a_layer() {
    for entry in fs::read_dir(source("")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(LAYERS.contains(&name) || ["lib", "layers"].contains(&name), "{name}");
    }
}

#[test]
fn imports_point_down() {
    assert_eq!(imports("use crate::{a, b::c};\ncrate::d::e()"), ["a", "b", "d"]);
    for (height, layer) in LAYERS.iter().enumerate() {
        for file in files(source(layer)) {
            let code = fs::read_to_string(&file).unwrap();
            for import in imports(&code) {
                assert!(!LAYERS[..height].contains(&import), "{file:?} imports {import}");
                assert!(
                    *layer != "pg" || ["pg", "affected", "error"].contains(&import),
                    "{file:?} imports {import}"
                );
            }
            // Each `super` too many would be a way round the above.
            let depth = file.strip_prefix(source("")).unwrap().iter().count()
                - usize::from(file.ends_with("mod.rs"));
            let outside_tests = code.split("#[cfg(test)]").next().unwrap();
            assert!(
                !outside_tests.contains(&"super::".repeat(depth)),
                "{file:?} climbs out of its layer"
            );
        }
    }
}
