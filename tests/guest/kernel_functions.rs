//! Kernel functions, through fentry or, on arm64 6.1, through kprobes.

use std::{
    collections::BTreeSet,
    fs, thread,
    time::{Duration, Instant},
};

use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, libbpf_sys::bpf_map_create_opts};
use nix::{
    sys::{
        signal::{SigEvent, SigevNotify, Signal, kill},
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
    unistd::Pid,
};

use crate::{
    agent::{assert_near, on_cpu, stat_during, succeed, tell},
    running::wait_until,
    workload::{MARKS, SIGNALS, Workload, system_call, total_and_self},
};

/// The kernel skips fentry probes on a CPU while a task is preempted in one.
pub fn can_skip_probes() -> bool {
    let preempts = match fs::read_to_string("/sys/kernel/debug/sched/preempt") {
        Ok(modes) => modes.contains("(full)") || modes.contains("(lazy)"),
        Err(_) => fs::read_to_string("/proc/version").unwrap().contains("PREEMPT"),
    };
    if preempts {
        tell("(this kernel preempts probes: calls may be lost) ");
    }
    preempts
}

fn send_ignored_signals(count: u32) {
    (0..count).for_each(|_| kill(Pid::this(), Signal::SIGURG).unwrap());
}

#[test]
fn eight_threads_give_exact_calls_and_a_nested_function_splits_total_and_self() {
    let (outer, inner) = (system_call("kill"), "send_signal_locked");
    let arguments = format!("-k {outer},{inner} -e {SIGNALS} -a");
    let results = stat_during(&arguments, |_| {
        thread::scope(|scope| {
            for number in 0..8 {
                scope.spawn(move || on_cpu(number % 2, || send_ignored_signals(250)));
            }
        });
    });
    assert_eq!(results.total(&*outer, "calls").target, format!("{outer} (kernel)"));
    if can_skip_probes() {
        for name in [&*outer, inner] {
            assert_eq!(results.count(name, "calls"), 2000, "{name}");
            // Two calls that are joined into one also cover the signals between them.
            let row = results.total(name, SIGNALS);
            match row.per_call {
                Some(signals) => assert_near(signals, 1.0, 1e-6),
                None => assert!(row.has_status("skipped-probes"), "{row:?}"),
            }
        }
        return;
    }
    assert_eq!([results.calls(&*outer), results.calls(inner)], [(2000, 0); 2]);
    assert_eq!(total_and_self(&results, &*outer, SIGNALS), (2000, 0));
    assert_eq!(total_and_self(&results, inner, SIGNALS), (2000, 2000));
}

#[test]
fn a_filters_calls_are_exact_or_within_their_margin_though_probes_are_preempted() {
    let function = &*system_call("kill");
    let results = stat_during(&format!("-k {function} -e {SIGNALS} -p {}", Pid::this()), |_| {
        thread::scope(|scope| {
            let senders: Vec<_> =
                (0..4).map(|_| scope.spawn(|| on_cpu(0, || send_ignored_signals(2500)))).collect();
            on_cpu(0, || {
                while !senders.iter().all(thread::ScopedJoinHandle::is_finished) {
                    thread::sleep(Duration::from_micros(200));
                }
            });
        });
    });
    let row = results.total(function, "calls");
    tell(&format!("({:?} +-{:?}) ", row.count, row.error));
    assert_near(row.count.unwrap(), 10_000.0, row.error.unwrap_or(0.0));
}

/// The kernel skips kprobes in an interrupt that lands in a map's lookup.
#[test]
fn calls_are_exact_in_interrupts_that_land_in_a_lookup() {
    let options =
        bpf_map_create_opts { sz: size_of::<bpf_map_create_opts>() as _, ..Default::default() };
    let map = MapHandle::create(MapType::Array, Some("large"), 4, 1 << 20, 1, &options).unwrap();
    let ignored = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGURG, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, ignored).unwrap();
    let mut expire = || {
        let soon = Expiration::OneShot(Duration::from_millis(3).into());
        timer.set(soon, TimerSetTimeFlags::empty()).unwrap();
        while timer.get().unwrap().is_some() {
            map.lookup(&[0; 4], MapFlags::ANY).unwrap();
        }
    };
    let results = stat_during("-k posix_timer_fn -e calls -a", |_| (0..500).for_each(|_| expire()));
    let (calls, lost) = results.calls("posix_timer_fn");
    tell(&format!("({lost} lost) "));
    assert_eq!(calls, 500);
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let has_kprobes = cfg!(target_arch = "aarch64") && release.starts_with("6.1.");
    assert!(lost > 0 || !has_kprobes, "no kprobe was skipped, so this shows nothing");
}

