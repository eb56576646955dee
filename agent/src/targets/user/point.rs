//! Finds the instructions that a span's point in user code stands for.

use std::{collections::BTreeSet, fmt, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    Exits, UserFunction, UserPoint, UserSpec, alternatives,
    function::name_at,
    ifunc,
    locate::LocatedFile,
    missing,
    pattern::{FunctionPattern, Spellings},
    select::select,
    spec::FunctionSpec,
};
use crate::{
    base::Address,
    disassembly::{Passed, Text, inlined_points, passed_at},
    symbol::Binary,
    targets::{Pattern, first_few},
};

/// The most instructions that one point, or one inlined function, may stand for.
const MOST_PLACES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct UserPointSpec {
    /// The file, and the text after it.
    pub spec: UserSpec,
    kind: UserPointKind,
}

#[derive(Clone, Debug, PartialEq)]
enum UserPointKind {
    Entry,
    Return,
    Line { file: String, line: u64 },
    Usdt { provider: Pattern, name: Pattern },
}

impl UserPointSpec {
    /// `PATH:FUNCTION` or `PATH:FILE:LINE`
    pub fn entry(text: &str) -> Result<Self> {
        let spec = Self::in_file(text)?;
        let name = spec.function.to_string();
        let line = name.rsplit_once(':').and_then(|(file, line)| {
            Some(UserPointKind::Line { file: file.trim().into(), line: line.trim().parse().ok()? })
        });
        Ok(Self { spec, kind: line.unwrap_or(UserPointKind::Entry) })
    }

    pub fn on_return(text: &str) -> Result<Self> {
        Ok(Self { spec: Self::in_file(text)?, kind: UserPointKind::Return })
    }

    /// `PATH:PROVIDER:NAME` or `PATH:NAME`
    pub fn usdt(text: &str) -> Result<Self> {
        let spec = Self::in_file(text)?;
        // DTrace's own spelling has a dash for two underscores.
        let rest = spec.function.to_string().replace('-', "__");
        let (provider, name) = rest.split_once(':').unwrap_or(("*", &rest));
        let (provider, name) = (Pattern::new(provider.trim()), Pattern::new(name.trim()));
        Ok(Self { spec, kind: UserPointKind::Usdt { provider, name } })
    }

    fn in_file(text: &str) -> Result<UserSpec> {
        let spec = UserSpec::parse(text).ok().filter(|spec| spec.require_function().is_ok());
        spec.context("it needs a file and a name in it, as in u:libc:malloc")
    }

    /// The instructions, each with the file offset of its semaphore or 0.
    pub(super) fn places(&self, file: &LocatedFile) -> Result<Vec<(Passed, u64)>> {
        let binary = &file.binary;
        let plain = |places: Vec<Passed>| places.into_iter().map(|it| (it, 0)).collect::<Vec<_>>();
        let places = match &self.kind {
            UserPointKind::Entry => plain(self.each_function(file, entry_of)?),
            UserPointKind::Return => plain(self.each_function(file, returns_of)?),
            UserPointKind::Line { file, line } => plain(places_of_line(binary, file, *line)?),
            UserPointKind::Usdt { provider, name } => places_of_usdt(binary, provider, name)?,
        };
        ensure!(places.len() <= MOST_PLACES, "it stands for over {MOST_PLACES} places; narrow it");
        Ok(places)
    }

    fn each_function(
        &self,
        file: &LocatedFile,
        places_of: fn(&Arc<Binary>, Address) -> Result<Vec<Passed>>,
    ) -> Result<Vec<Passed>> {
        let binary = &file.binary;
        let starts = match &self.spec.function {
            FunctionSpec::Address(start) => vec![*start],
            FunctionSpec::Name(text) => {
                let symbols = select(binary.functions(), text)?.symbols;
                ensure!(!symbols.is_empty(), missing::explain(binary, text));
                symbols.iter().map(|symbol| symbol.range.start).collect()
            }
        };
        let mut places = Vec::new();
        for start in starts {
            let chosen = ifunc::implementation(file, start).unwrap_or(start);
            places.extend(places_of(binary, chosen)?);
            if let Ok(chosen) = UserFunction::at(Arc::clone(binary), chosen, false) {
                let chosen = alternatives::add(file, start, chosen)?;
                // A span would begin twice in a call that passes two entries.
                let passes_two = chosen.implementations().any(|it| it.shares_calls);
                ensure!(!passes_two, alternatives::refusal(&chosen));
                // A span that lacks a return in one of these is lost there.
                let others = chosen.alternatives.iter();
                places.extend(others.flat_map(|it| places_of(binary, it.start)).flatten());
            }
        }
        Ok(places)
    }

    /// The function whose entry or return it is, if it is either.
    pub(super) fn function(&self) -> Option<&UserSpec> {
        matches!(self.kind, UserPointKind::Entry | UserPointKind::Return).then_some(&self.spec)
    }

    /// A name without the path.
    pub fn brief(&self) -> String {
        match &self.kind {
            UserPointKind::Usdt { name, .. } => name.to_string(),
            UserPointKind::Return => format!("{}%return", self.spec.function),
            _ => self.spec.function.to_string(),
        }
    }
}

