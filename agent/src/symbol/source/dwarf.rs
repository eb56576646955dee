//! The source lines of one ELF file. Each unit is parsed when an address first falls in it.

use addr2line::{Context, Location};
use gimli::{AbbreviationsCacheStrategy, DwarfSections, EndianSlice, LittleEndian, SectionId};

use super::{Frames, SourceLine, discarded};
use crate::{
    base::demangle::demangle,
    symbol::{Unknown, elf::file::ElfFile},
};

const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];
/// The limit on the `NEEDED` sections together, unpacked. A distribution's kernel has a quarter.
const MOST_BYTES: u64 = 2 << 30;

type DwarfReader<'a> = EndianSlice<'a, LittleEndian>;
type Units<'a> = Context<DwarfReader<'a>>;

self_cell::self_cell!(
    struct Parsed {
        owner: DwarfSections<Vec<u8>>,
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
        let is_stored = |id: SectionId| file.sections.stored(id.name()).is_some();
        if !is_stored(SectionId::DebugInfo) || !is_stored(SectionId::DebugLine) {
            return Err(Unknown::NoDebugInfo);
        }
        let sizes = NEEDED.iter().filter_map(|id| file.section_size(id.name()));
        if sizes.fold(0, u64::saturating_add) > MOST_BYTES {
            return Err(Unknown::TooLarge);
        }
        let sections = DwarfSections::load(|id| {
            if !NEEDED.contains(&id) || !is_stored(id) {
                return Ok(Vec::new());
            }
            let mut bytes = file.section_data(id.name()).ok_or(Unknown::Damaged)?;
            relocate(id.name(), &mut bytes).ok_or(Unknown::Damaged)?;
            if id == SectionId::DebugLine {
                discarded::hide_lines(&mut bytes);
            }
            Ok::<_, Unknown>(bytes)
        })?;
        let parsed = Parsed::try_new(sections, |sections| {
            let mut dwarf = sections.borrow(|bytes| DwarfReader::new(bytes, LittleEndian));
            dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
            Context::from_dwarf(dwarf)
        });
        parsed.map(Self).or(Err(Unknown::Damaged))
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

fn lines_at(units: &Units<'_>, address: u64) -> gimli::Result<Vec<SourceLine>> {
    let mut frames = units.find_frames(address).skip_all_loads()?;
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
