//! Finds the names that several types share.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use walkdir::WalkDir;

use super::imports::tokens_of;

/// A line for each such name below `folder`, outside its tests.
pub fn shared_in(folder: &Path) -> Result<Vec<String>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    let is_test = |name: &str| name == "tests" || name.ends_with("tests.rs");
    let entries = WalkDir::new(folder).into_iter();
    for entry in entries.filter_entry(|it| !is_test(&it.file_name().to_string_lossy())) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            for name in defined_by(&fs::read_to_string(&path)?)? {
                files.entry(name).or_default().push(path.display().to_string());
            }
        }
    }
    let shared = files.into_iter().filter(|(_, files)| files.len() > 1);
    Ok(shared
        .map(|(name, files)| format!("{name} is defined in {}", files.join(" and ")))
        .collect())
}

/// The structs, enums and traits at the top level of a file.
fn defined_by(source: &str) -> Result<Vec<String>> {
    let words: Vec<_> = tokens_of(source)?.into_iter().map(|token| token.to_string()).collect();
    let definitions = words.windows(2).filter(|it| ["struct", "enum", "trait"].contains(&&*it[0]));
    Ok(definitions.map(|it| it[1].clone()).collect())
}

#[test]
fn a_name_in_two_files_is_found_unless_one_is_a_test() {
    let folder = tempfile::tempdir().unwrap();
    for (file, source) in [
        ("a.rs", "pub struct Span; enum Kind {}"),
        ("b.rs", "trait Span {} mod tests { struct Kind; }"),
        ("b_tests.rs", "struct Kind;"),
    ] {
        fs::write(folder.path().join(file), source).unwrap();
    }
    let faults = shared_in(folder.path()).unwrap();
    assert!(matches!(&faults[..], [only] if only.starts_with("Span is")), "{faults:?}");
}
