//! What the dynamic linker writes into a file as it loads it.

use object::{LittleEndian, elf};

use super::file::{ElfFile, HOST};
use crate::{base::Address, disassembly::Architecture};

/// The slot of the `IRELATIVE` relocation for `resolver`. Only IFUNCs that the file calls have one.
pub fn ifunc_slot(file: &ElfFile, resolver: Address) -> Option<Address> {
    let irelative = match HOST {
        Architecture::Arm64 => elf::R_AARCH64_IRELATIVE,
        Architecture::X86_64 => elf::R_X86_64_IRELATIVE,
    };
    [".rela.plt", ".rela.iplt", ".rela.dyn"].into_iter().find_map(|name| {
        let data = file.section_data(name)?;
        let all: &[elf::Rela64<LittleEndian>] = object::pod::slice_from_all_bytes(&data).ok()?;
        let relocation = all.iter().find(|relocation| {
            relocation.r_type(LittleEndian, false) == irelative
                && relocation.r_addend.get(LittleEndian) as u64 == resolver.0
        })?;
        Some(Address(relocation.r_offset.get(LittleEndian)))
    })
}
