//! What `record` samples, as `report` and perf read it, in a guest with the stand-in for SPE.

use std::{collections::BTreeSet, fs, os::unix::process::CommandExt, process::Command};

use vm_tests::{standin, two_maps::TwoMaps};

use crate::{
    agent::{assert_contains, assert_one_line, load, shell, succeed},
    perf::{Place, Recording, new_file},
    recorder::{
        USER_CODE, assert_of_server, interrupt, report, request, server, start, work, written,
    },
    recordings::{
        Context, FAMILY, KERNEL, MODULE, assert_planted, assert_same_as_perf, kernel_work, set_up,
    },
    workload::Workload,
};

const NOBODY: u32 = 65_534;

/// Another driver, until it is dropped.
struct Reloaded;

impl Reloaded {
    fn with(options: &str) -> Self {
        succeed(&format!("rmmod spe_standin && insmod /spe_standin.ko {options}"));
        Self
    }
}

impl Drop for Reloaded {
    fn drop(&mut self) {
        shell("rmmod spe_standin; insmod /spe_standin.ko");
    }
}

#[test]
fn a_command_that_forks_executes_and_starts_threads() {
    set_up(&Context::Packets);
    let file = new_file();
    succeed(&format!("spe-agent record -e arm_spe_0/pa_enable=1/u -c 250000 -o {file} family"));
    let recording = Recording::of(&file, false);
    assert_planted(&recording, &FAMILY);
    assert_same_as_perf(&recording);

    let own = succeed("perf buildid-list -i /usr/local/bin/family").0;
    let listed = format!("{} /usr/local/bin/family\n", own.trim());
    assert_contains(&recording.read_with("perf buildid-list"), &listed);
}

#[test]
fn a_wild_head_is_a_truncation_and_recording_goes_on() {
    let mut server = server("");
    let (file, before) = (new_file(), written());
    let recorder = start(&format!("{USER_CODE} -p {} -o {file}", server.pid()));
    standin::set("lose_pointer", "1").unwrap();
    work(&mut server, "main 20000", 20);
    // The pointer was lost when the server left its CPU, so none of these is dropped.
    work(&mut server, "main 20000", 50);
    assert_contains(&interrupt(recorder), "SPE dropped samples");
    let report = report(&file);
    assert!((50..=written() - before).contains(&assert_of_server(&report)), "{report}");
    assert_ne!(report["truncated"], 0);
    Recording::of(&file, false).read_with("perf script");
}

#[test]
fn a_pipe_holds_none_of_the_commands_output() {
    set_up(&Context::Packets);
    let file = new_file();
    let command = "sh -c 'echo hello; exec family alone'";
    let line =
        format!("set -o pipefail; spe-agent record {USER_CODE} -o - {command} | cat >{file}");
    assert_contains(&succeed(&line).1, "hello\n");
    let recording = Recording::of(&file, true);
    assert_planted(&recording, &FAMILY[..3]);
    assert_same_as_perf(&recording);
}

#[test]
fn a_pipe_has_all_samples_of_a_cpu_that_rests_for_some_rounds() {
    set_up(&Context::Packets);
    standin::plant("2", &[]).unwrap();
    let (file, before) = (new_file(), written());
    let spin = "taskset -c 0 sh -c 'i=0; while [ \\$i -lt 3000 ]; do i=\\$((i+1)); done'";
    let command = format!("sh -c \"{spin}; sleep 1; sleep 1; sleep 1; sleep 1; {spin}\"");
    succeed(&format!("taskset -c 1 spe-agent record {USER_CODE} -o - {command} >{file}"));
    let recording = Recording::of(&file, true);
    let records: u64 = recording.rows("pid").iter().map(|row| row.records).sum();
    assert_eq!(records, written() - before);
    recording.by_agent().assert_equal(&recording.by_perf(), Place::only_pc);
    // perf also takes the pipe with its rounds, though it then loses the second burst.
    assert_contains(&recording.read_with("perf script -F cpu,event"), "[000]");
}

#[test]
fn all_cpus_of_two_pmus_with_a_module_and_bpf_programs_and_no_context_packets() {
    let _driver = Reloaded::with("pmus=2 context=0");
    let (_early, id) = load("caller");
    let patterns = [("caller", "2"), ("bpf_user_rnd_u32", "d"), ("spin_in_module", "p")];
    standin::plant("1", &patterns).unwrap();
    let file = new_file();
    let recorder = start(&format!("-a -c 1000000 -o {file}"));
    let (late, _) = load("leaf_of_2000_instructions");
    late.run(20_000).unwrap();
    drop(late);
    for cpu in 0..2 {
        succeed(&format!("taskset -c {cpu} {}", kernel_work(id)));
    }
    interrupt(recorder);

    let recording = Recording::of(&file, false);
    let planted = [
        ("spe-workload", "[bpf]", "caller", "2"),
        ("spe-workload", KERNEL, "bpf_user_rnd_u32", "d"),
        ("sh", MODULE, "spin_in_module", "p"),
    ];
    assert_planted(&recording, &planted);
    assert_same_as_perf(&recording);

    let rows = recording.read_with("spe-agent report --format csv -d '[bpf]' -s cpu,sym");
    for expected in ["\n0,caller,", "\n1,caller,", ",leaf_of_2000_"] {
        assert_contains(&rows, expected);
    }
}

