//! The keys of the drill-down. A hit is counted under its clue, and each clue is named once.

mod clue;
mod data;
mod gap;
mod lines;

use std::sync::Arc;

use clue::Clue;
pub use clue::{ClueIndex, Clues, Finder, require_chains};
pub use gap::{Gap, Gaps};
use hashbrown::HashMap;
use lines::NamedLine;

use super::{
    Query, SortKey, Stage,
    files::FileIndex,
    names::UNKNOWN,
    sites::{Site, Spot},
};
use crate::symbol::{Frames, Unknown};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub text: Arc<str>,
    /// Why the text says no more.
    pub gap: Option<Gap>,
}

impl Name {
    fn known(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), gap: None }
    }

    fn unknown(gap: Gap) -> Self {
        Self { text: UNKNOWN.into(), gap: Some(gap) }
    }
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Detail {
    sym: Option<Name>,
    line: Option<Arc<NamedLine>>,
    data: Option<Name>,
    caller: Option<Name>,
    /// Outermost first.
    stack: Vec<Arc<str>>,
}

pub struct Details {
    /// In order, so that ties are ranked the same in every run.
    sorted: Vec<Detail>,
    /// By a clue's index.
    places: Vec<ClueIndex>,
}

impl Details {
    /// Names the clues that `hits` were counted under.
    pub fn name(
        stage: Stage<'_>,
        query: &Query,
        clues: &Clues,
        hits: impl Iterator<Item = (ClueIndex, u64)>,
    ) -> (Self, Gaps) {
        let clues = clues.all();
        let mut counts = vec![0; clues.len()];
        hits.for_each(|(clue, count)| counts[clue.0 as usize] += count);
        let used = || clues.iter().zip(&counts).enumerate().filter(|(_, (_, count))| **count > 0);

        let mut namer = Namer {
            stage,
            wants_sym: query.has(SortKey::Cacheline),
            lines: lines::look_up(stage, used().filter_map(|(_, (clue, _))| clue.code)),
            functions: HashMap::new(),
            gaps: Gaps::new(),
        };
        let mut details: Vec<_> =
            used().map(|(index, (clue, &count))| (namer.name(clue, count), index)).collect();
        details.sort_unstable();
        let (mut sorted, mut places) = (Vec::new(), vec![ClueIndex::default(); clues.len()]);
        for (detail, index) in details {
            if sorted.last() != Some(&detail) {
                sorted.push(detail);
            }
            places[index] = ClueIndex(sorted.len() as u32 - 1);
        }
        (Self { sorted, places }, namer.gaps)
    }

    /// One index for all clues that read the same. The other methods take that.
    pub fn merged(&self, clue: ClueIndex) -> ClueIndex {
        self.places[clue.0 as usize]
    }

    pub fn of(&self, merged: ClueIndex, key: SortKey) -> Option<&Name> {
        let detail = self.sorted.get(merged.0 as usize)?;
        match key {
            SortKey::Sym => detail.sym.as_ref(),
            SortKey::Line => detail.line.as_ref().map(|source| &source.name),
            SortKey::Data => detail.data.as_ref(),
            SortKey::Caller => detail.caller.as_ref(),
            _ => None,
        }
    }

    pub fn frames(&self, merged: ClueIndex) -> Option<&Frames> {
        self.sorted.get(merged.0 as usize)?.line.as_ref()?.frames.as_ref()
    }

    pub fn stack(&self, merged: ClueIndex) -> &[Arc<str>] {
        self.sorted.get(merged.0 as usize).map_or(&[], |detail| &detail.stack)
    }
}

struct Namer<'a> {
    stage: Stage<'a>,
    /// Rows have their functions from elsewhere.
    wants_sym: bool,
    lines: HashMap<Spot, Arc<NamedLine>>,
    functions: HashMap<Site, Name>,
    gaps: Gaps,
}

impl Namer<'_> {
    fn name(&mut self, clue: &Clue, hits: u64) -> Detail {
        let mut detail = Detail::default();
        if let Some(spot) = clue.code {
            let (source, file) = (self.lines[&spot].clone(), spot.file);
            self.note(
                "source line",
                &source.name,
                Some(file).filter(|&it| it != FileIndex::NONE),
                hits,
            );
            detail.line = Some(source);
            detail.sym =
                self.wants_sym.then(|| self.function("symbol", Site::at(self.stage, spot), hits));
        }
        detail.data = clue.data.map(|data| {
            let name = data
                .map_or_else(Name::unknown, |data| Name::known(data.datum(self.stage).to_string()));
            self.note("data name", &name, None, hits);
            name
        });
        detail.caller = clue.caller.map(|caller| match caller {
            Ok(site) => self.function("caller", site, hits),
            Err(gap) => {
                // The recording's own remarks count those without a chain.
                let name = Name::unknown(gap);
                self.note("caller", &name, None, if gap == Gap::NoCallChain { 0 } else { hits });
                name
            }
        });
        for (depth, &site) in clue.stack.iter().enumerate().rev() {
            let name = self.function("symbol", site, if depth == 0 { hits } else { 0 });
            detail.stack.push(match site.file().filter(|_| name.gap.is_some()) {
                Some(file) => {
                    format!("[{}]", self.stage.scene.files.name(file).trim_matches(['[', ']']))
                        .into()
                }
                None => name.text,
            });
        }
        detail
    }

    fn function(&mut self, what: &'static str, site: Site, hits: u64) -> Name {
        let name = self.functions.entry(site).or_insert_with(|| match site.function() {
            Ok((file, function)) => Name::known(self.stage.functions(file).name(function)),
            Err(reason) => Name::unknown(reason.into()),
        });
        let name = name.clone();
        self.note(what, &name, site.file(), hits);
        name
    }

    fn note(&mut self, what: &'static str, name: &Name, file: Option<FileIndex>, hits: u64) {
        if let Some(gap) = name.gap.filter(|_| hits > 0) {
            let file = file.map(|file| self.stage.scene.files.name(file).to_owned());
            *self.gaps.entry((what, gap, file)).or_default() += hits;
        }
    }
}

impl From<Unknown> for Gap {
    fn from(reason: Unknown) -> Self {
        Self::Symbol(reason)
    }
}
