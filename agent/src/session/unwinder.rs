//! Finds the functions on a sample's stack, and tells the probes' own samples from the others.

use std::mem;

use crate::{
    base::{Address, Process},
    model::{Label, TargetOwner},
    perf::stack_copy,
    perfdata::{SampleRecord, Sideband},
    profile::SampledFrames,
    symbol::{Kallsyms, KernelSymbol},
    targets::{OWN_PREFIX, SampledFiles, SampledFunction},
};

/// The call of a trampoline lies within this many bytes of a function's start.
const PATCH_SITE_BYTES: u64 = 16;

/// The kernel runs these for probes alone: their traps, and what leads to their programs.
const HOOK_PREFIXES: [&str; 17] = [
    "__bpf_prog_enter",
    "__bpf_prog_exit",
    "__bpf_tramp_",
    "__bpf_trace_",
    "bpf_trace_run",
    "trace_call_bpf",
    "kprobe_",
    "kretprobe_",
    "pre_handler_kretprobe",
    "rethook_trampoline_handler",
    "uprobe_",
    "asm_exc_int3",
    "asm_exc_debug",
    "el0_dbg",
    "el0_brk64",
    "el0_softstp",
    "el1_dbg",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StackFunction {
    Kernel(Address),
    User(SampledFunction),
}

/// The values of `-k` and `-u`.
#[derive(Default)]
pub struct ChosenTargets {
    pub kernel: Vec<String>,
    pub user: Vec<String>,
}

#[derive(Default)]
pub struct Unwinder(SampledFiles);

impl Unwinder {
    pub fn apply(&mut self, change: &Sideband) {
        if let Sideband::Mmap(task, _) | Sideband::Exit(task) = change {
            self.0.forget(task.process);
        }
    }

    pub fn frames(
        &mut self,
        sample: &SampleRecord<'_>,
        kernel: &Kallsyms,
    ) -> SampledFrames<StackFunction> {
        // A trampoline is called from a function's first bytes, and then calls the rest of that function.
        let mut follows_trampoline = false;
        let in_kernel = sample.kernel_frames().filter_map(|at| {
            let symbol = kernel.function_at(at);
            let is_trampoline = symbol.as_ref().is_some_and(KernelSymbol::is_trampoline);
            let is_repeated = mem::replace(&mut follows_trampoline, is_trampoline)
                && symbol.as_ref().is_some_and(|it| at.0 - it.range.start.0 < PATCH_SITE_BYTES);
            (!is_trampoline && !is_repeated)
                .then(|| symbol.map(|it| StackFunction::Kernel(it.range.start)))
        });
        let user = sample.stamp.process.zip(stack_copy(sample));
        let in_user_code =
            user.map(|(process, stack)| self.0.unwind(process, stack)).into_iter().flatten();
        in_kernel.chain(in_user_code.map(|it| it.map(StackFunction::User))).collect()
    }

    /// The function that holds `pc`, and whether that is its first instruction.
    pub fn function_at(
        &mut self,
        process: Process,
        pc: Address,
        kernel: &Kallsyms,
    ) -> Option<(StackFunction, bool)> {
        if pc.is_kernel() {
            let start = kernel.function_at(pc)?.range.start;
            return Some((StackFunction::Kernel(start), start == pc));
        }
        self.0.function_at(process, pc).map(|(it, is_first)| (StackFunction::User(it), is_first))
    }

    pub fn label(&self, function: StackFunction, kernel: &Kallsyms) -> Label {
        match function {
            StackFunction::Kernel(start) => {
                let name = kernel.function_at(start).map(|it| it.demangled());
                Label::new(name.unwrap_or_default(), TargetOwner::Kernel)
            }
            StackFunction::User(function) => {
                let (name, file) = self.0.name(function);
                Label::new(name, TargetOwner::File(file))
            }
        }
    }

    pub fn name_in(
        &self,
        targets: &mut ChosenTargets,
        function: StackFunction,
        kernel: &Kallsyms,
        has_filter: bool,
    ) {
        match function {
            StackFunction::Kernel(start) => {
                targets.kernel.extend(kernel.function_at(start).map(|it| it.name.to_owned()));
            }
            StackFunction::User(it) => targets.user.push(self.0.spec(it, has_filter)),
        }
    }
}

/// Whether a sample fell in a probe or on the way to one. A trampoline calls its target too, and
/// code that has no symbol may be a probe that was attached again, so the frames beyond the first
/// one that `is_target` tell nothing.
pub fn is_in_hook(
    sample: &SampleRecord<'_>,
    kernel: &Kallsyms,
    is_target: impl Fn(Address) -> bool,
) -> bool {
    let is_hook = |depth, symbol: KernelSymbol<'_>| {
        depth == 0 && symbol.is_trampoline()
            || symbol.bpf_function().is_some_and(|name| name.starts_with(OWN_PREFIX))
            || HOOK_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix))
    };
    let mut frames = sample.kernel_frames().take_while(|&at| !is_target(at)).enumerate();
    frames.any(|(depth, at)| kernel.function_at(at).is_none_or(|symbol| is_hook(depth, symbol)))
}
