//! Opens an ELF file, checks that this machine can run it, and reads its sections.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::{
    CompressedFileRange, CompressionFormat, LittleEndian, ReadCache, elf,
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};

use super::{
    ElfHeader, paths,
    sections::{self, DebugLink, Section, Sections, build_id},
};
use crate::{
    base::{Address, FileId, compression::Packer},
    disassembly::Architecture,
};

pub const HOST: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Arm64 } else { Architecture::X86_64 };

pub struct ElfFile {
    pub file: File,
    pub path: PathBuf,
    /// Where the paths that the file names begin, such as `/proc/PID/root` or `--symfs`.
    pub root: PathBuf,
    pub size: u64,
    pub identity: FileId,
    pub modified: Option<SystemTime>,
    pub build_id: Option<Box<[u8]>>,
    /// Whether `.text` is `SHT_NOBITS`, as in a separate debug file.
    pub is_debug_file: bool,
    pub debug_link: Option<DebugLink>,
    pub loads: Vec<elf::ProgramHeader64<LittleEndian>>,
    pub header: ElfHeader,
    pub sections: Sections,
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = open_regular(path)?;
        let real_path = fs::read_link(paths::of_descriptor(&file)).unwrap_or_else(|_| path.into());
        let path = paths::without_deleted_mark(&real_path);
        check_kind(&file, path)?;
        Self::parse(file, path).with_context(|| damaged(path))
    }

    /// Reads the headers of a 64-bit little-endian file for any machine.
    pub fn parse(file: File, path: &Path) -> Result<Self> {
        let metadata = file.metadata()?;
        let data = &ReadCache::new(&file);
        let header = *ElfHeader::parse(data)?;
        header.endian()?;
        let segments = header.program_headers(LittleEndian, data)?;
        let sections = Sections::read(&header, data)?;
        let is_load =
            |segment: &&elf::ProgramHeader64<_>| segment.p_type(LittleEndian) == elf::PT_LOAD;
        let is_left_out = |text: &Section| text.sh_type(LittleEndian) == elf::SHT_NOBITS;
        Ok(Self {
            path: path.into(),
            root: "/".into(),
            size: metadata.len(),
            identity: FileId::of(&metadata),
            modified: metadata.modified().ok(),
            build_id: build_id(&sections, segments, data).map(Box::from),
            is_debug_file: sections.named(".text").is_some_and(is_left_out),
            debug_link: DebugLink::read(&sections, data),
            loads: segments.iter().filter(is_load).copied().collect(),
            header,
            sections,
            file,
        })
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self::parse(self.file.try_clone()?, &self.path)?.under(&self.root))
    }

    #[must_use]
    pub fn under(self, root: &Path) -> Self {
        Self { root: root.into(), ..self }
    }

    /// Unpacks an ELF file into a temporary one, which has no path.
    pub fn unpack(packer: Packer, input: impl Read + Send) -> Result<Self> {
        const MOST_BYTES: u64 = 1 << 30;
        let mut plain = tempfile::tempfile()?;
        io::copy(&mut packer.unpack(input)?.take(MOST_BYTES), &mut plain)?;
        Self::parse(plain, Path::new(""))
    }

    /// The `MiniDebugInfo`: a packed ELF file with the symbols that are not exported.
    pub fn mini_debug_info(&self) -> Option<Self> {
        Self::unpack(Packer::Xz, &*self.section_data(".gnu_debugdata")?).ok()
    }

    /// The bytes that are loaded at `address`.
    pub fn loaded(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let holds = |load: &&elf::ProgramHeader64<_>| {
            address.wrapping_sub(load.p_vaddr(LittleEndian)) < load.p_filesz(LittleEndian)
        };
        let load = self.loads.iter().find(holds)?;
        self.bytes(
            load.p_offset(LittleEndian).checked_add(address - load.p_vaddr(LittleEndian))?,
            size,
        )
    }

    pub fn section_range(&self, name: &str) -> Option<Range<Address>> {
        self.sections.stored(name).map(sections::range)
    }

    /// Whether a section of instructions holds `address`, or there are no sections to tell.
    pub fn may_be_code(&self, address: Address) -> bool {
        let holds =
            |section| sections::is_code(section) && sections::range(section).contains(&address);
        self.sections.all.is_empty() || self.sections.all.iter().any(holds)
    }

    /// The size of a section after decompression.
    pub fn section_size(&self, name: &str) -> Option<u64> {
        Some(sections::storage(self.sections.stored(name)?, &self.file)?.uncompressed_size)
    }

    /// The decompressed contents of a section. `None` if it is absent or damaged.
    pub fn section_data(&self, name: &str) -> Option<Vec<u8>> {
        let stored = sections::storage(self.sections.stored(name)?, &self.file)?;
        let bytes = self.bytes(stored.offset, stored.compressed_size)?;
        match stored.format {
            CompressionFormat::None => Some(bytes),
            // `object` would unpack all that there is, whatever size the header states.
            CompressionFormat::Zstandard => {
                let mut plain = Vec::new();
                plain.try_reserve_exact(stored.uncompressed_size as usize).ok()?;
                zstd::bulk::Decompressor::new()
                    .ok()?
                    .decompress_to_buffer(&bytes, &mut plain)
                    .ok()?;
                Some(plain)
            }
            _ => {
                let stored = CompressedFileRange { offset: 0, ..stored };
                Some(stored.data(&*bytes).ok()?.decompress().ok()?.into_owned())
            }
        }
    }

    /// The contents of a section without decompression, so never larger than the file.
    pub fn raw_data(&self, section: &Section) -> Option<Vec<u8>> {
        let (offset, size) = section.file_range(LittleEndian)?;
        self.bytes(offset, size)
    }

    pub fn bytes(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        offset.checked_add(size).filter(|&end| end <= self.size)?;
        read_at(&self.file, offset, size).ok()
    }
}

