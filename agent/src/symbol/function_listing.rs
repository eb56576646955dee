//! Lists a function's instructions with their source lines, for a live run and a recording alike.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::{MachineCode, SourceLine, Sources, Symbolizer};
use crate::disassembly::{self, ListedInstruction};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FunctionListing {
    /// The function's address, as objdump prints it.
    pub start: u64,
    /// By their offsets from `start`. Without the code, these are only the sampled ones.
    pub instructions: BTreeMap<u64, SourcedInstruction>,
    pub caveats: Vec<ListingCaveat>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourcedInstruction {
    /// Empty if the code is not at hand.
    pub assembly: String,
    pub source: Option<SourceLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display, Serialize, Deserialize)]
pub enum ListingCaveat {
    #[display(
        "its code is not at hand, so only the sampled addresses are shown; a program or a module \
         needs its own file, and the kernel --vmlinux, or root on the boot that was recorded"
    )]
    NoCode,
    #[display("the code is from the module's file, where calls have no targets yet")]
    Unlinked,
    #[display("source files that are newer than the program are not quoted")]
    NewerSource,
}

/// Where a place lies in its function.
#[derive(Clone, Copy)]
pub struct PlaceInFunction {
    pub offset: u64,
    /// The function's size, and its address as objdump prints it.
    pub size: u64,
    pub start: u64,
}

/// A symbolizer that can also reach the code.
pub trait CodeReader: Symbolizer {
    /// The place that lies `distance` bytes further on, which wraps around for an earlier one.
    fn displaced(place: Self::Place, distance: u64) -> Self::Place;

    fn place_in_function(&mut self, place: Self::Place) -> Option<PlaceInFunction>;

    fn code(&mut self, start: Self::Place, size: u64) -> Option<MachineCode>;

    /// Lists the function at `start`. The `sampled` offsets get their lines even where no
    /// instruction is known to start. Source code is quoted only with `sources`.
    fn listing(
        &mut self,
        start: Self::Place,
        sampled: impl IntoIterator<Item = u64>,
        sources: Option<Sources>,
    ) -> Option<FunctionListing> {
        let function = self.place_in_function(start)?;
        let code = self.code(start, function.size);
        let mut instructions: BTreeMap<_, _> =
            sampled.into_iter().map(|offset| (offset, SourcedInstruction::default())).collect();
        if let Some(MachineCode { architecture, bytes, is_linked, .. }) = &code {
            for listed in disassembly::list(*architecture, function.start, bytes) {
                let ListedInstruction { address, text, target } = listed;
                let distance = target.map(|target| target.wrapping_sub(function.start));
                let name = distance.and_then(|distance| match distance {
                    _ if distance < bytes.len() as u64 => Some(format!(" <+{distance:#x}>")),
                    _ if *is_linked => name_of_other(self, start, distance),
                    _ => None,
                });
                let offset = address.wrapping_sub(function.start);
                instructions.entry(offset).or_default().assembly = text + &name.unwrap_or_default();
            }
        }

        let mut places: Vec<_> =
            instructions.keys().map(|&it| Self::displaced(start, it)).collect();
        places.sort_unstable();
        let mut lines = HashMap::new();
        self.each_frames(&places, |place, frames| {
            lines.extend(frames.ok().map(|frames| (place, frames.innermost().clone())));
        });
        for (&offset, instruction) in &mut instructions {
            instruction.source = lines.remove(&Self::displaced(start, offset));
        }
        let lines = instructions.values_mut().filter_map(|it| it.source.as_mut());
        let has_newer = if let Some(sources) = sources {
            let built = code.as_ref().and_then(|code| code.modified);
            built.is_some_and(|built| sources.quote(lines, built))
        } else {
            // BTF brings the text of its lines.
            lines.for_each(|line| line.text = None);
            false
        };
        let caveats = [
            code.is_none().then_some(ListingCaveat::NoCode),
            code.is_some_and(|code| !code.is_linked).then_some(ListingCaveat::Unlinked),
            has_newer.then_some(ListingCaveat::NewerSource),
        ];
        let caveats = caveats.into_iter().flatten().collect();
        Some(FunctionListing { start: function.start, instructions, caveats })
    }
}

/// Names the target of a branch that leaves the function at `start`.
fn name_of_other<R: CodeReader + ?Sized>(
    reader: &mut R,
    start: R::Place,
    distance: u64,
) -> Option<String> {
    let place = R::displaced(start, distance);
    // A recorded BPF program has no size, and so seems to hold all that follows it.
    let offset = reader.place_in_function(place).filter(|it| it.offset != distance)?.offset;
    let name = reader.function_at(place).ok()?;
    Some(if offset == 0 { format!(" <{name}>") } else { format!(" <{name}+{offset:#x}>") })
}
