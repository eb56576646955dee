//! The stubs through which a file calls other files, which no symbol names.

use object::{
    LittleEndian, elf, pod,
    read::elf::{FileHeader, SectionHeader, Sym},
};

use super::file::ElfFile;

pub const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.got", ".plt.sec", ".iplt"];

type PltSymbol = elf::Sym64<LittleEndian>;

/// A PLT's layout: the bytes before the stubs, in each stub, and after them for TLS.
type PltLayout = (u64, u64, u64);

const ARM64_SHAPES: [PltLayout; 6] =
    [(32, 16, 0), (32, 16, 32), (32, 24, 0), (32, 24, 32), (0, 16, 0), (0, 24, 0)];
const X86_SHAPES: [PltLayout; 4] = [(16, 16, 0), (16, 16, 16), (0, 16, 0), (0, 8, 0)];

/// Calls `add` with the address and size of each stub, and the dynamic symbol that it is for. The stubs
/// are in the order of the slots that they jump through.
pub fn each_stub(
    file: &ElfFile,
    symbols: &[PltSymbol],
    mut add: impl FnMut(u64, u64, &PltSymbol),
) -> Option<()> {
    let (jump, indirect, shapes) = match file.header.e_machine(LittleEndian) {
        elf::EM_AARCH64 => (elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_IRELATIVE, &ARM64_SHAPES[..]),
        elf::EM_X86_64 => (elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_IRELATIVE, &X86_SHAPES[..]),
        _ => return None,
    };
    let plt = file.sections.stored(".plt.sec").or_else(|| file.sections.stored(".plt"))?;
    let data = file.raw_data(file.sections.stored(".rela.plt")?)?;
    let mut slots = pod::slice_from_all_bytes::<elf::Rela64<LittleEndian>>(&data).ok()?.to_vec();
    slots.retain(|slot| [jump, indirect].contains(&slot.r_type(LittleEndian, false)));
    slots.sort_by_key(|slot| slot.r_offset.get(LittleEndian));
    let &(before, size, _) = shapes.iter().find(|(before, size, after)| {
        before + size * slots.len() as u64 + after == plt.sh_size(LittleEndian)
    })?;
    let mut resolvers: Vec<_> =
        symbols.iter().filter(|it| it.st_type() == elf::STT_GNU_IFUNC).collect();
    resolvers.sort_by_key(|symbol| (symbol.st_value(LittleEndian), symbol.is_weak()));
    for (index, slot) in (0..).zip(&slots) {
        let destination = if slot.r_type(LittleEndian, false) == jump {
            symbols.get(slot.r_sym(LittleEndian, false) as usize)
        } else {
            let resolver = slot.r_addend.get(LittleEndian) as u64;
            let first = resolvers.partition_point(|it| it.st_value(LittleEndian) < resolver);
            resolvers.get(first).copied().filter(|it| it.st_value(LittleEndian) == resolver)
        };
        if let Some(symbol) = destination {
            let start = plt.sh_addr(LittleEndian).checked_add(before + index * size)?;
            add(start, size, symbol);
        }
    }
    Some(())
}