pub fn read_at(file: &File, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize)?;
    bytes.resize(size as usize, 0);
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

pub fn damaged(path: &Path) -> String {
    format!("{} is truncated or damaged; build or install it again", path.display())
}

fn open_regular(path: &Path) -> Result<File> {
    let shown = path.display();
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => anyhow!("{shown} does not exist; check the path"),
        // Newer kernels show a process's mappings to those who may not look into its root.
        ErrorKind::PermissionDenied if path.starts_with("/proc") => anyhow!(
            "you may not read {shown}; run as root, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
        ),
        ErrorKind::PermissionDenied => {
            anyhow!("you may not read {shown}; run as root, or with CAP_DAC_READ_SEARCH")
        }
        _ => anyhow!("cannot open {shown}: {error}; check the path"),
    };
    // Opening a FIFO blocks, and opening a device can have effects.
    let kind = fs::metadata(path).map_err(explain)?.file_type();
    let what = if kind.is_dir() { "a directory" } else { "no regular file" };
    ensure!(kind.is_file(), "{shown} is {what}; name an executable or a shared library");
    File::open(path).map_err(explain)
}

fn check_kind(file: &File, path: &Path) -> Result<()> {
    let shown = path.display();
    let mut start = [0; size_of::<ElfHeader>()];
    let length = file.read_at(&mut start, 0).with_context(|| format!("cannot read {shown}"))?;
    if start.starts_with(b"#!") {
        bail!("{shown} is a script; name its interpreter, or the executable that it starts");
    }
    ensure!(
        start.starts_with(&elf::ELFMAG),
        "{shown} is no ELF file; name an executable or a shared library"
    );
    ensure!(length == start.len(), damaged(path));
    let architecture = match HOST {
        Architecture::Arm64 => elf::EM_AARCH64,
        Architecture::X86_64 => elf::EM_X86_64,
    };
    let Some(header) = ElfHeader::parse(&start[..]).ok().filter(|header| {
        header.is_little_endian() && header.e_machine(LittleEndian) == architecture
    }) else {
        bail!("{shown} is for another architecture; name a 64-bit {} file", std::env::consts::ARCH)
    };
    ensure!(
        [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LittleEndian)),
        "{shown} is an object file or a core dump; name an executable or a shared library"
    );
    Ok(())
}
