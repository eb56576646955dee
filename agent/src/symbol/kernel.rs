//! Names addresses in the kernel, its modules and BPF programs.

use std::{fmt, io::BufRead, ops::Range};

use anyhow::{Context, Result, ensure};

use super::kallsyms::{self, LAST_SYMBOL_SIZE, Line, code_size};
use crate::base::Address;

pub const HIDDEN_ADDRESSES: &str =
    "the kernel hides its addresses; this needs CAP_SYSLOG, and kernel.kptr_restrict below 2";
const UNREADABLE: &str = "cannot read /proc/kallsyms";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub range: Range<Address>,
    pub name: Box<str>,
    /// A module, `bpf`, or nothing for the kernel itself.
    pub owner: Option<Box<str>>,
}

impl Symbol {
    /// Nothing unless the line names code at a visible address.
    fn of(line: Line<'_>) -> Option<Self> {
        let start = line.address.filter(|_| line.is_code)?;
        Some(Self {
            range: start..Address(start.0.saturating_add(LAST_SYMBOL_SIZE)),
            name: line.name.into(),
            owner: line.owner.map(Box::from),
        })
    }

    /// The name of a BPF function without its `bpf_prog_TAG_` prefix.
    pub fn bpf_function(&self) -> Option<&str> {
        Some(self.name.strip_prefix("bpf_prog_")?.split_once('_')?.1).filter(|_| self.is_bpf())
    }

    pub fn is_trampoline(&self) -> bool {
        // The kernel has ordinary functions with this prefix too.
        self.is_bpf() && self.name.starts_with("bpf_trampoline_")
    }

    fn is_bpf(&self) -> bool {
        self.owner.as_deref() == Some("bpf")
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.bpf_function().unwrap_or(&self.name))?;
        self.owner.iter().try_for_each(|owner| write!(f, " [{owner}]"))
    }
}

/// Sorted by address, without overlaps.
#[derive(Default)]
pub struct KernelSymbols(Vec<Symbol>);

impl KernelSymbols {
    /// `bpf_code` holds the exact extents of the loaded BPF functions.
    pub fn of_host(bpf_code: &[Range<Address>]) -> Result<Self> {
        Self::read(kallsyms::of_host().context(UNREADABLE)?, bpf_code)
    }

    pub fn read(kallsyms: impl BufRead, bpf_code: &[Range<Address>]) -> Result<Self> {
        let mut symbols = kallsyms::gather(kallsyms, Symbol::of).context(UNREADABLE)?;
        ensure!(!symbols.is_empty(), HIDDEN_ADDRESSES);
        // Of several names for one address, the plainest is the one that people know.
        symbols.sort_by_key(|symbol| (symbol.range.start, symbol.name.starts_with('_')));
        symbols.dedup_by_key(|symbol| symbol.range.start);
        for index in 1..symbols.len() {
            let [symbol, next] = &mut symbols[index - 1..=index] else { unreachable!() };
            let Range { start, end } = &mut symbol.range;
            let gap = next.range.start.0 - start.0;
            end.0 = start.0 + code_size(gap, symbol.owner.as_deref(), next.owner.as_deref());
        }
        for code in bpf_code {
            if let Ok(index) =
                symbols.binary_search_by_key(&code.start, |symbol| symbol.range.start)
            {
                symbols[index].range.end = code.end;
            }
        }
        Ok(Self(symbols))
    }

    pub fn find(&self, address: Address) -> Option<&Symbol> {
        let after = self.0.partition_point(|symbol| symbol.range.start <= address);
        self.0[..after].last().filter(|symbol| symbol.range.contains(&address))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Symbol> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let symbols = KernelSymbols::read(KALLSYMS.as_bytes(), &[program]).unwrap();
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
            let name = symbols.find(Address(address)).map(Symbol::to_string);
            assert_eq!(name.as_deref(), expected, "{address:#x}");
        }
    }

    #[test]
    fn hidden_addresses_are_an_error() {
        let error =
            KernelSymbols::read("0000000000000000 T memcpy\n".as_bytes(), &[]).err().unwrap();
        assert!(error.to_string().contains("kptr_restrict"));
    }
}
