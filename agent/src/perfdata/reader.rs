//! Walks through a recording's records, in the order of the file.

use anyhow::{Result, bail};

use super::{
    Entry, Header, Input, Trouble,
    aux::Announcement,
    container,
    entry::OnEntry,
    fields::{Fields, RecordHeader},
    header::Container,
    inflate::Inflater,
    input::Buffered,
    interpret::{Interpreter, Sequel},
    sniff::{self, SAMPLE_SIZE},
};
use crate::spe::Midr;

/// The kinds of record of the kernel and of perf lie far below this, and simpleperf's begin at 32,768.
const LAST_KIND: u32 = u16::MAX as u32;

pub struct Reader {
    input: Input,
    /// Where the header says that the records end.
    end: Option<u64>,
    inflated: Option<Buffered<Inflater>>,
    interpreter: Interpreter,
}

impl Reader {
    /// `model` overrides any CPU model that the recording names.
    pub fn open(mut input: Input, is_raw: bool, model: Option<Midr>) -> Result<Self> {
        let mut trouble = Trouble::default();
        let (mut header, end) = if is_raw {
            if let Some(other) = sniff::other_than_spe(input.peek(SAMPLE_SIZE)?) {
                bail!("{} {other}", input.name);
            }
            (Header { container: Container::Raw, has_spe: true, ..Header::default() }, None)
        } else {
            let opened = container::open(&mut input, &mut trouble);
            input.checker()().and(opened)?
        };
        header.given_model = model;
        Ok(Self { input, end, inflated: None, interpreter: Interpreter::new(header, trouble) })
    }

    /// Saves the work of parsing what a caller would ignore.
    #[must_use]
    pub fn without_sideband(mut self) -> Self {
        self.interpreter.wants_sideband = false;
        self
    }

    pub fn size(&self) -> Option<u64> {
        self.input.size()
    }

    /// Returns a check that the file is unchanged, for a caller that still uses payloads after
    /// [`Self::read`].
    pub fn checker(&self) -> impl Fn() -> Result<()> + use<> {
        self.input.checker()
    }

    pub fn read(mut self, mut take: impl OnEntry) -> Result<(Header, Trouble)> {
        let stop = if self.interpreter.header.container == Container::Raw {
            self.read_data(Announcement::of_size(self.input.size()), true, &mut take)?;
            None
        } else {
            self.read_parts(&mut take)?
        };
        self.checker()()?;
        let (header, mut trouble) = self.interpreter.finish(self.input.offset(), &mut take)?;
        if let Some(why) = stop {
            trouble.stop(self.input.offset(), &why);
        }
        Ok((header, trouble))
    }

    /// Reads a file's records, and then those of the other files in its directory. These have no
    /// rounds, so all that they hold is sorted together.
    fn read_parts(&mut self, take: &mut impl OnEntry) -> Result<Option<String>> {
        let stop = self.read_records(take)?;
        for part in self.input.parts()? {
            let main = std::mem::replace(&mut self.input, part);
            (self.end, self.inflated) = (None, None);
            if let Some(why) = self.read_records(take)? {
                let why = format!("in {}, {why}", self.input.name);
                self.interpreter.trouble.stop(self.input.offset(), &why);
            }
            self.checker()()?;
            self.input = main;
        }
        Ok(stop)
    }

    /// Returns the reason, if it stopped before the end.
    fn read_records(&mut self, take: &mut impl OnEntry) -> Result<Option<String>> {
        let cut = Ok(Some("the recording is cut short".to_owned()));
        loop {
            let offset = self.input.offset();
            let start = self.input.peek(RecordHeader::SIZE)?;
            if start.is_empty() {
                let has_half_a_record = self
                    .inflated
                    .as_mut()
                    .is_some_and(|it| it.peek(0).is_ok_and(|it| !it.is_empty()));
                let is_early = has_half_a_record || self.end.is_some_and(|end| offset < end);
                return if is_early { cut } else { Ok(None) };
            }
            let Some(header) = Fields(start, self.interpreter.header.order).record_header() else {
                return cut;
            };
            if !is_plausible(header) {
                return Ok(Some(if sniff::is_text(&start[..RecordHeader::SIZE]) {
                    "text, such as the recorder's own messages, interrupts the recording".into()
                } else {
                    "the recording is damaged".into()
                }));
            }
            let Some(record) = self.input.peek(header.size)?.get(..header.size) else { return cut };
            let sequel = self.interpreter.interpret(header, record, offset, take)?;
            if let Sequel::Compressed(part) = &sequel {
                let inflated = match &mut self.inflated {
                    Some(inflated) => inflated,
                    none => none.insert(Buffered::new(Inflater::new()?)),
                };
                inflated.reader.feed(&record[part.clone()]);
                if let Some(why) = read_inflated(inflated, &mut self.interpreter, offset, take)? {
                    return Ok(Some(format!("a compressed record is unreadable ({why})")));
                }
            }
            self.input.skip(header.size);
            if let Sequel::Data { announcement, is_spe } = sequel
                && !self.read_data(announcement, is_spe, take)?
            {
                return cut;
            }
        }
    }

    /// Reads the data that follows a record, and returns whether the input had all of it.
    fn read_data(
        &mut self,
        what: Announcement,
        is_spe: bool,
        take: &mut impl OnEntry,
    ) -> Result<bool> {
        let Interpreter { header, cutter, .. } = &mut self.interpreter;
        cutter.cut(&mut self.input, what, |payload, offset| {
            if is_spe { take(Entry::Spe(payload), header, offset) } else { Ok(()) }
        })
    }
}

/// Reads the complete records that have been decompressed. Returns the reason if it cannot go on.
fn read_inflated(
    inflated: &mut Buffered<Inflater>,
    interpreter: &mut Interpreter,
    offset: u64,
    take: &mut impl OnEntry,
) -> Result<Option<String>> {
    let mut wanted = RecordHeader::SIZE;
    loop {
        let bytes = match inflated.peek(wanted) {
            Ok(bytes) if bytes.len() < wanted => return Ok(None),
            Ok(bytes) => bytes,
            Err(error) => return Ok(Some(error.to_string())),
        };
        let Some(header) =
            Fields(bytes, interpreter.header.order).record_header().filter(|&it| is_plausible(it))
        else {
            return Ok(Some("it holds no records".into()));
        };
        wanted = header.size;
        if let Some(record) = bytes.get(..header.size) {
            if !matches!(interpreter.interpret(header, record, offset, take)?, Sequel::Nothing) {
                return Ok(Some("it holds a record that is never compressed".into()));
            }
            inflated.skip(header.size);
            wanted = RecordHeader::SIZE;
        }
    }
}

fn is_plausible(header: RecordHeader) -> bool {
    header.size >= RecordHeader::SIZE && (1..=LAST_KIND).contains(&header.kind)
}
