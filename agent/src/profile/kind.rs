//! What a sampled operation was, as far as counts tell operations apart.

use crate::spe::{Level, Operation, Record, SourceTable};

/// A load's level, or another class of operation. A plain number, because a `match` on an enum
/// would be mispredicted for most samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(u8);

impl Kind {
    const LEVELS: u8 = Level::ALL.len() as u8;
    pub const STORE: Self = Self(Self::LEVELS);
    pub const BRANCH: Self = Self(Self::LEVELS + 1);
    pub const OTHER: Self = Self(Self::LEVELS + 2);
    pub const COUNT: usize = Self::OTHER.index() + 1;
    /// No sample keeps this kind.
    const UNSOURCED_LOAD: Self = Self(Self::COUNT as u8);

    #[expect(clippy::inline_always, reason = "the decoder then skips the fields not used here")]
    #[inline(always)]
    pub fn of(record: &Record, table: Option<SourceTable>) -> Self {
        // Kinds come in no order, so all are worked out and one is picked without a branch.
        let is_load = matches!(record.operation, Some(Operation::Load(_)));
        let is_store = matches!(record.operation, Some(Operation::Store(_)));
        let is_branch = matches!(record.operation, Some(Operation::Branch { .. }));
        let no_load = Self(Self::OTHER.0 - 2 * u8::from(is_store) - u8::from(is_branch));
        let load = Level::by_source(record, table).map_or(Self::UNSOURCED_LOAD, Self::load);
        match std::hint::select_unpredictable(is_load, load, no_load) {
            Self::UNSOURCED_LOAD => Self::load(Level::of_load(record, table)),
            kind => kind,
        }
    }

    #[inline]
    pub const fn load(level: Level) -> Self {
        Self(level as u8)
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub(super) fn from_index(index: usize) -> Self {
        Self(index.min(Self::OTHER.index()) as u8)
    }

    /// Nothing unless it is a load.
    pub fn level(self) -> Option<Level> {
        Level::ALL.get(self.index()).copied()
    }

    #[inline]
    pub fn touches_memory(self) -> bool {
        self <= Self::STORE
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::STORE => "store",
            Self::BRANCH => "branch",
            _ => self.level().map_or("other", Level::name),
        }
    }
}
