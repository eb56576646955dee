//! The USDT probes of a file, from the notes that `sys/sdt.h` leaves.

use object::{LittleEndian, read::elf::NoteIterator};

use super::{ElfHeader, file::ElfFile};
use crate::base::Address;

const OWNER: &[u8] = b"stapsdt";
const KIND: u32 = 3;

/// One place of a probe. The compiler may have made several.
#[derive(Debug, PartialEq, Eq)]
pub struct UsdtProbe {
    pub provider: String,
    pub name: String,
    pub address: Address,
    /// A counter that the program tests, and skips the probe while it is 0.
    pub semaphore: Option<Address>,
}

pub fn probes(file: &ElfFile) -> Vec<UsdtProbe> {
    let data = file.section_data(".note.stapsdt").unwrap_or_default();
    let notes = NoteIterator::<ElfHeader>::new(LittleEndian, 4, &data).into_iter().flatten();
    let base = file.section_range(".stapsdt.base").map(|section| section.start.0);
    (notes.map_while(Result::ok))
        .filter(|note| note.name() == OWNER && note.n_type(LittleEndian) == KIND)
        .filter_map(|note| parse(note.desc(), base))
        .collect()
}

/// `base` is where `.stapsdt.base` is now. Tools that move sections leave the notes as they were.
fn parse(note: &[u8], base: Option<u64>) -> Option<UsdtProbe> {
    let (words, strings) = note.split_first_chunk::<24>()?;
    let [address, linked_base, semaphore] = bytemuck::cast::<_, [u64; 3]>(*words);
    let moved =
        |at: u64| Address(at.wrapping_add(base.unwrap_or(linked_base)).wrapping_sub(linked_base));
    let mut strings =
        strings.split(|&byte| byte == 0).map(|it| String::from_utf8_lossy(it).into_owned());
    // The linker writes 0 for a place in code that it has discarded.
    (address != 0).then_some(UsdtProbe {
        provider: strings.next()?,
        name: strings.next()?,
        address: moved(address),
        semaphore: (semaphore != 0).then(|| moved(semaphore)),
    })
}
