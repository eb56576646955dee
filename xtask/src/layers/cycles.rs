//! Finds sibling files that import each other, directly or through their parent's re-exports.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;

use super::imports::{paths_from, tokens_of};

/// A complaint about the files in `folder` that are part of a cycle, if any are.
pub fn in_folder(folder: &Path) -> Result<Option<String>> {
    let source_of = |module: &Path| {
        let mut files = [module.with_extension("rs"), module.join("mod.rs")].into_iter();
        files.find_map(|path| fs::read_to_string(path).ok())
    };
    let mut siblings = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let module = entry?.path().with_extension("");
        let name = module.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name != "mod" && !module.ancestors().take(2).any(is_of_tests) {
            siblings.extend(source_of(&module).map(|source| (name, source)));
        }
    }
    let names = in_cycles(&source_of(folder).unwrap_or_default(), &siblings)?.join(", ");
    let folder = folder.display();
    Ok((!names.is_empty()).then(|| format!("in {folder}, imports go in a circle among {names}")))
}

fn is_of_tests(module: &Path) -> bool {
    module.to_string_lossy().ends_with("tests")
}

/// `siblings` has the source of each of `parent`'s modules.
fn in_cycles<'a>(parent: &str, siblings: &'a BTreeMap<String, String>) -> Result<Vec<&'a str>> {
    let (parent, mut homes) = (tokens_of(parent)?, BTreeMap::new());
    for name in siblings.keys() {
        homes.extend(paths_from(name, parent.clone()).into_iter().map(|item| (item, &**name)));
    }
    homes.extend(siblings.keys().map(|name| (name.clone(), &**name)));
    let mut edges = Vec::new();
    for (name, source) in siblings {
        // In a file's own tests, `super` is that file.
        let code = source.split("\nmod tests {").next().unwrap_or_default();
        let imported = paths_from("super", tokens_of(code)?);
        edges.extend(imported.iter().filter_map(|it| Some((&**name, *homes.get(it)?))));
    }
    edges.retain(|(from, to)| from != to);
    // An edge is in no cycle if none leads to its start, or on from its end.
    let is_loose = |edges: &[(&str, &str)], (from, to): (&str, &str)| {
        !edges.iter().any(|it| it.1 == from) || !edges.iter().any(|it| it.0 == to)
    };
    while let Some(at) = edges.iter().position(|&edge| is_loose(&edges, edge)) {
        edges.remove(at);
    }
    let mut names: Vec<_> = edges.into_iter().map(|(from, _)| from).collect();
    names.dedup();
    Ok(names)
}

#[test]
fn a_circle_is_found_through_a_re_export_and_names_only_its_members() {
    let siblings = |last: &str| {
        [
            ("a", "use super::{b::f, Own};"),
            ("b", "use super::C;"),
            ("c", last),
            ("d", "use super::a;"),
        ]
        .map(|(name, source)| (name.to_owned(), source.to_owned()))
        .into()
    };
    let parent = "pub use c::{C, D}; pub struct Own;";
    assert_eq!(in_cycles(parent, &siblings("fn g() { super::a::h() }")).unwrap(), ["a", "b", "c"]);
    assert!(in_cycles(parent, &siblings("use super::Own;")).unwrap().is_empty());
}
