//! Holds the probes' share of each CPU under a budget.
//!
//! Time is cut into periods, each with an allowance of CPU time. What is left of it is shared among
//! the targets, and each measures one call in N, with the smallest N that its share pays for. If
//! even the largest N costs too much, the probes run until the allowance is spent, and are
//! reattached in a later period. Only the costliest targets are detached, as long as the others
//! keep within the budget by themselves. A run that ranks its calls measures them all for as long as
//! that stays under the ceiling, since any call that is passed over could be the slowest.
//!
//! A look is one poll of the probes' maps. Each is charged with its busiest CPU, so the budget also
//! holds for a thread that migrates.

use std::{collections::BTreeSet, time::Duration};

use super::ProbeCost;

pub const LOOK_EVERY: Duration = Duration::from_millis(10);
/// The largest N that the governor picks. Beyond it, nearly all cost is that of the hook itself.
const LAST_USEFUL_EVERY: u32 = 256;
/// The share of the allowance that is planned with. The rest is for a burst between two looks.
const PLANNED: f64 = 0.8;
/// Looks' worth of cost to hold back: the next may be late, and detaching takes about two more.
const LOOKS_IN_RESERVE: f64 = 4.0;
/// Extra looks to hold back for uprobes, whose breakpoints go only after a grace period.
const LOOKS_FOR_BREAKPOINTS: f64 = 2.0;
/// A thread that hits a breakpoint while it is being removed waits in the kernel, and no probe sees
/// that. The wait has been seen to take 7 to 9 ms.
const WAIT_AT_REMOVAL: Duration = Duration::from_millis(10);
/// Attaching and detaching take time, and patch the kernel's code.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

/// The share of the budget that the other targets get while the costliest ones are detached.
const LEFT_TO_OTHERS: f64 = PLANNED / 2.0;
/// A target this many times cheaper than the costliest stays attached: one look says little of it.
const FAR_CHEAPER: f64 = 8.0;
/// The share of the budget that still goes to measuring once the hooks have taken it all.
const ALWAYS_MEASURED: f64 = 0.1;
/// The assumed slowdown of a uprobe trap while many CPUs contend for its locks.
const CONTENDED: f64 = 10.0;

/// Overhead limits, as fractions of one CPU's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    budget: f64,
    /// The probes stay attached, and `calls` exact, unless the hooks alone take more.
    ceiling: f64,
}

impl Limits {
    /// The default limits of `stat`.
    pub const DEFAULT: Self = Self { budget: 0.05, ceiling: 0.25 };

    /// A budget that is also the ceiling. `None` for a whole CPU or more, which is no limit.
    pub fn firm(budget: f64) -> Option<Self> {
        (budget < 1.0).then_some(Self { budget, ceiling: budget })
    }

    pub fn budget(self) -> f64 {
        self.budget
    }

    pub fn ceiling(self) -> f64 {
        self.ceiling
    }

    pub fn is_firm(self) -> bool {
        self.ceiling <= self.budget
    }
}

/// The probes' time on one CPU since the last look, in calibrated nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct CpuLoad {
    pub spent: f64,
    /// The part of `spent` that no N changes, and that belongs to no counted call.
    pub fixed: f64,
    /// The part of `spent` in traps that share locks with other CPUs' traps.
    pub contended: f64,
    pub targets: Vec<ProbeLoad>,
}

/// The calls of one target on one CPU, and their cost.
#[derive(Clone, Copy, Debug)]
pub struct ProbeLoad {
    pub calls: u64,
    pub cost: ProbeCost,
    /// This target's part of [`CpuLoad::fixed`].
    pub fixed: f64,
}

/// Whether a target has probes, and whether they can be detached on their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probed {
    Not,
    Alone,
    /// The target's probes share a link with another target's.
    WithOthers,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    /// Be attached, with this N for each target. Targets that were detached alone stay detached.
    Measure(Vec<u32>),
    Attach,
    /// Detach the targets at these positions. The second list has every target's N.
    DetachSome(Vec<usize>, Vec<u32>),
    /// Detach all targets, and use this N for each once they are reattached.
    Detach(Vec<u32>),
    /// Leave the detached targets detached, and the others unchanged.
    StayDetached,
}

