//! What reading a recording has found besides its samples.

use std::{iter::Sum, ops::Add};

use crate::{
    perfdata::{Header, Trouble},
    spe::Damage,
};

/// All that is known of a recording after it has been read, besides its samples.
pub struct Outcome {
    pub header: Header,
    pub trouble: Trouble,
    pub findings: SampleFindings,
    /// The files that gave names although no build id vouches for them.
    pub unverified: Vec<String>,
}

/// What was left out while the samples were counted, and what they lacked.
#[derive(Clone, Debug, Default)]
pub struct SampleFindings {
    pub damage: Damage,
    pub filtered_out: u64,
    /// How many of `filtered_out` had no time for `--time` to judge.
    pub untimed: u64,
    /// Whether some SPE data came from a CPU whose data sources are not known.
    pub lacks_table: bool,
    /// Whether SPE timestamps could not be converted, although the other records have times.
    pub lacks_conversion: bool,
    /// Whether the thread of some samples could not be found.
    pub lacks_threads: bool,
    /// How many of the samples whose callers were wanted had a call chain, and how many had none.
    pub chained: u64,
    pub unchained: u64,
}

impl Add for SampleFindings {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.damage += other.damage;
        self.filtered_out += other.filtered_out;
        self.untimed += other.untimed;
        self.chained += other.chained;
        self.unchained += other.unchained;
        self.lacks_table |= other.lacks_table;
        self.lacks_conversion |= other.lacks_conversion;
        self.lacks_threads |= other.lacks_threads;
        self
    }
}

impl Sum for SampleFindings {
    fn sum<I: Iterator<Item = Self>>(findings: I) -> Self {
        findings.fold(Self::default(), Add::add)
    }
}
