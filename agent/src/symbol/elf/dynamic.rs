//! How a file is linked to others at load time. Reading it costs far less than opening a `Binary`.

use std::{
    ffi::{CStr, OsStr},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::{LittleEndian, elf, pod, read::elf::Sym};

use super::{file::ElfFile, plt};
use crate::base::Address;

type DynamicSymbol = elf::Sym64<LittleEndian>;

#[derive(Default)]
pub struct Dynamic {
    /// The names of the libraries that the file loads, from `DT_NEEDED`.
    pub needed: Vec<String>,
    /// The dynamic linker that the program asks for.
    pub interpreter: Option<PathBuf>,
    symbols: Vec<u8>,
    strings: Vec<u8>,
    /// The PLT entries, in the order of their addresses.
    stubs: Vec<(Address, DynamicSymbol)>,
}

impl Dynamic {
    pub fn open(path: &Path) -> Option<Self> {
        ElfFile::open(path).ok().as_ref().map(Self::read)
    }

    /// The result is empty for a static program.
    pub(super) fn read(file: &ElfFile) -> Self {
        let section = |name| file.section_data(name).unwrap_or_default();
        let (symbols, strings, entries) =
            (section(".dynsym"), section(".dynstr"), section(".dynamic"));
        let interpreter = section(".interp");
        let interpreter = CStr::from_bytes_until_nul(&interpreter).ok();
        let interpreter = interpreter.map(|path| OsStr::from_bytes(path.to_bytes()).into());
        let mut dynamic = Self { interpreter, symbols, strings, ..Self::default() };
        let entries =
            pod::slice_from_all_bytes::<elf::Dyn64<LittleEndian>>(&entries).unwrap_or_default();
        dynamic.needed = (entries.iter())
            .filter(|entry| entry.d_tag.get(LittleEndian) as u64 == elf::DT_NEEDED as u64)
            .map(|entry| {
                String::from_utf8_lossy(dynamic.string(entry.d_val.get(LittleEndian))).into()
            })
            .collect();
        let mut stubs = Vec::new();
        plt::each_stub(file, dynamic.symbols(), |start, _, symbol| {
            stubs.push((Address(start), *symbol));
        });
        Self { stubs, ..dynamic }
    }

    pub fn imports(&self, name: &str) -> bool {
        self.named(name).any(|symbol| symbol.is_undefined(LittleEndian))
    }

    pub fn exports(&self, name: &str) -> bool {
        self.named(name).any(|symbol| !symbol.is_undefined(LittleEndian))
    }

    pub(super) fn is_named(&self, index: usize, name: &str) -> bool {
        self.symbols().get(index).is_some_and(|symbol| self.name(symbol) == name.as_bytes())
    }

    /// Each PLT entry, with the name that it is for.
    pub fn stubs(&self) -> impl Iterator<Item = (Address, &[u8])> {
        self.stubs.iter().map(|(address, symbol)| (*address, self.name(symbol)))
    }

    /// The file's own function that a PLT entry is for.
    pub(super) fn behind_stub(&self, address: Address) -> Option<Address> {
        let (_, symbol) = self.stubs[self.stubs.binary_search_by_key(&address, |it| it.0).ok()?];
        let is_own = symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LittleEndian);
        is_own.then(|| Address(symbol.st_value(LittleEndian)))
    }

    fn symbols(&self) -> &[DynamicSymbol] {
        pod::slice_from_all_bytes(&self.symbols).unwrap_or_default()
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &DynamicSymbol> {
        // Most files lack most names, which the strings show much faster.
        let may_have = memchr::memmem::find(&self.strings, name.as_bytes()).is_some();
        let symbols = if may_have { self.symbols() } else { &[] };
        symbols.iter().filter(move |symbol| self.name(symbol) == name.as_bytes())
    }

    fn name(&self, symbol: &DynamicSymbol) -> &[u8] {
        self.string(symbol.st_name(LittleEndian).into())
    }

    fn string(&self, offset: u64) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).map_or(&[], CStr::to_bytes)
    }
}
