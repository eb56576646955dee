//! Targets that come, change and go under a running server.

use std::{
    fs,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use vm_tests::program::{Loaded, Program};

use super::{EXACT_CALLS, Server, assert_health};
use crate::{
    agent::{assert_contains, succeed},
    running::repeat_until,
    workload::{BIN, MARKS, Workload, system_call},
};

#[test]
fn a_program_is_awaited_and_then_followed_without_a_gap() {
    let server =
        Server::start(&format!("-b name:short -b pinned:/sys/fs/bpf/caller {EXACT_CALLS}"));
    assert_contains(
        &server.agent.notes(),
        "waiting for -b name:short: no BPF program has the name short",
    );
    let scrape = server.settled();
    assert_eq!(
        [scrape.get("selector_found", "selector=-b name:short"), scrape.get("calls_total", "")],
        [Some(0.0), None]
    );
    assert_health(200);

    let first = Program::load("short").unwrap();
    server.wait_for("target_attached", "kind=bpf,object=short,target=short", 1.0);
    first.run(1000).unwrap();
    server.assert_calls("short", 1000);

    let attachments = server.scrape().get("attachments_total", "");
    let second = Program::load("short").unwrap();
    drop(first);
    server.agent.wait_for_note(&format!("counted together with prog {}", second.id().unwrap()));
    second.run(234).unwrap();
    server.assert_calls("short", 1234);
    assert_eq!(server.scrape().get("attachments_total", ""), attachments);

    let (id, _) = succeed("spe-workload load caller");
    server.wait_for("target_attached", "target=caller", 1.0);
    succeed(&format!("spe-workload run {} 50 && rm /sys/fs/bpf/caller", id.trim()));
    second.run(6).unwrap();
    server.assert_calls("caller", 50);
    server.assert_calls("short", 1240);
    server.wait_for("selector_found", "selector=-b pinned:/sys/fs/bpf/caller", 0.0);
}

/// Keeps `program` and `work` busy while `change` runs, and gives the calls of each.
fn under_load(program: &Program, process: &mut Workload, change: impl FnOnce()) -> u32 {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let load = scope.spawn(|| {
            let turns = (0..).take_while(|_| !is_over.load(Relaxed)).inspect(|_| {
                program.run(1).unwrap();
                process.request("main 1");
                thread::sleep(Duration::from_millis(2));
            });
            turns.count() as u32
        });
        let result = panic::catch_unwind(AssertUnwindSafe(change));
        is_over.store(true, Relaxed);
        result.map(|()| load.join().unwrap()).unwrap()
    })
}

#[test]
fn the_others_lose_no_call_while_targets_come_and_go() {
    let (short, mut process) =
        (Program::load("short").unwrap(), Workload::serving("exec requests"));
    let (getpgid, getppid) = (system_call("getpgid"), system_call("getppid"));
    let settings = |more_kernel: &str, more_user: &str| {
        format!(
            "bpf-prog = ['name:short', 'name:caller']\nkernel-function = ['{getpgid}'{more_kernel}]\n\
             user-function = ['{BIN}/requests:work'{more_user}]"
        )
    };
    let server = Server::with_file(&settings("", ""));
    let turns = under_load(&short, &mut process, || {
        let caller = Program::load("caller").unwrap();
        server.wait_for("target_attached", "target=caller", 1.0);
        caller.run(7).unwrap();
        // This one needs another kind of uprobe than `work` does.
        let jumper = format!("{BIN}/shapes:pointer_jumper");
        let more = [format!(", '{getppid}'"), format!(", '{BIN}/requests-fixed:hold', '{jumper}'")];
        // The second time, they get slots that have been used.
        for times in 1..=2 {
            server.reload(&settings(&more[0], &more[1]), "reloaded");
            succeed("printf 'hold\\n\\n' | requests-fixed");
            server.reload(&settings("", ""), "reloaded");
            server.assert_calls("hold", times);
        }
        server.reload("user-function = '/usr/local/bin/requests:wrok'", "the old settings stay");
    });
    server.assert_calls("caller", 7);
    for target in ["short", "work", &getpgid] {
        server.assert_calls(target, turns);
    }
    assert_eq!(server.scrape().get("target_attached", "target=hold"), Some(0.0));
}

