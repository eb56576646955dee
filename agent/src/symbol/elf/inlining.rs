//! Which functions were inlined, according to DWARF.

use std::{
    collections::HashMap,
    iter,
    time::{Duration, Instant},
};

use gimli::{
    AttributeValue, DebugAbbrev, DebugInfo, DebugInfoOffset, DebugStr, DebugStrOffsets,
    DebugStrOffsetsBase, EndianSlice, LittleEndian, UnitHeader,
};

use super::file::ElfFile;

/// The answer only adds a caveat, so it is not worth much memory or a long wait.
const MAX_SECTION_SIZE: u64 = 256 << 20;
const MAX_TIME: Duration = Duration::from_secs(5);
/// An entry leads to an abstract one, and that to a declaration. More links suggest a cycle.
const MAX_LINKS: usize = 8;

type DwarfSlice<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Debug, Default)]
pub struct Inlining {
    /// How many copies each function has inside others, by its linker name or else its plain one.
    pub places: HashMap<String, usize>,
    /// Whether some debug information was too large, damaged, or in yet another file.
    pub is_partial: bool,
}

impl Inlining {
    /// `None` for a file without DWARF.
    pub(super) fn read(file: &ElfFile) -> Option<Self> {
        file.section_size(".debug_info")?;
        let names = [".debug_info", ".debug_abbrev", ".debug_str", ".debug_str_offsets"];
        if names.iter().any(|name| file.section_size(name) > Some(MAX_SECTION_SIZE)) {
            return Some(Self { is_partial: true, ..Self::default() });
        }
        let [info, abbreviations, strings, string_offsets] =
            names.map(|name| file.section_data(name).unwrap_or_default());
        let mut scan = Scan {
            abbreviations: DebugAbbrev::new(&abbreviations, LittleEndian),
            strings: DebugStr::new(&strings, LittleEndian),
            string_offsets: DwarfSlice::new(&string_offsets, LittleEndian).into(),
            functions: HashMap::new(),
            copies: HashMap::new(),
            is_partial: info.is_empty(),
        };
        scan.is_partial |= scan.read_units(DebugInfo::new(&info, LittleEndian)).is_err();
        Some(scan.finish())
    }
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
    origin: Option<DebugInfoOffset>,
    /// Where a function is declared, or a copy is called.
    position: SourcePosition,
}

struct Scan<'a> {
    abbreviations: DebugAbbrev<DwarfSlice<'a>>,
    strings: DebugStr<DwarfSlice<'a>>,
    string_offsets: DebugStrOffsets<DwarfSlice<'a>>,
    functions: HashMap<DebugInfoOffset, DieSummary<'a>>,
    copies: HashMap<(Option<DebugInfoOffset>, SourcePosition), usize>,
    is_partial: bool,
}

impl<'a> Scan<'a> {
    fn read_units(&mut self, info: DebugInfo<DwarfSlice<'a>>) -> gimli::Result<()> {
        let (mut units, started) = (info.units(), Instant::now());
        while let Some(unit) = units.next()? {
            if started.elapsed() > MAX_TIME {
                self.is_partial = true;
                break;
            }
            self.read_unit(&unit)?;
        }
        Ok(())
    }

    fn read_unit(&mut self, unit: &UnitHeader<DwarfSlice<'a>>) -> gimli::Result<()> {
        let abbreviations = unit.abbreviations(&self.abbreviations)?;
        let mut entries = unit.entries_raw(&abbreviations, None)?;
        let (mut attributes, mut string_base) = (Vec::new(), DebugStrOffsetsBase(0));
        while !entries.is_empty() {
            let offset = entries.next_offset().to_debug_info_offset(unit);
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            match abbreviation.tag() {
                gimli::DW_TAG_compile_unit | gimli::DW_TAG_skeleton_unit => {
                    entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
                    for attribute in &attributes {
                        if let AttributeValue::DebugStrOffsetsBase(base) = attribute.value() {
                            string_base = base;
                        }
                        self.is_partial |= [gimli::DW_AT_dwo_name, gimli::DW_AT_GNU_dwo_name]
                            .contains(&attribute.name());
                    }
                }
                gimli::DW_TAG_subprogram => {
                    entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
                    let function = self.describe(unit, string_base, &attributes);
                    self.functions.extend(offset.map(|offset| (offset, function)));
                }
                gimli::DW_TAG_inlined_subroutine => {
                    entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
                    let copy = self.describe(unit, string_base, &attributes);
                    *self.copies.entry((copy.origin, copy.position)).or_default() += 1;
                }
                _ => entries.skip_attributes(abbreviation.attributes())?,
            }
        }
        Ok(())
    }

    fn describe(
        &self,
        unit: &UnitHeader<DwarfSlice<'a>>,
        string_base: DebugStrOffsetsBase,
        attributes: &[gimli::Attribute<DwarfSlice<'a>>],
    ) -> DieSummary<'a> {
        let string = |value| {
            let offset = match value {
                AttributeValue::String(bytes) => return Some(DwarfSlice::slice(&bytes)),
                AttributeValue::DebugStrRef(offset) => offset,
                AttributeValue::DebugStrOffsetsIndex(index) => {
                    self.string_offsets.get_str_offset(unit.format(), string_base, index).ok()?
                }
                _ => return None,
            };
            Some(self.strings.get_str(offset).ok()?.slice())
        };
        let mut found = DieSummary::default();
        for attribute in attributes {
            match attribute.name() {
                gimli::DW_AT_name => found.name = string(attribute.value()),
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                    found.linker_name = string(attribute.value());
                }
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    found.origin = match attribute.value() {
                        AttributeValue::UnitRef(offset) => offset.to_debug_info_offset(unit),
                        AttributeValue::DebugInfoRef(offset) => Some(offset),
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

    fn finish(self) -> Inlining {
        let mut inlining = Inlining { places: HashMap::new(), is_partial: self.is_partial };
        let function = |offset: Option<DebugInfoOffset>| self.functions.get(&offset?);
        for (&(origin, called_at), count) in &self.copies {
            let chain = || {
                iter::successors(function(origin), |entry| function(entry.origin)).take(MAX_LINKS)
            };
            let declared_at = SourcePosition {
                line: chain().find_map(|entry| entry.position.line),
                column: chain().find_map(|entry| entry.position.column),
            };
            // GCC splits a function, puts it together again, and records that as inlining.
            if called_at == declared_at && called_at.column.is_some() {
                continue;
            }
            let name = (chain().find_map(|entry| entry.linker_name))
                .or_else(|| chain().find_map(|entry| entry.name));
            match name.map(String::from_utf8_lossy) {
                Some(name) => *inlining.places.entry(name.into_owned()).or_default() += count,
                None => inlining.is_partial = true,
            }
        }
        inlining
    }
}
