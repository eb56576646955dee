//! The start of a `perf.data` file, and in file mode the sections around its records.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Header, Input, Trouble,
    attr::Attr,
    events::MOST_EVENTS,
    fields::{ByteOrder, Fields},
    header::{Container, FILE_HEADER_SIZE, PIPE_HEADER_SIZE, SECTION_SIZE, feature},
    sniff::{self, SAMPLE_SIZE},
};
use crate::base::PERF_DATA_MAGIC;

/// Reads the header, and leaves `input` at the first record. Also returns where the records end.
pub fn open(input: &mut Input, trouble: &mut Trouble) -> Result<(Header, Option<u64>)> {
    let name = input.name.clone();
    let start = input.peek(SAMPLE_SIZE)?;
    let cut = |size| format!("{name} ends at offset {size}, inside its header; copy it again");
    ensure!(start.is_empty() || !PERF_DATA_MAGIC.starts_with(start), cut(start.len()));
    let has_magic = |order: &ByteOrder| {
        start.first_chunk().is_some_and(|&it: &[u8; 8]| order.arrange(it) == PERF_DATA_MAGIC[..])
    };
    let Some(order) = [ByteOrder::Little, ByteOrder::Big].into_iter().find(has_magic) else {
        bail!("{name} {}", sniff::other_than_perf_data(start));
    };
    let mut header = Header { order, ..Header::default() };
    if Fields(&start[PERF_DATA_MAGIC.len()..], order).u64().with_context(|| cut(start.len()))?
        == PIPE_HEADER_SIZE as u64
    {
        input.skip(PIPE_HEADER_SIZE);
        return Ok((Header { container: Container::Pipe, ..header }, None));
    }

    // The features come last, and are needed first.
    let file = input.map()?;
    let whole = Fields(&file, order);
    let layout = FileSections::parse(whole).with_context(|| cut(file.len()))?;
    read_attrs(whole, &layout, &mut header).with_context(|| {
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
        Some(end) if end <= size as u64 && read_features(whole, &layout, end, &mut header) => {}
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
        !header.is_part_of_directory || input.has_parts(),
        "{name} is one part of what `perf record --threads` wrote; name its whole directory"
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

    fn of(self, mut file: Fields<'_>) -> Option<Fields<'_>> {
        file.bytes(self.offset)?;
        file.part(self.size)
    }
}

struct FileSections<'a> {
    /// The size of an entry in `attrs`: the attr, and the file section of its ids.
    attr_size: u64,
    attrs: FileSection,
    data: FileSection,
    feature_bits: Fields<'a>,
}

impl<'a> FileSections<'a> {
    fn parse(Fields(file, order): Fields<'a>) -> Option<Self> {
        let fields = &mut Fields(file.get(PIPE_HEADER_SIZE..FILE_HEADER_SIZE)?, order);
        let (attr_size, attrs) = (fields.u64()?, FileSection::parse(fields)?);
        let (data, _event_types) = (FileSection::parse(fields)?, FileSection::parse(fields)?);
        Some(Self { attr_size, attrs, data, feature_bits: *fields })
    }
}

fn read_attrs(file: Fields<'_>, layout: &FileSections<'_>, header: &mut Header) -> Option<()> {
    let mut attrs = layout.attrs.of(file)?;
    while !attrs.0.is_empty() {
        let attr = Attr::parse(attrs.part(layout.attr_size.checked_sub(SECTION_SIZE as u64)?)?)?;
        header.events.add(attr, FileSection::parse(&mut attrs)?.of(file)?)?;
    }
    Some(())
}

/// Reads the features that it can, and returns whether all were intact.
fn read_features(
    file: Fields<'_>,
    layout: &FileSections<'_>,
    table: u64,
    header: &mut Header,
) -> bool {
    let mut table = Fields(&file.0[table as usize..], file.1);
    let mut words: Vec<_> = layout.feature_bits.all_words().collect();
    // The bits are in the host's `long`s, and perf always records the host's name.
    if file.1 == ByteOrder::Big && words[0] >> feature::HOSTNAME & 1 == 0 {
        words = words.iter().map(|word| word.rotate_left(32)).collect();
    }
    let is_present = |&bit: &usize| words[bit / 64] >> (bit % 64) & 1 == 1;
    let mut is_whole = true;
    for feature in (0..64 * words.len()).filter(is_present) {
        let section = FileSection::parse(&mut table).and_then(|section| section.of(file));
        is_whole &= section.and_then(|it| header.read_feature(feature as u64, it)).is_some();
    }
    is_whole
}
