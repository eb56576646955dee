//! Compact forms for the rows of a recording, of which there can be millions.

use bytemuck::Contiguous;

use super::CategoryCount;
use crate::symbol::Unknown;

/// A small [`CategoryCount`] without a period, or else the index of the full amount in a [`Large`].
#[derive(Clone, Copy, Default)]
pub struct PackedCount {
    count: u32,
    cycles_or_index: u32,
    issue: u32,
    translation: u32,
}

const IS_LARGE: u32 = u32::MAX;

#[derive(Default)]
pub struct Large(Vec<CategoryCount>);

impl Large {
    #[inline]
    pub fn unpack(&self, packed: PackedCount) -> CategoryCount {
        match packed.count {
            IS_LARGE => self.0[packed.cycles_or_index as usize],
            count => CategoryCount {
                count: count.into(),
                cycles: packed.cycles_or_index.into(),
                issue: packed.issue.into(),
                translation: packed.translation.into(),
                period: 0,
            },
        }
    }

    pub fn pack(&mut self, amount: CategoryCount) -> PackedCount {
        let mut packed = PackedCount::default();
        self.add(&mut packed, amount);
        packed
    }

    #[inline]
    pub fn add(&mut self, packed: &mut PackedCount, more: CategoryCount) {
        let count = u64::from(packed.count) + more.count;
        let cycles = u64::from(packed.cycles_or_index).saturating_add(more.cycles);
        let issue = u64::from(packed.issue) + more.issue;
        let translation = u64::from(packed.translation) + more.translation;
        let fits = u32::try_from(cycles | issue | translation).is_ok();
        if count < IS_LARGE.into() && fits && more.period == 0 {
            let [count, cycles_or_index, issue, translation] =
                [count, cycles, issue, translation].map(|sum| sum as u32);
            *packed = PackedCount { count, cycles_or_index, issue, translation };
        } else {
            self.add_large(packed, more);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[cold]
    fn add_large(&mut self, packed: &mut PackedCount, more: CategoryCount) {
        if packed.count != IS_LARGE {
            self.0.push(self.unpack(*packed));
            (packed.count, packed.cycles_or_index) = (IS_LARGE, self.0.len() as u32 - 1);
        }
        self.0[packed.cycles_or_index as usize] += more;
    }
}

/// An index, or the reason why there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexOrReason(u32);

impl IndexOrReason {
    const FIRST_REASON: u32 = u32::MAX - 256;
    pub const REFUSED: Self = Self(u32::MAX);

    pub const fn new(index: Result<u32, Unknown>) -> Self {
        Self(match index {
            Ok(index) => index,
            Err(reason) => Self::FIRST_REASON + reason as u32,
        })
    }

    pub fn get(self) -> Result<u32, Unknown> {
        let reason =
            self.0.checked_sub(Self::FIRST_REASON).and_then(|it| Unknown::from_integer(it as u8));
        reason.map_or(Ok(self.0), Err)
    }

    /// A sort key: the index, or one value above every index for all reasons.
    pub fn order(self) -> u32 {
        self.0.min(Self::FIRST_REASON)
    }
}
