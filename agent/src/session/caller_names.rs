//! From a return address to the function that made the call.

use agent_common::threads::{Caller, NewRow};
use anyhow::{Context, Result};
use hashbrown::HashMap;

use super::names::LiveNames;
use crate::{
    base::{Address, Cpu, CpuSet, Process, Ticks},
    model::CallerKey,
    perf,
    symbol::{Kallsyms, KernelSymbol, LivePlace, MappingFilter, Symbolizer},
    targets::{TargetKind, ThreadFilter},
};

/// What return probes and the function-graph tracer put in the place of a return address.
const RETURN_HOOKS: [&str; 3] =
    ["__kretprobe_trampoline", "arch_rethook_trampoline", "return_to_handler"];

#[derive(Default)]
pub struct CallerNames {
    /// Timed by `CLOCK_MONOTONIC`, which needs no Arm timer.
    names: LiveNames,
    located: HashMap<Caller, LivePlace>,
    named: HashMap<LivePlace, CallerKey>,
}

impl CallerNames {
    pub fn open<'a>(
        mut targets: impl Iterator<Item = &'a TargetKind> + Clone,
        filter: &ThreadFilter,
        cpus: &CpuSet,
    ) -> Result<Self> {
        let mut names = LiveNames::default();
        if targets.clone().any(|code| code.user().is_none()) {
            names.symbolizer.kernel.load().context("cannot name callers")?;
        }
        if targets.any(|code| code.user().is_some()) {
            names.follow_mappings(cpus, MappingFilter::Code)?;
            // This reads their mappings, which may be gone a moment after their first call.
            for &process in filter.address_spaces.iter().chain(&filter.listed()) {
                names.symbolizer.locate(process, Address(0), now());
            }
        }
        Ok(Self { names, ..Self::default() })
    }

    pub fn follows_processes(&self) -> bool {
        self.names.follows_mappings()
    }

    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        self.names.reopen(cpu)
    }

    /// Resolves the callers of new rows. `new_rows` is called before the mapping events are
    /// drained, so that every mapping made before those calls is known.
    pub fn learn(&mut self, new_rows: impl FnOnce() -> Vec<NewRow>) {
        let (cut, rows) = (now(), new_rows());
        for (time, change) in self.names.changes() {
            self.names.symbolizer.apply(Ticks(time.0), change);
        }
        for row in rows {
            self.locate(row.key.caller, Ticks(row.time));
        }
        self.names.symbolizer.forget_before(cut);
    }

    /// Forgets a caller whose process has ended.
    pub fn forget(&mut self, caller: Caller) {
        if let Some(place @ LivePlace::Anonymous(..)) = self.located.remove(&caller) {
            self.named.remove(&place);
        }
    }

    pub fn refresh_kernel(&mut self, callers: impl Iterator<Item = Caller>) -> Result<()> {
        let in_kernel = callers.filter(|&caller| !caller.is_user() && caller != Caller::UNKNOWN);
        self.names.symbolizer.kernel.refresh(in_kernel.map(|caller| Address(caller.address - 1)))
    }

    pub fn of(&mut self, caller: Caller) -> CallerKey {
        let name = if caller.is_user() {
            let place = self.located.get(&caller).copied();
            let place = place.unwrap_or_else(|| self.locate(caller, now()));
            self.named.get(&place).cloned()
        } else {
            let (symbolizer, address) = (&mut self.names.symbolizer, Address(caller.address));
            let is_known = in_kernel(&symbolizer.kernel.symbols, address).is_some();
            is_known
                .then(|| CallerKey::of(symbolizer.location(LivePlace::Kernel(address).before())))
        };
        name.unwrap_or(CallerKey::UNKNOWN)
    }

    /// Locates a user caller, and names it at once, while its file is sure to exist.
    fn locate(&mut self, caller: Caller, time: Ticks) -> LivePlace {
        let (process, address) = (Process(caller.process as u32), Address(caller.address));
        let place = match self.names.symbolizer.locate(process, address, time) {
            // A function with a return probe has tail-called the target.
            LivePlace::Uprobes => LivePlace::Unknown,
            place => place.before(),
        };
        self.named
            .entry(place)
            .or_insert_with(|| CallerKey::of(self.names.symbolizer.location(place)));
        self.located.insert(caller, place);
        place
    }
}

/// The kernel function that made a call. `None` if the return address is a tracer's, as after a
/// tail call from a function that it traces.
fn in_kernel(symbols: &Kallsyms, address: Address) -> Option<KernelSymbol<'_>> {
    let is_hook = |it: KernelSymbol<'_>| it.is_trampoline() || RETURN_HOOKS.contains(&it.name);
    let call = symbols.function_at(Address(address.0.checked_sub(1)?));
    call.filter(|_| !symbols.function_at(address).is_some_and(is_hook))
}

fn now() -> Ticks {
    Ticks(perf::now().0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_caller_holds_the_call_and_is_no_tracer() {
        let kallsyms = "ffff800080010000 T ends_in_a_call\n\
                        ffff800080010040 T next\n\
                        ffff800080010080 T __kretprobe_trampoline\n\
                        ffff800082000800 t bpf_trampoline_1234\t[bpf]\n";
        let symbols = Kallsyms::read_code(kallsyms.as_bytes()).unwrap();
        for (address, expected) in [
            (0xffff_8000_8001_0040, Some("ends_in_a_call")),
            (0xffff_8000_8001_0044, Some("next")),
            (0xffff_8000_8001_0080, None),
            (0xffff_8000_8200_0860, None),
            (0, None),
        ] {
            let name = in_kernel(&symbols, Address(address)).map(|symbol| symbol.name);
            assert_eq!(name, expected, "{address:#x}");
        }
    }
}
