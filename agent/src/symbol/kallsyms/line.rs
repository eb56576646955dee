//! The lines of `/proc/kallsyms`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
};

use crate::{base::Address, symbol::alias::Binding};

const ADDRESS_DIGITS: usize = 16;

pub fn open_host() -> io::Result<impl BufRead> {
    File::open("/proc/kallsyms").map(BufReader::new)
}

#[derive(Clone, Copy)]
pub struct KallsymsLine<'a> {
    /// `None` if the kernel hides addresses.
    pub address: Option<Address>,
    pub is_code: bool,
    pub is_data: bool,
    pub binding: Binding,
    pub name: &'a str,
    /// A module, `bpf`, or `None` for the kernel itself.
    pub owner: Option<&'a str>,
}

impl<'a> KallsymsLine<'a> {
    /// Reads `ADDRESS TYPE NAME [OWNER]`, by position, since there are hundreds of thousands.
    pub fn parse(line: &'a str) -> Option<Self> {
        let is_of_32_bits = line.as_bytes().get(ADDRESS_DIGITS / 2) == Some(&b' ');
        let (address, rest) = line.split_at_checked(ADDRESS_DIGITS >> u8::from(is_of_32_bits))?;
        let &[b' ', kind, b' ', first, ..] = rest.as_bytes() else { return None };
        // `$x` and `.L1` are marks within functions.
        let rest = rest.get(3..).filter(|_| !matches!(first, b'$' | b'.'))?;
        let owned = rest.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        let address = u64::from_str_radix(address, 16).ok()?;
        Some(Self {
            address: (address != 0).then_some(Address(address)),
            is_code: matches!(kind, b't' | b'T' | b'w' | b'W'),
            is_data: matches!(kind.to_ascii_lowercase(), b'd' | b'b' | b'r' | b'v'),
            binding: match kind {
                b'W' | b'w' | b'V' | b'v' => Binding::Weak,
                b'a'..=b'z' => Binding::Local,
                _ => Binding::Global,
            },
            name: owned.map_or(rest, |(name, _)| name.trim_ascii_end()),
            owner: owned.map(|(_, owner)| owner),
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read /proc/kallsyms; it needs CONFIG_KALLSYMS, and an unmasked /proc")]
pub struct Unreadable;
