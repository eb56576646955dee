//! Learns which kernel functions belong to the hook, so that they are not taken for callees.
//!
//! Most of a call window is the trampoline, the probes, and the ordinary kernel code that those
//! use. Which code that is depends on the kernel, the PMU and the events. So the agent samples its
//! own empty targets: whatever else shows in those windows is the hook. The share of those samples
//! that it fails to recognise later goes into the margin of a target's callees.

use std::{
    hint::black_box,
    ops::Range,
    time::{Duration, Instant},
};

use agent_common::{Odds, Window, threads::Edge};
use anyhow::{Context, Result};
use hashbrown::HashMap;

use super::{attached::AttachedTarget, backend::Backend, kernel_backend::KernelBackend};
use crate::{
    base::{Address, Cpu},
    model::WindowsFor,
    perf::{self, SpeCpus, SpeOptions, SpeRings, pair_clocks},
    probe::{CalibrationTarget, Hook, ProbeSet, ThreadBackend, WindowLog, on_one_of},
    profile::{ClockMap, Followed, JoinedRecords, Joiner, PackedSample, ThreadWindowJoin},
    spe::Kinds,
    symbol::{Kallsyms, KernelSymbol, LiveSymbolizer},
    sys::sched::{current_thread, disturbances},
    targets::OWN_PREFIX,
};

const RECORDS_WANTED: u64 = 4000;
/// With fewer records, a function that takes 1% of a window may well be missed.
const RECORDS_NEEDED: u64 = 400;
const LONGEST_WAIT_FOR_RECORDS: Duration = Duration::from_millis(500);
/// The calls between two drains of the rings come in this many bursts, of up to `BURST_CALLS`.
const BURSTS: u32 = 40;
const BURST_CALLS: u32 = 8;
/// Where windows hold interrupts, a function with less of the records is more likely theirs.
const LEAST_SHARE: f64 = 0.001;

/// As fast as the hardware goes, and with no latency filter.
const SAMPLING: SpeOptions = SpeOptions {
    period: Some(1),
    budget: 1,
    min_latency: 0,
    buffer_bytes: Some(256 << 10),
    user_code: false,
};

/// Parts of any hook, some of which are too short to be sure of a sample.
const KNOWN_PREFIXES: [&str; 8] = [
    "__bpf_trace_",
    "bpf_trace_run",
    "__bpf_tramp_",
    "__bpf_prog_enter",
    "__bpf_prog_exit",
    "bpf_ktime_get_ns",
    "ktime_get_mono_fast_ns",
    "arch_counter_",
];

/// What arm64 runs to step an instruction. An empty target never runs the first two, as it steps
/// the same one each time, and the others are too short to be sure of a sample.
const STEPPING: [&str; 6] = [
    "sync_icache_aliases",
    "caches_clean_inval_pou",
    "_find_first_zero_bit",
    "xol_free_insn_slot",
    "user_enable_single_step",
    "user_disable_single_step",
];

/// The way into and out of an interrupt on arm64, which lies outside the tracepoints around its
/// handler. The last are those tracepoints' own code.
const INTERRUPT_PREFIXES: [&str; 27] = [
    "el0t_64_irq",
    "el1h_64_irq",
    "el0_interrupt",
    "el1_interrupt",
    "__el0_irq",
    "call_on_irq_stack",
    "do_interrupt_handler",
    "gic_handle_irq",
    "__gic_handle_irq",
    "gic_eoi",
    "irq_enter",
    "irq_exit",
    "__irq_exit_rcu",
    "irqtime_account_irq",
    "generic_handle_domain_irq",
    "__irq_resolve_mapping",
    "handle_irq_",
    "__handle_irq_event_percpu",
    "handle_fasteoi_irq",
    "handle_percpu_devid_irq",
    "do_handle_IPI",
    "handle_softirqs",
    "__do_softirq",
    "____do_softirq",
    "__traceiter_irq_handler_",
    "__traceiter_softirq_",
    "bpf_trace_run",
];

/// The number of records at each PC inside the empty targets' windows.
#[derive(Default)]
pub struct HookCode {
    records: HashMap<Address, u64>,
    /// Whether probes and trampolines get new addresses in mid-run.
    moves: bool,
}

/// The part of the hook that is known by its addresses.
pub struct KnownHook {
    pub code: Vec<Range<Address>>,
    /// For each record in `code`, at most this many of the hook's lie elsewhere, at 95%.
    pub missed: f64,
}

