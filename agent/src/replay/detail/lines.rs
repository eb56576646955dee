//! Finds the source lines of places in code, each once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::HashMap;

use crate::{
    base::Address,
    model::{Name, NamedLine},
    replay::{ReplayContext, mapping::DsoIndex, site::Spot},
    symbol::{Frames, LineLabels, Unknown},
};

/// Reads one file at a time, since its debug information can take hundreds of megabytes.
pub fn look_up(
    context: ReplayContext<'_>,
    spots: impl Iterator<Item = Spot>,
) -> HashMap<Spot, Arc<NamedLine>> {
    let mut by_file = BTreeMap::<_, BTreeSet<_>>::new();
    for Spot { place, file } in spots {
        by_file.entry(file).or_default().insert(place);
    }
    let (mut sources, mut found) = (HashMap::new(), HashMap::new());
    let mut labels = LineLabels::default();
    for (file, places) in by_file {
        let places = Vec::from_iter(places);
        for (&place, frames) in places.iter().zip(of_file(context, file, &places)) {
            // A generic function's line is one line, whatever its instances are called.
            let lines = frames.as_ref().map_err(|&reason| reason).map(|frames| {
                frames.0.iter().map(|frame| (frame.file.clone(), frame.line)).collect::<Vec<_>>()
            });
            let source = sources.entry(lines).or_insert_with(|| {
                Arc::new(match frames {
                    Ok(frames) => {
                        NamedLine { name: Name::known(labels.of(&frames)), frames: Some(frames) }
                    }
                    Err(reason) => NamedLine { name: Name::unknown(reason.into()), frames: None },
                })
            });
            found.insert(Spot { place, file }, source.clone());
        }
    }
    found
}

fn of_file(
    context: ReplayContext<'_>,
    file: DsoIndex,
    places: &[u64],
) -> Vec<Result<Frames, Unknown>> {
    if file == DsoIndex::NONE {
        return vec![Err(Unknown::Unmapped); places.len()];
    }
    let dso = context.dso(file);
    let of_program = places.iter().map(|&pc| context.header.bpf_programs.find(&dso, Address(pc)));
    let lines = of_program.collect::<Option<Vec<_>>>();
    let lines = lines.unwrap_or_else(|| context.loader.lines(&dso, &context.header.host, places));
    if lines.iter().any(Result::is_ok) {
        // Loading the functions is what notes whether a build id vouches for the file.
        context.functions(file);
    }
    lines
}
