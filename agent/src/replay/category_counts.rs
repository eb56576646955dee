//! Counts samples for a query that tells them apart by nothing but their category.

use hashbrown::HashMap;

use super::walker::Visitor;
use crate::{
    model::{Category, CategoryCount},
    profile::Sample,
};

pub struct CategoryCounts {
    /// The count and the three latencies of each SPE category. Few pages of this large array are ever touched.
    records: Box<[[u64; 4]; Category::OF_SPE]>,
    seen: Vec<Category>,
    samples: HashMap<Category, CategoryCount>,
}

impl Default for CategoryCounts {
    fn default() -> Self {
        Self { records: bytemuck::zeroed_box(), seen: Vec::new(), samples: HashMap::new() }
    }
}

impl CategoryCounts {
    pub fn amounts(self) -> impl Iterator<Item = (Category, CategoryCount)> {
        let records = self.seen.into_iter().map(move |category| {
            let [count, cycles, issue, translation] = self.records[category.index()];
            (category, CategoryCount { count, cycles, issue, translation, period: 0 })
        });
        records.chain(self.samples)
    }
}

impl Visitor for CategoryCounts {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, sample: &Sample<'_>) {
        let Some([count, cycles, issue, translation]) =
            self.records.get_mut(sample.category().index())
        else {
            return *self.samples.entry(sample.category()).or_default() += sample.amount();
        };
        if *count == 0 {
            std::hint::cold_path();
            self.seen.push(sample.category());
        }
        *count += 1;
        let amount = sample.amount();
        *cycles += amount.cycles;
        *issue += amount.issue;
        *translation += amount.translation;
    }
}
