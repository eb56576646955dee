//! The functions that `spe-agent list` shows, and whether each can be probed.

use std::sync::Arc;

use anyhow::Result;

use super::{
    UserFunction, UserSpec,
    folded::row_name,
    function::name_at,
    ifunc,
    inlined::Inlined,
    locate::locate,
    missing,
    pattern::FunctionPattern,
    select::{fit, shown_name},
    spec::FunctionSpec,
};
use crate::{
    base::{
        Address, Process,
        demangle::{Piece, is_mangled},
    },
    symbol::{Binary, ElfSymbol},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub address: Address,
    pub name: String,
    pub verdict: String,
}

/// Lists the matching functions by name. A name without wildcards matches anywhere, ignoring case.
pub fn list(spec: &UserSpec, processes: &[Process]) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for file in locate(&spec.path, processes)?.files {
        let binary = &file.binary;
        let matches = match &spec.function {
            FunctionSpec::Address(address) => vec![(*address, name_at(binary, *address))],
            FunctionSpec::Name(text) => matching(binary, text)?,
        };
        let inlined = Inlined::of(binary);
        listed.extend(matches.into_iter().map(|(address, name)| {
            let start = ifunc::implementation(&file, address).unwrap_or(address);
            let verdict = match UserFunction::named(name.clone(), Arc::clone(binary), start, false)
            {
                Ok(_) if inlined.caveat(address).is_some() => "yes, but partly inlined".to_owned(),
                Ok(_) => "yes".to_owned(),
                Err(refusal) => format!("no: {refusal}"),
            };
            Listed { address, name, verdict }
        }));
    }
    listed.sort_by(|a, b| (&a.name, a.address).cmp(&(&b.name, b.address)));
    listed.dedup();
    Ok(listed)
}

fn matching(binary: &Binary, text: &str) -> Result<Vec<(Address, String)>> {
    let (pattern, lowercase) = (FunctionPattern::new(text), text.to_lowercase());
    let is_match = |symbol: &ElfSymbol, name: &str| {
        name.to_lowercase().contains(&lowercase)
            || is_mangled(text) && symbol.name.contains(text)
            || pattern.has_wildcards() && fit(&pattern, symbol).is_some()
    };
    let mut matches: Vec<_> = (binary.functions().iter())
        .filter(|symbol| symbol.linker_name().piece != Piece::Cold)
        .map(|symbol| (symbol, shown_name(symbol)))
        .filter_map(|(symbol, name)| is_match(symbol, &name).then_some(symbol))
        .collect();
    matches.dedup_by_key(|symbol| symbol.range.start);
    if matches.is_empty() {
        return Err(missing::explain(binary, if text.is_empty() { "*" } else { text }));
    }
    Ok(matches.into_iter().map(|symbol| (symbol.range.start, row_name(symbol, binary))).collect())
}
