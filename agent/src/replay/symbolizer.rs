//! Names places in the DSOs of a recording, from the files that its loader finds.

use super::{ReplayContext, mapping::DsoIndex};
use crate::{
    base::Address,
    disassembly::Architecture,
    symbol::{CodeReader, DsoId, Frames, MachineCode, PlaceInFunction, Symbolizer, Unknown},
};

impl Symbolizer for ReplayContext<'_> {
    type Place = (DsoIndex, u64);

    fn dso_at(&mut self, (file, place): Self::Place) -> Option<(DsoId, Option<u64>)> {
        let dso = (file != DsoIndex::NONE).then(|| self.dso(file))?;
        Some((DsoId { name: dso.name(), build_id: dso.build_id().cloned() }, Some(place)))
    }

    fn function_at(&mut self, (file, place): Self::Place) -> Result<String, Unknown> {
        let functions = self.functions(file);
        functions.find(place).map(|function| functions.name(function))
    }

    /// Reads one file at a time, since its debug information can take hundreds of megabytes.
    fn each_frames(
        &mut self,
        places: &[Self::Place],
        mut found: impl FnMut(Self::Place, Result<Frames, Unknown>),
    ) {
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            let offsets: Vec<_> = places.iter().map(|&(_, place)| place).collect();
            for (&place, frames) in places.iter().zip(of_file(*self, places[0].0, &offsets)) {
                found(place, frames);
            }
        }
    }
}

impl CodeReader for ReplayContext<'_> {
    fn displaced((file, place): Self::Place, distance: u64) -> Self::Place {
        (file, place.wrapping_add(distance))
    }

    fn place_in_function(&mut self, (file, place): Self::Place) -> Option<PlaceInFunction> {
        self.functions(file).place_in_function(place)
    }

    fn code(&mut self, (file, start): Self::Place, size: u64) -> Option<MachineCode> {
        let (dso, header) = (self.dso(file), self.header);
        let Some(bytes) = header.bpf_programs.code_of(&dso) else {
            return self.loader.code(&dso, &header.host, start, size);
        };
        let architecture = match header.host.architecture.as_deref()? {
            "aarch64" | "arm64" => Architecture::Arm64,
            "x86_64" => Architecture::X86_64,
            _ => return None,
        };
        Some(MachineCode::of_memory(architecture, bytes.into()))
    }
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
