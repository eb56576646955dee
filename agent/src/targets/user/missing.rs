//! Explains why a name matches no function in a file.

use anyhow::{Error, anyhow};

use super::{
    pattern::{FunctionPattern, Spellings},
    select::shown_name,
};
use crate::{
    base::demangle::Piece,
    symbol::Binary,
    targets::pattern::{first_few, near_names},
};

/// Whether some code of the function has a symbol, be it only a piece or another version.
pub fn has_pieces(binary: &Binary, text: &str) -> bool {
    let pattern = FunctionPattern::new(text.split('@').next().unwrap_or(text));
    binary.functions().iter().any(|symbol| pattern.fit(&Spellings::of(&symbol.name)).is_some())
}

pub fn explain(binary: &Binary, text: &str) -> Error {
    let (file, name) = (binary.file_name(), text.split('@').next().unwrap_or(text));
    let pattern = FunctionPattern::new(name);
    let fits = |symbol: &str| pattern.fit(&Spellings::of(symbol)).is_some();
    let having = |piece| -> Vec<_> {
        (binary.functions().iter())
            .filter(|symbol| fits(&symbol.name) && symbol.linker_name().piece == piece)
            .map(shown_name)
            .collect()
    };
    if let others @ [_, ..] = &having(Piece::Whole)[..] {
        anyhow!("{file} has no {text}; choose from {}", first_few(others, ", "))
    } else if let remainders @ [_, ..] = &having(Piece::Remainder)[..] {
        anyhow!(
            "the beginning of {text} was inlined everywhere in {file}; to count the rest, name {}",
            first_few(remainders, ", ")
        )
    } else if has_shell_brackets(text) {
        anyhow!(
            "{file} has no function {text}; only * and ? are wildcards, so use those or repeat -u"
        )
    } else if is_list(text) {
        anyhow!(
            "{file} has no function {text}; -u takes no list, so repeat -u PATH:FUNCTION for each"
        )
    } else if binary.imports().iter().any(|import| fits(import)) {
        anyhow!(
            "{text} is only imported by {file}; name the library that defines it, which ldd lists"
        )
    } else if binary.inlining().places.keys().any(|inlined| fits(inlined)) {
        anyhow!("{text} was inlined everywhere in {file}; give -u its exact name, or name a caller")
    } else {
        let known = binary.functions().iter().map(|symbol| Spellings::new(symbol.linker_name()));
        let without_parameters = name.split('(').next().unwrap_or(name);
        let near = near_names(without_parameters, known.map(|it| (it.path, it.demangled)));
        let near = match &near[..] {
            [] => String::new(),
            names => format!(" (near names: {})", names.join(", ")),
        };
        let remedy = if binary.is_stripped() {
            "it is stripped, so install its debug file or give an address"
        } else {
            "`spe-agent list` shows those that it has"
        };
        anyhow!("{file} has no function {text}{near}; {remedy}")
    }
}

/// Whether `text` has a comma outside brackets, which no function's name does.
fn is_list(text: &str) -> bool {
    text.match_indices(',').any(|(comma, _)| {
        let count = |bracket| text[..comma].matches(bracket).count();
        count(['(', '<', '[']) == count([')', '>', ']'])
    })
}

/// Whether `text` has `[ab]` or `{a,b}`. Brackets in real names come with `::`, `.` or `(`.
fn has_shell_brackets(text: &str) -> bool {
    text.contains(['[', '{']) && !text.contains([':', '.', '('])
}
