//! Checks that each module of the agent imports only from the layers below its own, and that the
//! files of one folder do not import each other in a circle.

mod cycles;
mod imports;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use imports::{paths_from, tokens_of};

use crate::workspace;

/// The lowest first. Modules of one layer do not import each other.
const LAYERS: [&[&str]; 13] = [
    &["base", "progress"],
    &["sys", "spe", "disassembly", "event"],
    &["symbol"],
    &["perfdata", "targets"],
    &["profile"],
    &["perf", "replay"],
    &["probe"],
    &["doctor"],
    &["output"],
    &["session", "inventory"],
    &["record", "serve", "top"],
    &["command"],
    &["lib", "main"],
];

pub fn check() -> Result<()> {
    let mut faults = Vec::new();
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
        for import in upward_imports(module, &fs::read_to_string(path)?)? {
            faults
                .push(format!("{} imports {import}, which is not below {module}", path.display()));
        }
    }
    Ok(())
}

fn upward_imports(module: &str, source: &str) -> Result<Vec<String>> {
    let layer_of = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    let own = layer_of(module).with_context(|| format!("give {module} a layer in {}", file!()))?;
    let mut imports = paths_from("crate", tokens_of(source)?);
    imports.retain(|name| name != module && layer_of(name).is_none_or(|layer| layer >= own));
    Ok(imports)
}

#[test]
fn an_import_from_above_or_from_the_same_layer_is_found_wherever_it_stands() {
    let source = "use crate::{base::{Cpu, Slot}, probe::Hook, targets::Target, perfdata::{self}};
        // crate::serve
        pub(crate) fn f() { if true { crate::output::log(); crate::sys::page_size(); } }";
    assert_eq!(upward_imports("targets", source).unwrap(), ["probe", "perfdata", "output"]);
    assert!(upward_imports("unheard_of", "").is_err());
}
