//! Lays the samples of the highest functions beside their instructions.

use std::{cmp::Reverse, collections::BTreeMap};

use hashbrown::HashMap;

use super::{
    Query, ReplayContext,
    amounts::PackedCounts,
    detail::DetailKeys,
    mapping::DsoIndex,
    site::CodeSite,
    store::{Extra, Key},
};
use crate::{
    disassembly::{self, Architecture, ListedInstruction},
    model::{AnnotatedInstruction, Annotation, Category, CategoryCount, Counts, Rank},
    symbol::{FunctionIndex, MachineCode, SourceFiles, Symbolizer},
};

const NO_CODE: &str = "its code is not at hand, so only the sampled addresses are shown; a program needs its own \
                       file, and the kernel --vmlinux, or root on the boot that was recorded";
const NEWER_SOURCE: &str = "source files that are newer than the program are not quoted";

/// What each function has at each place.
pub struct SampledPlaces(HashMap<CodeSite, Vec<(u64, Category, CategoryCount)>>);

impl SampledPlaces {
    pub fn of<A: Extra>(shards: &[PackedCounts<Key<A>>], detail_keys: &DetailKeys) -> Self {
        let (detail_keys, mut sites) = (detail_keys.all(), HashMap::<_, Vec<_>>::new());
        for (key, amount) in shards.iter().flat_map(PackedCounts::iter) {
            let code = key.addresses.detail_key().and_then(|it| detail_keys[it.0 as usize].code);
            sites
                .entry(key.site)
                .or_default()
                .extend(code.map(|it| (it.place, key.category, amount)));
        }
        Self(sites)
    }

    pub fn annotate(
        self,
        context: ReplayContext<'_>,
        query: &Query,
        rank: Rank,
    ) -> Vec<Annotation> {
        let named = self.0.into_iter().filter_map(|(site, all)| Some((site.function().ok()?, all)));
        let mut functions: Vec<_> = named.collect();
        functions.sort_by_cached_key(|((file, function), all)| {
            let weights = all.iter().map(|&(_, category, amount)| rank.weight(category, amount));
            (Reverse((weights.fold(0, u64::saturating_add), all.len())), file.0, function.0)
        });
        functions.truncate(query.annotated);
        let each = functions.into_iter().map(|(function, sampled)| {
            let (mut total, mut by_place) = (Counts::default(), BTreeMap::<_, Box<Counts>>::new());
            for (place, category, amount) in sampled {
                total.add(category, amount);
                by_place.entry(place).or_default().add(category, amount);
            }
            annotation(context, query, function, total, by_place)
        });
        each.collect()
    }
}

fn annotation(
    mut context: ReplayContext<'_>,
    query: &Query,
    (file, function): (DsoIndex, FunctionIndex),
    total: Counts,
    mut by_place: BTreeMap<u64, Box<Counts>>,
) -> Annotation {
    let functions = context.functions(file);
    let sampled = by_place.keys().next().copied().unwrap_or_default();
    let start = sampled.wrapping_sub(functions.offset(function, sampled));
    let bias = functions.address_of(sampled).unwrap_or(sampled).wrapping_sub(sampled);
    let code = code_of(context, file, start, functions.size(function));

    let listed = code.iter().flat_map(|code| {
        disassembly::list(code.architecture, start.wrapping_add(bias), &code.bytes)
    });
    let assembly = |ListedInstruction { address, text, target }| {
        let place = target.map(|target: u64| target.wrapping_sub(bias));
        let named = place.and_then(|place| Some((functions.find(place).ok()?, place)));
        let name = named.map(|(owner, place)| match functions.offset(owner, place) {
            offset if owner == function => format!(" <+{offset:#x}>"),
            0 => format!(" <{}>", functions.name(owner)),
            offset => format!(" <{}+{offset:#x}>", functions.name(owner)),
        });
        (address.wrapping_sub(bias), text + &name.unwrap_or_default())
    };
    let mut texts: BTreeMap<_, _> = listed.map(assembly).collect();
    // A sample is never dropped, even where no instruction starts.
    for &place in by_place.keys() {
        texts.entry(place).or_default();
    }

    let mut lines = HashMap::new();
    let places: Vec<_> = texts.keys().map(|&place| (file, place)).collect();
    context.each_frames(&places, |(_, place), frames| {
        lines.extend(frames.ok().map(|frames| (place, frames.innermost().clone())));
    });
    let mut sources = SourceFiles::new(context.loader, code.as_ref().and_then(|it| it.modified));
    for line in lines.values_mut().filter(|_| query.quotes_source) {
        sources.quote(line);
    }
    let instructions = texts.into_iter().map(|(place, assembly)| AnnotatedInstruction {
        address: place.wrapping_add(bias),
        assembly,
        source: lines.remove(&place),
        counts: by_place.remove(&place),
    });
    let remarks = [code.is_none().then_some(NO_CODE), sources.has_newer.then_some(NEWER_SOURCE)];
    Annotation {
        function: functions.name(function),
        dso: context.machine.files.name(file).to_owned(),
        total,
        instructions: instructions.collect(),
        remarks: remarks.into_iter().flatten().collect(),
    }
}

fn code_of(
    context: ReplayContext<'_>,
    file: DsoIndex,
    start: u64,
    size: u64,
) -> Option<MachineCode> {
    let (dso, header) = (context.dso(file), context.header);
    let Some(bytes) = header.bpf_programs.code_of(&dso) else {
        return context.loader.code(&dso, &header.host, start, size);
    };
    let architecture = match header.host.architecture.as_deref()? {
        "aarch64" | "arm64" => Architecture::Arm64,
        "x86_64" => Architecture::X86_64,
        _ => return None,
    };
    Some(MachineCode { architecture, bytes: bytes.into(), modified: None })
}
