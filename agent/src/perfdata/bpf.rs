//! The BPF programs that a recording describes, for the sake of their code and source lines.

use std::mem::offset_of;

use hashbrown::HashMap;

use super::fields::{ByteOrder, Fields};
use crate::{
    base::Address,
    symbol::{BtfStrings, Dso, Frames, JitedLines, Unknown},
    sys::bpf::bpf_prog_info,
};

/// The arrays that perf may put after a `bpf_prog_info`, by their bits in its mask.
mod array {
    pub const CODE: u32 = 0;
    pub const FUNCTION_STARTS: u32 = 3;
    pub const FUNCTION_LENGTHS: u32 = 4;
    pub const LINES: u32 = 6;
    pub const LINE_STARTS: u32 = 7;
    pub const TAGS: u32 = 8;
}

#[derive(Default)]
pub struct BpfPrograms {
    /// Each program's line info, and the id of its BTF.
    programs: Vec<(JitedLines, u32)>,
    /// Indexes into `programs`, by a function's start address and tag.
    by_function: HashMap<(Address, u64), Vec<usize>>,
    strings: HashMap<u32, BtfStrings>,
    /// Each function's machine code, by its start address and tag.
    code: HashMap<(Address, u64), Box<[u8]>>,
}

impl BpfPrograms {
    /// The source lines of `pc`. Programs reuse each other's addresses, so `dso` says which one it
    /// is in. `None` if `dso` is no BPF program.
    pub fn find(&self, dso: &Dso, pc: Address) -> Option<Result<Frames, Unknown>> {
        let programs = self.by_function.get(&function_of(dso)?).into_iter().flatten();
        let mut answers = programs.map(|&index| {
            let (lines, btf) = &self.programs[index];
            lines.find(pc, self.strings.get(btf).ok_or(Unknown::NoBtfLines)?).ok_or(Unknown::NoLine)
        });
        let first = answers.next().unwrap_or(Err(Unknown::NoBtfLines));
        // The same instructions can come from two versions of a source.
        Some(if answers.all(|other| other == first) { first } else { Err(Unknown::NoLine) })
    }

    pub fn code_of(&self, dso: &Dso) -> Option<&[u8]> {
        self.code.get(&function_of(dso)?).map(|code| &**code)
    }

    /// Reads the `bpf_prog_info` feature. `None` if it is damaged.
    pub(super) fn read_programs(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        // Some versions of perf leave the feature empty if there are no programs.
        for _ in 0..fields.u32().unwrap_or(0) {
            let (info_size, data_size, arrays) = (fields.u32()?, fields.u32()?, fields.u64()?);
            let (info, data) = (fields.bytes(info_size.into())?, fields.bytes(data_size.into())?);
            // A program may well have no lines.
            _ = self.add(&RecordedProgInfo { arrays, info, data });
        }
        Some(())
    }

    /// Reads the `bpf_btf` feature. `None` if it is damaged.
    pub(super) fn read_btf(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        for _ in 0..fields.u32().unwrap_or(0) {
            let (id, size) = (fields.u32()?, fields.u32()?);
            self.strings.insert(id, BtfStrings::of(fields.bytes(size.into())?)?);
        }
        Some(())
    }

    fn add(&mut self, program: &RecordedProgInfo<'_>) -> Option<()> {
        macro_rules! field {
            ($name:ident) => {
                Fields(program.info.get(offset_of!(bpf_prog_info, $name)..)?, ByteOrder::Little)
            };
        }
        macro_rules! entries {
            ($bit:ident, $offset:ident, $count:ident, $size:expr) => {
                program.entries(
                    array::$bit,
                    field!($offset).u64()?,
                    field!($count).u32()?,
                    $size,
                )?
            };
        }
        let word = |entry| Fields(entry, ByteOrder::Little).u64();
        let starts = entries!(FUNCTION_STARTS, jited_ksyms, nr_jited_ksyms, 8).map_while(word);
        let lengths = entries!(FUNCTION_LENGTHS, jited_func_lens, nr_jited_func_lens, 4);
        let tags = entries!(TAGS, prog_tags, nr_prog_tags, 8).map_while(word).map(u64::swap_bytes);
        let functions = starts.zip(lengths).map(|(start, length)| {
            Some(
                Address(start)
                    ..Address(start.checked_add(Fields(length, ByteOrder::Little).u32()?.into())?),
            )
        });
        let functions: Vec<_> = functions.collect::<Option<_>>()?;
        let functions_and_tags: Vec<_> = functions.iter().cloned().zip(tags).collect();
        // The functions' code is in one array, each after the other.
        let length = field!(jited_prog_len).u32()?;
        let code = program.entries(array::CODE, field!(jited_prog_insns).u64()?, 1, length);
        let mut code = code.and_then(|mut whole| whole.next()).unwrap_or_default();
        for (range, tag) in &functions_and_tags {
            let own = code.split_off(..(range.end.0 - range.start.0) as usize);
            self.code.extend(own.map(|own| ((range.start, *tag), own.into())));
        }

        let records = entries!(LINES, line_info, nr_line_info, field!(line_info_rec_size).u32()?);
        let line_starts = entries!(LINE_STARTS, jited_line_info, nr_jited_line_info, 8);
        let btf = field!(btf_id).u32()?;
        for (range, tag) in functions_and_tags {
            self.by_function.entry((range.start, tag)).or_default().push(self.programs.len());
        }
        self.programs.push((JitedLines::new(functions, line_starts.map_while(word), records), btf));
        Some(())
    }
}

/// The start address and the tag of a BPF function.
fn function_of(dso: &Dso) -> Option<(Address, u64)> {
    let Dso::Ksymbol { name, start } = dso else { return None };
    Some((*start, u64::from_str_radix(name.strip_prefix("bpf_prog_")?.get(..16)?, 16).ok()?))
}

/// A `bpf_prog_info` whose pointers are offsets in `data`.
struct RecordedProgInfo<'a> {
    arrays: u64,
    info: &'a [u8],
    data: &'a [u8],
}

impl<'a> RecordedProgInfo<'a> {
    /// The entries of one of the arrays, or `None` if it is absent or empty.
    fn entries(
        &self,
        bit: u32,
        offset: u64,
        count: u32,
        size: u32,
    ) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
        let length = u64::from(count) * u64::from(size);
        let bytes = Fields(self.data.get(usize::try_from(offset).ok()?..)?, ByteOrder::Little)
            .bytes(length)?;
        (self.arrays >> bit & 1 == 1 && length > 0).then(|| bytes.chunks_exact(size as usize))
    }
}

#[cfg(test)]
mod tests;