pub fn learn(
    cpus: &SpeCpus,
    is_needed: impl Fn(Hook) -> bool,
    KernelBackend { probe_set, subjects, calibrator, .. }: &KernelBackend,
    log: &mut WindowLog,
) -> Result<HookCode> {
    let mut code = HookCode::default();
    for subject in subjects {
        if is_needed(subject.hook) {
            let hook = Some(subject.hook.as_pair()).filter(|&pair| pair != subject.hook);
            let pair = hook.map(|hook| calibrator.subject(hook, probe_set)).transpose()?;
            let subject = pair.as_ref().unwrap_or(subject);
            log.set_odds(subject.slot, Odds::ALWAYS)?;
            on_one_of(&cpus.cpus(), |cpu| code.sample(subject, cpus, cpu, probe_set, log))?
                .context("the agent may not run on any CPU that has SPE; widen its cpuset")?;
            log.set_odds(subject.slot, Odds::NEVER)?;
        }
    }
    Ok(code)
}

impl HookCode {
    /// Runs on `cpu`, to which the calling thread is bound.
    fn sample(
        &mut self,
        subject: &CalibrationTarget,
        cpus: &SpeCpus,
        cpu: Cpu,
        probe_set: &ProbeSet,
        log: &mut WindowLog,
    ) -> Result<()> {
        let _probes = subject.attach(probe_set)?;
        let mut rings = SpeRings::open(&cpus.only(cpu), SAMPLING)?;
        let (slot, own_code) = (subject.slot, subject.code.own());
        let mut joiner = Joiner::new(own_code.iter().map(|code| (code.clone(), slot)), []);
        let (mut thread_join, mut spaces) =
            (ThreadWindowJoin::default(), LiveSymbolizer::default());
        let windows = WindowsFor { own: false, callees: true };
        thread_join.follow(
            slot,
            Followed { own_code, entries: Vec::new(), windows, serves_interrupts: false },
        );
        let mut clock = ClockMap::new(pair_clocks()?);
        let (wanted, deadline) =
            (self.records() + RECORDS_WANTED, Instant::now() + LONGEST_WAIT_FOR_RECORDS);
        rings.flush()?;
        while self.records() < wanted && Instant::now() < deadline {
            let (before, start) = (disturbances()?, perf::now());
            call_irregularly(subject)?;
            let now = pair_clocks()?;
            let is_undisturbed = disturbances()? == before;
            clock.push(now);
            rings.flush()?;
            let kinds = Kinds::new(None);
            rings.list[0]
                .drain(|record| joiner.samples(cpu).extend(PackedSample::of_spe(record, &kinds)))?;
            let interrupts = if subject.hook.is_uprobe() {
                // The window of an outer call holds all of a trap, and not only what lies between
                // the probes. All kernel code in an undisturbed batch of calls is the hook.
                let (start, end, thread) = (start.0, now.time.0, current_thread().0);
                let batch =
                    Window { start, end, slot: slot.0, cpu: cpu.0, thread, odds: Odds::ALWAYS };
                if is_undisturbed {
                    joiner.add_window(&batch, &clock);
                }
                log.drain::<Edge>().1
            } else if probe_set.threads().is_some() {
                let (edges, interrupts) = log.drain::<Edge>();
                for edge in edges {
                    thread_join.add_edge(edge, &clock);
                }
                interrupts
            } else {
                let (windows, interrupts) = log.drain::<Window>();
                for window in &windows {
                    joiner.add_window(window, &clock);
                }
                interrupts
            };
            for run in interrupts {
                joiner.add_interrupt(run, &clock);
            }
            thread_join
                .join(&mut joiner, now.ticks, |process, pc, time| spaces.locate(process, pc, time));
            joiner.join(now.ticks);
            for (pc, records) in joiner.take().values().flat_map(JoinedRecords::callee_pcs) {
                *self.records.entry(pc).or_default() += records;
            }
        }
        Ok(())
    }

    #[must_use]
    pub fn moving(self, moves: bool) -> Self {
        Self { moves, ..self }
    }

    pub fn records(&self) -> u64 {
        self.records.values().sum()
    }

