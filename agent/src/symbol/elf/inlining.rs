//! Which functions were inlined, and where, according to DWARF.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    iter,
    ops::Range,
    time::{Duration, Instant},
};

use gimli::{Attribute, AttributeValue, UnitOffset, UnitRef};

use super::{
    dwarf_file::{Dwarf, DwarfFile, DwarfSlice, SplitUnits},
    file::ElfFile,
};
use crate::base::Address;

/// Mostly the answer only adds a caveat, so it is not worth much memory or a long wait.
const MAX_SECTION_SIZE: u64 = 256 << 20;
const MAX_TIME: Duration = Duration::from_secs(5);
/// An entry leads to an abstract one, and that to a declaration. More links suggest a cycle.
const MAX_LINKS: usize = 8;

#[derive(Debug, Default)]
pub struct Inlining {
    /// How many copies each function has inside others, by its linker name or else its plain one.
    pub places: HashMap<String, usize>,
    /// The names that were asked for and found, and the code of each copy of those.
    pub names: BTreeSet<String>,
    pub ranges: Vec<Vec<Range<Address>>>,
    /// Whether some debug information was too large, damaged, or in a file that is missing.
    pub is_partial: bool,
}

impl Inlining {
    /// `None` for a file without DWARF. The functions that are `wanted` take a second pass.
    pub(super) fn read(file: &ElfFile, wanted: Option<&dyn Fn(&str) -> bool>) -> Option<Self> {
        let owner = DwarfFile::of(file).ok()?;
        let dwarf =
            (owner.largest_section() <= MAX_SECTION_SIZE).then(|| owner.read(|_, _| Some(())));
        let Some(Ok(dwarf)) = dwarf else {
            return Some(Self { is_partial: true, ..Self::default() });
        };
        let (split, mut scan) = (owner.split_units(), Scan::default());
        let mut is_whole = each_unit(&dwarf, &split, |part, unit| scan.read_unit(part, unit));
        let (mut inlining, mut origins) = (Self::default(), HashSet::new());
        for (&(origin, called_at), count) in &scan.copies {
            match scan.name_of(origin, called_at) {
                Ok(Some(name)) => {
                    if wanted.is_some_and(|wanted| wanted(&name)) {
                        origins.insert(origin);
                        inlining.names.insert(name.clone());
                    }
                    *inlining.places.entry(name).or_default() += count;
                }
                Ok(None) => {}
                Err(Nameless) => is_whole = false,
            }
        }
        if !origins.is_empty() {
            is_whole &=
                each_unit(&dwarf, &split, |part, unit| inlining.add_ranges(part, unit, &origins));
        }
        Some(Self { is_partial: !is_whole, ..inlining })
    }

    fn add_ranges(
        &mut self,
        part: DwarfPart,
        unit: UnitRef<'_, DwarfSlice<'_>>,
        origins: &HashSet<Option<EntryId>>,
    ) -> gimli::Result<()> {
        each_function(unit, |is_copy, offset, attributes| {
            if is_copy && origins.contains(&DieSummary::of(part, unit, attributes).origin) {
                let (mut found, mut ranges) = (unit.die_ranges(&unit.entry(offset)?)?, Vec::new());
                while let Some(gimli::Range { begin, end }) = found.next()? {
                    ranges.extend((begin < end).then_some(Address(begin)..Address(end)));
                }
                self.ranges.push(ranges);
            }
            Ok(())
        })
    }
}

/// The file that holds a unit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum DwarfPart {
    Main,
    Supplement,
    Split(gimli::DwoId),
}

/// An entry's file, and its offset in `.debug_info` there.
type EntryId = (DwarfPart, usize);

/// Returns whether all units were read.
fn each_unit<'a>(
    dwarf: &Dwarf<'a>,
    split: &SplitUnits<'a>,
    mut read: impl FnMut(DwarfPart, UnitRef<'_, DwarfSlice<'a>>) -> gimli::Result<()>,
) -> bool {
    let started = Instant::now();
    let mut read_part = |part, dwarf: &Dwarf<'a>| {
        let (mut headers, mut is_whole) = (dwarf.units(), true);
        while let Some(header) = headers.next()? {
            if started.elapsed() > MAX_TIME {
                return Ok(false);
            }
            let unit = dwarf.unit(header)?;
            let Some(id) = unit.dwo_id else {
                read(part, unit.unit_ref(dwarf))?;
                continue;
            };
            let name = unit.dwo_name()?.map(|name| dwarf.attr_string(&unit, name)).transpose()?;
            let Some(other) = split.load(dwarf, id, [unit.comp_dir, name]) else {
                is_whole = false;
                continue;
            };
            if let Some(header) = other.units().next()? {
                let mut whole = other.unit(header)?;
                whole.copy_relocated_attributes(&unit);
                read(DwarfPart::Split(id), whole.unit_ref(&other))?;
            }
        }
        gimli::Result::Ok(is_whole)
    };
    let in_supplement = dwarf.sup().map_or(Ok(true), |it| read_part(DwarfPart::Supplement, it));
    read_part(DwarfPart::Main, dwarf) == Ok(true) && in_supplement == Ok(true)
}

