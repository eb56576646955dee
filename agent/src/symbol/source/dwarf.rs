//! The source lines of one ELF file. Each unit is parsed when an address first falls in it.

use addr2line::{Context, Location, LookupContinuation, LookupResult};
use gimli::{AbbreviationsCacheStrategy, SectionId};

use super::{Frames, SourceLine, discarded};
use crate::{
    base::demangle::demangle,
    symbol::{
        Unknown,
        elf::{
            dwarf_file::{DwarfFile, DwarfSlice, SplitUnits},
            file::ElfFile,
        },
    },
};

struct Units<'a> {
    context: Context<DwarfSlice<'a>>,
    split: SplitUnits<'a>,
}

self_cell::self_cell!(
    struct Parsed {
        owner: DwarfFile,
        #[not_covariant]
        dependent: Units,
    }
);

pub struct DwarfLines(Parsed);

impl DwarfLines {
    pub(in crate::symbol) fn read(file: &ElfFile) -> Result<Self, Unknown> {
        Self::read_relocated(file, |_, _| Some(()))
    }

    /// `relocate` is given each section's name and contents, and returns `None` if it fails.
    pub(in crate::symbol) fn read_relocated(
        file: &ElfFile,
        relocate: impl Fn(&str, &mut [u8]) -> Option<()>,
    ) -> Result<Self, Unknown> {
        file.sections.stored(SectionId::DebugLine.name()).ok_or(Unknown::NoDebugInfo)?;
        let parsed = Parsed::try_new(DwarfFile::of(file)?, |owner| {
            let mut dwarf = owner.read(|id, bytes| {
                relocate(id.name(), bytes)?;
                if id == SectionId::DebugLine {
                    discarded::hide_lines(bytes);
                }
                Some(())
            })?;
            dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
            let context = Context::from_dwarf(dwarf).or(Err(Unknown::Damaged))?;
            Ok(Units { context, split: owner.split_units() })
        });
        parsed.map(Self)
    }

    /// Looks up a link-time address.
    pub fn find(&self, address: u64) -> Result<Frames, Unknown> {
        // `addr2line` adds 1 to the address, which would overflow.
        if address == u64::MAX {
            return Err(Unknown::NoLine);
        }
        let lines = self.0.with_dependent(|_, units| lines_at(units, address));
        let lines = lines.or(Err(Unknown::Damaged))?;
        if lines.is_empty() { Err(Unknown::NoLine) } else { Ok(Frames(lines)) }
    }
}

fn lines_at(
    Units { context: units, split }: &Units<'_>,
    address: u64,
) -> gimli::Result<Vec<SourceLine>> {
    let mut lookup = units.find_frames(address);
    let mut frames = loop {
        match lookup {
            LookupResult::Output(frames) => break frames?,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(split.load(
                    &load.parent,
                    load.dwo_id,
                    [load.comp_dir, load.path],
                ));
            }
        }
    };
    let (mut lines, mut outermost) = (Vec::new(), None);
    while let Some(frame) = frames.next()? {
        outermost = frame.dw_die_offset;
        let function = frame.function.map(|it| demangle(&it.name.to_string_lossy()));
        lines.extend(source_line(frame.location, function));
    }
    if let Some(function) = outermost
        && let Some(unit) = units.find_dwarf_and_unit(address).skip_all_loads()
        && discarded::is_function(unit, function)?
    {
        return Ok(source_line(units.find_location(address)?, None).into_iter().collect());
    }
    Ok(lines)
}

/// `None` for code that the compiler puts on no line. The call that inlined it may still have one.
fn source_line(location: Option<Location<'_>>, function: Option<String>) -> Option<SourceLine> {
    let Location { file, line, .. } = location?;
    Some(SourceLine {
        file: file?.into(),
        line: line?,
        function: function.map(Into::into),
        text: None,
    })
}
