//! The governor against simulated hosts, whose probes' true cost it is not told.

use std::time::Duration;

use super::{CpuLoad, Governor, Limits, Order, ProbeCost, ProbeLoad, Probed};

const LOOK: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);
const COST: ProbeCost = ProbeCost { measured: 1000.0, passed_over: 100.0, inner: 0.0, window: 0.0 };

fn firm(budget: f64) -> Limits {
    Limits::firm(budget).unwrap()
}

/// A CPU on which each target was called this often, with its N.
fn cpu_load(calls: &[u64], every: &[u32], is_contended: bool) -> CpuLoad {
    let each = calls.iter().zip(every).map(|(&calls, &every)| {
        calls as f64 * (COST.passed_over + (COST.measured - COST.passed_over) / f64::from(every))
    });
    let traps = calls.iter().sum::<u64>() as f64 * COST.passed_over;
    CpuLoad {
        spent: each.sum(),
        fixed: 0.0,
        contended: if is_contended { traps } else { 0.0 },
        targets: calls.iter().map(|&calls| ProbeLoad { calls, cost: COST, fixed: 0.0 }).collect(),
    }
}

struct Host {
    limits: Limits,
    /// Those that make the calls, all alike.
    cpus: usize,
    /// How many times dearer a trap truly is than calibration found.
    contention: f64,
    probed: Probed,
    ranks_calls: bool,
}

#[derive(Debug)]
struct Second {
    /// The probes' true share of each of those CPUs.
    share: f64,
    /// The share of the time in which the first target had its probes, and the second.
    attached: f64,
    other_attached: f64,
    /// At its end.
    every: Vec<u32>,
}

impl Host {
    fn of_one_cpu(limits: Limits) -> Self {
        Self { limits, cpus: 1, contention: 1.0, probed: Probed::WithOthers, ranks_calls: false }
    }

    /// `rates` has each target's calls on each CPU in each second.
    fn run(&self, rates: &[[u64; 2]]) -> Vec<Second> {
        let mut governor = Governor::new(self.limits, 2, None, 1);
        governor.ranks_calls = self.ranks_calls;
        let (mut every, mut are_attached, mut now) = (vec![1, 1], [true; 2], Duration::ZERO);
        let (mut random, mut going) = (fastrand::Rng::with_seed(1), Vec::new());
        let second = |rates: &[u64; 2]| {
            let (mut time, mut looks) = (0.0, [0.0; 2]);
            for _ in 0..100 {
                // Those that are detached alone take one more look to go.
                let is_called = |it| are_attached[it] || going.contains(&it);
                let calls = [0, 1].map(|it| rates[it] / 100 * u64::from(is_called(it)));
                going.clear();
                let cpu = cpu_load(&calls, &every, self.contention > 1.0);
                time += cpu.spent + cpu.contended * (self.contention - 1.0);
                looks = [0, 1].map(|it| looks[it] + f64::from(u8::from(are_attached[it])));
                now += LOOK;
                governor.targets =
                    are_attached.map(|is| if is { self.probed } else { Probed::Not }).into();
                match governor.look(now, vec![cpu; self.cpus], random.f64()) {
                    Order::Measure(new) => {
                        (0..2).filter(|&it| are_attached[it]).for_each(|it| every[it] = new[it]);
                    }
                    Order::DetachSome(targets, new) => {
                        for &target in &targets {
                            are_attached[target] = false;
                        }
                        (every, going) = (new, targets);
                    }
                    Order::Detach(new) => (every, are_attached) = (new, [false; 2]),
                    Order::Attach => are_attached = [true; 2],
                    Order::StayDetached => {}
                }
            }
            let [attached, other_attached] = looks.map(|looks| looks / 100.0);
            Second { share: time / 1e9, attached, other_attached, every: every.clone() }
        };
        rates.iter().map(second).collect()
    }
}

#[test]
fn n_follows_a_hundredfold_jump_and_spares_the_quiet_target() {
    let rates = [[1000, 500], [100_000, 500], [100_000, 500], [1000, 500]];
    let seconds = Host::of_one_cpu(firm(0.02)).run(&rates);
    let every: Vec<_> = seconds.iter().map(|it| (it.every[0] > 1, it.every[1])).collect();
    assert_eq!(every, [(false, 1), (true, 1), (true, 1), (false, 1)]);
    assert!(seconds.iter().all(|it| it.share <= 0.02 && it.attached >= 1.0), "{seconds:?}");
}

