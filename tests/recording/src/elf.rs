//! Files that name code: arm64 shared objects, and `kallsyms`.

use std::{fmt::Write as _, fs, io, ops::Range, path::Path};

use bytes::BufMut;

use crate::{
    Mapping,
    wire::{pair, words},
};

/// Where the code is in a file.
const TEXT_OFFSET: u64 = 0x1000;
/// Where it is linked. The two differ, as they do with LLVM's linker.
const TEXT_ADDRESS: u64 = 0x11000;
const NOTE_OFFSET: u64 = 0x200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildId(pub [u8; 20]);

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// From the start of the image's code.
    pub code: Range<u64>,
}

/// A program, a library or a kernel.
#[derive(Clone, Debug)]
pub struct Image {
    pub path: String,
    pub build_id: BuildId,
    pub functions: Vec<Function>,
}

impl Image {
    /// Lays out functions of these names and sizes one after another.
    pub fn new(path: &str, functions: impl IntoIterator<Item = (String, u64)>) -> Self {
        let mut end = 0;
        let place = |(name, size)| {
            end += size;
            Function { name, code: end - size..end }
        };
        let functions = functions.into_iter().map(place).collect();
        let seed =
            path.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
        let mut build_id = BuildId([0; 20]);
        fastrand::Rng::with_seed(seed).fill(&mut build_id.0);
        Self { path: path.to_owned(), build_id, functions }
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit_once('/').map_or(&self.path, |(_, name)| name)
    }

    /// Its code's size, in whole pages.
    pub fn size(&self) -> u64 {
        self.functions.last().map_or(1, |last| last.code.end).next_multiple_of(4096)
    }

    /// Puts its first function at `start`.
    pub fn mapped_at(&self, start: u64) -> Mapping {
        Mapping { offset: TEXT_OFFSET, ..Mapping::code(start..start + self.size(), &self.path) }
    }

    /// As the kernel, with `_text` at `start`.
    pub fn kallsyms(&self, start: u64) -> String {
        let mut text = format!("{start:016x} T _text\n");
        for Function { name, code } in &self.functions {
            writeln!(text, "{:016x} T {name}", start + code.start).unwrap();
        }
        text + &format!("{:016x} T _etext\n", start + self.size())
    }

    /// Writes it at its path below `root`.
    pub fn install(&self, root: &Path) -> io::Result<()> {
        let path = root.join(self.path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, self.elf())
    }

    pub fn elf(&self) -> Vec<u8> {
        const SECTION_NAMES: &[u8] = b"\0.note.gnu.build-id\0.text\0.symtab\0.strtab\0";
        let note =
            [&words(&[pair(4, 20)])[..], &3_u32.to_le_bytes(), b"GNU\0", &self.build_id.0].concat();
        let (mut names, mut symbols) = (SECTION_NAMES.to_vec(), vec![0; 24]);
        for Function { name, code } in &self.functions {
            const GLOBAL_FUNCTION_IN_TEXT: u32 = 0x12 | 2 << 16;
            let head = pair(names.len() as u32, GLOBAL_FUNCTION_IN_TEXT);
            symbols.extend(words(&[head, TEXT_ADDRESS + code.start, code.end - code.start]));
            names.extend(name.bytes().chain([0]));
        }
        names.resize(names.len().next_multiple_of(8), 0);
        let [note_size, symbols_size, names_size] =
            [&note, &symbols, &names].map(|part| part.len() as u64);
        let (text_size, symbols_offset) = (self.size(), TEXT_OFFSET + self.size());
        let names_offset = symbols_offset + symbols_size;

        // Type and permissions, offset, two addresses, two sizes, alignment.
        let segments = [
            [pair(1, 4), 0, 0, 0, TEXT_OFFSET, TEXT_OFFSET, 4096],
            [pair(1, 5), TEXT_OFFSET, TEXT_ADDRESS, TEXT_ADDRESS, text_size, text_size, 4096],
            [pair(4, 4), NOTE_OFFSET, NOTE_OFFSET, NOTE_OFFSET, note_size, note_size, 4],
        ];
        // Name and type, flags, address, offset, size, link and info, alignment, size of an entry.
        let sections = [
            [0; 8],
            [pair(1, 7), 2, NOTE_OFFSET, NOTE_OFFSET, note_size, 0, 4, 0],
            [pair(20, 1), 6, TEXT_ADDRESS, TEXT_OFFSET, text_size, 0, 4, 0],
            [pair(26, 2), 0, 0, symbols_offset, symbols_size, pair(4, 1), 8, 24],
            [pair(34, 3), 0, 0, names_offset, names_size, 0, 1, 0],
        ];
        let mut file =
            header(segments.len() as u16, sections.len() as u16, names_offset + names_size);
        file.extend(words(segments.as_flattened()));
        file.resize(NOTE_OFFSET as usize, 0);
        file.extend(note);
        file.resize(symbols_offset as usize, 0);
        [file, symbols, names, words(sections.as_flattened())].concat()
    }
}

/// The segments follow it, and the last section has the names.
fn header(segments: u16, sections: u16, sections_offset: u64) -> Vec<u8> {
    const SHARED_OBJECT_FOR_ARM64: u32 = 3 | 183 << 16;
    let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    header.extend(words(&[pair(SHARED_OBJECT_FOR_ARM64, 1), TEXT_ADDRESS, 64, sections_offset]));
    for field in [0, 0, 64, 56, segments, 64, sections, sections - 1] {
        header.put_u16_le(field);
    }
    header
}
