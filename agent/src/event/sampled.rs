//! Gives `record -e` its meaning for events other than SPE.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Event, Resolver, generic,
    syntax::{self, Form},
};

/// How often a counter is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleRate {
    PerSecond(u64),
    OneIn(u64),
}

/// The `precise_ip` that an event asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Level(u8),
    Highest,
}

#[derive(Clone, Debug)]
pub struct SampledEvent {
    pub event: Event,
    pub rate: SampleRate,
    pub precision: Precision,
}

impl Precision {
    pub const MOST: u8 = 3;
}

impl Resolver<'_> {
    /// A term of an event can override `rate`.
    pub fn resolve_sampled(&self, lists: &[&str], rate: SampleRate) -> Result<Vec<SampledEvent>> {
        let mut all = Vec::new();
        for list in lists {
            for item in syntax::items(list).with_context(|| format!("bad event list {list:?}"))? {
                ensure!(
                    !item.is_group,
                    "groups are not recorded; name their events without braces"
                );
                for text in item.members {
                    let events = self.resolve(&[text])?.events;
                    let (rate, precision) = sampling_of(text, &events, rate)
                        .with_context(|| format!("bad event {text:?}"))?;
                    all.extend(events.into_iter().map(|event| SampledEvent {
                        event,
                        rate,
                        precision,
                    }));
                }
            }
        }
        Ok(all)
    }
}

fn sampling_of(
    text: &str,
    events: &[Event],
    mut rate: SampleRate,
) -> Result<(SampleRate, Precision)> {
    ensure!(
        !events.is_empty() && !events.iter().any(Event::is_wall_time),
        "only `stat` counts it; sample cycles or cpu-clock"
    );
    ensure!(
        events.iter().all(|event| event.kind != generic::TRACEPOINT),
        "tracepoints are not recorded; count them with `stat`, or record them with perf"
    );
    let (terms, letters) = match syntax::form(text)? {
        Form::Plain { suffix, .. } => (Vec::new(), suffix),
        Form::Terms { terms, modifiers, .. } => (terms, modifiers),
    };
    for term in terms {
        match term.name {
            "period" => rate = SampleRate::OneIn(term.number()?),
            "freq" => rate = SampleRate::PerSecond(term.number()?),
            _ => {}
        }
    }
    let (SampleRate::OneIn(number) | SampleRate::PerSecond(number)) = rate;
    ensure!(number > 0, "a period or frequency of 0 samples nothing; raise it");
    Ok(match letters.matches('p').count() as u8 {
        _ if letters.contains('P') => (rate, Precision::Highest),
        level @ ..=Precision::MOST => (rate, Precision::Level(level)),
        _ => bail!("the highest precision is ppp"),
    })
}

#[test]
fn terms_and_letters_say_how_an_event_is_sampled() {
    use SampleRate::{OneIn, PerSecond};

    let sysfs = tempfile::tempdir().unwrap();
    let (pmus, cpus) = (&super::Pmus::read(sysfs.path()).unwrap(), &"0".parse().unwrap());
    let resolver = Resolver { pmus, cpus, tracefs: sysfs.path() };
    let resolve = |list| resolver.resolve_sampled(&[list], PerSecond(99));
    let events = resolve("cycles:upp,cpu-clock/period=5000/,faults/freq=7/P").unwrap();
    assert_eq!(
        events.iter().map(|it| (it.rate, it.precision)).collect::<Vec<_>>(),
        [
            (PerSecond(99), Precision::Level(2)),
            (OneIn(5000), Precision::Level(0)),
            (PerSecond(7), Precision::Highest)
        ]
    );
    for (list, remedy) in [
        ("{cycles,faults}", "without braces"),
        ("duration_time", "cpu-clock"),
        ("calls", "cpu-clock"),
        ("cycles:pppp", "ppp"),
        ("faults/period=0/", "raise it"),
    ] {
        let error = format!("{:#}", resolve(list).unwrap_err());
        assert!(error.contains(remedy), "{list}: {error}");
    }
}
