//! Checks that each module of the agent imports only from the layers below its own, that the files
//! of one folder do not import each other in a circle, that some crates stay in one module, and
//! that no two types have one name.

mod cycles;
mod imports;
mod type_names;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use imports::{paths_from, tokens_of};

use crate::workspace;

/// The lowest first. Modules of one layer do not import each other.
const LAYERS: [&[&str]; 13] = [
    &["base", "progress"],
    &["sys", "spe", "disassembly"],
    &["event", "symbol"],
    &["perfdata"],
    &["model"],
    &["output", "profile", "targets"],
    &["perf", "replay"],
    &["probe"],
    &["doctor"],
    &["session", "inventory"],
    &["record", "serve", "top"],
    &["command"],
    &["lib", "main"],
];

/// All that the formats may import, although more lies below them.
const SEEN_BY_OUTPUT: [&str; 2] = ["base", "model"];

/// The crates that only one module may name, each with that module.
const CONFINED: [(&str, &str); 6] = [
    ("aya", "sys"),
    ("aya_log", "sys"),
    ("aya_obj", "sys"),
    ("libbpf_rs", "sys"),
    ("libbpf_sys", "sys"),
    ("clap", "command"),
];

pub fn check() -> Result<()> {
    let mut faults = type_names::shared_in(&workspace().join("agent/src"))?;
    for entry in fs::read_dir(workspace().join("agent/src"))? {
        let path = entry?.path();
        let module = path.file_stem().and_then(|it| it.to_str()).context("a module has no name")?;
        check_files(module, &path, &mut faults)?;
    }
    ensure!(faults.is_empty(), "{}\nsee \"Layers\" in docs/architecture.md", faults.join("\n"));
    Ok(())
}

fn check_files(module: &str, path: &Path, faults: &mut Vec<String>) -> Result<()> {
    if path.is_dir() {
        faults.extend(cycles::in_folder(path)?);
        return fs::read_dir(path)?.try_for_each(|it| check_files(module, &it?.path(), faults));
    }
    if path.extension().is_some_and(|extension| extension == "rs") {
        let source = fs::read_to_string(path)?;
        for (name, owner) in confined_crates(module, &source)? {
            faults.push(format!("{} uses {name}, which only {owner} may", path.display()));
        }
        // The tests of the formats make their fixtures with the decoders and the join.
        if module != "output" || !path.to_string_lossy().ends_with("tests.rs") {
            for import in forbidden_imports(module, &source)? {
                faults.push(format!("{} imports {import}, which {module} may not", path.display()));
            }
        }
    }
    Ok(())
}

fn forbidden_imports(module: &str, source: &str) -> Result<Vec<String>> {
    let layer_of = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    let own = layer_of(module).with_context(|| format!("give {module} a layer in {}", file!()))?;
    let is_allowed = |name: &str| match module {
        "output" => SEEN_BY_OUTPUT.contains(&name),
        _ => layer_of(name).is_some_and(|layer| layer < own),
    };
    let mut imports = paths_from("crate", tokens_of(source)?);
    imports.retain(|name| name != module && !is_allowed(name));
    Ok(imports)
}

/// The crates that `source` names although they are confined to another module.
fn confined_crates(module: &str, source: &str) -> Result<Vec<(&'static str, &'static str)>> {
    let tokens = tokens_of(source)?;
    let is_named = |name| !paths_from(name, tokens.clone()).is_empty();
    Ok(CONFINED.into_iter().filter(|&(name, owner)| owner != module && is_named(name)).collect())
}

#[test]
fn a_confined_crate_is_found_outside_its_module() {
    let source = "use clap::Args; /* aya::Pod */ fn f() { libbpf_rs::set_print(None); }";
    assert_eq!(confined_crates("sys", source).unwrap(), [("clap", "command")]);
    assert_eq!(confined_crates("command", source).unwrap(), [("libbpf_rs", "sys")]);
}

#[test]
fn an_import_from_above_or_from_the_same_layer_is_found_wherever_it_stands() {
    let source = "use crate::{base::{Cpu, Slot}, probe::Hook, targets::Target, perfdata::{self}};
        // crate::serve
        pub(crate) fn f() { if true { crate::output::log(); crate::sys::page_size(); } }";
    assert_eq!(forbidden_imports("targets", source).unwrap(), ["probe", "output"]);
    assert!(forbidden_imports("unheard_of", "").is_err());
}

#[test]
fn the_formats_see_only_the_model() {
    let source = "use crate::{base::Cpu, model::Report, output::inert, symbol::Location};";
    assert_eq!(forbidden_imports("output", source).unwrap(), ["symbol"]);
}
