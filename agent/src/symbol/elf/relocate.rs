//! Links the debug information of a kernel module, which is an object file.

use object::{
    LittleEndian, elf, pod,
    read::elf::{FileHeader, SectionHeader, Sym},
};

use super::{file::ElfFile, layout::module_addresses, raw::RawTable};
use crate::symbol::{DwarfLines, Unknown};

/// Reads the lines of a module that ran at `start`. Sections that lay elsewhere are linked at 0.
pub fn module_lines(file: &ElfFile, start: u64) -> Result<DwarfLines, Unknown> {
    let table = file.sections.of_type(elf::SHT_SYMTAB).ok_or(Unknown::NoDebugInfo)?;
    let table = RawTable::read(file, table).ok_or(Unknown::Damaged)?;
    let (machine, code) = (file.header.e_machine(LittleEndian), module_addresses(file));
    let address_of = |symbol: u32| {
        let symbol = table.symbols().get(symbol as usize)?;
        let section = code.get(usize::from(symbol.st_shndx(LittleEndian))).copied().flatten();
        let base = section.map_or(0, |section| start.wrapping_add(section.base));
        Some(base.wrapping_add(symbol.st_value(LittleEndian)))
    };
    DwarfLines::read_relocated(file, |name, bytes| {
        let name = format!(".rela{name}");
        let Some(section) = file.sections.stored(&name) else { return Some(()) };
        (section.sh_type(LittleEndian) == elf::SHT_RELA).then_some(())?;
        let entries = file.raw_data(section)?;
        for entry in pod::slice_from_all_bytes::<elf::Rela64<LittleEndian>>(&entries).ok()? {
            let size = match (machine, entry.r_type(LittleEndian, false)) {
                (elf::EM_AARCH64, elf::R_AARCH64_ABS64) | (elf::EM_X86_64, elf::R_X86_64_64) => 8,
                (elf::EM_AARCH64, elf::R_AARCH64_ABS32) | (elf::EM_X86_64, elf::R_X86_64_32) => 4,
                // The other relocations only locate variables.
                (elf::EM_AARCH64 | elf::EM_X86_64, _) => continue,
                _ => return None,
            };
            let value = address_of(entry.r_sym(LittleEndian, false))?
                .wrapping_add_signed(entry.r_addend.get(LittleEndian));
            let field = bytes.get_mut(entry.r_offset.get(LittleEndian) as usize..)?;
            field.get_mut(..size)?.copy_from_slice(&value.to_le_bytes()[..size]);
        }
        Some(())
    })
}