#[test]
fn the_probes_detach_when_the_hook_alone_is_too_dear_and_come_back() {
    let (calm, storm) = ([10_000, 0], [1_000_000, 0]);
    let seconds = Host::of_one_cpu(firm(0.02)).run(&[calm, storm, storm, storm, calm, calm]);
    assert!(seconds.iter().all(|it| it.share <= 0.02), "{seconds:?}");
    assert!(seconds[1..4].iter().all(|it| (0.05..0.2).contains(&it.attached)), "{seconds:?}");
    assert!(seconds[5].attached >= 1.0 && seconds[5].every == [1, 1], "{seconds:?}");
}

#[test]
fn a_hot_target_is_detached_alone_and_the_quiet_one_stays_fully_measured() {
    let host = Host { probed: Probed::Alone, ..Host::of_one_cpu(firm(0.02)) };
    for quiet in [0, 100, 7000] {
        let seconds = host.run(&[[1_000_000, quiet]; 6]);
        for second in &seconds {
            assert!(second.other_attached >= 1.0 && second.share <= 0.02, "{seconds:?}");
        }
        // The first look, in which every call is measured, takes half of a period's budget.
        assert!(seconds[1..].iter().all(|it| (0.02..0.2).contains(&it.attached)), "{seconds:?}");
        assert!(seconds.iter().filter(|it| it.every[1] == 1).count() >= 5, "{seconds:?}");
    }
}

#[test]
fn a_target_that_gets_hot_while_another_is_detached_goes_too() {
    let host = Host { probed: Probed::Alone, ..Host::of_one_cpu(firm(0.02)) };
    let seconds = host.run(&[&[[1_000_000, 0]; 2][..], &[[1_000_000; 2]; 6]].concat());
    assert!(seconds[2..].iter().all(|it| it.other_attached < 0.2), "{seconds:?}");
    assert!(seconds.iter().map(|it| it.share).sum::<f64>() <= 8.0 * 0.02, "{seconds:?}");
}

/// Calls a million times a second from `now` on. Returns the probes' time until they detach.
fn storm(governor: &mut Governor, mut now: Duration) -> f64 {
    let (cpu, mut time) = (cpu_load(&[10_000], &[256], false), 0.0);
    loop {
        (now, time) = (now + LOOK, time + cpu.spent);
        if !matches!(governor.look(now, vec![cpu.clone()], 0.0), Order::Measure(_)) {
            return time;
        }
    }
}

/// Detached in its first second, and asked for the earliest return at two looks from `now` on.
fn coming_back(now: Duration) -> (Governor, [Order; 2]) {
    let mut governor = Governor::new(firm(0.02), 1, Some(SECOND), 1);
    storm(&mut governor, Duration::ZERO);
    let orders = [now, now + LOOK].map(|now| governor.look(now, Vec::new(), 0.0));
    (governor, orders)
}

#[test]
fn attaching_waits_for_an_interval_that_is_due() {
    assert_eq!(coming_back(SECOND).1, [Order::StayDetached, Order::Attach]);
}

#[test]
fn an_interval_that_begins_late_is_measured_within_its_own_share() {
    for late in [100, 300, 600].map(Duration::from_millis) {
        let (mut governor, [_, order]) = coming_back(SECOND + late);
        assert_eq!(order, Order::Attach, "after {late:?}");
        let time = storm(&mut governor, SECOND + late + LOOK);
        let share = time / SECOND.saturating_sub(late).as_nanos() as f64;
        assert!((0.01..=0.02).contains(&share), "{share} after {late:?}");
    }
}

#[test]
fn what_one_look_overspends_is_paid_back() {
    let seconds = Host::of_one_cpu(firm(0.02)).run(&[[10_000_000, 0]; 20]);
    assert!(seconds[0].share > 0.09 && seconds[1].attached <= 0.0);
    assert!(seconds[1..].iter().all(|it| it.share <= 0.021), "{seconds:?}");
    assert!(seconds.iter().map(|it| it.share).sum::<f64>() <= 20.0 * 0.02);
}

#[test]
fn one_busy_cpu_gets_nothing_from_the_quiet_ones() {
    let mut cpus = vec![cpu_load(&[1], &[1], false); 191];
    cpus.push(cpu_load(&[500], &[1], false));
    // All calls together take 0.04% of the host, and 5% of that CPU.
    let order = Governor::new(firm(0.01), 1, None, 1).look(LOOK, cpus, 0.0);
    assert_eq!(order, Order::Measure(vec![32]));
}

