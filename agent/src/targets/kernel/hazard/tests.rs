use std::fmt::Write;

use super::*;

/// The names that have a hazard, in order. `NAME/TYPE` takes that type, and `NAME[MODULE]` is in
/// that module. The answer must not depend on whether addresses are hidden.
fn refused(functions: &str) -> Vec<String> {
    let [shown, hidden] = [0x100, 0].map(|size: u64| {
        let (mut kallsyms, mut typed) = (String::new(), Vec::new());
        for (number, function) in (1..).zip(functions.split_whitespace()) {
            let (name, kind) = function.split_once('/').unwrap_or((function, ""));
            writeln!(kallsyms, "{:016x} t {}", number * size, name.replace('[', "\t[")).unwrap();
            typed.extend(types().find(|(it, _)| *it == kind).map(|(_, anchor)| (name, anchor)));
        }
        let table = Kallsyms::read(kallsyms.as_bytes(), |_| true).unwrap();
        let hazards = Hazards::new(&table);
        let by_type = |entry: &KallsymsEntry| Some(typed.iter().find(|it| it.0 == entry.stem())?.1);
        let found = table.iter().filter(|entry| hazards.of(&table, entry, by_type).is_some());
        found.map(|entry| entry.name.to_string()).collect::<Vec<_>>()
    });
    assert_eq!(shown, hidden);
    shown
}

fn is_refused(name: &str, functions: &str) -> bool {
    refused(functions).iter().any(|found| found == name)
}

#[test]
fn a_function_of_any_name_is_found_among_a_drivers_others() {
    let functions = "ras_init armpmu_add armpmu_del armpmu_read fetch armv8pmu_start \
        armv8pmu_stop armv8pmu_reset nvmem_read";
    let all: Vec<_> = functions.split_whitespace().collect();
    assert_eq!(refused(functions), all[1..8]);
}

#[test]
fn types_reveal_a_driver_whose_names_do_not() {
    let functions = "before a/perf_event b/pmu c/hw_perf_event fetch d/arm_pmu e/cpu_hw_events \
        f/perf_event after tick/clocksource other/sock";
    assert_eq!(refused(functions), ["a", "b", "c", "fetch", "d", "e", "f", "tick"]);
}

#[test]
fn the_files_between_two_drivers_and_those_with_a_few_hooks_for_perf_stay_open() {
    let (driver, others) = ("x86_pmu_add ".repeat(10), "other ".repeat(15));
    assert!(!is_refused("vfs_read", &format!("{driver} {others} vfs_read {others} {driver}")));
    let hooks = "selinux_perf_event_open selinux_perf_event_read selinux_inode_permission \
        selinux_perf_event_write selinux_perf_event_alloc";
    assert!(!is_refused("selinux_inode_permission", hooks));
    let tracepoints = "perf_trace_sched_switch perf_trace_sched_wakeup ".repeat(4);
    assert!(refused(&format!("{tracepoints} schedule {tracepoints}")).is_empty());
}

#[test]
fn a_small_module_with_a_pmu_is_its_driver_and_a_large_one_is_more() {
    let module = |others| {
        let others = "other[m] ".repeat(others);
        format!("last first[m] {others} cmn_event_read[m] cmn_pmu_enable[m] next[veth]")
    };
    assert_eq!(refused(&module(60)).len(), 63);
    assert_eq!(refused(&module(700)), ["cmn_event_read", "cmn_pmu_enable"]);
}

/// From the drivers' sources: what runs between their reading of `prev_count` and its exchange.
#[test]
fn what_the_drivers_call_in_their_loops_needs_neither_neighbours_nor_btf() {
    let names = "armv8pmu_read_counter armv8pmu_read_evcntr read_pmevcntrn read_pmccntr \
        cstate_pmu_read_counter msr_read_counter native_read_pmc xen_read_pmc native_read_msr \
        xen_read_msr xen_do_read_msr do_trace_rdpmc do_trace_read_msr perf_event_try_update \
        intel_pmu_topdown_event_update uncore_msr_read_counter uncore_mmio_read_counter \
        dsu_pmu_read_counter hisi_l3c_pmu_read_counter";
    for name in names.split_whitespace() {
        assert_eq!(refused(name), [name]);
    }
}

#[test]
fn functions_that_people_tune_are_no_anchors() {
    let names = "tcp_sendmsg vfs_read schedule __schedule ktime_get hrtimer_interrupt mutex_lock \
        handle_mm_fault arch_get_unmapped_area_topdown uprobe_munmap bpf_xdp_adjust_head \
        bpf_fib_lookup trie_lookup_elem kvm_emulate_rdmsr vmx_vcpu_run cppc_set_perf \
        sched_balance_rq copy_page_range _raw_read_lock";
    assert!(refused(names).is_empty());
}
