//! One function in one file, with the places for its probes.

use std::{ops::Range, sync::Arc};

use agent_common::threads::Role;
use anyhow::{Error, Result, anyhow};

use super::{ifunc, select::shown_name};
use crate::{
    base::{
        Address,
        demangle::{Piece, demangle},
    },
    disassembly::{EarlyExit, EntryPoint, Passed, ProbePoint, Survey, Text, Unprobeable, survey},
    symbol::Binary,
};

pub(super) const UNCHECKED: &str = "no symbol or unwind entry starts there, so the address is \
    unchecked, and a wrong one corrupts the program";

/// A function in an ELF file. All addresses are link-time addresses.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct UserFunction {
    /// Demangled, or the address if there is no symbol.
    pub name: String,
    /// See [`crate::targets::Label::shared_name`].
    pub shared_name: String,
    pub file_name: String,
    pub binary: Arc<Binary>,
    pub start: Address,
    pub entry: EntryPoint,
    pub skipped: u8,
    pub exits: Exits,
    pub own_code: Vec<Range<Address>>,
    pub has_callees: bool,
    /// See [`Survey`].
    pub jumps: Vec<ProbePoint>,
    pub relies_on_plt: bool,
    pub early_exits: Vec<EarlyExit>,
    pub extra_probes: Vec<ExtraProbe>,
    /// For an IFUNC, the implementations that another process may choose. They count as this one.
    pub alternatives: Vec<Self>,
    /// Whether a call may pass both its entry and that of another implementation.
    pub shares_calls: bool,
    pub is_go: bool,
    /// Whether some callers have an inlined copy, whose runs are not counted.
    pub inlined: bool,
}

/// A probe that a function needs in other code: at a return site, or where stacks are switched.
#[derive(Clone, Debug)]
pub struct ExtraProbe {
    pub binary: Arc<Binary>,
    pub spot: ProbePoint,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub enum Exits {
    Instructions(Vec<Address>),
    /// A return probe, which `--force` allows in spite of a hazard.
    ReturnAddress,
    /// It is no function, but stands for a span's points in user code. These are its only probes.
    Span(Vec<UserPoint>),
}

/// An instruction at which a span begins or ends.
#[derive(Clone, Debug)]
pub struct UserPoint {
    pub binary: Arc<Binary>,
    pub passed: Passed,
    /// The file offset of a USDT probe's semaphore, or 0.
    pub semaphore: u64,
    pub begins: bool,
}

/// Why an address cannot be probed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is not in the file's code")]
    NotCode,
    #[error("it is inside {name}, which starts at {:#x}", start.0)]
    Inside { name: String, start: Address },
    #[error("it is a cold part, which is jumped to and never called")]
    Cold,
    #[error("it is an IFUNC, which only picks an implementation at load time")]
    Ifunc,
    #[error("its first instruction is the head of a loop, each round of which would trap")]
    LoopHead,
    #[error("{UNCHECKED}")]
    Unchecked,
    #[error(transparent)]
    Hazard(Unprobeable),
}

impl UserFunction {
    /// The function that starts at `start`. This does not look for inlined copies.
    pub fn at(binary: Arc<Binary>, start: Address, force: bool) -> Result<Self> {
        let name = name_at(&binary, start);
        let refused = Arc::clone(&binary);
        Self::named(name.clone(), binary, start, force)
            .map_err(|refusal| refusal.explain(&name, &refused, start))
    }

    /// What stands for a span's `points`, so that they are guarded like any function's probes.
    pub fn of_span(name: String, points: Vec<UserPoint>) -> Option<Self> {
        let UserPoint { binary, passed, .. } = points.first()?.clone();
        let address = passed.address();
        let entry = EntryPoint { address, is_emulated: false, repeats: false };
        let own = points.iter().filter(|point| Arc::ptr_eq(&point.binary, &binary));
        let code =
            own.map(|point| point.passed.address()).map(|at| at..Address(at.0 + 1)).collect();
        Some(Self::surveyed(name, binary, address, Exits::Span(points), Survey::blind(entry, code)))
    }

    pub fn owns(&self, address: Address) -> bool {
        self.own_code.iter().any(|code| code.contains(&address))
    }