pub struct Governor {
    limits: Limits,
    pub targets: Vec<Probed>,
    pub has_breakpoints: bool,
    pub ranks_calls: bool,
    /// What measuring every call would have cost in the last period, and so far in this one.
    unthinned: [f64; 2],
    /// The probes' CPU time per period. All CPU time here is in nanoseconds.
    allowance: f64,
    period: Duration,
    /// The smallest N, as set by `--every`.
    least: u32,
    /// Measured from the start of the run, like all points in time here.
    period_end: Duration,
    last_look: Duration,
    /// The allowance for the part of this period that was left at its first look.
    granted: f64,
    /// What is left of `granted`. A debt carries over into the next period, and a surplus does not.
    credit: f64,
    /// What may be spent beyond `credit` before the probes detach. Zero in the period after that.
    slack: f64,
    /// The nanoseconds spent while attached in this period, and the seconds attached.
    attached: (f64, f64),
    was_paused: bool,
    pause: Option<Pause>,
}

struct Pause {
    /// The probes' cost in nanoseconds per second at the time they were detached.
    rate: f64,
    earliest: Duration,
    until: Option<Duration>,
    /// What the targets that are still attached may spend beyond their share, if there are any.
    credit_of_others: Option<f64>,
    /// Whether the next look still includes calls made while the probes were being detached.
    is_fresh: bool,
}

impl Governor {
    pub fn new(limits: Limits, targets: usize, interval: Option<Duration>, least: u32) -> Self {
        // Periods and intervals end together.
        let period = match interval.unwrap_or(LONGEST_PERIOD) {
            short if short < SHORTEST_PERIOD => {
                short * SHORTEST_PERIOD.div_duration_f64(short).ceil() as u32
            }
            long => long / long.div_duration_f64(LONGEST_PERIOD).ceil() as u32,
        };
        let allowance = limits.budget * period.as_nanos() as f64;
        Self {
            limits,
            targets: vec![Probed::Alone; targets],
            has_breakpoints: false,
            ranks_calls: false,
            unthinned: [0.0; 2],
            allowance,
            period,
            least,
            period_end: period,
            last_look: Duration::ZERO,
            granted: allowance,
            credit: allowance,
            slack: limits.slack(period),
            attached: (0.0, 0.0),
            was_paused: false,
            pause: None,
        }
    }

    pub fn is_in_debt(&self) -> bool {
        self.credit + self.slack < 0.0
    }

    /// Whether a burst could not reach the ceiling before a look that comes late.
    pub fn can_wait(&self) -> bool {
        self.slack > 0.0 && self.credit > self.granted * PLANNED
    }

