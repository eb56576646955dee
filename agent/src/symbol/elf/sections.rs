//! The section headers of a file, and the small sections that identify it.

use std::{ffi::OsStr, fs::File, ops::Range, os::unix::ffi::OsStrExt, path::PathBuf};

use anyhow::Result;
use object::{
    CompressedFileRange, CompressionFormat, LittleEndian, ReadCache, elf,
    read::elf::{CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader},
};

use super::{ElfHeader, range_of};
use crate::base::Address;

/// Each note that is read stays in memory, and in a damaged file each can be as large as the file.
const MOST_NOTES: usize = 32;

pub type Section = elf::SectionHeader64<LittleEndian>;
type Data<'a> = &'a ReadCache<&'a File>;

#[derive(Default)]
pub struct Sections {
    pub all: Vec<Section>,
    /// The section name table, read in one piece since each name would cost a system call.
    names: Vec<u8>,
}

impl Sections {
    pub fn read(header: &ElfHeader, data: Data) -> Result<Self> {
        let all = header.section_headers(LittleEndian, data)?;
        if all.is_empty() {
            return Ok(Self::default());
        }
        let names = all.get(header.shstrndx(LittleEndian, data)? as usize);
        let names = names.and_then(|names| names.data(LittleEndian, data).ok());
        Ok(Self { all: all.to_vec(), names: names.unwrap_or_default().to_vec() })
    }

    /// The rest of the name table after `prefix`, if the section's name starts with `prefix`.
    pub fn after(&self, prefix: &str, section: &Section) -> Option<&[u8]> {
        self.names.get(section.sh_name(LittleEndian) as usize..)?.strip_prefix(prefix.as_bytes())
    }

    pub fn named(&self, name: &str) -> Option<&Section> {
        self.all.iter().find(|section| matches!(self.after(name, section), Some([0, ..])))
    }

    /// The section called `name`, unless it is `SHT_NOBITS`.
    pub fn stored(&self, name: &str) -> Option<&Section> {
        self.named(name).filter(|section| section.sh_type(LittleEndian) != elf::SHT_NOBITS)
    }

    pub fn of_type(&self, kind: u32) -> Option<&Section> {
        self.all.iter().find(|section| section.sh_type(LittleEndian) == kind)
    }

    pub fn linked_to(&self, section: &Section) -> Option<&Section> {
        self.all.get(section.sh_link(LittleEndian) as usize)
    }
}

pub fn range(section: &Section) -> Range<Address> {
    range_of(section.sh_addr(LittleEndian), section.sh_size(LittleEndian))
}

pub fn is_code(section: &Section) -> bool {
    section.sh_flags(LittleEndian) & u64::from(elf::SHF_EXECINSTR) != 0
}

/// Where and how a section's contents are stored.
pub fn storage(section: &Section, file: &File) -> Option<CompressedFileRange> {
    let data = &ReadCache::new(file);
    let Some((header, offset, compressed_size)) = section.compression(LittleEndian, data).ok()?
    else {
        let (format, (offset, size)) = (CompressionFormat::None, section.file_range(LittleEndian)?);
        return Some(CompressedFileRange {
            format,
            offset,
            compressed_size: size,
            uncompressed_size: size,
        });
    };
    let format = match header.ch_type(LittleEndian) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return None,
    };
    let uncompressed_size = header.ch_size(LittleEndian);
    Some(CompressedFileRange { format, offset, compressed_size, uncompressed_size })
}

pub fn build_id<'a>(
    sections: &Sections,
    segments: &[elf::ProgramHeader64<LittleEndian>],
    data: Data<'a>,
) -> Option<&'a [u8]> {
    if sections.all.is_empty() {
        segments
            .iter()
            .take(MOST_NOTES)
            .find_map(|segment| build_id_among(segment.notes(LittleEndian, data).ok()??))
    } else {
        let notes =
            sections.all.iter().filter_map(|section| section.notes(LittleEndian, data).ok()?);
        notes.take(MOST_NOTES).find_map(build_id_among)
    }
}

pub fn build_id_among(notes: NoteIterator<'_, ElfHeader>) -> Option<&[u8]> {
    let note = notes.map_while(Result::ok).find(|note| {
        note.name() == elf::ELF_NOTE_GNU && note.n_type(LittleEndian) == elf::NT_GNU_BUILD_ID
    });
    note.map(|note| note.desc()).filter(|id| !id.is_empty())
}

pub struct DebugLink {
    pub name: PathBuf,
    pub crc: u32,
}

impl DebugLink {
    pub fn read(sections: &Sections, data: Data) -> Option<Self> {
        let bytes = sections.named(".gnu_debuglink")?.data(LittleEndian, data).ok()?;
        let name = bytes.split(|&byte| byte == 0).next()?;
        let crc = bytes.get((name.len() + 1).next_multiple_of(4)..)?.first_chunk()?;
        Some(Self { name: OsStr::from_bytes(name).into(), crc: u32::from_le_bytes(*crc) })
    }
}
