//! Decodes a stream fast, by learning the few layouts that its hardware repeats.

use std::{array, hint::black_box};

use super::{
    Damage, Record, Records,
    layout::{Layout, RecordBytes, Telltales},
};

/// A core writes a layout for each class of operation, and for each packet that it can leave out.
const MOST_LAYOUTS: usize = 16;
/// Records are matched to layouts this many at a time, and then read. Two short loops let the CPU
/// work on more records at once than a long one does.
const BATCH: usize = 64;
/// How many wrong guesses lead to new [`Telltales`]. The number doubles each time, up to the limit.
const WRONG_GUESSES_ALLOWED: std::ops::RangeInclusive<u32> = 8..=8192;

/// A faster decoder that yields exactly the same records as [`Records`].
pub struct Decoder {
    layouts: [Layout; MOST_LAYOUTS],
    /// How often each layout fits, from a sample of records. Counts decay, to follow the workload.
    uses: [u32; MOST_LAYOUTS],
    /// The header bytes that tell apart the layouts in use.
    telltales: Telltales,
    /// By signature, the layout that last fitted. Kinds of record come in no order, so trying the
    /// layouts in turn would mispredict a branch for most records.
    guesses: [u8; 256],
    wrong_guesses: u32,
    guesses_allowed: u32,
}

impl Default for Decoder {
    fn default() -> Self {
        Self {
            layouts: array::from_fn(|_| Layout::none()),
            uses: [0; _],
            telltales: Telltales::default(),
            guesses: [0; _],
            wrong_guesses: 0,
            guesses_allowed: *WRONG_GUESSES_ALLOWED.start(),
        }
    }
}

/// Records, and the indexes of their layouts.
struct RecordBatch<'a> {
    frames: [&'a RecordBytes; BATCH],
    layouts: [u8; BATCH],
}

impl Decoder {
    /// Calls `take` with each whole record, and returns the damage found. If `take` is inlined, the
    /// fields that it ignores are not read.
    #[inline]
    pub fn decode(&mut self, buffer: &[u8], mut take: impl FnMut(&Record)) -> Damage {
        let (mut offset, mut damage) = (0, Damage::default());
        let mut batch = RecordBatch { frames: [&[0; _]; _], layouts: [0; _] };
        loop {
            let count = self.match_some(buffer, &mut offset, &mut batch);
            for (frame, &index) in batch.frames[..count].iter().zip(&batch.layouts[..count]) {
                take(&self.layouts[usize::from(index) % MOST_LAYOUTS].read(frame));
            }
            if count == BATCH {
                let uses = &mut self.uses[usize::from(batch.layouts[0])];
                *uses = uses.saturating_add(1);
            } else if !self.correct_guess(&buffer[offset..]) {
                match by_packets(buffer, &mut offset, &mut damage) {
                    Some(record) => take(&record),
                    None => return damage,
                }
            }
        }
    }

    /// Fills the start of `batch` with the next records whose layout is guessed, and tells how many.
    #[inline(never)]
    fn match_some<'a>(
        &self,
        buffer: &'a [u8],
        offset: &mut usize,
        batch: &mut RecordBatch<'a>,
    ) -> usize {
        let (mut rest, mut stride, mut matched) = (&buffer[*offset..], 0, 0);
        while matched < BATCH
            && let Some::<&RecordBytes>(frame) = rest.first_chunk()
        {
            let index = self.guesses[usize::from(self.telltales.signature(frame))];
            let layout = &self.layouts[usize::from(index) % MOST_LAYOUTS];
            if !layout.fits(frame) {
                let padding = frame.iter().take_while(|&&byte| byte == 0).count();
                if padding == 0 {
                    break;
                }
                rest = &rest[padding..];
                continue;
            }
            // Most cores write records of one length. Kept as a branch, this lets the CPU start on
            // the next record before it has found this one's layout.
            if layout.length != stride {
                std::hint::cold_path();
                stride = black_box(layout.length);
            }
            rest = &rest[usize::from(stride)..];
            (batch.frames[matched], batch.layouts[matched]) = (frame, index);
            matched += 1;
        }
        *offset = buffer.len() - rest.len();
        matched
    }

    /// Finds or learns the layout of the record that starts `rest`. Returns whether it succeeded.
    #[cold]
    fn correct_guess(&mut self, rest: &[u8]) -> bool {
        let Some::<&RecordBytes>(frame) = rest.first_chunk() else { return false };
        let known = self.layouts.iter().position(|layout| layout.fits(frame));
        let Some(index) = known.or_else(|| self.learn(frame)) else { return false };
        self.uses[index] = self.uses[index].saturating_add(1);
        self.wrong_guesses += 1;
        if self.wrong_guesses == self.guesses_allowed {
            self.choose_telltales();
        }
        self.guesses[usize::from(self.telltales.signature(frame))] = index as u8;
        true
    }

    fn learn(&mut self, frame: &RecordBytes) -> Option<usize> {
        let layout = Layout::of(frame)?;
        let least_used = (0..MOST_LAYOUTS).min_by_key(|&index| self.uses[index])?;
        (self.layouts[least_used], self.uses[least_used]) = (layout, 0);
        Some(least_used)
    }

    fn choose_telltales(&mut self) {
        let in_use = self.layouts.iter().zip(self.uses).filter(|&(_, uses)| uses > 0);
        self.telltales = Telltales::of(&in_use.map(|(layout, _)| layout).collect::<Vec<_>>());
        self.uses = self.uses.map(|uses| uses / 2);
        (self.wrong_guesses, self.guesses_allowed) =
            (0, (2 * self.guesses_allowed).min(*WRONG_GUESSES_ALLOWED.end()));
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