#[test]
fn a_hot_target_is_detached_alone() {
    let mut process = Workload::serving("exec requests");
    let targets = format!("-u {BIN}/requests:work -u {BIN}/requests:hold");
    // Under emulation, the probes on switches and interrupts alone can take the default 1%.
    let server = Server::start(&format!("{targets} -e {MARKS} -I 500 --max-overhead 5"));
    let _hot = Workload::start("exec requests 1000000000");
    let detached = |target| {
        server.scrape().get("doubt_seconds_total", &format!("target={target},status=detached"))
    };
    server.agent.wait_for("the probes to go", || detached("work").is_some());
    for _ in 0..10 {
        process.send("hold");
        process.expect("holding");
        thread::sleep(Duration::from_millis(300));
        process.request("go on");
    }
    server.assert_calls("hold", 10);
    assert_eq!(detached("hold"), None);
}

#[test]
fn a_module_is_awaited_and_no_kernel_address_is_served() {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
    let address = symbols.lines().find_map(|line| line.strip_suffix(" t type_show")).unwrap();
    let server = Server::start(&format!("-k dummy:dummy_change_carrier,0x{address} {EXACT_CALLS}"));
    succeed("insmod /dummy.ko && ip link set dummy0 up");
    server.wait_for("target_attached", "kind=kernel,object=dummy,target=dummy_change_carrier", 1.0);
    for turn in 0..7 {
        fs::write("/sys/class/net/dummy0/carrier", (turn % 2).to_string()).unwrap();
    }
    server.assert_calls("dummy_change_carrier", 7);
    let scrape = server.scrape();
    assert_eq!(scrape.get("target_attached", "object=vmlinux,target=type_show"), Some(1.0));
    assert!(scrape.0.keys().all(|series| !series.contains(address)), "{scrape:#?}");
    server.stop();
    succeed("rmmod dummy");
}

#[test]
fn a_file_is_awaited_and_both_versions_count_during_an_upgrade() {
    // It is in no place that the first search could have seen.
    const FILE: &str = "/tmp/late/a\"b";
    let install = |program| {
        succeed(&format!("mkdir -p /tmp/late; cp {BIN}/{program} /tmp/new; mv /tmp/new '{FILE}'"))
    };
    let server = Server::start(&format!("-u '{FILE}:work' -e {MARKS} {EXACT_CALLS}"));
    install("requests");
    server.wait_for("target_attached", "kind=user,object=a\\\"b,target=work", 1.0);
    let mut old = Workload::serving(&format!("exec '{FILE}'"));
    old.request("main 9");
    server.assert_calls("work", 10);

    install("requests-fixed");
    server.wait_for("attachments_total", "", 3.0);
    let mut new = Workload::serving(&format!("exec '{FILE}'"));
    new.request("main 99");
    old.request("thread 1000");
    server.assert_calls("work", 1110);
    let scrape = server.scrape();
    let figures =
        ["events_total", "event_calls_total"].map(|metric| scrape.get(metric, "scope=total"));
    assert_eq!(figures, [Some(3330.0), Some(1110.0)]);
}

#[test]
fn probes_leave_a_file_that_is_overwritten_at_once() {
    succeed(&format!("cp {BIN}/requests /tmp/overwritten"));
    // Nothing else would make it look again within an interval.
    let server = Server::start("-u /tmp/overwritten:work -I 60000 --max-overhead 100");
    succeed(&format!("/tmp/overwritten 5 && cat {BIN}/shapes >/tmp/overwritten"));
    server.wait_for("attachments_total", "", 2.0);
    succeed("/tmp/overwritten");
    let scrape = server.scrape();
    assert!(scrape.get("counted_seconds_total", "") < Some(60.0));
    assert_eq!(
        ["calls_total", "target_attached"].map(|metric| scrape.get(metric, "")),
        [Some(5.0), Some(0.0)]
    );
}

