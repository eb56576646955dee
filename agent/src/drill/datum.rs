//! The one naming of the data behind an address. Pure.

use std::fmt;

use crate::{spe::Address, symbol::Variable};

/// What a recording calls a BPF map's memory, before the map's name.
pub const BPF_MAP_PREFIX: &str = "bpf_map:";
/// Names that look like paths, for memory that no file is behind.
const ANONYMOUS: [&[u8]; 4] = [b"", b"//anon", b"/dev/zero", b"/anon_hugepage"];

/// Its text is from outside, and may hold any character.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum Datum {
    /// `owner` is the base name of a file, or `kernel`.
    #[display("{name} [{owner}]")]
    Variable { name: String, owner: String },
    #[display("[heap]")]
    Heap,
    /// That of the first thread. The kernel does not tell the others from anonymous memory.
    #[display("[stack]")]
    Stack,
    #[display("[anon]")]
    Anonymous,
    /// By the kernel's name for it, such as `[vvar]` or `[anon:arena]`.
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
    /// The kernel's, from `/proc` or from a perf record.
    pub name: &'a [u8],
    pub start: Address,
    /// Of `start`.
    pub file_offset: u64,
    pub file: F,
}

/// A byte of a datum.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Located {
    pub datum: Datum,
    /// From the start of a variable or a file.
    pub offset: Option<u64>,
}

impl Datum {
    /// By its name alone, which never tells a variable.
    pub fn of_mapping(name: &[u8]) -> Self {
        let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match name {
            b"[heap]" => Self::Heap,
            _ if name.starts_with(b"[stack") => Self::Stack,
            _ if ANONYMOUS.contains(&name) => Self::Anonymous,
            // perf's words for a path that it could not record.
            [b'/', b'/', ..] => Self::Unknown,
            [b'[', ..] => Self::Labelled(text(name)),
            _ => match name.strip_prefix(BPF_MAP_PREFIX.as_bytes()) {
                Some(map) => Self::Map(text(map)),
                None => Self::File(text(name.rsplit(|&byte| byte == b'/').next().unwrap_or(name))),
            },
        }
    }
}

impl Located {
    /// `holder` is the mapping at `address`. `.bss` runs on past its file into anonymous memory, so
    /// `file_below` gives the nearest mapping of a file below that one. `variable` looks up a place
    /// in a file, as `Variables::at` does.
    pub fn in_process<'a, F>(
        address: Address,
        holder: Option<Region<'a, F>>,
        file_below: impl FnOnce() -> Option<Region<'a, F>>,
        variable: impl FnOnce(F, u64) -> Option<Variable>,
    ) -> Self {
        let Some(holder) = holder else { return Datum::Unknown.into() };
        let datum = Datum::of_mapping(holder.name);
        let offset = matches!(datum, Datum::File(_)).then(|| holder.place_of(address));
        let image = match datum {
            Datum::File(_) => Some(holder),
            Datum::Heap | Datum::Anonymous | Datum::Labelled(_) => file_below(),
            _ => None,
        };
        let named = image.and_then(|image| {
            let Datum::File(owner) = Datum::of_mapping(image.name) else { return None };
            let place = image.place_of(address);
            Some(Self::in_variable(variable(image.file, place)?, owner))
        });
        named.unwrap_or(Self { datum, offset })
    }

    /// `map` is the name of the BPF map that holds the address.
    pub fn in_kernel(map: Option<&str>, variable: impl FnOnce() -> Option<Variable>) -> Self {
        (map.map(|name| Datum::Map(name.into()).into()))
            .or_else(|| Some(Self::in_variable(variable()?, "kernel".into())))
            .unwrap_or(Datum::Kernel.into())
    }

    fn in_variable(Variable { name, offset }: Variable, owner: String) -> Self {
        Self { datum: Datum::Variable { name, owner }, offset: Some(offset) }
    }
}

impl From<Datum> for Located {
    fn from(datum: Datum) -> Self {
        Self { datum, offset: None }
    }
}

/// `counters+0x8 [app]`
impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.datum, self.offset) {
            (Datum::Variable { name, owner }, Some(offset)) => {
                write!(f, "{name}+{offset:#x} [{owner}]")
            }
            (Datum::File(name), Some(offset)) => write!(f, "[file {name}]+{offset:#x}"),
            (datum, _) => datum.fmt(f),
        }
    }
}

impl<F> Region<'_, F> {
    fn place_of(&self, address: Address) -> u64 {
        self.file_offset.wrapping_add(address.0.wrapping_sub(self.start.0))
    }
}
