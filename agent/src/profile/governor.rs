//! Holds the probes' CPU time under a budget.
//!
//! Time is cut into periods, each with an allowance. What is left of that is shared among the targets
//! for the rest of the period, and each gets the smallest N that its share pays for. If even the
//! largest is too dear, the probes run until the allowance is gone, and come back in a later period.

use std::time::Duration;

use super::ProbeCost;

/// Beyond this, nearly all that is left is the cost of the hook itself.
const LAST_USEFUL_EVERY: u32 = 256;
/// The share of the allowance that is planned with. The rest is for a burst between two looks.
const PLANNED: f64 = 0.8;
/// The next look may come late, and detaching lets the probes run on for about two more.
const LOOKS_IN_RESERVE: f64 = 4.0;
/// Attaching and detaching take time, and patch the kernel's code.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

/// One target, since the last look.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub calls: u64,
    pub cost: ProbeCost,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    /// Be attached, with this N for each target.
    Measure(Vec<u32>),
    Attach,
    /// And come back with this N for each target.
    Detach(Vec<u32>),
    StayDetached,
}

pub struct Governor {
    /// In nanoseconds, like all CPU time here.
    allowance: f64,
    period: Duration,
    /// The user's N.
    least: u32,
    /// Like all moments here, since the start.
    period_end: Duration,
    last_look: Duration,
    /// The allowance for the part of this period that was left at its first look.
    granted: f64,
    /// What is left of that. A debt is carried into the next period, and nothing else.
    credit: f64,
    pause: Option<Pause>,
}

struct Pause {
    /// What the probes took in each second when they were detached.
    rate: f64,
    earliest: Duration,
    until: Option<Duration>,
}

impl Governor {
    /// `cpus` is how many CPUs' worth of time the probes may take.
    pub fn new(cpus: f64, interval: Option<Duration>, least: u32) -> Self {
        // Periods and intervals end together.
        let period = match interval.unwrap_or(LONGEST_PERIOD) {
            short if short < SHORTEST_PERIOD => {
                short * SHORTEST_PERIOD.div_duration_f64(short).ceil() as u32
            }
            long => long / long.div_duration_f64(LONGEST_PERIOD).ceil() as u32,
        };
        let allowance = cpus * period.as_nanos() as f64;
        let last_look = Duration::ZERO;
        Self {
            allowance,
            period,
            least,
            period_end: period,
            last_look,
            granted: allowance,
            credit: allowance,
            pause: None,
        }
    }

    /// For a host that has `factor` times as many CPUs as it had.
    pub fn scale(&mut self, factor: f64) {
        self.allowance *= factor;
        self.granted *= factor;
        self.credit = self.credit.min(self.granted);
    }

    pub fn is_in_debt(&self) -> bool {
        self.credit < 0.0
    }

    /// Takes the time that probes have `spent` since the last look, the part of it that no N changes,
    /// and a `random` number from 0 to 1.
    pub fn look(
        &mut self,
        now: Duration,
        (spent, fixed): (f64, f64),
        loads: &[Load],
        random: f64,
    ) -> Order {
        let elapsed =
            now.saturating_sub(std::mem::replace(&mut self.last_look, now)).as_secs_f64().max(1e-6);
        self.credit -= spent;
        if now >= self.period_end {
            self.begin_period(now);
        }
        let left = self.period_end.saturating_sub(now);
        if let Some(Pause { rate, earliest, until }) = &mut self.pause {
            // A random start keeps the attached time from falling into step with the workload.
            if until.is_none() && now >= *earliest && self.credit > self.granted / 2.0 {
                let needed = 2.0 * self.credit / *rate + 2.0 * elapsed;
                *until = Some(
                    now + Duration::from_secs_f64((left.as_secs_f64() - needed).max(0.0) * random),
                );
            }
            // Attaching is slow, and at a period's first look an interval may be waiting to end.
            if until.is_none_or(|until| now <= until) {
                return Order::StayDetached;
            }
            self.pause = None;
            return Order::Attach;
        }

        // In a period's last moments, what is left of it would pay for anything.
        let steady = self.allowance / self.period.as_secs_f64();
        let affordable = PLANNED * (self.credit / left.as_secs_f64()).min(steady);
        let every = self.share_out(affordable * elapsed - fixed, loads);
        let planned = loads.iter().zip(&every).map(|(load, &every)| load.cost_with(every));
        let rate = (fixed + planned.sum::<f64>()) / elapsed;
        let reserve = rate * left.as_secs_f64().min(LOOKS_IN_RESERVE * elapsed);
        if rate > steady * PLANNED && reserve > self.credit {
            self.pause = Some(Pause { rate, until: None, earliest: self.period_end });
            return Order::Detach(every);
        }
        Order::Measure(every)
    }

    fn begin_period(&mut self, now: Duration) {
        while now >= self.period_end {
            self.credit = self.credit.min(0.0) + self.allowance;
            self.period_end += self.period;
        }
        // Attaching or detaching can hold up an interval's end, and the next is that much shorter.
        let left = self.period_end.saturating_sub(now);
        self.granted = self.allowance * left.div_duration_f64(self.period);
        self.credit = self.credit.min(self.granted);
    }

