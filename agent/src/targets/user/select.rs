//! Chooses the symbols that a name or a glob stands for. Pure.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use super::pattern::{Fit, FunctionPattern, Spellings};
use crate::{
    base::demangle::{Piece, demangle},
    symbol::ElfSymbol,
    targets::{label::with_address, pattern::first_few},
};

#[derive(Default)]
pub struct FunctionSelection<'a> {
    /// The chosen symbols, one for each address, in order of address.
    pub symbols: Vec<&'a ElfSymbol>,
    /// Older symbol versions of `symbols`, at other addresses.
    pub superseded: Vec<&'a ElfSymbol>,
    pub is_glob: bool,
}

/// `functions` is sorted by address, with the best known of each function's names first.
pub fn select<'a>(functions: &'a [ElfSymbol], text: &str) -> Result<FunctionSelection<'a>> {
    let (name, version) = match text.split_once('@') {
        Some((name, version)) => (name, Some(version.trim_start_matches('@'))),
        None => (text, None),
    };
    let pattern = FunctionPattern::new(name);
    let mut matches: Vec<_> = (functions.iter())
        .filter(|symbol| version.is_none_or(|version| has_version(symbol, version)))
        .filter_map(|symbol| Some((fit(&pattern, symbol)?, symbol)))
        .collect();
    let Some(best) = matches.iter().map(|&(fit, _)| fit).min() else {
        return Ok(FunctionSelection::default());
    };
    matches.retain(|&(fit, _)| fit == best);

    let current: HashSet<_> = (matches.iter())
        .filter_map(|(_, symbol)| (!symbol.is_superseded).then_some(&symbol.name))
        .collect();
    let (mut superseded, mut symbols): (Vec<_>, Vec<_>) = (matches.iter())
        .map(|&(_, symbol)| symbol)
        .partition(|symbol| symbol.is_superseded && current.contains(&symbol.name));
    symbols.dedup_by_key(|symbol| symbol.range.start);
    superseded.retain(|old| {
        symbols.binary_search_by_key(&old.range.start, |symbol| symbol.range.start).is_err()
    });
    if best != Fit::Glob {
        ensure_one_function(&symbols, text)?;
    }
    Ok(FunctionSelection { symbols, superseded, is_glob: best == Fit::Glob })
}

/// The name to show, which `select` also accepts.
pub fn shown_name(symbol: &ElfSymbol) -> String {
    match &symbol.version {
        Some(version) if symbol.is_superseded => format!("{}@{version}", demangle(&symbol.name)),
        _ => demangle(&symbol.name),
    }
}

/// Whether the symbol has `version`, which may also be its address, as in `NAME@0xADDRESS`.
fn has_version(symbol: &ElfSymbol, version: &str) -> bool {
    match version.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16) == Ok(symbol.range.start.0),
        None => symbol.version.as_deref() == Some(version),
    }
}

pub fn fit(pattern: &FunctionPattern, symbol: &ElfSymbol) -> Option<Fit> {
    let name = Spellings::new(symbol.linker_name());
    match name.linker.piece {
        Piece::Whole => pattern.fit(&name).or_else(|| pattern.fit_by_suffix(&name)),
        Piece::Remainder => pattern.fit_by_suffix(&name),
        // Match a cold part by name, so that the user is told why it cannot be probed.
        Piece::Cold => pattern.fit_by_suffix(&name).filter(|&fit| fit != Fit::Glob),
    }
}

/// Fails if the name is ambiguous. Overloads, generic instances and clones count as one function.
fn ensure_one_function(symbols: &[&ElfSymbol], text: &str) -> Result<()> {
    let paths: BTreeSet<_> =
        symbols.iter().map(|symbol| Spellings::new(symbol.linker_name()).path).collect();
    ensure!(paths.len() < 2, "{text} is ambiguous; choose from {}", first_few(paths, ", "));
    let mut seen = HashMap::new();
    for symbol in symbols {
        // rustc gives each code generation unit its own copy of some functions.
        if !symbol.linker_name().is_rust()
            && seen.insert((&symbol.name, &symbol.version), symbol).is_some()
        {
            let candidates =
                symbols.iter().map(|symbol| with_address(&shown_name(symbol), symbol.range.start));
            bail!(
                "several functions are named {text}; choose by address, from {}",
                first_few(candidates, ", ")
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Address;

    const SYMBOLS: [(u64, &str); 14] = [
        (0x10, "foo"),
        (0x10, "foo_alias"),
        (0x20, "foo.isra.0"),
        (0x30, "foo.cold"),
        (0x40, "foo.part.0"),
        (0x50, "foo.llvm.123"),
        (0x60, "twin"),
        (0x70, "twin"),
        (0x80, "_ZN1a1m1f17h0000000000000001E"),
        (0x90, "_ZN1a1m1f17h0000000000000002E"),
        (0xa0, "_ZN1a1n1f17h0000000000000003E"),
        (0xb0, "_ZN1VmlEi"),
        (0xc0, "_ZN1VplEi"),
        (0xd0, "_ZN1a3fooEv"),
    ];

    fn chosen(text: &str) -> Result<Vec<u64>> {
        let symbols = SYMBOLS.map(|(start, name)| ElfSymbol {
            range: Address(start)..Address(start + 1),
            name: name.into(),
            ..ElfSymbol::default()
        });
        Ok(select(&symbols, text)?.symbols.iter().map(|symbol| symbol.range.start.0).collect())
    }

    #[test]
    fn names_choose_whole_functions() {
        for (text, expected) in [
            ("foo", &[0x10, 0x20, 0x50][..]),
            ("foo*", &[0x10, 0x20, 0x50]),
            ("foo.isra.0", &[0x20]),
            ("foo.part.0", &[0x40]),
            ("*.part.*", &[0x40]),
            ("*.cold", &[]),
            ("tw*", &[0x60, 0x70]),
            ("twin@0x70", &[0x70]),
            ("m::f", &[0x80, 0x90]),
            ("V::operator*", &[0xb0]),
            ("operator*", &[0xb0]),
            ("V::op*", &[0xb0, 0xc0]),
        ] {
            assert_eq!(chosen(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn ambiguity_lists_the_candidates() {
        for (text, candidates) in [("twin", "twin@0x60, twin@0x70"), ("f", "a::m::f, a::n::f")] {
            let error = chosen(text).unwrap_err().to_string();
            assert!(error.ends_with(candidates), "{error}");
        }
    }
}
