//! Which thread a record belongs to, and what it was called then.

use recording::{Clock, Metadata, Record, Recording, Ring, Sideband, Task};

use crate::scene::{APP, CODE, KERNEL, OTHER, Scene, function, ms};

const MAIN: u64 = function(CODE, 0);

fn two_programs() -> Scene {
    let mut scene = Scene::new();
    scene.running(APP, "app", &["app_main"]);
    scene.running(OTHER, "other", &["other_main"]);
    scene
}

#[test]
fn a_context_packet_names_the_thread_and_a_fork_its_process() {
    let mut scene = two_programs();
    scene.tell(APP, 5, &Sideband::Fork { child: APP.thread(101) });
    scene.loads_of(APP.thread(101), 0, &[(10, MAIN)]);
    scene.loads_of(OTHER, 0, &[(20, MAIN)]);
    scene.loads_of(APP, 0, &[(30, MAIN)]);
    assert_eq!(
        scene.timeline("comm,pid,tid,sym"),
        ["10 app 100 101 app_main", "20 other 200 200 other_main", "30 app 100 100 app_main"]
    );
}

#[test]
fn a_thread_that_nothing_tells_of_has_only_its_number() {
    let mut scene = two_programs();
    scene.loads_of(Task::process(999), 0, &[(10, MAIN)]);
    assert_eq!(scene.timeline("comm,tid,dso,sym"), ["10 [unknown] 999 [unknown] [unknown]"]);
}

#[test]
fn thread_zero_is_the_idle_task() {
    let mut scene = two_programs();
    scene.map_kernel();
    scene.loads_of(Task::IDLE, 0, &[(10, function(KERNEL, 1))]);
    assert_eq!(scene.timeline("comm,pid,tid,sym"), ["10 swapper 0 0 schedule"]);
}

#[test]
fn a_context_packet_outranks_a_switch_record() {
    let mut scene = two_programs();
    scene.switch(Task::IDLE.at(ms(5)), OTHER);
    scene.loads_of(APP, 0, &[(10, MAIN)]);
    scene.anonymous_loads(Ring::Cpu(0), &[20]);
    assert_eq!(scene.timeline("comm"), ["10 app", "20 other"]);
}

#[test]
fn each_cpu_follows_its_own_switches() {
    let mut scene = two_programs();
    scene.switch(Task::IDLE.at(ms(5)), APP);
    scene.switch(APP.at(ms(25)), OTHER);
    scene.switch(Task::IDLE.at(ms(5)).on(1), OTHER);
    scene.switch(OTHER.at(ms(15)).on(1), Task::IDLE);
    scene.switch(Task::IDLE.at(ms(26)).on(1), APP);
    scene.anonymous_loads(Ring::Cpu(1), &[11, 21, 31]);
    scene.anonymous_loads(Ring::Cpu(0), &[10, 20, 30]);
    assert_eq!(
        scene.timeline("cpu,tid"),
        ["10 0 100", "11 1 200", "20 0 100", "21 1 0", "30 0 200", "31 1 100"]
    );
}

#[test]
fn the_first_task_to_leave_a_cpu_ran_until_then() {
    let mut scene = two_programs();
    scene.switch(APP.at(ms(15)), OTHER);
    scene.anonymous_loads(Ring::Cpu(0), &[10, 20]);
    assert_eq!(scene.timeline("comm"), ["10 app", "20 other"]);
}

#[test]
fn a_cpu_that_tells_of_no_task_has_none() {
    let mut scene = two_programs();
    scene.switch(Task::IDLE.at(ms(5)), APP);
    scene.anonymous_loads(Ring::Cpu(1), &[10]);
    assert_eq!(scene.timeline("comm,pid,tid,cpu"), ["10 [unknown] null null 1"]);
}

/// perf takes the thread that left, so it would give 20 to the first and 30 to the second.
#[test]
fn switches_of_a_task_event_name_the_thread_that_arrives() {
    let mut scene = two_programs();
    let second = APP.thread(101);
    scene.tell(APP, 1, &Sideband::Fork { child: second });
    for (task, start) in [(APP, 5), (second, 15), (APP, 25)] {
        scene.tell(task, start, &Sideband::SwitchIn { previous: None });
        scene.tell(task, start + 8, &Sideband::SwitchOut { next: None });
    }
    scene.anonymous_loads(Ring::CpuOfTask(0, APP.tid), &[10, 20, 30]);
    assert_eq!(scene.timeline("pid,tid"), ["10 100 100", "20 100 101", "30 100 100"]);
}

#[test]
fn the_start_of_a_trace_names_the_thread_of_a_cpu_that_never_switches() {
    let mut scene = two_programs();
    scene.switch(recording::Stamp { cpu: 1, ..Task::IDLE.at(ms(1)) }, APP);
    scene.tell(OTHER, 5, &Sideband::TraceStart);
    scene.anonymous_loads(Ring::Cpu(0), &[10]);
    assert_eq!(scene.timeline("comm"), ["10 other"]);
}

#[test]
fn the_start_of_a_trace_names_a_command_that_is_never_switched_out() {
    let mut scene = two_programs();
    scene.recording.events[1].context_switch = true;
    scene.tell(OTHER, 5, &Sideband::TraceStart);
    scene.anonymous_loads(Ring::Cpu(0), &[10]);
    assert_eq!(scene.timeline("comm"), ["10 other"]);
}

