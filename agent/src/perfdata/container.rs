//! The start of a `perf.data` file, and in file mode the sections around its records.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Header, Input, Trouble,
    attr::Attr,
    events::MOST_EVENTS,
    fields::Fields,
    header::{Container, FILE_HEADER_SIZE, PIPE_HEADER_SIZE, SECTION_SIZE},
    sniff::{self, SAMPLE_SIZE},
};
use crate::base::PERF_DATA_MAGIC;

/// Reads the header, and leaves `input` at the first record. Also returns where the records end.
pub fn open(input: &mut Input, trouble: &mut Trouble) -> Result<(Header, Option<u64>)> {
    let name = input.name.clone();
    let start = input.peek(SAMPLE_SIZE)?;
    let cut = |size| format!("{name} ends at offset {size}, inside its header; copy it again");
    ensure!(start.is_empty() || !PERF_DATA_MAGIC.starts_with(start), cut(start.len()));
    let Some(rest) = start.strip_prefix(PERF_DATA_MAGIC) else {
        bail!("{name} {}", sniff::other_than_perf_data(start));
    };
    if Fields(rest).u64().with_context(|| cut(start.len()))? == PIPE_HEADER_SIZE as u64 {
        input.skip(PIPE_HEADER_SIZE);
        return Ok((Header { container: Container::Pipe, ..Header::default() }, None));
    }

    // The features come last, and are needed first.
    let file = input.map()?;
    let layout = FileSections::parse(&file).with_context(|| cut(file.len()))?;
    let mut header = Header::default();
    read_attrs(&file, &layout, &mut header).with_context(|| {
        format!(
            "{name} is cut short or damaged: its list of events at offset {} is unreadable, or has \
             more than {MOST_EVENTS}; copy it again",
            layout.attrs.offset
        )
    })?;
    let FileSection { offset, size } = layout.data;
    ensure!(
        offset >= FILE_HEADER_SIZE as u64,
        "{name} is damaged: its header puts the records at offset {offset}; copy it again"
    );
    let end = (size > 0).then(|| offset.saturating_add(size));
    input.narrow_to(offset..end.unwrap_or(u64::MAX));
    header.data = offset..end.unwrap_or(offset);
    let size = file.len();
    match end {
        None => trouble.warnings.push(format!(
            "the recorder was killed or is still running, so the file ends at offset {size} without \
             its build ids and CPU model"
        )),
        Some(end) if end <= size as u64 && read_features(&file, &layout, end, &mut header) => {}
        Some(end) if end <= size as u64 => trouble.warnings.push(format!(
            "the metadata from offset {end} to the file's end at offset {size} is cut short or \
             damaged, so build ids, event names and the CPU model may be missing"
        )),
        // The reader will warn of where the records end.
        Some(_) => {
            let note = "the build ids and the CPU model were at the file's end, and are lost";
            trouble.notes.push(note.into());
        }
    }
    ensure!(
        !header.is_part_of_directory,
        "{name} is one part of what `perf record --threads` wrote; pipe \
         `perf inject -i DIRECTORY -o -` into -i -"
    );
    Ok((header, end))
}

#[derive(Clone, Copy)]
struct FileSection {
    offset: u64,
    size: u64,
}

impl FileSection {
    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        Some(Self { offset: fields.u64()?, size: fields.u64()? })
    }

    fn of(self, file: &[u8]) -> Option<Fields<'_>> {
        Fields(file.get(usize::try_from(self.offset).ok()?..)?).bytes(self.size).map(Fields)
    }
}

struct FileSections<'a> {
    /// The size of an entry in `attrs`: the attr, and the file section of its ids.
    attr_size: u64,
    attrs: FileSection,
    data: FileSection,
    feature_bits: &'a [u8],
}

impl<'a> FileSections<'a> {
    fn parse(file: &'a [u8]) -> Option<Self> {
        let fields = &mut Fields(file.get(PIPE_HEADER_SIZE..FILE_HEADER_SIZE)?);
        let (attr_size, attrs) = (fields.u64()?, FileSection::parse(fields)?);
        let (data, _event_types) = (FileSection::parse(fields)?, FileSection::parse(fields)?);
        Some(Self { attr_size, attrs, data, feature_bits: fields.0 })
    }
}

fn read_attrs(file: &[u8], layout: &FileSections<'_>, header: &mut Header) -> Option<()> {
    let mut attrs = layout.attrs.of(file)?;
    while !attrs.0.is_empty() {
        let attr = Attr::parse(attrs.bytes(layout.attr_size.checked_sub(SECTION_SIZE as u64)?)?)?;
        header.events.add(attr, FileSection::parse(&mut attrs)?.of(file)?)?;
    }
    Some(())
}

/// Reads the features that it can, and returns whether all were intact.
fn read_features(file: &[u8], layout: &FileSections<'_>, table: u64, header: &mut Header) -> bool {
    let mut table = Fields(&file[table as usize..]);
    let is_present = |&bit: &usize| layout.feature_bits[bit / 8] >> (bit % 8) & 1 == 1;
    let mut is_whole = true;
    for feature in (0..8 * layout.feature_bits.len()).filter(is_present) {
        let section = FileSection::parse(&mut table).and_then(|section| section.of(file));
        is_whole &= section.and_then(|it| header.read_feature(feature as u64, it)).is_some();
    }
    is_whole
}
