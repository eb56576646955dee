//! The functions that `spe-agent list` shows, and whether each can be probed.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{
    UserFunction, UserSpec,
    folded::row_name,
    function::name_at,
    ifunc,
    inlined::Inlined,
    locate::locate,
    missing,
    pattern::FunctionPattern,
    point,
    select::{fit, shown_name},
    spec::FunctionSpec,
};
use crate::{
    base::{
        Address, Process,
        demangle::{Piece, is_mangled},
    },
    disassembly::passed_at,
    symbol::{Binary, ElfSymbol},
    targets::Pattern,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub address: Address,
    pub name: String,
    pub verdict: String,
}

/// Lists the matching functions by name. A name without wildcards matches anywhere, ignoring case.
pub fn list(spec: &UserSpec, processes: &[Process]) -> Result<Vec<Listed>> {
    list_in_file(spec, processes).or_else(|error| {
        spec.in_libc().and_then(|moved| list_in_file(&moved, processes).ok()).ok_or(error)
    })
}

/// Lists the places of the USDT probes that match, each by the name that `--from` and `--to` take.
pub fn list_usdt(spec: &UserSpec, processes: &[Process]) -> Result<Vec<Listed>> {
    let (pattern, mut listed) = (Pattern::search(&spec.function.to_string()), Vec::new());
    for file in locate(&spec.path, processes, None)?.files {
        for probe in file.binary.usdt_probes() {
            let name = format!("{}:{}", probe.provider, probe.name);
            if pattern.matches(&name) || pattern.matches(&probe.name) {
                let verdict = passed_at(&*file.binary, probe.address)
                    .map_or_else(|reason| format!("no: {reason}"), |_| "yes".to_owned());
                let name = format!("usdt:{}:{name}", spec.path.display());
                listed.push(Listed { address: probe.address, name, verdict });
            }
        }
    }
    ensure!(!listed.is_empty(), "{spec} matches no USDT probe; they may be in a library");
    listed.sort_by(|a, b| (&a.name, a.address).cmp(&(&b.name, b.address)));
    Ok(listed)
}

fn list_in_file(spec: &UserSpec, processes: &[Process]) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for file in locate(&spec.path, processes, None)?.files {
        let binary = &file.binary;
        let matches = match &spec.function {
            FunctionSpec::Address(address) => vec![(*address, name_at(binary, *address))],
            FunctionSpec::Name(text) => match matching(binary, text) {
                Err(error) => {
                    listed.push(as_inlined(binary, text).ok_or(error)?);
                    continue;
                }
                Ok(matches) => matches,
            },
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

fn as_inlined(binary: &Arc<Binary>, text: &str) -> Option<Listed> {
    let points = point::of_inlined(binary, text)?;
    let first = points.as_ref().ok().and_then(|points| points.first());
    let address = first.map_or(Address(0), |point| point.passed.address());
    let verdict = points.map_or_else(|error| format!("no: {error}"), |_| "yes, inlined".to_owned());
    Some(Listed { address, name: text.to_owned(), verdict })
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
    let named = matches.into_iter().map(|symbol| (symbol.range.start, row_name(symbol, binary)));
    let unnamed = if ["", "*"].contains(&text) { binary.unnamed_functions() } else { Vec::new() };
    let matches: Vec<_> =
        named.chain(unnamed.iter().map(|&it| (it, name_at(binary, it)))).collect();
    ensure!(
        !matches.is_empty(),
        missing::explain(binary, if text.is_empty() { "*" } else { text })
    );
    Ok(matches)
}
