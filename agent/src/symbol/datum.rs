//! Names the data at an address, for live runs and recordings alike. Pure.

use serde::{Deserialize, Serialize};

use crate::base::Address;

/// The prefix, before the map's name, of a BPF map's mapping in a recording.
pub const BPF_MAP_PREFIX: &str = "bpf_map:";
/// Prefixes of mapping names that look like paths, but stand for anonymous memory.
const ANONYMOUS: [&[u8]; 4] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV"];

/// Whether a mapping's name looks like a path, but is one that the kernel gives to anonymous memory.
pub fn is_anonymous_name(name: &[u8]) -> bool {
    ANONYMOUS.iter().any(|it| name.starts_with(it))
}

/// What lies at a data address. The names are untrusted, and may hold any character.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display, Serialize, Deserialize,
)]
pub enum Datum {
    /// `owner` is the base name of a file, or `kernel`.
    #[display("{name} [{owner}]")]
    Variable { name: String, owner: String },
    #[display("[heap]")]
    Heap,
    /// The main thread's stack. The kernel reports other stacks as anonymous memory.
    #[display("[stack]")]
    Stack,
    #[display("[anon]")]
    Anonymous,
    /// A mapping that the kernel names, such as `[vvar]` or `[anon:arena]`.
    #[display("{_0}")]
    Labelled(String),
    #[display("[file {_0}]")]
    File(String),
    #[display("map {_0}")]
    Map(String),
    #[display("[kernel]")]
    Kernel,
    #[display("[unknown]")]
    Unknown,
}

/// A mapping of a process. `file` is whatever leads the caller to its file.
#[derive(Clone, Copy)]
pub struct Region<'a, F> {
    /// The kernel's name for the mapping, from `/proc` or from a perf record.
    pub name: &'a [u8],
    pub start: Address,
    /// The file offset that is mapped at `start`.
    pub file_offset: u64,
    pub file: F,
}

impl Datum {
    /// Classifies a mapping by its name alone, so the result is never a variable.
    pub fn of_mapping(name: &[u8]) -> Self {
        let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match name {
            b"[heap]" => Self::Heap,
            _ if name.starts_with(b"[stack") => Self::Stack,
            _ if name.is_empty() || is_anonymous_name(name) => Self::Anonymous,
            // perf's words for a path that it could not record.
            [b'/', b'/', ..] => Self::Unknown,
            [b'[', ..] => Self::Labelled(text(name)),
            _ => match name.strip_prefix(BPF_MAP_PREFIX.as_bytes()) {
                Some(map) => Self::Map(text(map)),
                None => Self::File(text(name.rsplit(|&byte| byte == b'/').next().unwrap_or(name))),
            },
        }
    }

    /// Picks the file whose variables such a mapping may hold: its own, or the one mapped below it,
    /// since `.bss` runs on past its file into anonymous memory.
    pub fn image<T>(&self, own: Option<T>, below: impl FnOnce() -> Option<T>) -> Option<T> {
        match self {
            Self::File(_) => own,
            Self::Heap | Self::Anonymous | Self::Labelled(_) => below(),
            _ => None,
        }
    }

    /// `holder` is the mapping at `address`, and `file_below` gives the nearest mapping of a file
    /// below that one. `variable` looks up a place in a file, as `Variables::at` does.
    pub fn in_process<'a, F>(
        address: Address,
        holder: Option<Region<'a, F>>,
        file_below: impl FnOnce() -> Option<Region<'a, F>>,
        variable: impl FnOnce(F, u64) -> Option<String>,
    ) -> Self {
        let Some(holder) = holder else { return Self::Unknown };
        let datum = Self::of_mapping(holder.name);
        let named = datum.image(Some(holder), file_below).and_then(|image| {
            let Self::File(owner) = Self::of_mapping(image.name) else { return None };
            let place = image.place_of(address);
            Some(Self::Variable { name: variable(image.file, place)?, owner })
        });
        named.unwrap_or(datum)
    }

    /// `map` is the name of the BPF map that holds the address.
    pub fn in_kernel(map: Option<&str>, variable: impl FnOnce() -> Option<String>) -> Self {
        (map.map(|name| Self::Map(name.into())))
            .or_else(|| Some(Self::Variable { name: variable()?, owner: "kernel".into() }))
            .unwrap_or(Self::Kernel)
    }
}

impl<F> Region<'_, F> {
    fn place_of(&self, address: Address) -> u64 {
        self.file_offset.wrapping_add(address.0.wrapping_sub(self.start.0))
    }
}
