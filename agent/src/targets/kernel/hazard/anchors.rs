//! The names and types by which each hazardous part of the kernel is recognised. Pure.
//!
//! They need not be complete: the functions between anchors are found by their order in kallsyms.

use std::sync::LazyLock;

use wildmatch::WildMatch;

use super::Hazard;

/// The hazard that a function's name, or the type of one of its parameters, reveals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    pub hazard: Hazard,
    /// Whether the rest of its source file does the same kind of work.
    pub stands_for_file: bool,
}

struct Subsystem {
    anchor: Anchor,
    /// Globs, separated by spaces.
    names: &'static str,
    /// The structures that its functions take pointers to, separated by spaces.
    types: &'static str,
}

const fn alone(hazard: Hazard) -> Anchor {
    Anchor { hazard, stands_for_file: false }
}

const fn with_file(hazard: Hazard) -> Anchor {
    Anchor { hazard, stands_for_file: true }
}

/// The hazardous parts of the kernel. The first part that matches a name wins.
const PARTS: [Subsystem; 6] = [
    // No lock is held as these begin or return.
    Subsystem {
        anchor: alone(Hazard::Helper),
        names: "bpf_map_lookup_elem bpf_map_update_elem bpf_map_delete_elem \
            bpf_map_lookup_percpu_elem array_map_lookup_elem array_map_update_elem \
            percpu_array_map_lookup_*elem htab_*map_lookup_elem __htab_map_lookup_elem \
            htab_*map_update_elem htab_*map_delete_elem bpf_ringbuf_output bpf_ringbuf_query \
            bpf_loop bpf_get_attach_cookie* bpf_get_func_ip* get_func_arg_cnt bpf_get_current_task \
            bpf_get_current_pid_tgid bpf_get_smp_processor_id bpf_current_task_under_cgroup \
            bpf_ktime_get_ns bpf_user_rnd_u32 prandom_u32_state bpf_probe_read_kernel \
            bpf_probe_read_user copy_from_kernel_nofault* copy_from_user_nofault nmi_uaccess_okay",
        types: "",
    },
    // The implementation of maps, and the code that calls a kprobe's program.
    Subsystem {
        anchor: with_file(Hazard::WithinProbes),
        names: "htab_* __htab_* *_htab_elem* lookup_*elem_raw *pcpu_freelist_* *bpf_ringbuf_* \
            *kprobe* *kretprobe* *rethook_* objpool_*",
        types: "bpf_htab pcpu_freelist bpf_ringbuf kprobe kretprobe kretprobe_instance",
    },
    // What runs around a probe, the maps' locks, and what the helpers call while they hold one.
    Subsystem {
        anchor: alone(Hazard::WithinProbes),
        names: "__bpf_prog_enter* __bpf_prog_exit* __bpf_tramp_* bpf_prog_inc_misses_counter \
            trace_call_bpf bpf_trace_run* migrate_disable migrate_enable __rcu_read_lock \
            __rcu_read_unlock rcu_read_unlock_strict preempt_count_add preempt_count_sub \
            _raw_spin_* do_raw_spin_* *queued_spin_* resilient_*spin_lock* kvm_wait kvm_kick_cpu \
            *_qlock_wait *_qlock_kick pv_hash pv_unhash pv_wait_* pv_kick_node *vcpu_is_preempted \
            bpf_obj_*_fields memcpy __memcpy memset __memset memcmp brk_handler call_*break_hook \
            do_debug_exception debug_exception_enter debug_exception_exit do_el1_brk64",
        types: "qspinlock",
    },
    Subsystem {
        anchor: alone(Hazard::Clock),
        names: "ktime_get_mono_fast_ns timekeeping_cycles_to_ns local_clock* sched_clock \
            sched_clock_noinstr sched_clock_cpu sched_clock_local *_sched_clock *_sched_clock_read \
            cyc2ns_read_* arch_counter_read* arch_counter_get_cnt* *_read_cnt?ct_el0 read_tsc \
            read_hpet acpi_pm_read* jiffies_read kvm_clock_read kvm_clock_get_cycles \
            pvclock_clocksource_read* xen_clocksource_read xen_clocksource_get_cycles \
            read_hv_*clock_* clocksource_mmio_read*",
        types: "clocksource tk_read_base",
    },
    // PMU drivers access their registers through these.
    Subsystem {
        anchor: alone(Hazard::Counters),
        names: "native_read_msr* native_write_msr* xen_*read_msr* xen_*write_msr* *_read_pmc \
            do_trace_*_msr do_trace_rdpmc read_pmevcntrn read_pm?cntr",
        types: "",
    },
    Subsystem {
        anchor: with_file(Hazard::Counters),
        names: "perf_* _perf_* __perf_* *perf_event* *pmu *pmu_* *pmuv3* *uncore_* *pebs* \
            pt_event_* intel_pt_* *bts_event_* intel_bts_* *_event_read *_event_update *_read_counter",
        types: "perf_event hw_perf_event perf_event_context perf_event_pmu_context \
            perf_cpu_context perf_cpu_pmu_context perf_buffer perf_output_handle pmu arm_pmu \
            cpu_hw_events intel_uncore_box intel_uncore_type",
    },
];

/// Prefixes of the functions generated for each tracepoint, in the file that defines it.
const OF_TRACEPOINTS: [&str; 6] =
    ["perf_trace_", "trace_", "__bpf_trace_", "__traceiter_", "__probestub_", "__SCT__"];

/// The anchor that a function's name makes it, if any. `stem` has no compiler suffixes.
pub fn of_name(stem: &str) -> Option<Anchor> {
    static GLOBS: LazyLock<Vec<(WildMatch, Anchor)>> = LazyLock::new(|| {
        let globs = |part: &'static Subsystem| {
            part.names.split_whitespace().map(|name| (WildMatch::new(name), part.anchor))
        };
        PARTS.iter().flat_map(globs).collect()
    });
    let &(_, anchor) = GLOBS.iter().find(|(glob, _)| glob.matches(stem))?;
    let is_of_tracepoint = OF_TRACEPOINTS.iter().any(|prefix| stem.starts_with(prefix));
    Some(anchor).filter(|anchor| !(anchor.stands_for_file && is_of_tracepoint))
}

/// The names of the structures that make an anchor of any function that takes one.
pub fn types() -> impl Iterator<Item = (&'static str, Anchor)> {
    PARTS.iter().flat_map(|part| part.types.split_whitespace().map(|name| (name, part.anchor)))
}
