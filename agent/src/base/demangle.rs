//! Demangles symbol names, and parses the suffixes that compilers add to them. Pure.

mod plain_parts;

use cpp_demangle::DemangleOptions;

/// Suffixes that compilers give to a clone, which callers use in place of the function.
const CLONE_MARKS: [&str; 7] =
    ["isra", "constprop", "lto_priv", "llvm", "localalias", "specialized", "__uniq"];

/// Which part of its source function a symbol covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    /// The whole function, perhaps specialized for some callers.
    Whole,
    /// A `.part` symbol: what is left after the function's beginning was inlined.
    Remainder,
    /// A `.cold` symbol, or BOLT's `.warm` one: unlikely paths, which are entered by a jump.
    Cold,
}

/// A symbol's name, split into its stem and the suffix that the optimizer added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkerName<'a> {
    pub stem: &'a str,
    /// Such as `.isra.0`.
    pub suffix: &'a str,
    pub piece: Piece,
}

impl<'a> LinkerName<'a> {
    /// Parses `symbol`, except in Go, which adds no suffixes: `main.cold` is an ordinary function.
    pub fn of(symbol: &'a str, is_go: bool) -> Self {
        if is_go {
            Self { stem: symbol, suffix: "", piece: Piece::Whole }
        } else {
            Self::parse(symbol)
        }
    }

    pub fn parse(symbol: &'a str) -> Self {
        let (mut stem, mut rest, mut piece) = (symbol, symbol, Piece::Whole);
        while let Some((before, word)) = rest.rsplit_once('.') {
            rest = before;
            match word {
                "cold" | "warm" => piece = Piece::Cold,
                // Without a number, this is a Go function named `part`.
                "part" if before.len() + ".part".len() == symbol.len() => break,
                "part" => piece = piece.max(Piece::Remainder),
                _ if CLONE_MARKS.contains(&word) => {}
                _ if word.bytes().all(|byte| byte.is_ascii_hexdigit()) => continue,
                _ => break,
            }
            stem = before;
        }
        Self { stem, suffix: &symbol[stem.len()..], piece }
    }

    /// Demangles the stem, without a Rust hash or a C++ return type. A plain name is unchanged.
    pub fn demangled_stem(&self) -> String {
        rust(self.stem)
            .or_else(|| cpp(self.stem, DemangleOptions::new()))
            .or_else(|| plain_parts::of(self.stem))
            .unwrap_or_else(|| self.stem.to_owned())
    }

    pub fn is_rust(&self) -> bool {
        // A C++ function ends with its parameters, which no Rust symbol does.
        rust(self.stem).is_some()
    }

    /// A C++ name without its parameter list.
    pub fn without_parameters(&self) -> Option<String> {
        (!self.is_rust()).then(|| cpp(self.stem, DemangleOptions::new().no_params()))?
    }
}

/// The name to show for a symbol.
pub fn demangle(symbol: &str) -> String {
    let name = LinkerName::parse(symbol);
    // This suffix is a long hash that tells the reader nothing.
    let suffix = name.suffix.split(".llvm.").next().unwrap_or_default();
    name.demangled_stem() + suffix
}

/// The name to show for a symbol of any language, which may end in a tag such as `@plt`.
pub fn demangle_tagged(symbol: &str) -> String {
    let symbol = bpf_function(symbol).unwrap_or(symbol);
    let (name, tag) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    ocaml(name).unwrap_or_else(|| demangle(name)) + tag
}

/// The function's own name, if `symbol` is the kernel's `bpf_prog_TAG_NAME`.
pub fn bpf_function(symbol: &str) -> Option<&str> {
    const TAG_DIGITS: usize = 16;
    let (tag, name) = symbol.strip_prefix("bpf_prog_")?.split_once('_')?;
    let is_tag = tag.len() == TAG_DIGITS && tag.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_tag && !name.is_empty()).then_some(name)
}

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok().filter(|_| is_mangled(symbol))?;
    Some(format!("{name:#}"))
}

fn cpp(symbol: &str, options: DemangleOptions) -> Option<String> {
    // The parser would also read a C function named `f` as the type `float`.
    let symbol = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol))?.ok()?;
    symbol.demangle_with_options(&options.no_return_type()).ok()
}

/// Demangles an OCaml symbol. A module's name ends in `__` before OCaml 5.1, and since then in `.`
/// or `$`. The final number stays, as it alone tells anonymous functions apart.
fn ocaml(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("caml")?;
    rest.chars().next().filter(char::is_ascii_uppercase)?;
    let mut name = String::new();
    while let Some(first) = rest.chars().next() {
        let (shown, length) = match rest.as_bytes() {
            [b'_', b'_', ..] => ('.', 2),
            [b'$', b'$', ..] if let Some(sign) = ocaml_operator(&rest[2..]) => (sign, 4),
            [b'$', ..] => ocaml_operator(&rest[1..]).map_or(('.', 1), |sign| (sign, 3)),
            _ => (first, first.len_utf8()),
        };
        name.push(shown);
        rest = &rest[length..];
    }
    Some(name)
}

/// Decodes the two hex digits of an escaped operator character. The code of printable ASCII starts
/// with a decimal digit, which a name such as the `add` of `$add` cannot.
fn ocaml_operator(digits: &str) -> Option<char> {
    let code = u8::from_str_radix(digits.get(..2)?, 16).ok()?;
    (b' '..=b'~').contains(&code).then_some(code.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, expected) in [
            ("f", "f"),
            ("main.(*Server).add", "main.(*Server).add"),
            ("_ZN5space3fooEibc.isra.0", "space::foo(int, bool, char).isra.0"),
            ("_Z5twiceIiET_S0_", "twice<int>(int)"),
            ("_ZN3app5parse17h0123456789abcdefE.llvm.1234", "app::parse"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), expected);
        }
    }

    #[test]
    fn ocaml_names_and_tags_are_read() {
        for (symbol, expected) in [
            ("camlStdlib__array__map_154", "Stdlib.array.map_154"),
            ("camlStdlib__bytes__$2b$2b_2205", "Stdlib.bytes.++_2205"),
            ("camlFoo__anon_fn$5bfoo$2eml$3a3$2c0$5d_14", "Foo.anon_fn[foo.ml:3,0]_14"),
            ("camlStdlib__List.map_462", "Stdlib.List.map_462"),
            ("camlFoo$add_12", "Foo.add_12"),
            ("camlFoo$$$3e$$3d_7", "Foo.>=_7"),
            ("caml_alloc__small", "caml_alloc__small"),
            ("_Z3fooi@plt", "foo(int)@plt"),
            ("bpf_prog_3b185187f1855c4c_xdp_lb", "xdp_lb"),
            ("bpf_prog_get_type_dev", "bpf_prog_get_type_dev"),
        ] {
            assert_eq!(demangle_tagged(symbol), expected);
        }
    }

    #[test]
    fn suffixes_tell_copies_from_pieces() {
        for (symbol, stem, piece) in [
            ("foo.constprop.0.isra.0", "foo", Piece::Whole),
            ("foo.part.0.lto_priv.1", "foo", Piece::Remainder),
            ("foo.part.0.cold", "foo", Piece::Cold),
            ("foo.cold.1", "foo", Piece::Cold),
            ("foo.warm", "foo", Piece::Cold),
            ("main.init.0", "main.init.0", Piece::Whole),
            ("main.cold.func1", "main.cold.func1", Piece::Whole),
            ("main.part", "main.part", Piece::Whole),
        ] {
            let name = LinkerName::parse(symbol);
            assert_eq!((name.stem, name.piece), (stem, piece), "{symbol}");
        }
    }
}
