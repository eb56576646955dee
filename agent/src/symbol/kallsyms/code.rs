//! Names addresses in the kernel, its modules and BPF programs.

use std::{io::BufRead, ops::Range};

use anyhow::{Context, Result, ensure};

use super::table::{Kallsyms, KallsymsEntry};
use crate::base::{
    Address,
    demangle::{bpf_function, demangle_tagged},
};

pub const HIDDEN_ADDRESSES: &str =
    "the kernel hides its addresses; this needs CAP_SYSLOG, and kernel.kptr_restrict below 2";

/// A function, under the best of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub range: Range<Address>,
    pub name: &'a str,
    /// A module, `bpf`, or `None` for the kernel itself.
    pub owner: Option<&'a str>,
}

impl KernelSymbol<'_> {
    pub fn demangled(&self) -> String {
        demangle_tagged(self.name)
    }

    /// The name of a BPF function without its `bpf_prog_TAG_` prefix.
    pub fn bpf_function(&self) -> Option<&str> {
        bpf_function(self.name)
    }

    pub fn is_trampoline(&self) -> bool {
        // The kernel has ordinary functions with this prefix too.
        self.owner == Some("bpf") && self.name.starts_with("bpf_trampoline_")
    }
}

impl Kallsyms {
    /// Reads the functions alone, and fails unless their addresses are visible.
    pub fn read_code(text: impl BufRead) -> Result<Self> {
        let kallsyms = Self::read(text, |line| line.is_code).context("cannot read kallsyms")?;
        ensure!(!kallsyms.hides_addresses(), HIDDEN_ADDRESSES);
        Ok(kallsyms)
    }

    pub fn function_at(&self, address: Address) -> Option<KernelSymbol<'_>> {
        self.function(self.at_or_below(address)).filter(|symbol| symbol.range.contains(&address))
    }

    /// All functions, in the order of their addresses.
    pub fn functions(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        self.by_address().filter_map(|aliases| self.function(aliases))
    }

    fn function<'a>(&self, aliases: &'a [KallsymsEntry]) -> Option<KernelSymbol<'a>> {
        let best = aliases.iter().filter(|alias| alias.is_code()).min_by_key(|it| it.rank())?;
        let (name, owner) = (&*best.name, best.module.as_deref());
        Some(KernelSymbol { range: self.extent(best)?, name, owner })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbol::{LivePlace, LiveSymbolizer, Symbolizer};

    const KALLSYMS: &str = "\
        ffff800080010000 T __pi_memcpy\n\
        ffff800080010000 T memcpy\n\
        ffff800080013000 t htab_map_hash\n\
        ffff800081000000 D jiffies\n\
        ffff80007a000000 t $x\t[nf_conntrack]\n\
        ffff80007a000000 t nf_ct_find\t[nf_conntrack]\n\
        ffff800082000100 t bpf_prog_3b185187f1855c4c_xdp_lb\t[bpf]\n\
        ffff800082000800 t bpf_trampoline_1234\t[bpf]\n";

    #[test]
    fn addresses_resolve_within_their_function_only() {
        let program = Address(0xffff_8000_8200_0100)..Address(0xffff_8000_8200_0180);
        let symbols = Kallsyms::read_code(KALLSYMS.as_bytes()).unwrap().with_bpf_code(&[program]);
        let mut symbolizer = LiveSymbolizer::default();
        symbolizer.kernel.symbols = symbols;
        for (address, expected) in [
            (0xffff_8000_8001_2ffc, Some("memcpy")),
            (0xffff_8000_8001_3000, Some("htab_map_hash")),
            (0xffff_8000_8100_0000, None),
            (0xffff_8000_7a00_0010, Some("nf_ct_find [nf_conntrack]")),
            (0xffff_8000_7b00_0000, None),
            (0xffff_8000_8200_017c, Some("xdp_lb [bpf]")),
            (0xffff_8000_8200_0180, None),
            (0xffff_8000_8200_0804, Some("bpf_trampoline_1234 [bpf]")),
            (0x40_0000, None),
        ] {
            let name = symbolizer.location(LivePlace::Kernel(Address(address))).to_string();
            assert_eq!(name, expected.unwrap_or("[unknown]"), "{address:#x}");
        }
    }

    #[test]
    fn hidden_addresses_are_an_error() {
        let error = Kallsyms::read_code("0000000000000000 T memcpy\n".as_bytes()).err().unwrap();
        assert!(error.to_string().contains("kptr_restrict"));
    }
}