impl fmt::Display for UserPointSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            UserPointKind::Entry | UserPointKind::Line { .. } => "u",
            UserPointKind::Return => "ur",
            UserPointKind::Usdt { .. } => "usdt",
        };
        write!(f, "{kind}:{}", self.spec)
    }
}

fn passed(binary: &Binary, address: Address) -> Result<Passed> {
    passed_at(binary, address).map_err(|reason| anyhow!("{reason}; name another point"))
}

/// An entry needs none of the function's exits.
fn entry_of(binary: &Arc<Binary>, start: Address) -> Result<Vec<Passed>> {
    let name = name_at(binary, start);
    let entry = match UserFunction::named(name.clone(), Arc::clone(binary), start, false) {
        Ok(function) => function.entry,
        Err(refusal) => (refusal.safe_entry())
            .ok_or_else(|| anyhow!("cannot probe {name}: {refusal}; name another point"))?,
    };
    Ok(vec![passed(binary, entry.address)?])
}

fn returns_of(binary: &Arc<Binary>, start: Address) -> Result<Vec<Passed>> {
    let name = name_at(binary, start);
    let function = UserFunction::named(name.clone(), Arc::clone(binary), start, false)
        .map_err(|refusal| anyhow!("cannot probe {name}: {refusal}; name another point"))?;
    let Exits::Instructions(exits) = &function.exits else { unreachable!("nothing was forced") };
    // Only a call's frame tells those returns from the ones of the other function's own calls.
    if let Some(&foreign) = exits.iter().find(|&&exit| !function.owns(exit)) {
        let other = binary.extent(foreign).map_or(foreign, |extent| extent.start);
        bail!(
            "{name} can end in {}, by a tail call; name that function's return, or count {name} with -u",
            name_at(binary, other)
        );
    }
    ensure!(
        function.jumps.is_empty(),
        "{name} can end in unknown code, by a tail call; name another point, or count it with -u"
    );
    exits.iter().map(|&exit| passed(binary, exit)).collect()
}

fn places_of_line(binary: &Binary, file: &str, line: u64) -> Result<Vec<Passed>> {
    let starts = binary.statements(file, line)?;
    starts.into_iter().map(|address| passed(binary, address)).collect()
}

fn places_of_usdt(
    binary: &Binary,
    provider: &Pattern,
    name: &Pattern,
) -> Result<Vec<(Passed, u64)>> {
    let all = binary.usdt_probes();
    let named = all.iter().filter(|it| provider.matches(&it.provider) && name.matches(&it.name));
    let places = named.map(|probe| {
        let semaphore = probe.semaphore.map(|at| binary.offset_of(at));
        let semaphore = semaphore.unwrap_or(Some(0)).context("its semaphore is not in its file")?;
        Ok((passed(binary, probe.address)?, semaphore))
    });
    let places: Vec<_> = places.collect::<Result<_>>()?;
    let file = binary.file_name();
    ensure!(!all.is_empty(), "{file} has no USDT probes; they may be in one of its libraries");
    let known: BTreeSet<_> = all.iter().map(|it| format!("{}:{}", it.provider, it.name)).collect();
    ensure!(
        !places.is_empty(),
        "{file} has no such USDT probe; `spe-agent list usdt` shows all, such as {}",
        first_few(known, ", ")
    );
    Ok(places)
}

/// The points around all copies of a function that was inlined everywhere. `None` if there is none.
pub(super) fn of_inlined(binary: &Arc<Binary>, text: &str) -> Option<Result<Vec<UserPoint>>> {
    let pattern = Some(FunctionPattern::new(text)).filter(|pattern| !pattern.has_wildcards())?;
    let copies = binary.inlined_copies(|name| pattern.fit(&Spellings::of(name)).is_some());
    let refusal = |reason: &str| {
        anyhow!(
            "{text} was inlined everywhere in {}, and cannot be counted there: {reason}; name a \
             caller, or rebuild it as noinline",
            binary.file_name()
        )
    };
    let paths: BTreeSet<_> = copies.names.iter().map(|name| Spellings::of(name).path).collect();
    match paths.len() {
        0 => return None,
        1 if copies.is_partial => return Some(Err(refusal("some debug information is unread"))),
        1 if copies.ranges.len() > MOST_PLACES => {
            return Some(Err(refusal("it has too many copies")));
        }
        1 => {}
        _ => {
            return Some(Err(anyhow!(
                "{text} is ambiguous; choose from {}",
                first_few(paths, ", ")
            )));
        }
    }
    let mut points = Vec::new();
    for ranges in &copies.ranges {
        let found = match inlined_points(&**binary, ranges) {
            Ok(found) => found,
            Err(reason) => {
                let caller = ranges.first().and_then(|range| binary.extent(range.start));
                let caller = caller.map_or("a caller".into(), |it| name_at(binary, it.start));
                return Some(Err(refusal(&format!("in {caller}, {reason}"))));
            }
        };
        let point =
            |passed, begins| UserPoint { binary: Arc::clone(binary), passed, semaphore: 0, begins };
        points.push(point(found.entry, true));
        points.extend(found.exits.into_iter().map(|exit| point(exit, false)));
    }
    Some(Ok(points))
}
