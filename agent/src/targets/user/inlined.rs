//! Tells which functions also run inside their callers, where no probe sees them.

use std::collections::{HashMap, HashSet};

use super::pattern::Spellings;
use crate::{
    base::{
        Address,
        demangle::{LinkerName, Piece, is_mangled},
    },
    symbol::{Binary, ElfSymbol},
};

pub struct Inlined<'a> {
    binary: &'a Binary,
    /// Counts of inlined copies, by demangled name so that a Rust function covers its instances.
    places: HashMap<String, usize>,
    /// The functions that have a `.part` symbol.
    split: HashSet<&'a str>,
    pub is_partial: bool,
}

impl<'a> Inlined<'a> {
    pub fn of(binary: &'a Binary) -> Self {
        let (inlining, mut places) = (binary.inlining(), HashMap::new());
        for (name, count) in &inlining.places {
            *places.entry(LinkerName::parse(name).demangled_stem()).or_default() += count;
        }
        let split = (binary.functions().iter())
            .map(ElfSymbol::linker_name)
            .filter_map(|name| (name.piece == Piece::Remainder).then_some(name.stem))
            .collect();
        Self { binary, places, split, is_partial: inlining.is_partial }
    }

    /// Words to follow the name of the function at `start`, if it was inlined anywhere.
    pub fn caveat(&self, start: Address) -> Option<String> {
        self.binary.functions_at(start).iter().find_map(|symbol| {
            let name = Spellings::new(symbol.linker_name());
            // GCC records no linker name for a C++ function that is private to its file.
            let is_private =
                symbol.is_local() && is_mangled(&symbol.name) && !name.linker.is_rust();
            let places = (self.places.get(&name.demangled))
                .or_else(|| self.places.get(name.leaf()).filter(|_| is_private));
            let how = match places {
                _ if name.linker.piece != Piece::Whole => return None,
                Some(1) => "is inlined in 1 place".to_owned(),
                Some(count) => format!("is inlined in {count} places"),
                None if self.split.contains(name.linker.stem) => {
                    "is partly inlined in some callers".to_owned()
                }
                None => return None,
            };
            Some(format!("{how}, whose runs are not counted"))
        })
    }
}
