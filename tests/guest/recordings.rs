//! `report` and `dump` beside perf, on what perf records in a guest with the stand-in for SPE.

use std::collections::{BTreeMap, BTreeSet};

use vm_tests::standin;

use crate::{
    agent::{load, succeed, tell},
    perf::{Counts, Place, Recording},
};

/// Some thousands of records a second are enough, and perf is slow to print them.
const SPE: &str = "-e arm_spe_0/pa_enable=1/ -c 250000";

pub const KERNEL: &str = "[kernel.kallsyms]";
pub const MODULE: &str = "[spe_spin]";
const KERNEL_PC: &str = "0xffff000000000000";

/// A function's task, file, name and pattern, as the workload's source has them.
pub type Planted<'a> = (&'a str, &'a str, &'a str, &'a str);

pub const FAMILY: [Planted; 6] = [
    ("family", "family", "parent_loads", "2"),
    ("family", "libwork.so", "library::far_loads()", "d"),
    ("family", "family", "every_kind", "1t23pdrsbmo"),
    ("worker", "family", "thread_loads", "3"),
    ("child", "family", "child_loads", "p"),
    ("family-fixed", "family-fixed", "exec_loads", "r"),
];

const LEVELS: [(&str, &str); 6] =
    [("l1", "1t"), ("l2", "2"), ("llc", "3"), ("peer", "p"), ("dram", "d"), ("remote", "r")];

#[derive(PartialEq)]
pub enum Context {
    Packets,
    None,
}

pub fn set_up(context: &Context) {
    standin::plant("1", &[]).unwrap();
    standin::set("context", if *context == Context::Packets { "1" } else { "0" }).unwrap();
}

/// Each planted function has its pattern's operations, and all other code only L1 loads.
#[track_caller]
pub fn assert_planted(recording: &Recording, planted: &[Planted]) {
    let mut missing: BTreeSet<_> = planted.iter().collect();
    for row in recording.rows("comm,dso,sym") {
        let rule = planted.iter().find(|rule| rule.2 == row.place.sym);
        if let Some(rule @ &(comm, dso, ..)) = rule {
            assert_eq!((&*row.place.comm, &*row.place.dso), (comm, dso), "{row:?}");
            missing.remove(rule);
        }
        let operations = rule.map_or("1", |rule| rule.3).chars().cycle().take(row.records as usize);
        let count = |letters: &str| operations.clone().filter(|it| letters.contains(*it)).count();
        let levels = LEVELS.map(|(level, letters)| (row.levels[level], letters));
        for (found, letters) in levels.into_iter().chain([(row.stores, "s"), (row.branches, "bm")])
        {
            assert_eq!(found, count(letters) as u64, "{letters} in {row:?}");
        }
    }
    assert!(missing.is_empty(), "no row has {missing:?}");
}

#[track_caller]
pub fn assert_same_as_perf(recording: &Recording) {
    assert_same(recording, &recording.by_perf());
}

/// Leaves out the names, but not the counts, of the addresses that perf cannot name, or guesses at.
#[track_caller]
fn assert_same(recording: &Recording, perfs: &Counts) {
    let ours = recording.by_agent();
    // Without a build id, perf reads the vDSO of the host that it runs on.
    let is_guessed = |place: &Place| place.dso == "[vdso]" && !recording.has_build_ids;
    let misnamed = perfs.places().filter(|place| is_misnamed_by_perf(place) || is_guessed(place));
    let stubs = ours.places().filter(|place| place.sym == ".plt");
    let excused: BTreeSet<_> = misnamed.chain(stubs).map(|place| (place.pid, &place.pc)).collect();
    let aliases = aliases(&ours, perfs, &excused);
    // Before a CPU's first switch perf knows no thread. The agent takes the one that then leaves.
    let is_threadless = |place: &&Place| place.comm == ":-1";
    let threadless: BTreeSet<_> = perfs.places().filter(is_threadless).map(|it| &it.pc).collect();
    ours.assert_equal(perfs, |mut place| {
        if let Some(perfs_name) = aliases.get(&*place.sym) {
            (*perfs_name).clone_into(&mut place.sym);
        }
        if excused.contains(&(place.pid, &place.pc)) {
            (place.dso, place.sym) = Default::default();
        } else if [MODULE, "[spe_standin]"].contains(&&*place.dso) {
            // Where perf reads /proc/kcore, it counts modules as part of the kernel.
            KERNEL.clone_into(&mut place.dso);
        }
        if threadless.contains(&place.pc) {
            (place.comm, place.pid, place.tid) = Default::default();
        }
        place
    });
}

/// perf's name for each function of the system that the agent calls by another alias. The two names
/// count as one function only if they stand at exactly the same addresses.
fn aliases<'a>(
    ours: &'a Counts,
    perfs: &'a Counts,
    excused: &BTreeSet<(Option<u32>, &String)>,
) -> BTreeMap<&'a str, &'a str> {
    let is_of_system = |place: &&Place| {
        [KERNEL, "[vdso]", "libc.so", "ld-linux"].iter().any(|start| place.dso.starts_with(start))
            && !place.sym.starts_with('[')
            && !excused.contains(&(place.pid, &place.pc))
    };
    let addresses_by_name = |counts: &'a Counts| {
        let mut addresses = BTreeMap::<_, BTreeSet<_>>::new();
        for place in counts.places().filter(is_of_system) {
            addresses.entry(&*place.sym).or_default().insert((place.pid, &place.dso, &place.pc));
        }
        addresses
    };
    let perfs: BTreeMap<_, _> =
        addresses_by_name(perfs).into_iter().map(|it| (it.1, it.0)).collect();
    let ours = addresses_by_name(ours).into_iter();
    ours.filter_map(|(name, addresses)| Some((name, *perfs.get(&addresses)?))).collect()
}