#[test]
fn bpf_programs_keep_their_lines_and_maps_in_later_files_and_in_pipes() {
    set_up(&Context::Packets);
    let (rotated, piped) = (new_file(), new_file());
    let recorder = start(&format!("-a -c 500000 -o {rotated} --switch-output"));
    let maps = TwoMaps::load().unwrap();
    maps.plant().unwrap();
    request(&recorder, "wrote");
    request(&recorder, "wrote");
    // About one sample in a hundred falls on the line that misses.
    let run = format!("spe-workload run {} 3000000", maps.program().unwrap().id().unwrap());
    succeed(&run);
    interrupt(recorder);
    succeed(&format!("spe-agent record -c 500000 -o - {run} >{piped}"));

    let last = succeed(&format!("ls {rotated}.* | tail -n 1")).0;
    for file in [last.trim(), &piped] {
        let line = format!("spe-agent report --format csv -e l1d-miss -s data,line -i {file}");
        let rows = succeed(&line).0;
        let expected = format!("map flows,two_maps.rs:{},", TwoMaps::line_of("flows"));
        assert!(rows.lines().nth(1).is_some_and(|row| row.starts_with(&expected)), "{rows}");
    }
    let recording = Recording::of(&piped, true);
    recording.by_agent().assert_equal(&recording.by_perf(), Place::only_pc);
}

#[test]
fn a_process_with_the_threads_that_it_starts_until_it_ends() {
    let mut server = server("");
    let (file, before) = (new_file(), written());
    let recorder = start(&format!("{USER_CODE} -m ,16K -p {} -o {file}", server.pid()));
    work(&mut server, "main 20000", 20);
    work(&mut server, "thread 20000", 20);
    // The events that own the rings end with the first thread.
    server.request("hand over");
    work(&mut server, "main 20000", 600);
    server.finish();
    assert_eq!(recorder.wait().0, Some(0));

    assert_eq!(assert_of_server(&report(&file)), written() - before);
    let recording = Recording::of(&file, false);
    let threads: BTreeSet<_> = recording.rows("tid").into_iter().map(|row| row.place.tid).collect();
    assert!(threads.len() >= 3, "{threads:?}");
    assert_same_as_perf(&recording);
}

#[test]
fn one_cpu_while_processes_come_and_go() {
    let mut server = server("taskset -c 1");
    let churn = Workload::start("exec taskset -c 0 sh -c 'while :; do /bin/true; done'");
    let (file, before) = (new_file(), written());
    let recorder = start(&format!("{USER_CODE} -C 1 -o {file}"));
    drop(churn);
    work(&mut server, "main 20000", 50);
    interrupt(recorder);

    let rows = succeed(&format!("spe-agent report --format csv -s cpu -i {file}")).0;
    let rows: Vec<_> = rows.lines().skip(1).collect();
    assert!(
        rows.len() == 1 && rows[0].starts_with(&format!("1,{},", written() - before)),
        "{rows:?}"
    );
    assert_contains(&succeed(&format!("spe-agent report -c requests -i {file}")).0, "libc.so");
}

#[test]
fn a_user_without_privileges_gets_buffers_that_may_be_locked() {
    set_up(&Context::Packets);
    let paranoid = "/proc/sys/kernel/perf_event_paranoid";
    let usual = fs::read(paranoid).unwrap();
    fs::write(paranoid, "2").unwrap();
    succeed("mkdir -m 777 /tmp/nobody");
    let [fitted, too_large, all_cpus] = ["loops", "-m ,4M true", "-a true"].map(|arguments| {
        let line = format!("ulimit -l 0; exec spe-agent record -N -o /tmp/nobody/data {arguments}");
        Command::new("sh").args(["-c", &line]).uid(NOBODY).gid(NOBODY).output().unwrap()
    });
    fs::write(paranoid, usual).unwrap();

    assert!(fitted.status.success(), "{fitted:?}");
    assert_contains(&String::from_utf8_lossy(&fitted.stderr), "only user code");
    assert!(report("/tmp/nobody/data")["records"].as_u64() > Some(0));
    assert_one_line(&too_large, &["1032 KiB are allowed", "perf_event_mlock_kb"]);
    assert_one_line(&all_cpus, &["CAP_PERFMON"]);
}

#[test]
fn asking_for_absent_spe_names_the_cause() {
    let _driver = Reloaded;
    assert_one_line(
        &shell("rmmod spe_standin && spe-agent record -e arm_spe// true"),
        &["virtual machine", "bare-metal"],
    );
}