    /// Decides what to do next. `cpus` are those that ran probes since the last look, and `random`
    /// is from 0 to 1.
    pub fn look(&mut self, now: Duration, mut cpus: Vec<CpuLoad>, random: f64) -> Order {
        let elapsed =
            now.saturating_sub(std::mem::replace(&mut self.last_look, now)).as_secs_f64().max(1e-6);
        // A look that was put off says nothing of how soon the next can come.
        let pace = if self.can_wait() { elapsed.min(LOOK_EVERY.as_secs_f64()) } else { elapsed };
        add_contention(&mut cpus, elapsed);
        let spent = cpus.iter().map(|cpu| cpu.spent).fold(0.0, f64::max);
        self.credit -= spent;
        if now >= self.period_end {
            self.begin_period(now);
        }
        let left = self.period_end.saturating_sub(now);
        let steady = self.allowance / self.period.as_secs_f64();
        let mut credit_of_others = None;
        if let Some(pause) = &mut self.pause {
            self.was_paused = true;
            // Even the shortest attachment can overdraw a period, and such debts must not add up.
            let has_paid_back = self.credit > self.granted * PLANNED;
            // A random start keeps the attached time from falling into step with the workload.
            if pause.until.is_none() && now >= pause.earliest && has_paid_back {
                let needed = 2.0 * self.credit / pause.rate + 2.0 * elapsed;
                let wait = (left.as_secs_f64() - needed).max(0.0) * random;
                pause.until = Some(now + Duration::from_secs_f64(wait));
            }
            // Attaching is slow, and at a period's first look an interval may be waiting to end.
            if pause.until.is_some_and(|until| now > until) {
                self.pause = None;
                return Order::Attach;
            }
            let Some(credit) = &mut pause.credit_of_others else { return Order::StayDetached };
            if std::mem::take(&mut pause.is_fresh) {
                return Order::StayDetached;
            }
            *credit = (*credit + PLANNED * steady * elapsed - spent).min(self.allowance / 2.0);
            credit_of_others = Some(*credit);
        }

        // In a period's last moments, what is left of it would pay for anything.
        let affordable = PLANNED * (self.credit / left.as_secs_f64()).min(steady);
        let affordable = credit_of_others.map_or(affordable, |_| LEFT_TO_OTHERS * steady);
        let kept = if self.limits.is_firm() { 0.0 } else { ALWAYS_MEASURED * steady * elapsed };
        let mut every = vec![self.least; self.targets.len()];
        self.attached = (self.attached.0 + spent, self.attached.1 + elapsed);
        self.unthinned[1] += busiest(&cpus, &every);
        if self.can_rank_all() {
            return Order::Measure(every);
        }
        for cpu in &cpus {
            let needed = self.share_out(affordable * elapsed - cpu.fixed, kept, &cpu.targets);
            every.iter_mut().zip(needed).for_each(|(every, needed)| *every = needed.max(*every));
        }
        let rate = busiest(&cpus, &every) / elapsed;
        if !self.is_too_dear(rate, steady) {
            return Order::Measure(every);
        }
        let dearest = self.dearest(&cpus, &every, LEFT_TO_OTHERS * steady * elapsed);
        let looks =
            LOOKS_IN_RESERVE + if self.has_breakpoints { LOOKS_FOR_BREAKPOINTS } else { 0.0 };
        let reserve = rate * left.as_secs_f64().min(looks * pace);
        // The targets that stay attached go on spending for the rest of the period.
        let for_others =
            dearest.as_ref().map_or(0.0, |_| LEFT_TO_OTHERS * steady * left.as_secs_f64());
        let credit = credit_of_others.unwrap_or(self.credit + PLANNED * self.slack - for_others);
        if reserve <= credit {
            return Order::Measure(every);
        }
        if self.has_breakpoints {
            self.credit -= WAIT_AT_REMOVAL.as_nanos() as f64;
        }
        self.pause = Some(Pause {
            rate,
            until: None,
            earliest: self.period_end,
            credit_of_others: dearest.as_ref().and(credit_of_others.or(Some(self.allowance / 2.0))),
            is_fresh: true,
        });
        match dearest {
            Some(targets) => Order::DetachSome(targets, every),
            None => Order::Detach(every),
        }
    }

    /// Whether calls are ranked, and there is room under the ceiling to measure every one.
    fn can_rank_all(&self) -> bool {
        let room = PLANNED * self.limits.ceiling * self.period.as_nanos() as f64;
        self.ranks_calls && self.slack > 0.0 && self.unthinned.iter().all(|&cost| cost <= room)
    }

    /// The targets to detach so that the others take at most about `affordable` of each CPU. `None`
    /// if they cannot be detached alone, if no other would stay, or if no target is to blame.
    fn dearest(&self, cpus: &[CpuLoad], every: &[u32], affordable: f64) -> Option<Vec<usize>> {
        let mut dearest = BTreeSet::new();
        for cpu in cpus {
            let costs = cpu.targets.iter().zip(every).map(|(it, &n)| it.fixed + it.cost_with(n));
            let mut costs: Vec<_> = costs.enumerate().collect();
            costs.sort_by(|a, b| a.1.total_cmp(&b.1));
            let (mut sum, most) = (0.0, costs.last().map_or(0.0, |(_, cost)| *cost));
            costs.retain(|(_, cost)| {
                sum += cost;
                sum > affordable && cost * FAR_CHEAPER >= most
            });
            dearest.extend(costs.into_iter().map(|(position, _)| position));
        }
        let probed = self.targets.iter().filter(|&&probed| probed != Probed::Not).count();
        let go_alone = dearest.iter().all(|&position| self.targets[position] == Probed::Alone);
        (go_alone && (1..probed).contains(&dearest.len())).then(|| Vec::from_iter(dearest))
    }