#[test]
fn many_cpus_that_do_not_contend_each_get_the_whole_budget() {
    let seconds = Host { cpus: 64, ..Host::of_one_cpu(firm(0.02)) }.run(&[[10_000, 0]; 3]);
    assert!(seconds.iter().all(|it| it.attached >= 1.0 && it.every == [1, 1]), "{seconds:?}");
}

#[test]
fn the_budget_holds_where_traps_cost_ten_times_what_was_calibrated() {
    for (cpus, rate) in [(16, 12_000), (64, 15_000), (64, 50_000), (192, 100_000)] {
        let seconds =
            Host { cpus, contention: 10.0, ..Host::of_one_cpu(firm(0.02)) }.run(&[[rate, 0]; 6]);
        let mean = seconds.iter().map(|it| it.share).sum::<f64>() / 6.0;
        assert!(mean > 0.0 && seconds.iter().all(|it| it.share <= 0.02), "{cpus}: {seconds:?}");
    }
}

#[test]
fn cpus_that_wait_for_each_other_flat_out_are_let_go() {
    // Each trap takes 50 times as long, and so the traps take all of each CPU.
    let host = Host { cpus: 64, contention: 50.0, ..Host::of_one_cpu(Limits::DEFAULT) };
    let seconds = host.run(&[[200_000, 0]; 6]);
    assert!(seconds[0].share <= 0.25, "{seconds:?}");
    assert!(seconds[1..].iter().all(|it| it.share <= 0.05), "{seconds:?}");
}

#[test]
fn by_default_calls_are_thinned_to_five_percent_and_stay_exact_up_to_a_quarter() {
    let host = Host::of_one_cpu(Limits::DEFAULT);
    let thinned = host.run(&[[200_000, 100]; 3]);
    assert!(thinned.iter().all(|it| it.share <= 0.05 && it.attached >= 1.0), "{thinned:?}");
    let dear = host.run(&[[2_300_000, 100]; 5]);
    assert!(dear.iter().all(|it| it.attached >= 1.0 && it.every == [256, 1]), "{dear:?}");
}

#[test]
fn by_default_dearer_hooks_detach_until_their_load_has_fallen() {
    let (storm, dear) = ([6_000_000, 0], [1_500_000, 0]);
    let seconds = Host::of_one_cpu(Limits::DEFAULT).run(&[storm, storm, storm, dear, dear, dear]);
    assert!(seconds[0].attached < 0.5 && seconds[0].share <= 0.25, "{seconds:?}");
    assert!(seconds[1..3].iter().all(|it| it.share <= 0.05 && it.attached > 0.0), "{seconds:?}");
    assert!(seconds[4..].iter().all(|it| it.attached >= 1.0), "{seconds:?}");
}

#[test]
fn by_default_a_short_burst_after_a_calm_time_detaches_nothing() {
    let mut governor = Governor::new(Limits::DEFAULT, 1, None, 1);
    governor.has_breakpoints = true;
    let flat_out = cpu_load(&[480_000], &[256], false);
    assert_eq!(governor.look(5 * LOOK, vec![flat_out], 0.0), Order::Measure(vec![256]));
}

#[test]
fn the_wait_for_breakpoints_to_go_is_paid_back() {
    for (has_breakpoints, order) in [(false, Order::Attach), (true, Order::StayDetached)] {
        let mut governor = Governor::new(firm(0.01), 1, Some(SECOND), 1);
        governor.has_breakpoints = has_breakpoints;
        storm(&mut governor, Duration::ZERO);
        let orders = [SECOND, SECOND + LOOK].map(|now| governor.look(now, Vec::new(), 0.0));
        assert_eq!(orders[1], order);
    }
}

#[test]
fn ranked_calls_are_all_measured_until_that_nears_the_ceiling() {
    let host = Host { ranks_calls: true, ..Host::of_one_cpu(Limits::DEFAULT) };
    let (busy, storm) = ([180_000, 0], [900_000, 0]);
    let seconds = host.run(&[busy, busy, storm, storm, storm, busy, busy]);
    // N is read as the next second begins, so the sixth is still thinned, as its share shows.
    let is_whole: Vec<_> = seconds.iter().map(|it| it.every[0] == 1).collect();
    assert_eq!(is_whole, [true, true, false, false, false, true, true], "{seconds:?}");
    assert!((seconds[1].share - 0.18).abs() < 1e-6, "{seconds:?}");
    assert!(seconds.iter().all(|it| it.attached >= 1.0 && it.share < 0.3), "{seconds:?}");
    assert!(seconds[3..6].iter().all(|it| it.share < 0.11), "{seconds:?}");
}
