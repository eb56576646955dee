//! Decodes a stream fast, by learning the few layouts that its hardware repeats.

use std::{array, hint::black_box};

use super::{
    Damage, Record, Records,
    layout::{Frame, Layout, Telltales},
};

/// A core has one for each class of operation, and for each packet that it can leave out.
const MOST_LAYOUTS: usize = 16;
/// Records are matched to layouts this many at a time, and then read. Two short loops let the CPU
/// work on more records at once than a long one does.
const BATCH: usize = 16;

/// Gives exactly what [`Records`] does.
pub struct Decoder {
    known: [Known; MOST_LAYOUTS],
    /// For the layouts in use.
    telltales: Telltales,
    /// By signature, the layout that last fitted. Kinds of record come in no order, so trying the
    /// layouts in turn would mispredict a branch for most records.
    guesses: [u8; 256],
}

impl Default for Decoder {
    fn default() -> Self {
        let known = array::from_fn(|_| Known { layout: Layout::none(), uses: 0 });
        Self { known, telltales: Telltales::default(), guesses: [0; _] }
    }
}

struct Known {
    layout: Layout,
    /// Halved with each buffer, so that it follows the workload.
    uses: u64,
}

/// A record, and the index of its layout.
type Matched<'a> = (&'a Frame, usize);

impl Decoder {
    /// Shows `take` each whole record, and returns what else there was.
    #[inline]
    pub fn decode(&mut self, buffer: &[u8], mut take: impl FnMut(&Record)) -> Damage {
        self.known.iter_mut().for_each(|known| known.uses /= 2);
        self.find_telltales();
        let (mut offset, mut damage, mut batch) = (0, Damage::default(), [(&[0; _], 0); BATCH]);
        let mut matched = [].iter();
        // With only one call of `take`, it is inlined.
        loop {
            let record = if let Some::<&Matched>(&(frame, index)) = matched.next() {
                self.known[index % MOST_LAYOUTS].layout.read(frame)
            } else if let count @ 1.. = self.match_some(buffer, &mut offset, &mut batch) {
                matched = batch[..count].iter();
                continue;
            } else {
                matched = [].iter();
                let Some(record) = by_packets(buffer, &mut offset, &mut damage) else {
                    return damage;
                };
                record
            };
            take(&record);
        }
    }

    /// Fills the start of `batch` with the next records that have a layout, and tells how many.
    fn match_some<'a>(
        &mut self,
        buffer: &'a [u8],
        offset: &mut usize,
        batch: &mut [Matched<'a>; BATCH],
    ) -> usize {
        let (mut rest, mut stride, mut matched) = (&buffer[*offset..], 0, 0);
        while matched < BATCH
            && let Some::<&Frame>(frame) = rest.first_chunk()
        {
            if frame[0] == 0 {
                rest = &rest[1..];
                continue;
            }
            let signature = usize::from(self.telltales.signature(frame));
            let mut index = usize::from(self.guesses[signature]) % MOST_LAYOUTS;
            if !self.known[index].layout.fits(frame) {
                // Learning may replace a layout that the batch refers to.
                let Some(found) = self.search(frame, matched == 0) else { break };
                index = found % MOST_LAYOUTS;
                self.guesses[signature] = index as u8;
            }
            let known = &mut self.known[index];
            known.uses += 1;
            // Most cores write records of one length. Kept as a branch, this lets the CPU start on
            // the next record before it has found this one's layout.
            if known.layout.length != stride {
                stride = black_box(known.layout.length);
            }
            rest = &rest[stride..];
            batch[matched] = (frame, index);
            matched += 1;
        }
        *offset = buffer.len() - rest.len();
        matched
    }

    #[cold]
    fn search(&mut self, frame: &Frame, may_learn: bool) -> Option<usize> {
        let index = self.known.iter().position(|known| known.layout.fits(frame));
        index.or_else(|| may_learn.then(|| self.learn(frame))?)
    }

    #[cold]
    fn learn(&mut self, frame: &Frame) -> Option<usize> {
        let layout = Layout::of(frame)?;
        let least_used = (0..MOST_LAYOUTS).min_by_key(|&index| self.known[index].uses)?;
        self.known[least_used] = Known { layout, uses: 1 };
        Some(least_used)
    }

    fn find_telltales(&mut self) {
        let in_use = self.known.iter().filter(|known| known.uses > 0);
        self.telltales = Telltales::of(&in_use.map(|known| &known.layout).collect::<Vec<_>>());
    }
}

#[cold]
fn by_packets(buffer: &[u8], offset: &mut usize, damage: &mut Damage) -> Option<Record> {
    let mut records = Records::resume(buffer, *offset);
    let record = records.next();
    *offset = records.offset();
    *damage += records.damage;
    record
}
