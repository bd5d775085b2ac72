//! Tests that imports point one way, here and in `raft`, and that a segment's rules stay pure.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// From the top. A module may import those on later lines only.
const NODE_LAYERS: &[&[&str]] = &[
    &["main", "sim", "fuzz", "layers"],
    &["cli"],
    &["serve", "restore"],
    &["reload"],
    &["frontend"],
    &["admin"],
    &["broker"],
    &["services"],
    &["runtime"],
    &["cluster"],
    &["catalog", "segment", "auth"],
    &["quota", "clock", "settings", "audit"],
    &["model"],
];

const RAFT_LAYERS: &[&[&str]] =
    &[&["seed"], &["replica", "simulation"], &["membership"], &["consensus"], &["store"], &["kv"]];

const PURE_MODULES: [&str; 2] = ["segment", "model"];
/// Whatever would let them wait, do I/O, read a clock or draw a random number.
const IMPURE: &[&str] = &[
    "async ",
    "tokio",
    "futures",
    "rand::",
    "metrics::",
    "std::fs",
    "std::net::Tcp",
    "std::thread",
    "mpsc",
    "Mutex",
    "Instant",
    "SystemTime",
    "unix_millis",
    "crate::clock",
    "Metadata>",
    "Metadata,",
    "Storage",
];

struct Source {
    /// Below `src`.
    path: PathBuf,
    /// Without comments, or the tests at its end.
    code: String,
}

impl Source {
    fn new(path: impl Into<PathBuf>, text: &str) -> Self {
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = product.lines().filter(|line| !line.trim_start().starts_with("//"));
        Self { path: path.into(), code: Vec::from_iter(lines).join("\n") }
    }

    fn module(&self) -> &str {
        self.path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs")
    }

    /// The first name of each path that starts at the crate's root.
    fn names_from_root(&self) -> Vec<&str> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        let mut names = Vec::new();
        for root in ["crate::".to_owned(), "super::".repeat(depth)] {
            for rest in self.code.split(&root).skip(1) {
                match rest.strip_prefix('{') {
                    Some(group) => names.extend(first_names_in(group)),
                    None => names.push(first_name(rest)),
                }
            }
        }
        names
    }
}

fn first_name(path: &str) -> &str {
    path.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
}

/// `group` starts just after an opening brace.
fn first_names_in(group: &str) -> Vec<&str> {
    let (mut names, mut depth) = (vec![first_name(group)], 0);
    for (index, character) in group.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => names.push(first_name(&group[index + 1..])),
            _ => {}
        }
    }
    names
}

fn sources_of(package: &str) -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src");
    let (mut sources, mut paths) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = paths.pop() {
        if path.file_stem() == Some("tests".as_ref()) {
            continue;
        } else if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) {
            let text = std::fs::read_to_string(&path).unwrap();
            sources.push(Source::new(path.strip_prefix(&root).unwrap(), &text));
        }
    }
    sources
}

/// The module that each name which `lib.rs` exports comes from.
fn exports(library: &Source) -> BTreeMap<&str, &str> {
    let paths = library.code.split("pub use ").skip(1).map(|it| it.split(';').next().unwrap());
    let names = paths.flat_map(|path| {
        let last = path.rsplit("::").next().unwrap().trim_start_matches('{');
        last.split(',').map(move |name| (first_name(name), first_name(path)))
    });
    names.collect()
}

fn upward_imports(sources: &[Source], layers: &[&[&str]]) -> Vec<String> {
    let layer = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let (library, others): (Vec<_>, Vec<_>) = sources.iter().partition(|it| it.module() == "lib");
    let (exports, mut upward) = (exports(library[0]), Vec::new());
    for source in others {
        let (module, path) = (source.module(), source.path.display());
        let own = layer(module).unwrap_or_else(|| panic!("{module} has no layer"));
        for name in source.names_from_root() {
            let imported = exports.get(name).unwrap_or(&name);
            if *imported != module && layer(imported).is_some_and(|it| it <= own) {
                upward.push(format!("{path} imports {imported}"));
            }
        }
    }
    upward
}

#[test]
fn imports_point_down() {
    assert_eq!(upward_imports(&sources_of("node"), NODE_LAYERS), [""; 0]);
    assert_eq!(upward_imports(&sources_of("raft"), RAFT_LAYERS), [""; 0]);
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for (path, code) in [
        ("kv/txn.rs", "use crate::store::Rows;"),
        ("kv/txn.rs", "use crate::{pb::{a, b},\n DataDir};"),
        ("kv/txn.rs", "fn f() { super::super::store::open() }"),
        ("kv/mod.rs", "use super::store;"),
    ] {
        let library = Source::new("lib.rs", "pub use store::data_dir::{Other, DataDir};");
        let found = upward_imports(&[library, Source::new(path, code)], RAFT_LAYERS);
        assert_eq!(found, [format!("{path} imports store")]);
    }
}

#[test]
fn the_rules_of_a_segment_have_no_io_clock_or_channel() {
    let sources = sources_of("node");
    let pure = Vec::from_iter(sources.iter().filter(|it| PURE_MODULES.contains(&it.module())));
    assert!(pure.len() > 30);
    for Source { path, code } in pure {
        // A policy, and no store.
        let code = code.replace("StorageQuota", "");
        let used = IMPURE.iter().find(|name| code.contains(**name));
        assert_eq!(used, None, "in {}", path.display());
    }
}