    /// The cheapest targets go first, and leave what they do not need to the others.
    fn share_out(&self, mut affordable: f64, loads: &[Load]) -> Vec<u32> {
        let mut order: Vec<_> = loads.iter().enumerate().collect();
        order.sort_by(|a, b| a.1.cost_with(self.least).total_cmp(&b.1.cost_with(self.least)));
        let mut every = vec![self.least; loads.len()];
        for (served, (index, load)) in order.into_iter().enumerate() {
            let share = (affordable / (loads.len() - served) as f64).max(0.0);
            while load.cost_with(every[index]) > share && every[index] < LAST_USEFUL_EVERY {
                every[index] = (2 * every[index]).min(LAST_USEFUL_EVERY);
            }
            affordable -= load.cost_with(every[index]);
        }
        every
    }
}

impl Load {
    fn cost_with(self, every: u32) -> f64 {
        let ProbeCost { measured, passed_over, .. } = self.cost;
        self.calls as f64 * (passed_over + (measured - passed_over).max(0.0) / f64::from(every))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOK: Duration = Duration::from_millis(10);
    const SECOND: Duration = Duration::from_secs(1);
    const COST: ProbeCost =
        ProbeCost { measured: 1000.0, passed_over: 100.0, inner: 0.0, window: 0.0 };

    /// For each second: the probes' share of one CPU, the share of it that they were attached, and each
    /// target's N at its end. The budget is 2%, and `rates` has each target's calls in each second.
    fn simulate(rates: &[[u64; 2]]) -> Vec<(f64, f64, Vec<u32>)> {
        let mut governor = Governor::new(0.02, None, 1);
        let (mut every, mut is_attached, mut now) = (vec![1, 1], true, Duration::ZERO);
        let mut random = fastrand::Rng::with_seed(1);
        let second = |rates: &[u64; 2]| {
            let (mut time, mut attached) = (0.0, 0.0);
            for _ in 0..100 {
                let loads = rates
                    .map(|rate| Load { calls: rate / 100 * u64::from(is_attached), cost: COST });
                let spent = loads[0].cost_with(every[0]) + loads[1].cost_with(every[1]);
                (time, attached, now) =
                    (time + spent, attached + f64::from(u8::from(is_attached)), now + LOOK);
                match governor.look(now, (spent, 0.0), &loads, random.f64()) {
                    Order::Measure(new) => every = new,
                    Order::Detach(new) => (every, is_attached) = (new, false),
                    order => is_attached = order == Order::Attach,
                }
            }
            (time / 1e9, attached / 100.0, every.clone())
        };
        rates.iter().map(second).collect()
    }

    #[test]
    fn n_follows_a_hundredfold_jump_and_spares_the_quiet_target() {
        let seconds = simulate(&[[1000, 500], [100_000, 500], [100_000, 500], [1000, 500]]);
        let every: Vec<_> = seconds.iter().map(|(.., every)| (every[0] > 1, every[1])).collect();
        assert_eq!(every, [(false, 1), (true, 1), (true, 1), (false, 1)]);
        assert!(
            seconds.iter().all(|&(share, attached, _)| share <= 0.02 && attached >= 1.0),
            "{seconds:?}"
        );
    }

    #[test]
    fn the_probes_detach_when_the_hook_alone_is_too_dear_and_come_back() {
        let (calm, storm) = ([10_000, 0], [1_000_000, 0]);
        let seconds = simulate(&[calm, storm, storm, storm, calm, calm]);
        assert!(seconds.iter().all(|&(share, ..)| share <= 0.02), "{seconds:?}");
        assert!(
            seconds[1..4].iter().all(|(_, attached, _)| (0.05..0.2).contains(attached)),
            "{seconds:?}"
        );
        assert!(seconds[5].1 >= 1.0 && seconds[5].2 == [1, 1], "{seconds:?}");
    }

    /// Calls a million times a second from `now` on. Returns the probes' time until they detach.
    fn storm(governor: &mut Governor, mut now: Duration) -> f64 {
        let load = Load { calls: 10_000, cost: COST };
        let (spent, mut time) = (load.cost_with(LAST_USEFUL_EVERY), 0.0);
        loop {
            (now, time) = (now + LOOK, time + spent);
            if !matches!(governor.look(now, (spent, 0.0), &[load], 0.0), Order::Measure(_)) {
                return time;
            }
        }
    }

    /// Detached in its first second, and asked for the earliest return at two looks from `now` on.
    fn coming_back(now: Duration) -> (Governor, [Order; 2]) {
        let mut governor = Governor::new(0.02, Some(SECOND), 1);
        storm(&mut governor, Duration::ZERO);
        let orders = [now, now + LOOK].map(|now| governor.look(now, (0.0, 0.0), &[], 0.0));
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
        let seconds = simulate(&[[10_000_000, 0]; 20]);
        assert!(seconds[0].0 > 0.09 && seconds[1].1 <= 0.0);
        assert!(seconds[1..].iter().all(|&(share, ..)| share <= 0.021), "{seconds:?}");
        assert!(seconds.iter().map(|(share, ..)| share).sum::<f64>() <= 20.0 * 0.02);
    }
}
