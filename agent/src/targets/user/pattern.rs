//! Compares what the user typed with the ways to spell a symbol. Pure.

use wildmatch::WildMatchPattern;

use crate::base::demangle::{LinkerName, is_mangled};

/// Stands for a `*` that is a wildcard. No symbol holds it.
const ANY: char = '\0';

/// How closely a pattern matches a name, best first. A better match hides all worse ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    /// The name lacks leading modules or namespaces.
    Trailing,
    Glob,
}

pub struct Spellings<'a> {
    pub linker: LinkerName<'a>,
    pub demangled: String,
    without_parameters: Option<String>,
    /// The name without parameters or generic arguments, which overloads and instances share.
    pub path: String,
}

impl<'a> Spellings<'a> {
    pub fn of(symbol: &'a str) -> Self {
        Self::new(LinkerName::parse(symbol))
    }

    pub fn new(linker: LinkerName<'a>) -> Self {
        let (demangled, without_parameters) =
            (linker.demangled_stem(), linker.without_parameters());
        let path = plain_path(without_parameters.as_ref().unwrap_or(&demangled));
        Self { linker, demangled, without_parameters, path }
    }

    /// The last part of the path.
    pub fn leaf(&self) -> &str {
        self.path.rsplit("::").next().unwrap_or_default()
    }

    fn readable(&self) -> impl Iterator<Item = &str> {
        [Some(&*self.demangled), self.without_parameters.as_deref(), Some(&self.path)]
            .into_iter()
            .flatten()
    }
}

pub struct FunctionPattern {
    /// The pattern without spaces, which tools place differently in C++ names.
    text: String,
    glob: Option<WildMatchPattern<ANY, '?'>>,
}

impl FunctionPattern {
    pub fn new(text: &str) -> Self {
        let text = text.replace(' ', "");
        let glob = mark_wildcards(&text);
        Self { glob: glob.contains([ANY, '?']).then(|| WildMatchPattern::new(&glob)), text }
    }

    pub fn has_wildcards(&self) -> bool {
        self.glob.is_some()
    }

    /// How well the pattern matches the function that the symbol is a copy or a piece of.
    pub fn fit(&self, name: &Spellings) -> Option<Fit> {
        self.fit_with(name, "")
    }

    /// How well the pattern matches this very symbol, with a suffix such as `.part.0`.
    pub fn fit_by_suffix(&self, name: &Spellings) -> Option<Fit> {
        let suffix = name.linker.suffix;
        let mark = suffix.split('.').nth(1)?;
        self.text.contains(&format!(".{mark}")).then(|| self.fit_with(name, suffix))?
    }

    fn fit_with(&self, name: &Spellings, suffix: &str) -> Option<Fit> {
        // A glob such as `*E*` is not meant for the letters that mangling adds.
        let mangled = is_mangled(&self.text).then_some(name.linker.stem);
        let fit = |spelling: &str| {
            let spelling = spelling.replace(' ', "") + suffix;
            match spelling.strip_suffix(&self.text) {
                Some("") => Some(Fit::Exact),
                Some(before) if before.ends_with("::") || before.ends_with('/') => {
                    Some(Fit::Trailing)
                }
                _ => self.glob.as_ref()?.matches(&spelling).then_some(Fit::Glob),
            }
        };
        name.readable().chain(mangled).filter_map(fit).min()
    }
}

/// Within parentheses a `*` is a pointer: Go's `(*Server)`, or a C++ parameter.
fn mark_wildcards(text: &str) -> String {
    let mut depth = 0_usize;
    let mark = |character| {
        match character {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            '*' if depth == 0 => return ANY,
            _ => {}
        }
        character
    };
    text.chars().map(mark).collect()
}

/// Drops generic arguments and ABI tags, and writes `<Type as Trait>::f` as `Type::f`.
fn plain_path(name: &str) -> String {
    // The brackets in an operator's name do not pair up.
    let is_operator = |&(at, word): &(usize, &str)| {
        (at == 0 || name[..at].ends_with("::"))
            && name[at + word.len()..].starts_with(['<', '>', '-', '[', ' '])
    };
    let operator = name.rmatch_indices("operator").find(is_operator);
    let (name, operator) = name.split_at(operator.map_or(name.len(), |(at, _)| at));
    let (mut path, mut depth, mut previous) = (String::new(), 0_usize, ' ');
    let mut in_self_type = name.starts_with('<');
    for (at, character) in name.char_indices() {
        match character {
            '<' | '[' => depth += 1,
            '>' if previous == '-' => {}
            '>' | ']' => depth = depth.saturating_sub(1),
            ' ' if depth == 1 && name[at..].starts_with(" as ") => in_self_type = false,
            _ if depth == usize::from(in_self_type) => path.push(character),
            _ => {}
        }
        in_self_type &= depth > 0;
        previous = character;
    }
    // Rust writes `f::<T>`, which leaves a separator behind.
    let path = path.replace("::::", "::") + operator;
    path.trim_end_matches("::").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_lose_their_generic_arguments() {
        for (name, path) in [
            ("a::Map<int, a::B<char> >::find[abi:cxx11]", "a::Map::find"),
            ("a::B<int>::operator<<", "a::B::operator<<"),
            ("a::B::operator->", "a::B::operator->"),
            ("<a::B<T> as core::fmt::Debug>::fmt", "a::B::fmt"),
            ("<a::B>::new", "a::B::new"),
            ("a::run::<fn() -> u8>::{closure#0}", "a::run::{closure#0}"),
            ("a::run::<u8>", "a::run"),
            ("main.Max[go.shape.int]", "main.Max"),
        ] {
            assert_eq!(plain_path(name), path);
        }
    }

    #[test]
    fn a_name_fits_at_a_boundary_only() {
        let method = "_ZN5space3Box3addEPKci";
        for (text, symbol, fit) in [
            (method, method, Some(Fit::Exact)),
            ("space::Box::add", method, Some(Fit::Exact)),
            ("space::Box::add(char const *,int)", method, Some(Fit::Exact)),
            ("Box::add", method, Some(Fit::Trailing)),
            ("ox::add", method, None),
            ("space::*::a?d", method, Some(Fit::Glob)),
            ("*PK*", method, None),
            ("main.(*Server).Serve", "main.(*HTTPServer).Serve", None),
            ("main.(*Server).*", "main.(*HTTPServer).Serve", None),
            ("main.(*Server).*", "main.(*Server).Serve", Some(Fit::Glob)),
            ("f(char*)", "_Z1fci", None),
            ("*(char*)", "_Z1fPc", Some(Fit::Glob)),
            ("http.(*Server).Serve", "net/http.(*Server).Serve", Some(Fit::Trailing)),
        ] {
            assert_eq!(FunctionPattern::new(text).fit(&Spellings::of(symbol)), fit, "{text}");
        }
    }
}
