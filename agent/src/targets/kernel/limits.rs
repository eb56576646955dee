//! What the kernel lets be probed: ftrace's list of functions, and the kprobe blacklist.

use std::{fmt, fs, ops::Range};

use hashbrown::HashSet;

use super::hazard::Hazard;
use crate::{
    base::Address,
    symbol::kallsyms::{CORE, Kallsyms, KallsymsEntry},
    sys::tracefs,
};

/// Why a kernel function cannot be probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Bpf,
    Generated,
    Freed,
    Blacklisted,
    Ambiguous,
    Unsafe(Hazard),
}

impl Obstacle {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Bpf => "name its program with -b",
            Self::Generated | Self::Blacklisted => "count a function that calls it",
            Self::Freed => "choose one that still runs",
            Self::Ambiguous => "have CAP_SYSLOG, and kernel.kptr_restrict below 2",
            Self::Unsafe(Hazard::Helper) => {
                "count a function that calls it, or add --force, which takes one such function a run"
            }
            Self::Unsafe(_) => {
                "count a function that calls it, or sample it with `spe-agent record` or perf"
            }
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bpf => "it is BPF code",
            Self::Generated => "it is a tracer's own code",
            Self::Freed => "its code was freed after boot",
            Self::Blacklisted => "kprobes are barred from it, and fentry cannot take it",
            Self::Ambiguous => "its name is shared and its address is hidden",
            Self::Unsafe(hazard) => return hazard.fmt(f),
        })
    }
}

/// The functions that ftrace can patch.
#[derive(Default)]
pub struct Traceable {
    /// The functions as `MODULE:NAME`, where the core kernel counts as a module.
    names: HashSet<String>,
    /// The patched instructions, sorted. Linux gives them since 6.5.
    sites: Vec<Address>,
}

impl Traceable {
    /// Reads ftrace's list of functions, which takes seconds.
    pub fn of_host() -> Option<Self> {
        let root = tracefs::root()?;
        let read = |name| fs::read_to_string(root.join(name));
        let list = read("available_filter_functions_addrs")
            .or_else(|_| read("available_filter_functions"));
        Some(Self::parse(&list.ok()?)).filter(|list| !list.names.is_empty())
    }

    /// Reads lines of `[ADDRESS] NAME [MODULE]`.
    pub fn parse(list: &str) -> Self {
        let mut traceable = Self::default();
        // These are the remains of overridden weak functions, and lie within other symbols.
        for line in list.lines().filter(|line| !line.contains("__ftrace_invalid_address__")) {
            let (line, owner) = line.split_once(" [").unwrap_or((line, CORE));
            let (site, name) = line.split_once(' ').unwrap_or(("", line));
            traceable.sites.extend(u64::from_str_radix(site, 16).map(Address));
            traceable.names.insert(format!("{}:{name}", owner.trim_end_matches(']')));
        }
        traceable.sites.sort_unstable();
        traceable
    }

    pub fn contains(&self, table: &Kallsyms, entry: &KallsymsEntry) -> bool {
        match table.extent(entry) {
            // A site is not always the first instruction: a landing pad may come before it.
            Some(code) if !self.sites.is_empty() => {
                let next = self.sites.partition_point(|&site| site < code.start);
                self.sites.get(next).is_some_and(|site| code.contains(site))
            }
            _ => table
                .aliases(entry)
                .iter()
                .any(|alias| self.names.contains(&format!("{}:{}", alias.owner(), alias.name))),
        }
    }
}

/// The code in which the kernel allows no kprobe.
#[derive(Default)]
pub struct Blacklist {
    code: Vec<Range<Address>>,
    names: HashSet<String>,
}

impl Blacklist {
    /// Reads the blacklist. Without debugfs it is empty, and the kernel refuses the probe itself.
    pub fn of_host() -> Self {
        Self::parse(&fs::read_to_string("/sys/kernel/debug/kprobes/blacklist").unwrap_or_default())
    }

    /// Reads lines of `0xSTART-0xEND NAME [MODULE]`.
    pub fn parse(list: &str) -> Self {
        let address = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        let (code, names) = list
            .lines()
            .filter_map(|line| {
                let mut fields = line.split_ascii_whitespace();
                let (start, end) = fields.next()?.split_once('-')?;
                Some((Address(address(start)?)..Address(address(end)?), fields.next()?.to_owned()))
            })
            .unzip();
        Self { code, names }
    }

    pub fn contains(&self, entry: &KallsymsEntry) -> bool {
        match entry.address {
            Some(address) => self.code.iter().any(|code| code.contains(&address)),
            None => self.names.contains(&*entry.name),
        }
    }
}
