//! Memory levels of functions, against what the stand-in for SPE was told to plant.

use std::{
    fs::{self, File},
    io::Read,
    net::UdpSocket,
    time::Instant,
};

use nix::sys::signal::Signal;
use vm_tests::standin;

use crate::{
    agent::{
        Results, Running, assert_contains, assert_near, stat_command, stat_during, succeed, tell,
    },
    drill::totals,
    levels::PERIOD,
    workload::{BIN, Workload, functions},
};

/// As in `loads.c`, for one call.
const OWN_L2_LOADS: f64 = 200_000.0;
const CALLEE_DRAM_LOADS: f64 = 400_000.0;

fn near_loads() -> String {
    // SPE's filters drop these, so only what the workload plants is left.
    standin::plant("o", &[]).unwrap();
    format!("{} {PERIOD}", functions("loads", &["near_loads"]))
}

#[track_caller]
fn assert_planted_loads(results: &Results) {
    let row = |event, scope| results.scoped("near_loads", event, scope);
    for (event, scope, loads) in [
        ("mem-l2", "self", OWN_L2_LOADS),
        ("mem-l2", "total", OWN_L2_LOADS),
        ("mem-dram", "total", CALLEE_DRAM_LOADS),
    ] {
        assert_near(row(event, scope).per_call.unwrap(), loads, 0.15 * loads);
    }
    assert_eq!(row("mem-dram", "self").raw_count, Some(0));
    assert_eq!(row("mem-remote", "total").raw_count, Some(0));
    assert_eq!(results.calls("near_loads"), (50, 0));
}

#[test]
fn a_user_function_and_its_callee_in_a_library_that_is_opened_later() {
    assert_planted_loads(&stat_command(&near_loads(), "loads", "done"));

    let (_, text) = succeed(&format!("spe-agent stat {} -- loads", near_loads()));
    assert_contains(&text, "slowest loads in  library::far_loads");
    assert_contains(&text, " [libwork.so]: ");
}

#[test]
fn a_span_has_the_loads_of_all_the_code_in_it() {
    standin::plant("o", &[]).unwrap();
    let point = format!("{BIN}/loads:near_loads");
    let results =
        stat_command(&format!("--from it=u:{point} --to ur:{point} {PERIOD}"), "loads", "done");
    for (event, loads) in [("mem-l2", OWN_L2_LOADS), ("mem-dram", CALLEE_DRAM_LOADS)] {
        assert_near(results.per_call("it", event), loads, 0.15 * loads);
    }
}

#[test]
fn a_page_names_the_callee_and_is_written_on_ctrl_c_too() {
    succeed(&format!("spe-agent stat {} --format html -o loads.html -- loads", near_loads()));
    let page = fs::read_to_string("loads.html").unwrap();
    let after = |mark: &str| page.split_once(mark).unwrap_or_else(|| panic!("no {mark}")).1;
    let figure = |label| after(&format!("<dt>{label}</dt>")).split(['>', '<']).nth(2).unwrap();
    assert_eq!([figure("Calls"), figure("Missed L1")], ["50", "100.0%"]);
    assert_contains(figure("Costliest function"), "library::far_loads");
    assert_contains(after("aria-label=\"Source lines\""), "<code>workload.h:");
    for bucket in ["from 12 to under 14: ", "from 256 to under 320: "] {
        assert_contains(after("Latency by level"), bucket);
    }

    let agent =
        Running::start(&format!("{} --no-mem --format html", functions("loads", &["main"])));
    agent.signal(Signal::SIGINT);
    let (_, page, _) = agent.wait();
    assert!(page.starts_with("<!DOCTYPE html>") && page.ends_with("</html>\n"), "{page}");
    assert_contains(&page, "SPE was left off.");
}

#[test]
fn a_sleeping_user_function_is_not_charged_for_a_bystander_in_the_same_callee() {
    // Without context packets, only the windows keep the bystander out.
    standin::set("context", "0").unwrap();
    let results = std::panic::catch_unwind(|| stat_command(&near_loads(), "loads sleep", "done"));
    standin::set("context", "1").unwrap();
    assert_planted_loads(&results.unwrap());
}

