//! Looks for a function on the stacks of threads that no probe has seen enter it.

use std::{cell::LazyCell, fs, io::IoSliceMut, ops::Range};

use agent_common::threads::Sighting;
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

use super::{Exits, SampledFiles, TargetKind, UserFunction};
use crate::{
    base::{Address, Process, Thread},
    symbol::{MappingFilter, ProcMaps, StackCopy},
};

/// How far up from its stack pointer a thread is searched.
const DEEPEST_STACK: u64 = 256 << 10;
/// The upper bits of a return address may hold a pointer authentication code.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// Finds the threads that seem to be inside one of `codes`, each with its index in `codes`.
///
/// The kernel unwinds its own stacks. A user stack is only searched for an address in the function,
/// which may be left over from an earlier call. `running` has the threads that are on a CPU.
pub fn threads_inside(
    process: Process,
    codes: &[&TargetKind],
    running: &[Sighting],
) -> Vec<(usize, Thread)> {
    let Ok((maps, threads)) = ProcMaps::of(process).and_then(|it| Ok((it, process.threads()?)))
    else {
        return Vec::new();
    };
    let places: Vec<_> = codes
        .iter()
        .map(|code| code.user().map_or_else(Vec::new, |it| loaded_at(it, &maps)))
        .collect();
    let mut found = Vec::new();
    for thread in threads {
        let in_kernel = LazyCell::new(|| fs::read_to_string(format!("/proc/{}/stack", thread.0)));
        let in_user_code = LazyCell::new(|| thread.addresses(&maps, running).unwrap_or_default());
        let is_inside = |&position: &usize| match codes[position] {
            TargetKind::Program(_) | TargetKind::Span(_) => false,
            TargetKind::Kernel(function) => in_kernel
                .as_ref()
                .is_ok_and(|stack| stack.contains(&format!(" {}+", function.name))),
            // A pointer to the function is no sign of a call.
            TargetKind::User(_) => places[position].iter().any(|code| {
                in_user_code.iter().any(|address| (code.start + 1..code.end).contains(address))
            }),
        };
        found.extend((0..codes.len()).filter(is_inside).map(|position| (position, thread)));
    }
    found
}

/// Whether a running thread is inside `function`. Its stack is unwound, so that an address which an
/// earlier call has left there does not mislead.
pub fn runs_in(function: &UserFunction, sighting: &Sighting, files: &mut SampledFiles) -> bool {
    let (process, thread) = Thread::with_process(sighting.ids);
    let Sighting { pc, stack, link, .. } = *sighting;
    let Ok(maps) = ProcMaps::of(process) else { return false };
    let loaded = loaded_at(function, &maps);
    let Some((loaded, linked)) = loaded.first().zip(function.own_code.first()) else {
        return false;
    };
    // A thread that traps at a probe is inside the function, just before or after its call is known.
    let linked_pc = pc.wrapping_sub(loaded.start).wrapping_add(linked.start.0);
    let exits = if let Exits::Instructions(exits) = &function.exits { &exits[..] } else { &[] };
    let mut probes = exits.iter().chain([&function.entry.address]);
    if probes.any(|probe| linked_pc.wrapping_sub(probe.0) <= 1) {
        return false;
    }
    let words = &thread.stack_from(stack, &maps).unwrap_or_default();
    let link = cfg!(target_arch = "aarch64").then_some(link);
    let copy = StackCopy { pc, stack_pointer: stack, frame_pointer: 0, link, words };
    let functions: Vec<_> = files.unwind(process, copy).flatten().collect();
    functions.into_iter().any(|found| files.is(found, function))
}

fn loaded_at(function: &UserFunction, maps: &ProcMaps) -> Vec<Range<u64>> {
    let lines: Vec<_> =
        maps.lines(MappingFilter::Code).filter(|it| it.shows(&function.binary)).collect();
    let place = |code: &Range<Address>| {
        let offset = function.binary.offset_of(code.start)?;
        let start = lines.iter().find_map(|line| {
            let start = line.range.start.0 + offset.checked_sub(line.file_offset)?;
            line.range.contains(&Address(start)).then_some(start)
        })?;
        Some(start..start + (code.end.0 - code.start.0))
    };
    function.implementations().flat_map(|it| &it.own_code).filter_map(place).collect()
}

impl Thread {
    /// Reads as many words of the thread's memory at `place` as it can.
    pub fn words(self, place: Range<u64>) -> Vec<u64> {
        let (base, len) = (place.start as usize, place.end.saturating_sub(place.start) as usize);
        let mut words = vec![0u64; len / size_of::<u64>()];
        let local = &mut [IoSliceMut::new(bytemuck::cast_slice_mut(&mut words))];
        let id = Pid::from_raw(self.0.cast_signed());
        let read = process_vm_readv(id, local, &[RemoteIoVec { base, len }]);
        words.truncate(read.unwrap_or(0) / size_of::<u64>());
        words
    }

    /// The thread's PC and all possible return addresses. `None` while it waits for a CPU.
    fn addresses(self, maps: &ProcMaps, running: &[Sighting]) -> Option<Vec<u64>> {
        let sighting = running.iter().find(|it| Thread::with_process(it.ids).1 == self).copied();
        let Sighting { pc, stack, link, .. } = sighting.or_else(|| self.sleeping_at())?;
        let words = self.stack_from(stack, maps)?;
        Some(words.into_iter().chain([pc, link]).map(|word| word & ADDRESS_BITS).collect())
    }

    fn stack_from(self, pointer: u64, maps: &ProcMaps) -> Option<Vec<u64>> {
        let holder = maps.lines(MappingFilter::All).find(|it| it.range.contains(&Address(pointer)));
        Some(self.words(pointer..holder?.range.end.0.min(pointer + DEEPEST_STACK)))
    }

    fn sleeping_at(self) -> Option<Sighting> {
        let syscall = fs::read_to_string(format!("/proc/{}/syscall", self.0)).ok()?;
        let mut words = syscall.split_whitespace().rev();
        let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(Sighting { pc: next()?, stack: next()?, ..Sighting::default() })
    }
}
