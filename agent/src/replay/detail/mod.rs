//! The keys of the drill-down. A sample is counted under its `DetailKey`, and each of those is named once.

mod data;
mod detail_key;

use std::sync::Arc;

use detail_key::DetailKey;
pub use detail_key::{DetailKeyFinder, DetailKeyIndex, DetailKeys, require_chains, stack_of};
use hashbrown::HashMap;

use super::{
    Query, ReplayContext,
    mapping::DsoIndex,
    site::{CodeSite, DsoOffset},
};
use crate::{
    model::{Detail, Dimension, Gap, Gaps, Name},
    symbol::{FoundLine, LineLabels, Symbolizer, Unknown},
};

pub struct RecordedDetails {
    /// The distinct details, sorted so that ties are ranked the same in every run.
    pub sorted: Vec<Detail>,
    /// For each detail key, the index of its detail in `sorted`.
    places: Vec<DetailKeyIndex>,
}

impl RecordedDetails {
    /// Names the detail keys that `samples` were counted under.
    pub fn name(
        mut context: ReplayContext<'_>,
        query: &Query,
        detail_keys: &DetailKeys,
        samples: impl Iterator<Item = (DetailKeyIndex, u64)>,
    ) -> (Self, Gaps) {
        let detail_keys = detail_keys.all();
        let mut counts = vec![0; detail_keys.len()];
        samples.for_each(|(detail_key, count)| counts[detail_key.0 as usize] += count);
        let used =
            || detail_keys.iter().zip(&counts).enumerate().filter(|(_, (_, count))| **count > 0);

        let spots = used().filter_map(|(_, (detail_key, _))| detail_key.code);
        let spots = spots.filter(|_| query.names(Dimension::Line));
        let mut namer = DetailNamer {
            context,
            query,
            lines: context.lines(spots.map(|it| (it.file, it.place)), &mut LineLabels::default()),
            functions: HashMap::new(),
            gaps: Gaps::new(),
        };
        let mut details: Vec<_> = used()
            .map(|(index, (detail_key, &count))| (namer.name(detail_key, count), index))
            .collect();
        details.sort_unstable();
        let (mut sorted, mut places) =
            (Vec::new(), vec![DetailKeyIndex::default(); detail_keys.len()]);
        for (detail, index) in details {
            if sorted.last() != Some(&detail) {
                sorted.push(detail);
            }
            places[index] = DetailKeyIndex(sorted.len() as u32 - 1);
        }
        (Self { sorted, places }, namer.gaps)
    }

    /// The index in `sorted` that all detail keys with the same names share.
    pub fn merged(&self, detail_key: DetailKeyIndex) -> DetailKeyIndex {
        self.places[detail_key.0 as usize]
    }
}

struct DetailNamer<'a> {
    context: ReplayContext<'a>,
    query: &'a Query,
    lines: HashMap<(DsoIndex, u64), FoundLine>,
    functions: HashMap<CodeSite, Name>,
    gaps: Gaps,
}

impl DetailNamer<'_> {
    fn name(&mut self, detail_key: &DetailKey, samples: u64) -> Detail {
        let mut detail = Detail::default();
        if let Some(DsoOffset { place, file }) =
            detail_key.code.filter(|_| self.query.names(Dimension::Line))
        {
            let (place, file) = ((file, place), Some(file).filter(|&it| it != DsoIndex::NONE));
            let line = self.lines[&place].clone();
            // Rows have their function from their site, and cache lines have no rows.
            let function =
                self.query.has(Dimension::Cacheline).then(|| self.context.location(place).function);
            let mut name = |what, found: Result<Arc<str>, Unknown>| {
                let name = found.map_or_else(|reason| Name::unknown(reason.into()), Name::known);
                self.note(what, &name, file, samples);
                name
            };
            detail.line = Some(name("source line", line.clone().map(|line| line.label.clone())));
            detail.source = line.ok();
            detail.sym = function.map(|function| name("symbol", function));
        }
        detail.data = detail_key.data.map(|data| {
            let name = data.map_or_else(Name::unknown, |data| {
                Name::known(data.datum(self.context).to_string())
            });
            self.note("data name", &name, None, samples);
            name
        });
        detail.caller = detail_key.caller.map(|caller| match caller {
            Ok(site) => self.function("caller", site, samples),
            Err(gap) => {
                // Samples without a call chain are already counted in `SampleFindings::unchained`.
                let name = Name::unknown(gap);
                self.note("caller", &name, None, if gap == Gap::NoCallChain { 0 } else { samples });
                name
            }
        });
        for (depth, &site) in detail_key.stack.iter().enumerate().rev() {
            let name = self.function("symbol", site, if depth == 0 { samples } else { 0 });
            detail.stack.push(if name.gap.is_some() {
                site.frame_name(self.context)
            } else {
                name.text
            });
        }
        detail.local_weight = detail_key.weight;
        detail.callee = detail_key.callee.map(|site| {
            let file = self.context.machine.files.name(site.file).into();
            [file, self.function("symbol", site, 0).text]
        });
        for &key in &self.query.keys {
            detail.others.extend(self.other(key, detail_key, samples).map(|name| (key, name)));
        }
        detail
    }

    /// The name under a key that has no field of its own in a [`Detail`].
    fn other(&mut self, key: Dimension, detail_key: &DetailKey, samples: u64) -> Option<Name> {
        let told = |word: Option<&str>| Name::known(word.unwrap_or("n/a"));
        Some(match key {
            Dimension::Symoff | Dimension::BranchFrom => self.symoff(detail_key.code?, samples),
            Dimension::BranchTo => self.symoff(detail_key.branch_target?, samples),
            Dimension::Addr => {
                let spot = detail_key.code?;
                let site = CodeSite::at(self.context, spot);
                match site.file().and_then(|it| self.context.functions(it).address_of(spot.place)) {
                    Some(address) => Name::known(format!("{address:#x}")),
                    None => self.function("address", site, samples),
                }
            }
            Dimension::Parent => detail_key
                .parent
                .map_or_else(|| Name::known("[other]"), |site| self.function("symbol", site, 0)),
            Dimension::Snoop => told(detail_key.snoop),
            Dimension::Locked => told(detail_key.is_locked.map(|it| if it { "yes" } else { "no" })),
            _ => return None,
        })
    }

    fn symoff(&mut self, spot: DsoOffset, samples: u64) -> Name {
        let site = CodeSite::at(self.context, spot);
        let name = self.function("symbol", site, samples);
        let Ok((file, function)) = site.function() else { return name };
        let offset = self.context.functions(file).offset(function, spot.place);
        Name::known(format!("{}+{offset:#x}", name.text))
    }

    fn function(&mut self, what: &'static str, site: CodeSite, samples: u64) -> Name {
        let name = self.functions.entry(site).or_insert_with(|| match site.function() {
            Ok((file, function)) => Name::known(self.context.functions(file).name(function)),
            Err(reason) => Name::unknown(reason.into()),
        });
        let name = name.clone();
        self.note(what, &name, site.file(), samples);
        name
    }

    fn note(&mut self, what: &'static str, name: &Name, file: Option<DsoIndex>, samples: u64) {
        if let Some(gap) = name.gap.filter(|_| samples > 0) {
            let file = file.map(|file| self.context.machine.files.name(file).to_owned());
            *self.gaps.entry((what, gap, file)).or_default() += samples;
        }
    }
}