    /// The reason why some of the hook's code may be mistaken for callees, if there is one.
    pub fn gap(
        &self,
        symbols: &Kallsyms,
        attached_targets: &[AttachedTarget],
    ) -> Option<&'static str> {
        if self.records() < RECORDS_NEEDED {
            Some("SPE gave few samples of it")
        } else if lacks_trampolines(symbols, attached_targets) {
            Some("net.core.bpf_jit_kallsyms is off, or net.core.bpf_jit_harden is on")
        } else {
            None
        }
    }

    /// `symbols` must date from after the probes were attached.
    pub fn known(
        &self,
        symbols: &Kallsyms,
        attached_targets: &[AttachedTarget],
        backend: &dyn Backend,
    ) -> Result<KnownHook> {
        let mut functions = HashMap::<Address, u64>::new();
        for (&pc, records) in &self.records {
            // The calibration's own probes are gone by now, and others may have their addresses.
            if let Some(symbol) =
                symbols.function_at(pc).filter(|symbol| symbol.bpf_function().is_none())
            {
                *functions.entry(symbol.range.start).or_default() += records;
            }
        }
        let cuts_interrupts = backend.layout().shape.has_interrupts
            && !attached_targets.iter().any(AttachedTarget::serves_interrupts);
        let least_share = if cuts_interrupts { 0.0 } else { LEAST_SHARE };
        let least = (self.records() as f64 * least_share).max(2.0) as u64;
        let prefixes =
            KNOWN_PREFIXES.iter().chain(INTERRUPT_PREFIXES.iter().filter(|_| cuts_interrupts));
        let has_uprobes = backend.hooks().iter().any(|hook| hook.is_uprobe());
        let is_hook = |symbol: &KernelSymbol<'_>| {
            functions.get(&symbol.range.start).is_some_and(|&records| records >= least)
                || symbol.is_trampoline()
                || has_uprobes
                    && (STEPPING.contains(&symbol.name) || symbol.name.contains("uprobe"))
                || symbol.bpf_function().is_some_and(|name| name.starts_with(OWN_PREFIX))
                || prefixes.clone().any(|prefix| symbol.name.starts_with(prefix))
        };
        let others = symbols.functions().filter(|symbol| !is_hook(symbol));
        let mut missed: u64 = others.filter_map(|it| functions.get(&it.range.start)).sum();
        if !self.moves && lacks_trampolines(symbols, attached_targets) {
            missed += self.records() - functions.values().sum::<u64>();
        }
        let missed = most_events(missed) / (self.records() - missed).max(1) as f64;
        if self.moves {
            let code = all_but(symbols.functions().filter(|symbol| !is_hook(symbol)));
            return Ok(KnownHook { code, missed });
        }
        let mut code = backend.threads().map_or(Ok(Vec::new()), ThreadBackend::code)?;
        code.extend(symbols.functions().filter(is_hook).map(|symbol| symbol.range));
        for probes in attached_targets.iter().filter_map(AttachedTarget::probes) {
            code.extend(probes.code()?);
        }
        Ok(KnownHook { code, missed })
    }
}

/// A steady loop can fall into step with the sampling, so that some functions are never sampled.
fn call_irregularly(subject: &CalibrationTarget) -> Result<()> {
    (0..BURSTS).try_for_each(|_| {
        (0..fastrand::u32(..1000)).for_each(|round| _ = black_box(round));
        subject.call(fastrand::u32(1..=BURST_CALLS))
    })
}

/// Whether some target has a trampoline, and the kernel hides where those are.
fn lacks_trampolines(symbols: &Kallsyms, attached_targets: &[AttachedTarget]) -> bool {
    attached_targets
        .iter()
        .any(|it| it.hooks().any(|it| matches!(it.as_pair(), Hook::Program | Hook::Fentry)))
        && !symbols.functions().any(|it| it.is_trampoline())
}

/// The upper end of the 95% range for the mean of a count of rare events.
fn most_events(seen: u64) -> f64 {
    seen as f64 + 2.0 * (seen as f64).sqrt() + 3.0
}

/// The kernel's addresses between these symbols, which are in order.
fn all_but<'a>(symbols: impl Iterator<Item = KernelSymbol<'a>>) -> Vec<Range<Address>> {
    let mut start = Address(1 << 63);
    let taken = symbols.map(|symbol| symbol.range).chain([Address(u64::MAX)..Address(u64::MAX)]);
    let gaps = taken.map(|taken| std::mem::replace(&mut start, taken.end)..taken.start);
    gaps.filter(|gap| !gap.is_empty()).collect()
}