fn is_misnamed_by_perf(place: &Place) -> bool {
    // It takes an SPE record below the kernel's text for user code.
    let is_unmapped = place.dso == "[unknown]" && place.pc.len() == KERNEL_PC.len();
    // It leaves some of Rust's names mangled, and takes labels inside a function for functions.
    let is_rust = ["spe-", "guest-"].iter().any(|start| place.dso.starts_with(start));
    is_unmapped || is_rust || place.sym == "__wrap_main"
}

/// A command that runs a BPF program and a module's function.
pub fn kernel_work(id: u32) -> String {
    format!("sh -c 'spe-workload run {id} 20000; echo 20000000 >{}'", standin::SPIN)
}

#[test]
fn a_command_that_forks_executes_and_starts_threads() {
    set_up(&Context::Packets);
    let recording = Recording::new(SPE, "family");
    assert_planted(&recording, &FAMILY);
    assert_same_as_perf(&recording);
}

#[test]
fn a_pipe() {
    set_up(&Context::Packets);
    let recording = Recording::piped(SPE, "family").with_kallsyms();
    assert_planted(&recording, &FAMILY);
    assert_same_as_perf(&recording);
}

#[test]
fn one_thread_without_timestamps() {
    set_up(&Context::Packets);
    let recording = Recording::new(&format!("{SPE} --per-thread"), "family alone");
    assert_planted(&recording, &FAMILY[..3]);
    assert_same_as_perf(&recording);
}

#[test]
fn packets_are_dumped_as_perf_dumps_them() {
    set_up(&Context::Packets);
    let recording = Recording::new(&format!("{SPE} --no-buildid"), "family alone");
    let is_spe = |line: &&str| line.contains("ARM SPE data") || line.get(11..13) == Some(": ");
    let [ours, perfs] = ["spe-agent dump", "perf report -D"].map(|it| recording.read_with(it));
    let [ours, perfs] = [&ours, &perfs].map(|text| {
        text.lines().filter(|line| line.starts_with(". ")).filter(is_spe).collect::<Vec<_>>()
    });
    assert!(perfs.iter().any(|line| line.ends_with("DATA-SOURCE 14")), "perf printed no DRAM load");
    assert_eq!(ours.iter().zip(&perfs).find(|(ours, perfs)| ours != perfs), None);
    assert_eq!(ours.len(), perfs.len());
}

#[test]
fn all_cpus_without_context_packets() {
    set_up(&Context::None);
    let recording = Recording::new(&format!("{SPE} -a"), "family");
    assert_planted(&recording, &FAMILY);
    assert_same_as_perf(&recording);
}

/// perf gives each record to the thread that last left the CPU, so only the workload knows.
#[test]
fn a_command_without_context_packets() {
    set_up(&Context::None);
    let recording = Recording::new(SPE, "family");
    assert_planted(&recording, &FAMILY);
    recording.by_agent().assert_equal(&recording.by_perf(), Place::only_pc);
}

/// perf names neither in SPE records, so only the workload knows what is in them.
#[test]
fn all_cpus_with_a_module_and_a_bpf_program() {
    set_up(&Context::Packets);
    let (_program, id) = load("caller");
    let patterns = [("caller", "2"), ("bpf_user_rnd_u32", "d"), ("spin_in_module", "p")];
    standin::plant("1", &patterns).unwrap();
    let recording = Recording::new(&format!("{SPE} -a"), &kernel_work(id)).with_kallsyms();

    assert_planted(
        &recording,
        &[
            ("spe-workload", "[bpf]", "caller", "2"),
            ("spe-workload", KERNEL, "bpf_user_rnd_u32", "d"),
            ("sh", MODULE, "spin_in_module", "p"),
        ],
    );
    assert_same_as_perf(&recording);
}

#[test]
fn compressed_samples_in_a_module_and_a_bpf_program() {
    let (_program, id) = load("caller");
    let recording = Recording::new("-z -e cpu-clock", &kernel_work(id)).with_kallsyms();
    let perfs = recording.by_perf();
    for name in ["caller", "spin_in_module"] {
        assert!(perfs.places().any(|place| place.sym.ends_with(name)), "perf found no {name}");
    }
    assert_same(&recording, &perfs);
}

#[test]
fn a_module_is_annotated_from_memory_or_else_from_its_file() {
    let (_program, id) = load("caller");
    let folder = "/lib/modules/$(uname -r)";
    succeed(&format!(
        "mkdir -p {folder} && cp /spe_spin.ko {folder} && echo spe_spin.ko: >{folder}/modules.dep"
    ));
    succeed(&format!("spe-agent record -a -e cpu-clock -o /tmp/module -- {}", kernel_work(id)));
    let annotate = "spe-agent annotate -i /tmp/module spin_in_module";
    let (loaded, _) = succeed(annotate);
    let (unloaded, _) = succeed(&format!(
        "rmmod spe_spin; {annotate}; status=$?; rm -r {folder}; insmod /spe_spin.ko; exit $status"
    ));
    tell(&format!("{loaded}{unloaded}"));
    for (text, is_unlinked) in [(loaded, false), (unloaded, true)] {
        assert!(text.lines().any(|line| line.contains("cbnz") && line.contains("<+0x")), "{text}");
        assert_eq!(text.contains("from the module's file"), is_unlinked, "{text}");
    }
}

#[test]
fn a_group_that_its_leader_samples() {
    assert_same_as_perf(
        &Recording::new("-e '{cpu-clock,page-faults}:S'", "family").with_kallsyms(),
    );
}