/// Every other call sends a signal, and so takes longer and is more often preempted.
#[test]
fn the_mean_of_the_measured_calls_is_unbiased_though_probes_are_preempted() {
    let function = &*system_call("kill");
    let send_every_other_time = || {
        let signals = [None, Some(Signal::SIGURG)].into_iter().cycle();
        signals.take(10_000).for_each(|signal| kill(Pid::this(), signal).unwrap());
    };
    // A skip that leaves no trace makes the mean unknown, and is a matter of chance.
    for _ in 0..3 {
        let results = stat_during(&format!("-k {function} -e {SIGNALS} -a"), |_| {
            thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| on_cpu(1, send_every_other_time));
                }
            });
        });
        let ((calls, lost), signals) = (results.calls(function), results.total(function, SIGNALS));
        tell(&format!("({lost} lost; {:?} signals a call, {}) ", signals.per_call, signals.status));
        assert_eq!(calls, 20_000);
        if let Some(mean) = signals.per_call {
            return assert_near(mean, 0.5, 0.01);
        }
        assert!(lost > 0 && signals.has_status("skipped-probes"), "{signals:?}");
    }
}

#[test]
fn five_hundred_threads_asleep_in_one_function_are_in_flight_and_then_measured() {
    let function = &*system_call("semtimedop");
    let arguments = format!("-k {function} -a -e {MARKS},duration_time -I 300 --summary");
    let (mut all_asleep, mut whole_life) = (Duration::ZERO, Duration::ZERO);
    let mut skipped = 0;
    let results = stat_during(&arguments, |agent| {
        let started = Instant::now();
        let mut sleepers = Workload::start("exec threads sleep 500");
        sleepers.expect("asleep");
        let fell_asleep = Instant::now();
        agent.wait_for_intervals(3);
        let printed = agent.printed();
        skipped = printed.intervals(function, "lost-calls").iter().sum();
        assert_eq!(printed.intervals(function, "calls-in-flight").last(), Some(&(500 - skipped)));
        let pending = printed.rows(function, MARKS, "total").last().unwrap();
        // After a skipped exit, nothing tells which calls are still running.
        let is_unknown = can_skip_probes() && pending.has_status("in-flight");
        assert_eq!(pending.count, (!is_unknown).then_some(0.0), "{pending:?}");
        all_asleep = fell_asleep.elapsed();
        sleepers.finish();
        whole_life = started.elapsed();
        let in_flight = || agent.printed().intervals(function, "calls-in-flight").pop();
        wait_until("the end of all calls", || in_flight() == Some(0));
    });
    let (calls, lost) = results.calls(function);
    assert_eq!((calls, results.count(function, "calls-in-flight")), (500, 0));
    assert!(lost == 0 || can_skip_probes() && (skipped..500).contains(&lost), "{lost}");
    let observed = results.total(function, MARKS).observed_pct.unwrap();
    assert_near(observed, (500 - lost) as f64 / 5.0, 0.01);
    // Other threads made 100 marks while all slept, and more as they woke.
    assert_eq!(results.total(function, MARKS).raw_count, Some(0));
    let Some(wall_time) = results.total(function, "duration_time").per_call else {
        return assert!(results.has_status(function, "skipped-probes"));
    };
    let wall_time = Duration::from_nanos(wall_time as u64);
    assert!(
        (all_asleep..whole_life).contains(&wall_time),
        "{all_asleep:?} {wall_time:?} {whole_life:?}"
    );
}

/// What ftrace sees run during each one of this thread's calls of `kill`. That leaves out
/// interrupts and other tasks, which come during some.
fn functions_in_every_kill() -> BTreeSet<String> {
    const CALLS: usize = 50;
    let set = |file: &str, value: &str| fs::write(format!("{TRACEFS}/{file}"), value).unwrap();
    set("trace", "");
    set("tracing_on", "1");
    (0..=CALLS).for_each(|_| kill(Pid::this(), None).unwrap());
    set("tracing_on", "0");

    let trace = fs::read_to_string(format!("{TRACEFS}/trace")).unwrap();
    let names = trace.lines().filter_map(|line| line.split_once(" <-")?.0.rsplit_once(": "));
    let names: Vec<_> = names.map(|(_, name)| name.to_owned()).collect();
    let rounds: Vec<_> = names.split(|name| name == "security_task_kill").collect();
    assert_eq!(rounds.len(), CALLS + 2, "{trace}");
    let is_in_all = |name: &&String| rounds[1..=CALLS].iter().all(|round| round.contains(name));
    rounds[1].iter().filter(is_in_all).cloned().collect()
}

