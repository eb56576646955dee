//! Holds the probes' share of each CPU under a budget.
//!
//! Time is cut into periods, each with an allowance. What is left of that is shared among the targets
//! for the rest of the period, and each gets the smallest N that its share pays for. If even the
//! largest is too dear, the probes run until the allowance is gone, and come back in a later period.
//! Only the dearest targets' probes go, as long as the others keep within the budget by themselves.
//!
//! Each look is charged with its busiest CPU. So the budget also holds for a thread that moves.

use std::{collections::BTreeSet, time::Duration};

use super::ProbeCost;

pub const LOOK_EVERY: Duration = Duration::from_millis(10);
/// Beyond this, nearly all that is left is the cost of the hook itself.
const LAST_USEFUL_EVERY: u32 = 256;
/// The share of the allowance that is planned with. The rest is for a burst between two looks.
const PLANNED: f64 = 0.8;
/// The next look may come late, and detaching lets the probes run on for about two more.
const LOOKS_IN_RESERVE: f64 = 4.0;
/// The kernel waits for a grace period before it takes breakpoints out.
const LOOKS_FOR_BREAKPOINTS: f64 = 2.0;
/// Attaching and detaching take time, and patch the kernel's code.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

/// The share of the budget that the other targets are given while the dearest ones are detached.
const LEFT_TO_OTHERS: f64 = PLANNED / 2.0;
/// One look says little of a quiet target, so one that is this many times cheaper than the dearest stays.
const FAR_CHEAPER: f64 = 8.0;
/// The share of the budget that still goes to measuring once the hooks have taken it all.
const ALWAYS_MEASURED: f64 = 0.1;
/// How many times dearer a trap is taken to be while many CPUs take turns at its locks.
const CONTENDED: f64 = 10.0;

/// Shares of one CPU's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    budget: f64,
    /// The probes stay attached, and `calls` exact, unless the hooks alone take more.
    ceiling: f64,
}

impl Limits {
    /// Those of `stat`.
    pub const DEFAULT: Self = Self { budget: 0.05, ceiling: 0.25 };

    /// All of a CPU is no limit.
    pub fn firm(budget: f64) -> Option<Self> {
        (budget < 1.0).then_some(Self { budget, ceiling: budget })
    }

    pub fn is_firm(self) -> bool {
        self.ceiling <= self.budget
    }
}

/// One CPU since the last look, in calibrated nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct CpuLoad {
    pub spent: f64,
    /// The part of that which no N changes, and which belongs to no call that is counted.
    pub fixed: f64,
    /// The part in traps that take locks which other CPUs' traps take too.
    pub contended: f64,
    pub targets: Vec<Load>,
}

/// One target on one CPU.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub calls: u64,
    pub cost: ProbeCost,
    /// Its part of [`CpuLoad::fixed`].
    pub fixed: f64,
}

/// Whether a target has probes that can be taken away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probed {
    Not,
    Alone,
    /// They share a link with another target's.
    WithOthers,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    /// Be attached, but for those that were detached alone, with this N for each target.
    Measure(Vec<u32>),
    Attach,
    /// The targets at these positions, which come back with their N.
    DetachSome(Vec<usize>, Vec<u32>),
    /// And come back with this N for each target.
    Detach(Vec<u32>),
    /// And change nothing for those that are attached.
    StayDetached,
}

pub struct Governor {
    limits: Limits,
    pub targets: Vec<Probed>,
    pub has_breakpoints: bool,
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
    /// What may be spent beyond it before the probes detach. After they have, there is none.
    slack: f64,
    /// What has been spent while they were attached in this period, and in how many seconds.
    attached: (f64, f64),
    was_paused: bool,
    pause: Option<Pause>,
}

struct Pause {
    /// What the probes took in each second when they were detached.
    rate: f64,
    earliest: Duration,
    until: Option<Duration>,
    /// What the targets that are still attached may spend beyond their share, if there are any.
    credit_of_others: Option<f64>,
    /// Whether the next look still has the calls that were made while the probes were going.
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

    /// Takes the CPUs on which probes have run since the last look, and a `random` number from 0 to 1.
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
            // A random start keeps the attached time from falling into step with the workload.
            if pause.until.is_none() && now >= pause.earliest && self.credit > self.granted / 2.0 {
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
        for cpu in &cpus {
            let needed = self.share_out(affordable * elapsed - cpu.fixed, kept, &cpu.targets);
            every.iter_mut().zip(needed).for_each(|(every, needed)| *every = needed.max(*every));
        }
        let planned = |cpu: &CpuLoad| {
            let targets = cpu.targets.iter().zip(&every);
            cpu.fixed + targets.map(|(load, &every)| load.cost_with(every)).sum::<f64>()
        };
        let rate = cpus.iter().map(planned).fold(0.0, f64::max) / elapsed;
        self.attached = (self.attached.0 + spent, self.attached.1 + elapsed);
        if !self.is_too_dear(rate, steady) {
            return Order::Measure(every);
        }
        let dearest = self.dearest(&cpus, &every, LEFT_TO_OTHERS * steady * elapsed);
        let looks =
            LOOKS_IN_RESERVE + if self.has_breakpoints { LOOKS_FOR_BREAKPOINTS } else { 0.0 };
        let reserve = rate * left.as_secs_f64().min(looks * pace);
        // Those that stay go on spending for the rest of the period.
        let for_others =
            dearest.as_ref().map_or(0.0, |_| LEFT_TO_OTHERS * steady * left.as_secs_f64());
        let credit = credit_of_others.unwrap_or(self.credit + PLANNED * self.slack - for_others);
        if reserve <= credit {
            return Order::Measure(every);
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

    /// The targets without which the others take about `affordable` of each CPU at most. Nothing if
    /// they cannot go alone, if no other would stay, or if no target is to blame.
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

    /// Both are nanoseconds in each second: what the probes take, and what the budget gives.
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
        while now >= self.period_end {
            self.credit = self.credit.min(0.0) + self.allowance;
            self.period_end += self.period;
        }
        // Attaching or detaching can hold up an interval's end, and the next is that much shorter.
        let left = self.period_end.saturating_sub(now);
        self.granted = self.allowance * left.div_duration_f64(self.period);
        self.credit = self.credit.min(self.granted);
    }

    /// The cheapest targets go first, and leave what they do not need to the others. Together they
    /// may spend what is `kept` on measuring, whatever their hooks take.
    fn share_out(&self, mut affordable: f64, kept: f64, loads: &[Load]) -> Vec<u32> {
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

/// Calibration times a trap on one thread. Flat out, CPUs get no more done than one alone would, so
/// each trap is then as many times dearer as there are CPUs.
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

impl Load {
    fn cost_with(self, every: u32) -> f64 {
        let ProbeCost { measured, passed_over, .. } = self.cost;
        self.calls as f64 * (passed_over + (measured - passed_over).max(0.0) / f64::from(every))
    }
}