#[test]
fn a_cgroup_is_followed_through_restarts() {
    const GROUP: &str = "/sys/fs/cgroup/service";
    let server = Server::start(&format!("-u {BIN}/requests:work -G service {EXACT_CALLS}"));
    for restart in 1..=2 {
        server.wait_for("selector_found", "selector=-G service", 0.0);
        fs::create_dir(GROUP).unwrap();
        server.wait_for("target_attached", "target=work", 1.0);
        succeed(&format!("requests 500; sh -c 'echo $$ >{GROUP}/cgroup.procs; requests 10'"));
        server.assert_calls("work", 10 * restart);
        fs::remove_dir(GROUP).unwrap();
        server.wait_for("target_attached", "target=work", 0.0);
    }
}

#[test]
fn it_outlives_its_process_and_counts_no_other() {
    let mut process = Workload::serving("exec requests");
    let server =
        Server::start(&format!("-u {BIN}/requests:work -p {} -A {EXACT_CALLS}", process.pid()));
    succeed(&format!("taskset -p 2 {}", process.pid()));
    process.request("main 30");
    process.finish();
    server.wait_for("selector_found", "selector=-p", 0.0);
    succeed("requests 500");
    let scrape = server.settled();
    assert_eq!(
        ["cpu=0", "cpu=1"].map(|cpu| scrape.get("calls_total", cpu)),
        [Some(0.0), Some(30.0)]
    );
    assert_health(200);
}

#[test]
fn the_end_of_one_process_does_not_lose_the_others() {
    let [mut first, mut second] = [(); 2].map(|()| Workload::serving("exec requests"));
    let settings =
        format!("user-function = 'requests:work'\npid = '{},{}'", first.pid(), second.pid());
    let server = Server::with_file(&format!("{settings}\nbpf-prog = 'name:short'"));
    first.finish();
    // It makes the server look for all its targets again.
    let _program = Program::load("short").unwrap();
    server.wait_for("target_attached", "target=short", 1.0);
    second.request("main 8");
    server.assert_calls("work", 8);
    assert_eq!(server.scrape().get("selector_found", "selector=-u requests:work"), Some(1.0));
}

#[test]
fn a_target_that_will_not_take_its_probes_back_stops_no_other() {
    let [extended, other] = ["short", "short_tc"].map(|name| Program::load(name).unwrap());
    let extension = Loaded::aimed_at("replacement", &extended, "short").unwrap();
    let server = Server::start("-b name:short,name:short_tc -I 200 --max-overhead 0.5");
    // The kernel takes an extension only while the budget has the probes detached.
    let mut link = None;
    let extend = || {
        link = extension.inner().attach().ok();
        link.is_some()
    };
    repeat_until("the probes to go", || extended.run(2000).unwrap(), extend);
    server.agent.wait_for_note("counting short_tc");
    assert_eq!(server.scrape().get("target_attached", "target=short"), Some(0.0));
    other.run(3).unwrap();
    server.assert_calls("short_tc", 3);
}

#[test]
fn namesakes_beyond_the_limit_leave_the_others_in_place() {
    let load = |_| Program::without_btf(2).unwrap();
    let server = Server::start(&format!("-b name:bare {EXACT_CALLS}"));
    let mut programs = Vec::new();
    server.agent.while_stopped(|| programs.extend((0..260).map(load)));
    server.agent.wait_for_note("one run takes at most 256 targets");
    server.agent.wait_for_note(&format!("counting bare (prog {})", programs[0].id().unwrap()));
    assert_eq!(server.settled().get("selector_found", ""), Some(0.0));
    assert!(!server.stop().contains("successor"));
}
