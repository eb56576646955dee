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
        let in_kernel = kernel_functions(sample.kernel_frames(), kernel)
            .map(|start| start.map(StackFunction::Kernel));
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

/// The start of each function on a kernel stack, innermost first.
///
/// A trampoline is called from a function's first bytes, and then calls the rest of that function,
/// which so appears twice. On arm64 the second time is missing while a leaf function runs.
fn kernel_functions(
    frames: impl Iterator<Item = Address>,
    kernel: &Kallsyms,
) -> impl Iterator<Item = Option<Address>> {
    let mut inner = None;
    frames.filter_map(move |at| {
        let symbol = kernel.function_at(at);
        if symbol.as_ref().is_some_and(KernelSymbol::is_trampoline) {
            return None;
        }
        let start = symbol.map(|it| it.range.start);
        let is_repeated = mem::replace(&mut inner, start) == start
            && start.is_some_and(|start| at.0 - start.0 < PATCH_SITE_BYTES);
        (!is_repeated).then_some(start)
    })
}

/// Whether a sample with these kernel `frames` fell in a probe or on the way to one.
///
/// A trampoline calls its target too, and code that has no symbol may be a probe that was attached
/// again, so the frames beyond the first one that `is_target` tell nothing.
pub fn is_in_hook(
    frames: impl Iterator<Item = Address> + Clone,
    kernel: &Kallsyms,
    is_target: impl Fn(Address) -> bool,
) -> bool {
    let is_hook = |depth, symbol: KernelSymbol<'_>| {
        depth == 0 && symbol.is_trampoline()
            || symbol.bpf_function().is_some_and(|name| name.starts_with(OWN_PREFIX))
            || HOOK_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix))
    };
    let mut inner = frames.clone().take_while(|&at| !is_target(at)).enumerate();
    inner.any(|(depth, at)| kernel.function_at(at).is_none_or(|symbol| is_hook(depth, symbol)))
        || is_in_probes_helper(frames.map_while(|at| kernel.function_at(at)))
}

/// On arm64 a function without a frame hides its caller. So a probe's BPF helper seems to be called
/// by the trampoline, and gives itself away only where the target has no use for a helper.
fn is_in_probes_helper<'a>(mut stack: impl Iterator<Item = KernelSymbol<'a>>) -> bool {
    let is_bpf = |it: &KernelSymbol<'_>| it.name.starts_with("bpf_");
    stack.next().is_some_and(|leaf| is_bpf(&leaf) && !leaf.name.starts_with("bpf_lsm_"))
        && stack.next().is_some_and(|caller| caller.is_trampoline())
        && stack.next().is_some_and(|target| !is_bpf(&target))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: u64 = 0xffff_8000_0000_0000;
    const READ: u64 = 0x100;
    const VERIFY: u64 = 0x200;
    const HELPER: u64 = 0x300;
    const CALLER: u64 = 0x400;
    const TRAMPOLINE: u64 = 0x600;
    const PROGRAM: u64 = 0x700;

    fn kernel() -> Kallsyms {
        let text = "ffff800000000100 T vfs_read\n\
                    ffff800000000200 T rw_verify_area\n\
                    ffff800000000300 T bpf_perf_event_read\n\
                    ffff800000000400 T ksys_read\n\
                    ffff800000000500 T _etext\n\
                    ffff800000000600 t bpf_trampoline_6442\t[bpf]\n\
                    ffff800000000700 t bpf_prog_0123456789abcdef_lb\t[bpf]\n\
                    ffff800000000800 t bpf_prog_0123456789abcdef_last\t[bpf]\n";
        Kallsyms::read_code(text.as_bytes()).unwrap()
    }

    fn stack(offsets: &[u64]) -> impl Iterator<Item = Address> + Clone {
        offsets.iter().map(|offset| Address(BASE + offset))
    }

    #[test]
    fn a_function_under_a_trampoline_is_on_its_stack_once() {
        let kernel = kernel();
        let functions = |offsets: &[u64]| -> Vec<_> {
            kernel_functions(stack(offsets), &kernel).map(|it| it.unwrap().0 - BASE).collect()
        };
        let whole = [VERIFY + 40, READ + 80, TRAMPOLINE + 40, READ + 8, CALLER + 40];
        assert_eq!(functions(&whole), [VERIFY, READ, CALLER]);
        let in_leaf = [VERIFY + 4, TRAMPOLINE + 40, READ + 8, CALLER + 40];
        assert_eq!(functions(&in_leaf), [VERIFY, READ, CALLER]);
        assert_eq!(functions(&[READ + 12, READ + 8, CALLER + 40]), [READ, CALLER]);
        assert_eq!(functions(&[READ + 12, READ + 80, CALLER + 40]), [READ, READ, CALLER]);
    }

    #[test]
    fn a_helper_without_a_frame_is_the_probes_unless_the_target_is_a_program() {
        let kernel = kernel();
        let is_hook = |leaf, target| {
            let offsets = [leaf + 4, TRAMPOLINE + 40, target + 8];
            is_in_hook(stack(&offsets), &kernel, |at| at.0 == BASE + target + 8)
        };
        assert!(is_hook(HELPER, READ));
        assert!(!is_hook(VERIFY, READ));
        assert!(!is_hook(HELPER, PROGRAM));
    }
}
