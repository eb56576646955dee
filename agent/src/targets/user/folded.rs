//! Names a function that shares its address with others. Compilers and linkers fold functions whose
//! code is the same, and a probe there counts the calls of all of them.

use indexmap::IndexSet;

use super::{pattern::Spellings, select::shown_name};
use crate::symbol::{Binary, ElfSymbol};

/// The most names in one row. Generic code can fold thousands of functions into one.
const MOST_NAMED: usize = 8;

/// `symbol`'s name, and then those of the other functions at its address.
pub fn row_name(symbol: &ElfSymbol, binary: &Binary) -> String {
    // An IFUNC's address is that of its resolver, which gets no probe.
    if symbol.is_ifunc {
        return shown_name(symbol);
    }
    let namesakes = binary.functions_at(symbol.range.start);
    // A library gives one function several names on purpose, and exports some of them.
    let is_alias = |other: &ElfSymbol| {
        let is_library = namesakes.iter().any(|it| it.version.is_some());
        let [own, theirs] = [symbol, other].map(|it| Spellings::new(it.linker_name()).path);
        let is_plain = !crate::base::demangle::is_mangled(&other.name);
        own == theirs || is_plain && (is_library || stem(&own) == stem(&theirs))
    };
    let others: IndexSet<_> =
        namesakes.iter().filter(|other| !is_alias(other)).map(shown_name).collect();
    let more = others.len().saturating_sub(MOST_NAMED - 1);
    let names = [shown_name(symbol)].into_iter().chain(others).take(MOST_NAMED);
    names.chain((more > 0).then(|| format!("{more} more"))).collect::<Vec<_>>().join(" + ")
}

/// A name without the affixes of the C library's internal aliases, or GCC's `.localalias`.
fn stem(name: &str) -> &str {
    let name = name.split('.').next().unwrap_or(name).trim_start_matches('_');
    let name = name.trim_start_matches("GI_").trim_start_matches('_');
    name.trim_start_matches("libc_").trim_end_matches("64")
}
