//! Measures the probe on the context switch, with two threads that take turns on one CPU.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    mem, thread,
    time::Instant,
};

use agent_common::threads::{Role, SWITCH_LANE, Shaped};
use anyhow::{Context, Result};

use super::{
    bench::{BatchReadings, Bench, Spreads, less, nanoseconds},
    threads::ThreadBackend,
};
use crate::{
    base::Slot,
    model::Bias,
    perf::UprobeEvent,
    profile::{Calibration, Spread, SwitchCost},
    sys::sched,
};

/// Rounds in a batch. Many, because the kernel does some work only once in several system calls.
const ROUNDS: u32 = 48;
const SWITCHES: u32 = 2 * ROUNDS;
const TIMED_ROUNDS: u32 = 4;

/// What a context switch costs without the probe, measured before the probe is attached.
pub struct BareSwitch {
    counts: Spreads,
    nanoseconds: f64,
}

/// What the partner does before it answers.
#[derive(Clone, Copy)]
enum PartnerRequest {
    Nothing,
    Enter,
    Leave,
}

struct Partner {
    requests: PipeWriter,
    answers: PipeReader,
}

impl BareSwitch {
    pub fn measure(bench: Bench<'_>, threads: &ThreadBackend, slot: Slot) -> Result<Self> {
        with_partner(threads, slot, |partner| {
            let counts = per_switch(bench, |rounds| bench.around(|| partner.play(rounds)))?;
            Ok(Self { counts, nanoseconds: partner.time()? })
        })
    }

    /// Measures the probe's cost: what both threads are charged, less the cost of a bare switch.
    pub fn calibrate(
        &self,
        bench: Bench<'_>,
        threads: &ThreadBackend,
        slot: Slot,
        into: &mut Calibration,
    ) -> Result<()> {
        let outside = with_partner(threads, slot, Partner::time)?;
        let mut charged = self.charged(bench, threads, slot)?;
        let inherited = threads.inherited_events();
        if inherited > 0 {
            // A counted thread has perf events, which are switched with it. It is charged for its
            // own and for those of the thread before it, which may have none.
            let _events = UprobeEvent::imitate(inherited)?;
            let without = mem::replace(&mut charged, self.charged(bench, threads, slot)?);
            for (with, without) in charged.iter_mut().zip(without) {
                if let Some((with, without)) = with.as_mut().zip(without) {
                    with.width = with.width.max(with.median - without.median);
                }
            }
        }
        for (place, added) in charged.into_iter().enumerate() {
            // Wall time runs on through a switch, and so through its probe too.
            let is_wall = bench.probe_set.layout.shape.is_wall(place);
            let added = added.map(|added| Spread { median: added.median.max(0.0), ..added });
            let bias = if is_wall { Some(Bias::default()) } else { added.map(Bias::from) };
            into.biases.extend(bias.map(|bias| ((SWITCH_LANE, place), bias)));
        }
        let _events = UprobeEvent::imitate(inherited)?;
        let within =
            with_partner(threads, slot, |partner| partner.inside(threads, slot, Partner::time))?;
        into.switch = Some(SwitchCost {
            any: (outside - self.nanoseconds).max(0.0),
            accounted: (within - outside).max(0.0),
        });
        Ok(())
    }

    /// What a switch between two threads that are inside calls adds to a bare one.
    fn charged(&self, bench: Bench<'_>, threads: &ThreadBackend, slot: Slot) -> Result<Spreads> {
        with_partner(threads, slot, |partner| {
            let charged = per_switch(bench, |rounds| {
                bench.charged(slot, 2, || partner.inside(threads, slot, |it| it.play(rounds)))
            })?;
            Ok(less(&charged, &self.counts))
        })
    }
}

/// The counts for one switch, less the fixed cost that a batch of no rounds shows.
fn per_switch(
    bench: Bench<'_>,
    mut batch: impl FnMut(u32) -> Result<BatchReadings>,
) -> Result<Spreads> {
    let fixed = bench.sample(SWITCHES, || batch(0))?;
    Ok(less(&bench.sample(SWITCHES, || batch(ROUNDS))?, &fixed))
}

/// The partner inherits the calling thread's CPU, and its policy.
fn with_partner<T>(
    threads: &ThreadBackend,
    slot: Slot,
    work: impl FnOnce(&mut Partner) -> Result<T>,
) -> Result<T> {
    // A wake-up that sometimes preempts and sometimes does not would swamp the probe's cost.
    sched::forgo_preempting().context("cannot set a thread's scheduling policy")?;
    let ((mut inbox, requests), (answers, mut outbox)) = (io::pipe()?, io::pipe()?);
    thread::scope(|scope| {
        let serve = move || {
            let mut request = [0];
            while inbox.read(&mut request)? == 1 {
                if request[0] != PartnerRequest::Nothing as u8 {
                    let enters = request[0] == PartnerRequest::Enter as u8;
                    threads.enclose(slot, if enters { Role::ENTRY } else { Role::EXIT })?;
                }
                outbox.write_all(&request)?;
            }
            anyhow::Ok(())
        };
        thread::Builder::new().spawn_scoped(scope, serve)?;
        work(&mut Partner { requests, answers }).context("cannot measure a context switch")
    })
}

impl Partner {
    fn ask(&mut self, request: PartnerRequest) -> Result<()> {
        self.requests.write_all(&[request as u8])?;
        Ok(self.answers.read_exact(&mut [0])?)
    }

    /// Runs `work` while both threads are inside a call.
    fn inside<T>(
        &mut self,
        threads: &ThreadBackend,
        slot: Slot,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        threads.enclose(slot, Role::ENTRY)?;
        self.ask(PartnerRequest::Enter)?;
        let result = work(self)?;
        self.ask(PartnerRequest::Leave)?;
        threads.enclose(slot, Role::EXIT)?;
        Ok(result)
    }

    fn play(&mut self, rounds: u32) -> Result<()> {
        (0..rounds).try_for_each(|_| self.ask(PartnerRequest::Nothing))
    }

    /// The time of one switch, in nanoseconds.
    fn time(&mut self) -> Result<f64> {
        nanoseconds(|| {
            let start = Instant::now();
            self.play(TIMED_ROUNDS)?;
            Ok(start.elapsed() / (2 * TIMED_ROUNDS))
        })
    }
}