/// Gives the entry of each function, and of each inlined copy with `true`.
fn each_function<'a>(
    unit: UnitRef<'_, DwarfSlice<'a>>,
    mut take: impl FnMut(bool, UnitOffset, &[Attribute<DwarfSlice<'a>>]) -> gimli::Result<()>,
) -> gimli::Result<()> {
    let (mut entries, mut attributes) = (unit.entries_raw(None)?, Vec::new());
    while !entries.is_empty() {
        let offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        let is_copy = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
        if is_copy || abbreviation.tag() == gimli::DW_TAG_subprogram {
            entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
            take(is_copy, offset, &attributes)?;
        } else {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct SourcePosition {
    line: Option<u64>,
    column: Option<u64>,
}

/// What matters of a function's entry, or of an inlined copy's.
#[derive(Default)]
struct DieSummary<'a> {
    linker_name: Option<&'a [u8]>,
    name: Option<&'a [u8]>,
    /// The entry that `DW_AT_abstract_origin` or `DW_AT_specification` refers to.
    origin: Option<EntryId>,
    /// Where a function is declared, or a copy is called.
    position: SourcePosition,
}

fn id_of(
    part: DwarfPart,
    unit: UnitRef<'_, DwarfSlice<'_>>,
    offset: UnitOffset,
) -> Option<EntryId> {
    Some((part, offset.to_debug_info_offset(&unit.header)?.0))
}

impl<'a> DieSummary<'a> {
    fn of(
        part: DwarfPart,
        unit: UnitRef<'_, DwarfSlice<'a>>,
        attributes: &[Attribute<DwarfSlice<'a>>],
    ) -> Self {
        let string = |value| Some(unit.attr_string(value).ok()?.slice());
        let mut found = Self::default();
        for attribute in attributes {
            match attribute.name() {
                gimli::DW_AT_name => found.name = string(attribute.value()),
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                    found.linker_name = string(attribute.value());
                }
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    found.origin = match attribute.value() {
                        AttributeValue::UnitRef(offset) => id_of(part, unit, offset),
                        AttributeValue::DebugInfoRef(offset) => Some((part, offset.0)),
                        AttributeValue::DebugInfoRefSup(offset) => {
                            Some((DwarfPart::Supplement, offset.0))
                        }
                        _ => None,
                    };
                }
                gimli::DW_AT_decl_line | gimli::DW_AT_call_line => {
                    found.position.line = attribute.udata_value();
                }
                gimli::DW_AT_decl_column | gimli::DW_AT_call_column => {
                    found.position.column = attribute.udata_value();
                }
                _ => {}
            }
        }
        found
    }
}

#[derive(Default)]
struct Scan<'a> {
    functions: HashMap<EntryId, DieSummary<'a>>,
    copies: HashMap<(Option<EntryId>, SourcePosition), usize>,
}

struct Nameless;

impl<'a> Scan<'a> {
    fn read_unit(
        &mut self,
        part: DwarfPart,
        unit: UnitRef<'_, DwarfSlice<'a>>,
    ) -> gimli::Result<()> {
        each_function(unit, |is_copy, offset, attributes| {
            let entry = DieSummary::of(part, unit, attributes);
            if is_copy {
                *self.copies.entry((entry.origin, entry.position)).or_default() += 1;
            } else {
                self.functions.extend(id_of(part, unit, offset).map(|id| (id, entry)));
            }
            Ok(())
        })
    }

    /// The function that a copy is of. `None` if it is no real copy.
    fn name_of(
        &self,
        origin: Option<EntryId>,
        called_at: SourcePosition,
    ) -> Result<Option<String>, Nameless> {
        let function = |id: Option<EntryId>| self.functions.get(&id?);
        let chain =
            || iter::successors(function(origin), |entry| function(entry.origin)).take(MAX_LINKS);
        let declared_at = SourcePosition {
            line: chain().find_map(|entry| entry.position.line),
            column: chain().find_map(|entry| entry.position.column),
        };
        // GCC splits a function, puts it together again, and records that as inlining.
        if called_at == declared_at && called_at.column.is_some() {
            return Ok(None);
        }
        let name = chain()
            .find_map(|entry| entry.linker_name)
            .or_else(|| chain().find_map(|entry| entry.name));
        Ok(Some(String::from_utf8_lossy(name.ok_or(Nameless)?).into_owned()))
    }
}
