//! Where the code of a file lies, in the file and in memory. Pure.

use std::ops::Range;

use object::{
    LittleEndian, elf,
    read::elf::{ProgramHeader, SectionHeader},
};

use super::{file::ElfFile, sections};
use crate::symbol::span::AddressSpan;

/// The kernel sizes these sections as it loads a module, so the offsets of later ones are unknown.
const GROWING_SECTIONS: [&str; 2] = [".plt", ".text.ftrace_trampoline"];

/// Where a section of code lies in memory.
#[derive(Clone, Copy)]
pub struct SectionAddress {
    /// What to add to the values of its symbols.
    pub base: u64,
    pub end: u64,
}

/// The link-time placement of each section, by its index. `None` for one that is not code.
pub fn linked_addresses(file: &ElfFile) -> Vec<Option<SectionAddress>> {
    let place = |section| SectionAddress { base: 0, end: sections::range(section).end.0 };
    file.sections.all.iter().map(|it| sections::is_code(it).then(|| place(it))).collect()
}

/// The kernel puts a module's code in the order of its sections, except what it drops after `init`.
pub fn module_addresses(file: &ElfFile) -> Vec<Option<SectionAddress>> {
    let (mut placements, mut end) = (Vec::new(), 0_u64);
    for section in &file.sections.all {
        let starts_with = |prefix: &str| file.sections.after(prefix, section).is_some();
        if GROWING_SECTIONS.into_iter().any(starts_with) {
            break;
        }
        let stays = sections::is_code(section) && !starts_with(".init");
        let base = end.checked_next_multiple_of(section.sh_addralign(LittleEndian).max(1));
        placements.push(base.filter(|_| stays).map(|base| {
            end = base.saturating_add(section.sh_size(LittleEndian));
            SectionAddress { base, end }
        }));
    }
    placements
}

/// The offset in a module's file of the code that lies `address` bytes into the loaded module.
pub fn module_offset(file: &ElfFile, address: u64) -> Option<u64> {
    file.sections.all.iter().zip(module_addresses(file)).find_map(|(section, placed)| {
        let placed = placed.filter(|it| (it.base..it.end).contains(&address))?;
        section.sh_offset(LittleEndian).checked_add(address - placed.base)
    })
}

/// The executable segments, as offsets in the file.
pub fn code_segments(file: &ElfFile) -> Vec<Range<u64>> {
    let code = file.loads.iter().filter(|load| load.p_flags(LittleEndian) & elf::PF_X != 0);
    let ranges = code.map(|load| load.file_range(LittleEndian));
    ranges.map(|(start, size)| start..start.saturating_add(size)).collect()
}

/// The load segments, as spans from file offsets to link-time addresses.
pub fn spans(file: &ElfFile) -> Vec<AddressSpan> {
    let span = |load: &elf::ProgramHeader64<_>| {
        let (place, size) = load.file_range(LittleEndian);
        AddressSpan { place, address: load.p_vaddr(LittleEndian), size }
    };
    file.loads.iter().map(span).collect()
}

/// Like [`spans`], but with the zero-filled memory that follows a segment, such as `.bss`.
pub fn memory_spans(file: &ElfFile) -> Vec<AddressSpan> {
    let sizes = file.loads.iter().map(|load| load.p_memsz(LittleEndian));
    spans(file).into_iter().zip(sizes).map(|(span, size)| AddressSpan { size, ..span }).collect()
}

/// The same as [`spans`] for the file that `debug_file` describes, whose offsets it has lost.
///
/// Linkers put each segment at the next offset that agrees with its address modulo the alignment.
/// That is sure only from the file's start, up to a gap or a segment that may end in zeros.
pub fn rebuilt_spans(debug_file: &ElfFile) -> Option<Vec<AddressSpan>> {
    let first = debug_file.loads.first().filter(|load| load.p_offset(LittleEndian) == 0)?;
    let (mut spans, mut offset, mut end) = (Vec::new(), 0_u64, first.p_vaddr(LittleEndian));
    let mut loads = debug_file.loads.iter().peekable();
    let has = |load: &elf::ProgramHeader64<_>, flag| load.p_flags(LittleEndian) & flag != 0;
    while let Some(load) = loads.next_if(|load| !has(load, elf::PF_W)) {
        let (address, size) = (load.p_vaddr(LittleEndian), load.p_memsz(LittleEndian));
        let alignment = load.p_align(LittleEndian);
        let place = offset.checked_add(address.checked_sub(offset)?.checked_rem(alignment)?)?;
        if address.checked_sub(end)? / 2 >= alignment {
            return None;
        }
        spans.push(AddressSpan { place, address, size });
        (offset, end) = (place.checked_add(size)?, address.checked_add(size)?);
    }
    loads.all(|load| !has(load, elf::PF_X)).then_some(spans)
}
