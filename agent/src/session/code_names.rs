//! From return addresses to the functions that made the calls.

use agent_common::threads::{CallStack, Caller};
use anyhow::{Context, Result};
use hashbrown::HashMap;

use super::names::LiveNames;
use crate::{
    base::{Address, Cpu, CpuSet, Process, Ticks},
    model::KeyValue,
    perf,
    symbol::{Kallsyms, KernelSymbol, LivePlace, MappingFilter, Symbolizer},
    targets::{TargetKind, ThreadFilter},
};

/// What return probes and the function-graph tracer put in the place of a return address.
const RETURN_HOOKS: [&str; 3] =
    ["__kretprobe_trampoline", "arch_rethook_trampoline", "return_to_handler"];

/// The beginnings of the names of the functions through which a probe is reached.
const ON_THE_WAY_TO_A_PROBE: [&str; 12] = [
    "__bpf_get_stack",
    "bpf_get_task_stack",
    "bpf_loop",
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "trace_call_bpf",
    "kretprobe_",
    "__kretprobe_",
    "rethook_",
    "arch_rethook_",
    "el1h_64_sync",
];
/// No probe is further than this from the top of its stack.
const PROBE_DEPTH: usize = 16;

#[derive(Default)]
pub struct CodeNames {
    /// Timed by `CLOCK_MONOTONIC`, which needs no Arm timer.
    names: LiveNames,
    located: HashMap<Caller, LivePlace>,
    named: HashMap<LivePlace, KeyValue>,
}

impl CodeNames {
    pub fn open<'a>(
        mut targets: impl Iterator<Item = &'a TargetKind> + Clone,
        filter: &ThreadFilter,
        cpus: &CpuSet,
        has_stacks: bool,
    ) -> Result<Self> {
        let mut names = LiveNames::default();
        if targets.clone().any(|code| code.user().is_none()) && !has_stacks {
            names.symbolizer.kernel.load().context("cannot name callers")?;
        } else if has_stacks {
            // Without the kernel's symbols, a stack still has its part in user code.
            _ = names.symbolizer.kernel.load();
        }
        if has_stacks || targets.any(|code| code.user().is_some()) {
            names.follow_mappings(cpus, MappingFilter::Code)?;
            // This reads their mappings, which may be gone a moment after their first call.
            for &process in filter.address_spaces.iter().chain(&filter.listed()) {
                names.symbolizer.locate(process, Address(0), Self::now());
            }
        }
        Ok(Self { names, ..Self::default() })
    }

    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        self.names.reopen(cpu)
    }

    pub fn now() -> Ticks {
        Ticks(perf::now().0)
    }

    /// Learns of the mappings that have been made. Calls that were taken before this can be named.
    pub fn catch_up(&mut self) {
        for (time, change) in self.names.changes() {
            self.names.symbolizer.apply(Ticks(time.0), change);
        }
    }

    pub fn forget_before(&mut self, time: Ticks) {
        self.names.symbolizer.forget_before(time);
    }

    /// A stack's functions in the kernel, below those that led to the probe.
    pub fn kernel_stack(&mut self, stack: &CallStack) -> Vec<String> {
        let returns = stack.kernel.iter().take_while(|&&it| it != 0).map(|&it| Caller::kernel(it));
        let returns: Vec<_> = returns.collect();
        _ = self.refresh_kernel(returns.iter().copied());
        let symbols = &self.names.symbolizer.kernel.symbols;
        let symbol = |caller: &Caller| symbols.function_at(Address(caller.address));
        let top = &returns[..returns.len().min(PROBE_DEPTH)];
        // A trampoline further down is that of an outer call.
        let trampoline = top.iter().position(|it| symbol(it).is_some_and(|it| it.is_trampoline()));
        let is_on_the_way =
            |name: &str| ON_THE_WAY_TO_A_PROBE.iter().any(|it| name.starts_with(it));
        let is_ours = |it: &Caller| symbol(it).is_some_and(|it| is_on_the_way(it.name));
        let is_by_tracepoint =
            |it: &Caller| symbol(it).is_some_and(|it| it.name.starts_with("bpf_trace_run"));
        let trampoline = trampoline.filter(|&at| !top[..at].iter().any(is_by_tracepoint));
        let Some(last) = trampoline.or_else(|| top.iter().rposition(is_ours)) else {
            return Vec::new();
        };
        // After a uprobe or a system call, the kernel's frames are only the way back to user code.
        let has_trap = |it: &Caller| {
            symbol(it)
                .is_some_and(|it| it.name.starts_with("uprobe_") || it.name.ends_with("_sys_exit"))
        };
        if returns.iter().any(has_trap) {
            return Vec::new();
        }
        let names =
            returns[last + 1..].iter().map(|&it| self.of(it)).filter(|it| *it != KeyValue::Unknown);
        names.map(|it| it.to_string()).collect()
    }

    /// The functions of some return addresses, up to the first that is in no code. Without frame
    /// pointers, that comes early.
    pub fn user_stack(&mut self, process: Process, returns: &[u64], time: Ticks) -> Vec<String> {
        let symbolizer = &mut self.names.symbolizer;
        let places = returns.iter().map_while(|&address| {
            match symbolizer.locate(process, Address(address), time) {
                LivePlace::Unknown => None,
                LivePlace::Uprobes => Some(None),
                place => Some(Some(symbolizer.location(place.before()).to_string())),
            }
        });
        places.flatten().collect()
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

    pub fn of(&mut self, caller: Caller) -> KeyValue {
        let name = if caller.is_user() {
            let place = self.located.get(&caller).copied();
            let place = place.unwrap_or_else(|| self.locate(caller, Self::now()));
            self.named.get(&place).cloned()
        } else {
            let (symbolizer, address) = (&mut self.names.symbolizer, Address(caller.address));
            let is_known = in_kernel(&symbolizer.kernel.symbols, address).is_some();
            is_known
                .then(|| KeyValue::caller(symbolizer.location(LivePlace::Kernel(address).before())))
        };
        name.unwrap_or(KeyValue::Unknown)
    }

    /// Locates a user caller, and names it at once, while its file is sure to exist.
    pub fn locate(&mut self, caller: Caller, time: Ticks) -> LivePlace {
        let (process, address) = (Process(caller.process as u32), Address(caller.address));
        let place = match self.names.symbolizer.locate(process, address, time) {
            // A function with a return probe has tail-called the target.
            LivePlace::Uprobes => LivePlace::Unknown,
            place => place.before(),
        };
        self.named
            .entry(place)
            .or_insert_with(|| KeyValue::caller(self.names.symbolizer.location(place)));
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