const TRACEFS: &str = "/sys/kernel/tracing/instances/reach";

/// The functions that run for the probes' sake alone.
fn reached_by_probes() -> BTreeSet<String> {
    let counter = if cfg!(target_arch = "aarch64") { "cycles" } else { "msr/tsc/" };
    let thread = fs::read_link("/proc/thread-self").unwrap();
    let thread = thread.file_name().unwrap().display();
    let trace = |work: &mut dyn FnMut()| {
        succeed(&format!(
            "mkdir {TRACEFS} && cd {TRACEFS} && echo 0 >tracing_on &&
             echo {thread} >set_ftrace_pid && echo function >current_tracer"
        ));
        work();
        fs::remove_dir(TRACEFS).unwrap();
    };
    let mut reached = BTreeSet::new();
    let arguments = format!(
        "-k {} -e {counter},cpu-clock,duration_time --max-overhead 100 -p {}",
        system_call("kill"),
        Pid::this()
    );
    stat_during(&arguments, |_| trace(&mut || reached = functions_in_every_kill()));
    trace(&mut || reached = &reached - &functions_in_every_kill());
    reached
}

#[test]
fn all_that_ftrace_sees_the_probes_run_is_refused_and_ordinary_functions_are_not() {
    let reached = reached_by_probes();
    assert!(reached.contains("perf_event_read_local"), "{reached:?}");
    let (listing, _) = succeed("spe-agent list functions '*'");
    let rows = listing.lines().filter_map(|row| Some((row.split_whitespace().nth(1)?, row)));
    let rows: Vec<_> = rows.collect();
    let verdicts = |name: &str| -> Vec<bool> {
        rows.iter().filter(|row| row.0 == name).map(|row| row.1.contains(" no: ")).collect()
    };
    // Of namesakes, ftrace does not say which one ran.
    let open: Vec<_> = reached.iter().filter(|name| !verdicts(name).contains(&true)).collect();
    assert!(open.is_empty(), "{open:?} of {reached:?}");

    // Only a parameter's type gives this one away.
    assert_eq!(verdicts("clocksource_unregister"), [true]);
    for name in ["vfs_read", "tcp_sendmsg", "handle_mm_fault", "ktime_get", "uprobe_munmap"] {
        assert_eq!(verdicts(name), [false], "{name}");
    }
}

/// Without BTF the agent uses kprobes, and x86 skips those while another kprobe runs.
#[cfg(target_arch = "x86_64")]
#[test]
fn ticks_that_interrupt_another_kprobe_are_counted_as_lost_calls() {
    check_ticks("-k update_process_times", "update_process_times");
    check_ticks("--from tick=k:update_process_times --to kr:update_process_times", "tick");
}

#[cfg(target_arch = "x86_64")]
fn check_ticks(flags: &str, target: &str) {
    let script = format!("cd /sys/kernel/tracing; mount -t tmpfs none /sys/kernel/btf
        echo p:busy ksys_read >> kprobe_events; echo stacktrace > events/kprobes/busy/trigger
        spe-agent stat -a --max-overhead 100 {flags} -e calls -o /tmp/ticks.csv -- \
            sh -c 'grep LOC /proc/interrupts; timeout 4 dd if=/dev/zero of=/dev/null bs=1; grep LOC /proc/interrupts'
        echo !stacktrace > events/kprobes/busy/trigger; echo -:busy >> kprobe_events");
    fs::write("/tmp/ticks.sh", script).unwrap();
    let (printed, notes) = succeed("unshare -m sh -e /tmp/ticks.sh");
    let sum = |line: &str| line.split(' ').filter_map(|it| it.parse::<f64>().ok()).sum::<f64>();
    let [before, after] = [0, 1].map(|line| sum(printed.lines().nth(line).unwrap()));
    let results = crate::agent::Results::parse(&fs::read("/tmp/ticks.csv").unwrap(), notes);
    let (calls, lost) = results.calls(target);
    tell(&format!("({calls} calls, {lost} lost, {} interrupts) ", after - before));
    assert!(lost > calls / 5, "hardly a kprobe was skipped, so this shows nothing");
    // Some of the timer's interrupts are no ticks, and the agent also counts while the shell starts
    // and ends. Leaving the skips out gives about 0.4, and counting them twice 1.6.
    assert!((0.85..1.3).contains(&(calls as f64 / (after - before))));
}
