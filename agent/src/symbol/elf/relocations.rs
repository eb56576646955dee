//! What the dynamic linker writes into a file as it loads it.

use object::{LittleEndian, elf, read::elf::FileHeader};

use super::file::ElfFile;
use crate::base::Address;

type Relocation = elf::Rela64<LittleEndian>;

/// The relocations that are of one of the kinds that go with the file's machine.
fn of_kind(file: &ElfFile, on_arm64: &[u32], on_x86: &[u32]) -> Vec<Relocation> {
    let is_arm64 = file.header.e_machine(LittleEndian) == elf::EM_AARCH64;
    let (kinds, mut found) = (if is_arm64 { on_arm64 } else { on_x86 }, Vec::new());
    for data in [".rela.plt", ".rela.iplt", ".rela.dyn", ".rela"]
        .into_iter()
        .filter_map(|it| file.section_data(it))
    {
        let all = object::pod::slice_from_all_bytes::<Relocation>(&data).unwrap_or_default();
        found.extend(all.iter().filter(|it| kinds.contains(&it.r_type(LittleEndian, false))));
    }
    found
}

fn slot(relocation: &Relocation) -> Address {
    Address(relocation.r_offset.get(LittleEndian))
}

/// The slot of the `IRELATIVE` relocation for `resolver`. Only IFUNCs that the file calls have one.
pub fn ifunc_slot(file: &ElfFile, resolver: Address) -> Option<Address> {
    let all = of_kind(file, &[elf::R_AARCH64_IRELATIVE], &[elf::R_X86_64_IRELATIVE]);
    all.iter().find(|it| it.r_addend.get(LittleEndian) as u64 == resolver.0).map(slot)
}

/// The slots that get the address of a dynamic symbol, of which `is_wanted` is given the index.
pub fn import_slots(file: &ElfFile, is_wanted: impl Fn(usize) -> bool) -> Vec<Address> {
    let all = of_kind(
        file,
        &[elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT],
        &[elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT],
    );
    all.iter().filter(|it| is_wanted(it.r_sym(LittleEndian, false) as usize)).map(slot).collect()
}

/// The link-time address in the pointer at `address`. Some linkers leave that to a relocation.
pub fn pointer_at(file: &ElfFile, address: u64) -> Option<u64> {
    let stored = u64::from_le_bytes(file.loaded(address, 8)?.try_into().ok()?);
    if stored != 0 {
        return Some(stored);
    }
    let all = of_kind(file, &[elf::R_AARCH64_RELATIVE], &[elf::R_X86_64_RELATIVE]);
    all.iter().find(|it| slot(it).0 == address).map(|it| it.r_addend.get(LittleEndian) as u64)
}