#[test]
fn a_kernel_function_and_its_callees() {
    const CALLS: u32 = 100;
    let name = "get_random_bytes_user";
    let read_random_bytes = || {
        let (mut source, mut bytes) = (File::open("/dev/urandom").unwrap(), vec![0; 32 << 10]);
        let timed = (0..CALLS).map(|_| {
            let start = Instant::now();
            source.read_exact(&mut bytes).unwrap();
            start.elapsed()
        });
        timed.min().unwrap()
    };
    // The fastest call is one during which no other task ran.
    let instructions = read_random_bytes().as_nanos() as f64;

    standin::plant("1", &[(name, "2"), ("chacha_permute", "ddd3")]).unwrap();
    let arguments = format!("-k {name} {PERIOD} -p {}", std::process::id());
    let results = stat_during(&arguments, |_| _ = read_random_bytes());
    let total = |event| results.per_call(name, event);
    let own_records = |event| results.scoped(name, event, "self").raw_count.unwrap();

    assert_eq!(results.calls(name), (CALLS.into(), 0));
    assert!(own_records("mem-l2") > 0);
    assert_eq!(["mem-l1", "mem-llc", "mem-dram"].map(own_records), [0; 3]);
    assert_near(total("mem-llc") / total("mem-dram"), 1.0 / 3.0, 0.05);
    let loads: f64 = ["mem-l1", "mem-l2", "mem-llc", "mem-dram"].map(total).iter().sum();
    assert_near(loads, instructions, 0.15 * instructions);
}

#[test]
fn a_soft_interrupt_that_runs_inside_a_call_is_no_callee() {
    let send_to_self = || {
        let (socket, mut bytes) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 64]);
        socket.connect(socket.local_addr().unwrap()).unwrap();
        for _ in 0..5000 {
            socket.send(&bytes).unwrap();
            socket.recv(&mut bytes).unwrap();
        }
    };
    standin::plant("o", &[("ip_output", "2"), ("__udp4_lib_rcv", "d")]).unwrap();
    let [taken_out, kept] = ["", "--raw"].map(|flag| {
        let arguments =
            format!("-k udp_sendmsg --mem --spe-period 16384 {flag} -p {}", std::process::id());
        let results = stat_during(&arguments, |_| send_to_self());
        ["mem-l2", "mem-dram"].map(|event| results.total("udp_sendmsg", event).raw_count.unwrap())
    });
    assert!(taken_out[0] > 0 && taken_out[1] == 0 && kept[1] > 0, "{taken_out:?} {kept:?}");
}

#[test]
fn probes_inside_a_call_are_no_callees() {
    standin::plant("1", &[]).unwrap();
    let mut timed = Workload::timed(0);
    let targets = functions("timed", &["calls_20_times", "add_first_13"]);
    let arguments = format!("{targets} --mem --spe-period 16384 --by sym -p {}", timed.pid());
    // One steady loop can fall into step with the sampling.
    let results = stat_during(&arguments, |_| {
        (0..100).for_each(|burst| _ = timed.time("calls_20_times", 1 + burst));
    });
    let total = results.total("calls_20_times", "mem-l1");
    let Some(records) = total.raw_count else {
        tell("(the total is unknown) ");
        return assert_eq!((total.count, &*total.status), (None, "below-noise"));
    };
    // Neither function makes a system call, so all samples in the kernel are the probes'.
    let parts = totals(&results, "calls_20_times", "sym", "mem-l1");
    let in_kernel = parts.iter().filter(|row| !row.key.as_ref().unwrap().ends_with(" [timed]"));
    let in_kernel: u64 = in_kernel.filter_map(|row| row.raw_count).sum();
    tell(&format!("({in_kernel} of {records} in the kernel) "));
    assert!(records > 50 && in_kernel <= records / 5, "{parts:#?}");
}
