//! The kinds of operation by which samples are counted.

use std::array;

use super::{Operation, Record, SourceTable};
use crate::base::Level;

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

    #[inline]
    pub const fn load(level: Level) -> Self {
        Self(level as u8)
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub fn from_index(index: usize) -> Self {
        Self(index.min(Self::OTHER.index()) as u8)
    }

    /// The memory level of a load, or `None` for any other kind.
    pub fn level(self) -> Option<Level> {
        Level::ALL.get(self.index()).copied()
    }

    #[inline]
    pub fn is_load(self) -> bool {
        self < Self::STORE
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

/// Classifies one CPU's records. Kinds come in no order, so a table is used in place of branches.
#[derive(Clone, Copy)]
pub struct Kinds([[Kind; SourceTable::CODES]; CLASSES]);

const CLASSES: usize = 6;
/// A placeholder for a load whose data source gives no level. Its event bits then decide.
const UNSOURCED_LOAD: Kind = Kind(u8::MAX);

impl Kinds {
    pub fn new(table: Option<SourceTable>) -> Self {
        let all = |kind| [kind; _];
        let loads = array::from_fn(|code| {
            table.and_then(|it| it.level(code as u64)).map_or(UNSOURCED_LOAD, Kind::load)
        });
        Self([
            all(Kind::OTHER),
            loads,
            all(Kind::STORE),
            all(Kind::BRANCH),
            all(Kind::OTHER),
            all(Kind::OTHER),
        ])
    }

    #[expect(clippy::inline_always, reason = "the decoder then skips the fields not used here")]
    #[inline(always)]
    pub fn of(&self, record: &Record) -> Kind {
        // In the order of the variants, so that this takes no instruction.
        let class = match record.operation {
            Some(Operation::Other { .. }) => 0,
            Some(Operation::Load(_)) => 1,
            Some(Operation::Store(_)) => 2,
            Some(Operation::Branch { .. }) => 3,
            Some(Operation::Reserved { .. }) => 4,
            None => 5,
        };
        let code = record.source.unwrap_or(u64::MAX).min(SourceTable::CODES as u64 - 1);
        match self.0[class][code as usize] {
            UNSOURCED_LOAD => Kind::load(Level::proved_by(record.events)),
            kind => kind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spe::{Access, Events};

    #[test]
    fn the_look_up_gives_each_source_its_level() {
        let (operation, events) =
            (Some(Operation::Load(Access::GeneralRegisters)), Events::L1_MISS);
        let tables = [SourceTable::Common, SourceTable::AmpereOne, SourceTable::HiSiliconHip12];
        for table in tables.map(Some).into_iter().chain([None]) {
            for source in (0..300).chain([u64::MAX]).map(Some).chain([None]) {
                let record = Record { operation, events, source, ..Record::default() };
                assert_eq!(
                    Kinds::new(table).of(&record).level(),
                    Some(Level::of_load(&record, table))
                );
            }
        }
    }
}