    /// The function itself, and then its alternatives.
    pub fn implementations(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.alternatives)
    }

    /// See [`Role::REPEATS`].
    pub fn entry_repeats(&self) -> bool {
        self.entry.repeats || self.shares_calls
    }

    /// Whether no exit is probed but the entry itself, so that only a return site ends a call.
    pub(super) fn leaves_at_entry(&self) -> bool {
        self.jumps.iter().any(|jump| jump.address == self.entry.address)
    }

    pub fn span_points(&self) -> &[UserPoint] {
        if let Exits::Span(points) = &self.exits { points } else { &[] }
    }

    /// The files without whose probes nothing can be counted. One may come several times.
    pub fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
        self.span_points().iter().map(|point| &point.binary).chain([&self.binary])
    }

    /// A checksum of the function's code, as the file holds it at this moment.
    pub fn checksum(&self) -> u32 {
        let mut sum = crc32fast::Hasher::new();
        for code in &self.own_code {
            let offset = self.binary.offset_of(code.start).unwrap_or_default();
            let bytes = self.binary.read(offset..offset + (code.end.0 - code.start.0));
            sum.update(&bytes.unwrap_or_default());
        }
        sum.finalize()
    }

    pub(super) fn named(
        name: String,
        binary: Arc<Binary>,
        start: Address,
        force: bool,
    ) -> Result<Self, Refusal> {
        check_start(&binary, start)?;
        let (exits, found) = match survey(&*binary, start) {
            Ok(found) if found.entry.repeats && !force => return Err(Refusal::LoopHead),
            Ok(mut found) => (Exits::Instructions(std::mem::take(&mut found.exits)), found),
            Err(Unprobeable { forced: Some(entry), .. }) if force => {
                (Exits::ReturnAddress, Survey::blind(entry, Vec::from_iter(binary.extent(start))))
            }
            Err(Unprobeable { forced: Some(_), .. }) if is_unchecked(&binary, start) => {
                return Err(Refusal::Unchecked);
            }
            Err(hazard) => return Err(Refusal::Hazard(hazard)),
        };
        Ok(Self::surveyed(name, binary, start, exits, found))
    }

    pub fn surveyed(
        name: String,
        binary: Arc<Binary>,
        start: Address,
        exits: Exits,
        survey: Survey,
    ) -> Self {
        let Survey { entry, skipped, own_code, has_callees, jumps, .. } = survey;
        Self {
            shared_name: name.clone(),
            name,
            file_name: binary.file_name(),
            is_go: binary.is_go(start),
            binary,
            start,
            entry,
            skipped,
            exits,
            own_code,
            has_callees,
            jumps,
            relies_on_plt: survey.relies_on_plt,
            early_exits: survey.early_exits,
            extra_probes: Vec::new(),
            alternatives: Vec::new(),
            shares_calls: false,
            inlined: false,
        }
    }
}

pub(super) fn name_at(binary: &Binary, start: Address) -> String {
    binary.functions_at(start).first().map_or_else(|| format!("{:#x}", start.0), shown_name)
}

/// Whether no symbol or unwind entry covers `start`, which may then be data or mid-instruction.
pub(super) fn is_unchecked(binary: &Binary, start: Address) -> bool {
    binary.functions_at(start).is_empty() && binary.extent(start).is_none()
}

fn check_start(binary: &Binary, start: Address) -> Result<(), Refusal> {
    let symbols = binary.functions_at(start);
    if !binary.is_code(start) {
        Err(Refusal::NotCode)
    } else if ifunc::is_resolver(binary, start) {
        Err(Refusal::Ifunc)
    } else if symbols.iter().any(|symbol| symbol.linker_name().piece == Piece::Cold) {
        Err(Refusal::Cold)
    } else if let Some(extent) = binary.extent(start)
        && extent.start != start
        && symbols.is_empty()
    {
        let name = binary.name(start).map_or_else(|| "a function".to_owned(), demangle);
        Err(Refusal::Inside { name, start: extent.start })
    } else {
        Ok(())
    }
}

impl Refusal {
    pub fn can_be_forced(&self) -> bool {
        matches!(self, Self::LoopHead | Self::Hazard(Unprobeable { forced: Some(_), .. }))
    }

    /// The entry of a function that is refused only for its exits.
    pub fn safe_entry(&self) -> Option<EntryPoint> {
        let Self::Hazard(Unprobeable { forced, .. }) = self else { return None };
        forced.filter(|entry| !entry.repeats)
    }

    pub fn explain(&self, name: &str, binary: &Binary, start: Address) -> Error {
        let remedy = match self {
            Self::NotCode => "give the address that nm or objdump prints".to_owned(),
            Self::Inside { .. } => "give the start of a function".to_owned(),
            Self::Cold => "name the function that it belongs to".to_owned(),
            Self::Ifunc => ifunc::remedy(binary, start),
            Self::LoopHead => {
                "name a caller; --force takes it, and can slow it down thousands of times"
                    .to_owned()
            }
            Self::Unchecked => {
                "install the debug file, or use --force if a function surely starts there"
                    .to_owned()
            }
            Self::Hazard(_) if self.can_be_forced() => {
                "--force overrides this, with a return probe that can crash the process".to_owned()
            }
            Self::Hazard(_) => "name a caller or a callee instead".to_owned(),
        };
        anyhow!("cannot probe {name} in {}: {self}; {remedy}", binary.file_name())
    }
}