    /// `rate` is the probes' cost and `steady` the budget, both in nanoseconds per second.
    fn is_too_dear(&self, rate: f64, steady: f64) -> bool {
        if self.limits.is_firm() {
            return rate > steady * PLANNED;
        }
        // Without slack, one burst of a load that has fallen would keep the probes detaching.
        let mean = if self.slack > 0.0 { rate } else { self.attached.0 / self.attached.1 };
        rate.min(mean) > self.limits.ceiling * 1e9
    }

    fn begin_period(&mut self, now: Duration) {
        let is_overloaded = std::mem::take(&mut self.was_paused) || self.pause.is_some();
        let whole_slack = self.limits.slack(self.period);
        self.credit += if is_overloaded { self.slack } else { whole_slack };
        (self.slack, self.attached) = (if is_overloaded { 0.0 } else { whole_slack }, (0.0, 0.0));
        self.unthinned = [self.unthinned[1], 0.0];
        while now >= self.period_end {
            self.credit = self.credit.min(0.0) + self.allowance;
            self.period_end += self.period;
        }
        // Attaching or detaching can hold up an interval's end, and the next is that much shorter.
        let left = self.period_end.saturating_sub(now);
        self.granted = self.allowance * left.div_duration_f64(self.period);
        self.credit = self.credit.min(self.granted);
    }

    /// Picks each target's N, cheapest first, so that unused shares pass to the others. Together
    /// they may spend `kept` on measuring, whatever their hooks take.
    fn share_out(&self, mut affordable: f64, kept: f64, loads: &[ProbeLoad]) -> Vec<u32> {
        let mut order: Vec<_> = loads.iter().enumerate().collect();
        order.sort_by(|a, b| a.1.cost_with(self.least).total_cmp(&b.1.cost_with(self.least)));
        let mut every = vec![self.least; loads.len()];
        for (served, (index, load)) in order.into_iter().enumerate() {
            let hook = load.calls as f64 * load.cost.passed_over;
            let least = if kept > 0.0 { hook + kept / loads.len() as f64 } else { 0.0 };
            let share = (affordable / (loads.len() - served) as f64).max(least);
            while load.cost_with(every[index]) > share && every[index] < LAST_USEFUL_EVERY {
                every[index] = (2 * every[index]).min(LAST_USEFUL_EVERY);
            }
            affordable -= load.cost_with(every[index]);
        }
        every
    }
}

/// What a look's calls cost on the CPU where they cost most, with this N for each target.
fn busiest(cpus: &[CpuLoad], every: &[u32]) -> f64 {
    let planned = |cpu: &CpuLoad| {
        let targets = cpu.targets.iter().zip(every);
        cpu.fixed + targets.map(|(load, &every)| load.cost_with(every)).sum::<f64>()
    };
    cpus.iter().map(planned).fold(0.0, f64::max)
}

/// Adds lock contention, which calibration on one thread misses. At saturation, all CPUs together
/// handle no more traps than one would, so a trap's cost is multiplied by the number of CPUs.
fn add_contention(cpus: &mut [CpuLoad], seconds: f64) {
    let times = || cpus.iter().map(|cpu| cpu.contended);
    let (all, most) = (times().sum::<f64>(), times().fold(1.0, f64::max));
    let (rivals, utilization) = (all / most, all / 1e9 / seconds);
    let factor = (rivals * utilization).max(CONTENDED).min(rivals).max(1.0);
    for cpu in cpus {
        let waiting = cpu.contended * (factor - 1.0);
        (cpu.spent, cpu.fixed) = (cpu.spent + waiting, cpu.fixed + waiting);
    }
}

impl Limits {
    fn slack(self, period: Duration) -> f64 {
        (self.ceiling - self.budget) * period.as_nanos() as f64
    }
}

impl ProbeLoad {
    fn cost_with(self, every: u32) -> f64 {
        let ProbeCost { measured, passed_over, .. } = self.cost;
        self.calls as f64 * (passed_over + (measured - passed_over).max(0.0) / f64::from(every))
    }
}
