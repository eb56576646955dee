//! The lines of `/proc/kallsyms`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
};

use crate::base::Address;

/// kallsyms gives no sizes. Where the next symbol belongs to another owner, assume at most this.
pub const LAST_SYMBOL_SIZE: u64 = 4096;
const ADDRESS_DIGITS: usize = 16;

pub fn of_host() -> io::Result<impl BufRead> {
    File::open("/proc/kallsyms").map(BufReader::new)
}

/// Holds one line at a time, because the whole text is as large as what is kept of it.
pub fn gather<T>(
    mut kallsyms: impl BufRead,
    keep: impl Fn(Line<'_>) -> Option<T>,
) -> io::Result<Vec<T>> {
    let (mut kept, mut text) = (Vec::new(), String::new());
    while kallsyms.read_line(&mut text)? > 0 {
        kept.extend(Line::parse(text.trim_ascii_end()).and_then(&keep));
        text.clear();
    }
    Ok(kept)
}

/// Of the code of `owner`, if the next symbol is `gap` bytes on. Each BPF function lies apart.
pub fn code_size(gap: u64, owner: Option<&str>, next_owner: Option<&str>) -> u64 {
    let is_adjacent = owner == next_owner && owner != Some("bpf");
    if is_adjacent { gap } else { gap.min(LAST_SYMBOL_SIZE) }
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// Nothing if the kernel hides it.
    pub address: Option<Address>,
    pub is_code: bool,
    pub is_data: bool,
    pub name: &'a str,
    /// A module, `bpf`, or nothing for the kernel itself.
    pub owner: Option<&'a str>,
}

impl<'a> Line<'a> {
    /// Reads `ADDRESS TYPE NAME [OWNER]`, by position, since there are hundreds of thousands.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.split_at_checked(ADDRESS_DIGITS)?;
        let &[b' ', kind, b' ', first, ..] = rest.as_bytes() else { return None };
        // `$x` and `.L1` are marks within functions.
        let rest = rest.get(3..).filter(|_| !matches!(first, b'$' | b'.'))?;
        let owned = rest.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        let address = u64::from_str_radix(address, 16).ok()?;
        Some(Self {
            address: (address != 0).then_some(Address(address)),
            is_code: matches!(kind, b't' | b'T' | b'w' | b'W'),
            is_data: matches!(kind.to_ascii_lowercase(), b'd' | b'b' | b'r' | b'v'),
            name: owned.map_or(rest, |(name, _)| name.trim_ascii_end()),
            owner: owned.map(|(_, owner)| owner),
        })
    }
}
