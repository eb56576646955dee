//! Decodes a stream fast, by learning the few layouts that its hardware repeats.

use std::cmp::Reverse;

use super::{
    Record, Records,
    layout::{Frame, Layout},
};

/// A core has one for each class of operation, and for each packet that it can leave out.
const MOST_LAYOUTS: usize = 16;

/// Gives exactly what [`Records`] does.
#[derive(Default)]
pub struct Decoder {
    /// The most used first.
    known: Vec<Known>,
}

struct Known {
    layout: Layout,
    /// Halved with each buffer, so that the order follows the workload.
    uses: u64,
}

/// How far a buffer has been decoded.
#[derive(Clone, Copy, Default)]
struct Progress {
    offset: usize,
    dropped: u64,
}

impl Decoder {
    /// Shows `take` each whole record, and returns how many were damaged or unfinished.
    #[inline]
    pub fn decode(&mut self, buffer: &[u8], mut take: impl FnMut(&Record)) -> u64 {
        self.known.sort_by_key(|known| Reverse(known.uses));
        self.known.iter_mut().for_each(|known| known.uses /= 2);
        let mut progress = Progress::default();
        loop {
            while buffer.get(progress.offset) == Some(&0) {
                progress.offset += 1;
            }
            let record = if let Some(frame) = buffer[progress.offset..].first_chunk()
                && let Some(layout) = self.layout_of(frame)
            {
                progress.offset += layout.length;
                layout.read(frame)
            } else {
                let record;
                (record, progress) = by_packets(buffer, progress);
                let Some(record) = record else { return progress.dropped };
                record
            };
            take(&record);
        }
    }

    #[inline]
    fn layout_of(&mut self, frame: &Frame) -> Option<&Layout> {
        let index = self.known.iter().position(|known| known.layout.fits(frame));
        let index = index.or_else(|| self.learn(frame))?;
        let known = &mut self.known[index];
        known.uses += 1;
        Some(&known.layout)
    }

    #[cold]
    fn learn(&mut self, frame: &Frame) -> Option<usize> {
        let layout = Layout::of(frame)?;
        self.known.truncate(MOST_LAYOUTS - 1);
        self.known.push(Known { layout, uses: 0 });
        Some(self.known.len() - 1)
    }
}

#[cold]
fn by_packets(buffer: &[u8], from: Progress) -> (Option<Record>, Progress) {
    let mut records = Records::resume(buffer, from.offset);
    let record = records.next();
    (record, Progress { offset: records.offset(), dropped: from.dropped + records.dropped })
}