#[test]
fn without_switches_the_payload_names_the_thread() {
    let mut scene = two_programs();
    scene.anonymous_loads(Ring::CpuOfTask(2, OTHER.tid), &[10]);
    assert_eq!(scene.timeline("comm,cpu,sym"), ["10 other 2 other_main"]);
}

#[test]
fn a_ring_of_one_thread_has_no_cpu() {
    let mut scene = Scene::of(Recording::of_spe(4, Some(Clock::TYPICAL), Metadata::V1));
    scene.running(APP, "app", &["app_main"]);
    scene.running(OTHER, "other", &["other_main"]);
    scene.tell(APP, 25, &Sideband::Name(b"renamed"));
    scene.anonymous_loads(Ring::Thread(APP.tid), &[10, 30]);
    scene.anonymous_loads(Ring::Thread(OTHER.tid), &[20]);
    assert_eq!(
        scene.timeline("comm,cpu,sym"),
        ["10 app null app_main", "20 other null other_main", "30 renamed null app_main"]
    );
}

#[test]
fn an_untimed_recording_is_named_whether_or_not_its_task_exits() {
    for exits in [false, true] {
        let mut scene = Scene::of(Recording::of_spe(4, None, Metadata::V1));
        let program = scene.install("/bin/app", &["app_main"], CODE);
        scene.recording.synthesize(APP, &Sideband::Name(b"perf-exec"));
        scene.tell(APP, 0, &Sideband::Exec(b"app"));
        scene.tell(APP, 0, &Sideband::Mmap2(program));
        let [first, last] = [10, 20].map(|at| Record { ticks: None, ..scene.load(at, MAIN) });
        scene.recording.records(Ring::Thread(APP.tid), [first]);
        scene.recording.end_round();
        if exits {
            scene.tell(APP, 0, &Sideband::Exit);
        }
        scene.recording.records(Ring::Thread(APP.tid), [last]);
        assert_eq!(scene.timeline("comm,tid,sym"), ["10 app 100 app_main", "20 app 100 app_main"]);
    }
}

#[test]
fn a_rename_holds_from_its_time_for_its_thread_alone() {
    let mut scene = two_programs();
    let second = APP.thread(101);
    scene.tell(APP, 1, &Sideband::Fork { child: second });
    scene.tell(second, 15, &Sideband::Name(b"worker"));
    scene.tell(second, 25, &Sideband::Fork { child: APP.thread(102) });
    scene.loads_of(second, 1, &[(10, MAIN), (20, MAIN)]);
    scene.loads_of(APP, 0, &[(21, MAIN)]);
    scene.loads_of(APP.thread(102), 2, &[(30, MAIN)]);
    assert_eq!(
        scene.timeline("comm,sym"),
        ["10 app app_main", "20 worker app_main", "21 app app_main", "30 worker app_main"]
    );
}

/// The kernel tells of an exit before the task has finished with its CPU.
#[test]
fn a_task_keeps_its_name_just_after_its_exit() {
    let mut scene = two_programs();
    scene.map_kernel();
    scene.tell(APP, 15, &Sideband::Exit);
    scene.loads_of(APP, 0, &[(10, MAIN), (16, function(KERNEL, 1))]);
    assert_eq!(scene.timeline("comm,pid,sym"), ["10 app 100 app_main", "16 app 100 schedule"]);
}

#[test]
fn threads_outlive_the_first_of_their_process() {
    let mut scene = two_programs();
    scene.tell(APP, 1, &Sideband::Fork { child: APP.thread(101) });
    scene.tell(APP, 5, &Sideband::Exit);
    for at in [10, 100_000, 200_000] {
        scene.loads_of(APP.thread(101), 0, &[(at, MAIN)]);
        scene.recording.end_round();
    }
    assert_eq!(scene.timeline("sym"), ["10 app_main", "100000 app_main", "200000 app_main"]);
}

#[test]
fn a_reused_pid_is_a_new_process_whether_or_not_the_exit_was_seen() {
    for exits in [false, true] {
        let mut scene = two_programs();
        let library = scene.install("/lib/old.so", &["old_work"], 2 * CODE);
        scene.tell(APP, 1, &Sideband::Mmap2(library));
        if exits {
            scene.tell(APP, 15, &Sideband::Exit);
        }
        scene.tell(OTHER, 18, &Sideband::Fork { child: APP });
        let old_work = function(2 * CODE, 0);
        scene.loads_of(APP, 0, &[(10, MAIN), (11, old_work), (20, MAIN), (21, old_work)]);
        assert_eq!(
            scene.timeline("comm,sym"),
            ["10 app app_main", "11 app old_work", "20 other other_main", "21 other [unknown]"]
        );
    }
}

#[test]
fn a_reused_thread_id_moves_to_its_new_process() {
    let mut scene = two_programs();
    scene.tell(APP, 1, &Sideband::Fork { child: APP.thread(300) });
    scene.tell(APP.thread(300), 15, &Sideband::Exit);
    scene.tell(OTHER, 18, &Sideband::Fork { child: OTHER.thread(300) });
    scene.loads_of(APP.thread(300), 0, &[(10, MAIN), (20, MAIN)]);
    assert_eq!(scene.timeline("pid,sym"), ["10 100 app_main", "20 200 other_main"]);
}
