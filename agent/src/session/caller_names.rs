//! From a return address to the name of the function that made the call.

use agent_common::threads::{Caller, NewRow};
use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;

use super::kernel_names::KernelNames;
use crate::{
    base::{Address, Cpu, CpuSet, Process, Ticks},
    perf::{self, MappingRings},
    profile::UNKNOWN_CALLER,
    symbol::{AddressSpaces, Kallsyms, KernelSymbol, Mapped, UserPlace},
    targets::{Filter, TargetKind},
};

/// What return probes and the function-graph tracer put in the place of a return address.
const RETURN_HOOKS: [&str; 3] =
    ["__kretprobe_trampoline", "arch_rethook_trampoline", "return_to_handler"];

#[derive(Default)]
pub struct CallerNames {
    kernel: KernelNames,
    /// Timed by `CLOCK_MONOTONIC`, which needs no Arm timer.
    spaces: AddressSpaces,
    mappings: Option<MappingRings>,
    located: HashMap<Caller, UserPlace>,
    named: HashMap<UserPlace, String>,
}

impl CallerNames {
    pub fn open<'a>(
        mut targets: impl Iterator<Item = &'a TargetKind> + Clone,
        filter: &Filter,
        cpus: &CpuSet,
    ) -> Result<Self> {
        let mut names = Self::default();
        if targets.clone().any(|code| code.user().is_none()) {
            names.kernel.load().context("cannot name callers")?;
        }
        if targets.any(|code| code.user().is_some()) {
            ensure!(
                Process::ids_are_the_hosts(),
                "--by caller needs the host's PID namespace for user functions; run the agent there"
            );
            names.mappings = Some(MappingRings::open(cpus, Mapped::Code)?);
            // This reads their mappings, which may be gone a moment after their first call.
            for &process in &filter.address_spaces {
                names.spaces.locate(process, Address(0), now());
            }
        }
        Ok(names)
    }

    pub fn follows_processes(&self) -> bool {
        self.mappings.is_some()
    }

    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        if let Some(mappings) = &mut self.mappings {
            mappings.reopen(cpu)?;
        }
        Ok(())
    }

    /// Resolves the callers of new rows. `new_rows` is called before the mapping events are
    /// drained, so that every mapping made before those calls is known.
    pub fn learn(&mut self, new_rows: impl FnOnce() -> Vec<NewRow>) {
        let (cut, rows) = (now(), new_rows());
        for (time, change) in self.mappings.iter_mut().flat_map(MappingRings::drain) {
            self.spaces.apply(Ticks(time.0), change);
        }
        for row in rows {
            self.locate(row.key.caller, Ticks(row.time));
        }
        self.spaces.forget_before(cut);
    }

    /// Forgets a caller whose process has ended.
    pub fn forget(&mut self, caller: Caller) {
        if let Some(location @ UserPlace::Anonymous(..)) = self.located.remove(&caller) {
            self.named.remove(&location);
        }
    }

    pub fn refresh_kernel(&mut self, callers: impl Iterator<Item = Caller>) -> Result<()> {
        let in_kernel = callers.filter(|&caller| !caller.is_user() && caller != Caller::UNKNOWN);
        self.kernel.refresh(in_kernel.map(|caller| Address(caller.address - 1)))
    }

    pub fn of(&mut self, caller: Caller) -> String {
        let name = if caller.is_user() {
            let location = self.located.get(&caller).copied();
            let location = location.unwrap_or_else(|| self.locate(caller, now()));
            self.named.get(&location).cloned()
        } else {
            in_kernel(&self.kernel.symbols, Address(caller.address)).map(|it| it.to_string())
        };
        name.unwrap_or_else(|| UNKNOWN_CALLER.to_owned())
    }

    /// Locates a user caller, and names it at once, while its file is sure to exist.
    fn locate(&mut self, caller: Caller, time: Ticks) -> UserPlace {
        let (process, address) = (Process(caller.process as u32), Address(caller.address));
        let location = match self.spaces.locate(process, address, time) {
            // A function with a return probe has tail-called the target.
            UserPlace::Uprobes => UserPlace::Unknown,
            location => location.before(),
        };
        self.named.entry(location).or_insert_with(|| self.spaces.name(location));
        self.located.insert(caller, location);
        location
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
