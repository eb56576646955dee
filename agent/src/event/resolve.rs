//! Gives the names in an `-e` list their meaning on this host.

use std::{fs, path::Path};

use agent_common::MAX_EVENTS;
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    Config, Event, EventCode, EventId, Modifiers, Pmu, Pmus, Selected, Selection, Unit, generic,
    pmu::config_word,
    syntax::{self, Form, Term},
};
use crate::{base::CpuSet, sys::tracefs};

const CALLS: &str = "calls";
const LOST_CALLS: &str = "lost-calls";
const CALLS_IN_FLIGHT: &str = "calls-in-flight";
pub(super) const DURATION: &str = "duration_time";

/// Terms that perf accepts on any event, and that do not change a count.
const IGNORED_TERMS: [&str; 4] = ["period", "freq", "percore", "metric-id"];

/// How alike two names must be for one to be suggested in place of the other.
const SUGGESTION_LIKENESS: f64 = 0.5;

pub struct Resolver<'a> {
    pub pmus: &'a Pmus,
    /// The CPUs to count on.
    pub cpus: &'a CpuSet,
    pub tracefs: &'a Path,
}

/// An event on one PMU, before it has a label.
struct UnlabelledEvent<'a> {
    pmu: Option<&'a Pmu>,
    kind: u32,
    config: Config,
    unit: Unit,
    meaning: Option<EventCode>,
    name: Option<String>,
}

impl<'a> UnlabelledEvent<'a> {
    fn new(pmu: Option<&'a Pmu>, kind: u32, config: u64) -> Self {
        Self {
            pmu,
            kind,
            config: [config, 0, 0, 0, 0],
            unit: Unit::Count,
            meaning: None,
            name: None,
        }
    }

    fn on(pmu: &'a Pmu) -> Self {
        Self::new(Some(pmu), pmu.kind, 0)
    }
}

impl<'a> Resolver<'a> {
    pub fn resolve(&self, lists: &[impl AsRef<str>]) -> Result<Selection> {
        let mut selection = Selection::default();
        for list in lists.iter().map(AsRef::as_ref) {
            for item in syntax::items(list).with_context(|| format!("bad event list {list:?}"))? {
                let group = item.is_group.then_some(selection.events.len());
                for text in item.members {
                    self.add(&mut selection, text, item.modifiers, group)?;
                }
            }
        }
        Ok(selection)
    }

    pub fn add_histogram(&self, selection: &mut Selection, text: &str) -> Result<()> {
        selection.histogram = self.read_in_each_call(selection, text, "--hist")?;
        Ok(())
    }

    /// Finds the event that `flag` names for its value in single calls, or else adds it.
    pub(super) fn read_in_each_call(
        &self,
        selection: &mut Selection,
        text: &str,
        flag: &str,
    ) -> Result<Vec<EventId>> {
        let (text, all) = (text.trim(), &selection.events);
        let labelled = all.iter().position(|event| event.label.eq_ignore_ascii_case(text));
        let mut ids = Vec::from_iter(labelled.map(EventId));
        if ids.is_empty() {
            let Selection { events, .. } =
                self.resolve(&[text]).with_context(|| format!("bad {flag}"))?;
            let members = syntax::items(text)?.iter().map(|item| item.members.len()).sum::<usize>();
            ensure!(
                members == 1 && !events.is_empty(),
                "{flag} takes one event that has a counter, such as cycles"
            );
            for event in events {
                let known = selection.events.iter().position(|known| known.is_like(&event));
                let id = EventId(known.unwrap_or(selection.events.len()));
                ids.push(id);
                if known.is_none() {
                    selection.order.push(Selected::Event(id));
                    selection.events.push(Event { group: None, ..event });
                }
            }
        }
        // A call's value cannot be scaled up afterwards, so the event must never wait for its turn.
        for id in &ids {
            let event = &mut selection.events[id.0];
            event.modifiers.set(Modifiers::PINNED, event.can_be_multiplexed());
        }
        self.check_room(selection, text).map(|()| ids)
    }

    fn add(
        &self,
        selection: &mut Selection,
        text: &str,
        modifiers: Modifiers,
        group: Option<usize>,
    ) -> Result<()> {
        if text.eq_ignore_ascii_case(CALLS) {
            selection.order.push(Selected::Calls);
        } else if text.eq_ignore_ascii_case(LOST_CALLS) {
            selection.order.push(Selected::LostCalls);
        } else if text.eq_ignore_ascii_case(CALLS_IN_FLIGHT) {
            selection.order.push(Selected::CallsInFlight);
        } else {
            for event in self.events(text).with_context(|| format!("bad event {text:?}"))? {
                selection.order.push(Selected::Event(EventId(selection.events.len())));
                selection.events.push(Event {
                    modifiers: event.modifiers | modifiers,
                    group,
                    ..event
                });
            }
        }
        self.check_room(selection, text)
    }

    pub(super) fn check_room(&self, selection: &Selection, text: &str) -> Result<()> {
        let on = |cpu| selection.events.iter().filter(|event| event.cpus.contains(cpu)).count();
        ensure!(
            self.cpus.iter().all(|cpu| on(cpu) <= MAX_EVENTS),
            "a probe reads at most {MAX_EVENTS} events; count {text} and those after it in another run"
        );
        Ok(())
    }

    pub(super) fn events(&self, text: &str) -> Result<Vec<Event>> {
        let (drafts, inner, letters) = match syntax::form(text)? {
            Form::Plain { name, suffix } => {
                let (drafts, letters) = self.plain(name, suffix)?;
                (drafts, name, letters)
            }
            Form::Terms { head, terms, modifiers } => {
                let is_pmu = !self.pmus.named(head).is_empty();
                let inner = text.split('/').nth(1).filter(|_| is_pmu).unwrap_or(head);
                (self.with_terms(head, &terms)?, inner, modifiers)
            }
        };
        let modifiers = Modifiers::parse(letters)?;
        let several = drafts.len() > 1;
        let mut events = Vec::new();
        for draft in drafts {
            if let Some(pmu) = draft.pmu {
                check_counts_per_cpu(pmu)?;
            }
            let label = match (draft.pmu.filter(|_| several), draft.name) {
                (Some(pmu), name) => {
                    format!("{}/{}/{letters}", pmu.name, name.as_deref().unwrap_or(inner))
                }
                (None, name) => name.unwrap_or_else(|| text.to_owned()),
            };
            let cpus = draft.pmu.map_or_else(|| self.cpus.clone(), |pmu| pmu.serves(self.cpus));
            let UnlabelledEvent { kind, config, unit, meaning, .. } = draft;
            events.push(Event { label, kind, config, modifiers, cpus, unit, meaning, group: None });
        }
        events.retain(|event| !event.cpus.is_empty());
        ensure!(!events.is_empty(), "its PMU serves none of CPUs {}; change -C", self.cpus);
        Ok(events)
    }

    /// Returns the event's drafts, and the part of `suffix` that holds modifiers.
    fn plain<'t>(
        &self,
        name: &str,
        suffix: &'t str,
    ) -> Result<(Vec<UnlabelledEvent<'a>>, &'t str)> {
        if let Some(drafts) = self.named(name)? {
            return Ok((drafts, suffix));
        }
        ensure!(name != "mem", "breakpoints are not supported; count a hardware event instead");
        ensure!(
            !["user_time", "system_time"].contains(&name),
            "that is a whole command's time; use cpu-clock for the time of a call"
        );
        if Modifiers::parse(suffix).is_ok() {
            return Err(self.unknown(name));
        }
        let (point, letters) = suffix.split_once(':').unwrap_or((suffix, ""));
        if !name.contains(['*', '?']) && !point.contains(['*', '?']) {
            return Ok((vec![self.tracepoint(name, point)?], letters));
        }
        let found = tracefs::tracepoints(self.tracefs, name, point)?;
        ensure!(!found.is_empty(), "it matches no tracepoint; see `spe-agent list tracepoints`");
        ensure!(
            found.len() <= MAX_EVENTS,
            "it matches {} tracepoints, and a probe reads at most {MAX_EVENTS} events; narrow it",
            found.len()
        );
        let drafts = found.iter().map(|(subsystem, event)| {
            let name = [&**subsystem, event, letters].join(":").trim_end_matches(':').to_owned();
            Ok(UnlabelledEvent { name: Some(name), ..self.tracepoint(subsystem, event)? })
        });
        Ok((drafts.collect::<Result<_>>()?, letters))
    }

    fn tracepoint(&self, subsystem: &str, event: &str) -> Result<UnlabelledEvent<'a>> {
        let path = self.tracefs.join(format!("events/{subsystem}/{event}/id"));
        let id = fs::read_to_string(&path).map_err(|error| {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => "run as root, or with CAP_DAC_READ_SEARCH",
                _ if self.tracefs.join("events").exists() => "see `spe-agent list tracepoints`",
                _ => "check the name, and mount tracefs",
            };
            anyhow!("cannot read {}: {error}; {remedy}", path.display())
        })?;
        Ok(UnlabelledEvent::new(None, generic::TRACEPOINT, id.trim().parse()?))
    }

    /// A generic, raw or sysfs event, on each PMU that has it.
    fn named(&self, name: &str) -> Result<Option<Vec<UnlabelledEvent<'a>>>> {
        if name.eq_ignore_ascii_case(DURATION) {
            // For a call that stays on its CPU, that CPU's clock gives the wall time.
            let unit = Unit::Scaled { name: "ns".to_owned(), scale: 1.0 };
            return Ok(Some(vec![UnlabelledEvent {
                unit,
                meaning: None,
                ..self.generic(EventCode::CPU_CLOCK, None)
            }]));
        }
        if let Some(code) = generic::lookup(name).or_else(|| raw(name)) {
            return Ok(Some(if code.kind != generic::SOFTWARE && self.is_hybrid() {
                self.pmus.cores().map(|pmu| self.generic(code, Some(pmu))).collect()
            } else {
                vec![self.generic(code, None)]
            }));
        }
        let owners: Vec<_> = self.pmus.iter().filter(|pmu| pmu.alias(name).is_some()).collect();
        // Names such as `bus_access` also occur on cluster PMUs, which cannot count per call.
        let prefer_cores = owners.iter().any(|pmu| pmu.is_core);
        let drafts = owners
            .into_iter()
            .filter(|pmu| pmu.is_core || !prefer_cores)
            .map(|pmu| self.apply(UnlabelledEvent::on(pmu), &[Term { name, value: None }]))
            .collect::<Result<Vec<_>>>()?;
        Ok((!drafts.is_empty()).then_some(drafts))
    }

    fn generic(&self, code: EventCode, pmu: Option<&'a Pmu>) -> UnlabelledEvent<'a> {
        let draft = match pmu {
            Some(pmu) if code.kind == generic::RAW => {
                UnlabelledEvent::new(Some(pmu), pmu.kind, code.config)
            }
            // The upper half of the config chooses among several core PMUs.
            Some(pmu) if self.is_hybrid() => {
                UnlabelledEvent::new(Some(pmu), code.kind, u64::from(pmu.kind) << 32 | code.config)
            }
            _ => UnlabelledEvent::new(pmu, code.kind, code.config),
        };
        let unit = if code.is_clock() { Unit::Clock } else { Unit::Count };
        UnlabelledEvent { unit, meaning: Some(code), ..draft }
    }

    fn with_terms(&self, head: &str, terms: &[Term<'_>]) -> Result<Vec<UnlabelledEvent<'a>>> {
        self.pmus.require_readable(head)?;
        let mut drafts: Vec<_> =
            self.pmus.named(head).into_iter().map(UnlabelledEvent::on).collect();
        if drafts.is_empty() {
            drafts = self.named(head)?.ok_or_else(|| {
                let hint = suggest(head, self.pmus.iter().map(|pmu| pmu.name.clone()));
                anyhow!("this host has no PMU {head:?}; {hint}`spe-agent list pmus` shows them")
            })?;
        }
        drafts.into_iter().map(|draft| self.apply(draft, terms)).collect()
    }

    fn apply(
        &self,
        mut draft: UnlabelledEvent<'a>,
        terms: &[Term<'_>],
    ) -> Result<UnlabelledEvent<'a>> {
        // A named event sets the defaults that the other terms override, wherever they stand.
        let mut settings = Vec::new();
        for &term in terms {
            let Some(pmu) = draft.pmu.filter(|_| term.value.is_none()) else {
                settings.push(term);
                continue;
            };
            let code = generic::lookup(term.name).filter(|code| code.kind != generic::SOFTWARE);
            if let Some(alias) = pmu.alias(term.name) {
                for default in syntax::terms(&alias.terms)? {
                    if default.value != Some("?") {
                        set(&mut draft, default)?;
                    } else if !terms.iter().any(|given| given.name == default.name) {
                        bail!(
                            "it needs a value: write {}/{},{}=N/",
                            pmu.name,
                            term.name,
                            default.name
                        );
                    }
                }
                (draft.unit, draft.meaning) = (alias.unit, code);
            } else if let Some(code) = code.filter(|_| pmu.is_core).or_else(|| raw(term.name)) {
                draft = self.generic(code, Some(pmu));
            } else {
                settings.push(term);
            }
        }
        for term in settings {
            set(&mut draft, term)?;
        }
        Ok(draft)
    }

    pub(super) fn is_hybrid(&self) -> bool {
        self.pmus.cores().count() > 1
    }

    fn unknown(&self, name: &str) -> anyhow::Error {
        let fixed = generic::named().flat_map(|(_, names)| names).chain(&[
            CALLS,
            LOST_CALLS,
            CALLS_IN_FLIGHT,
            DURATION,
        ]);
        let known = (fixed.map(|name| (*name).to_owned()))
            .chain(generic::caches().map(|(_, name)| name))
            .chain(self.pmus.iter().flat_map(Pmu::alias_names));
        anyhow!(
            "this host has no such event; {}`spe-agent list events` shows them",
            suggest(name, known)
        )
    }
}

fn set(draft: &mut UnlabelledEvent<'_>, term: Term<'_>) -> Result<()> {
    if term.name == "name" {
        // A label that starts otherwise could be taken for a formula in a spreadsheet.
        let name =
            term.value.filter(|name| name.starts_with(|c: char| c.is_alphanumeric() || c == '_'));
        draft.name = Some(
            name.context("name= needs a label that starts with a letter or digit")?.to_owned(),
        );
    } else if let Some(word) = config_word(term.name) {
        draft.config[word] = term.number()?;
    } else if !IGNORED_TERMS.contains(&term.name) {
        let Some(pmu) = draft.pmu else {
            bail!("the term {:?} needs a PMU; write PMU/EVENT,{0}=N/", term.name);
        };
        if term.value.is_none() && !pmu.field_names().iter().any(|field| field == term.name) {
            let hint = suggest(term.name, pmu.alias_names().into_iter().chain(pmu.field_names()));
            bail!("{} has no {:?}; {hint}`spe-agent list` shows what it has", pmu.name, term.name);
        }
        pmu.set_field(&mut draft.config, term.name, term.number()?)?;
    }
    Ok(())
}

fn check_counts_per_cpu(pmu: &Pmu) -> Result<()> {
    ensure!(!pmu.is_spe(), "SPE gives records, not a count; use --mem, or count sample_feed");
    ensure!(
        !pmu.is_shared(),
        "{} counts for many CPUs at once, so no call can be charged with it; use a core event",
        pmu.name
    );
    Ok(())
}

/// `rNNN` or `r0xNNN`.
fn raw(name: &str) -> Option<EventCode> {
    let digits = name.strip_prefix("r0x").or_else(|| name.strip_prefix('r'))?;
    let config = u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
    Some(EventCode { kind: generic::RAW, config })
}

/// "did you mean X? ", or an empty string if no name is close.
pub(super) fn suggest(typed: &str, known: impl Iterator<Item = String>) -> String {
    let typed = typed.to_lowercase();
    known
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= SUGGESTION_LIKENESS)
        .min_by(|a, b| b.0.total_cmp(&a.0))
        .map_or_else(String::new, |(_, name)| format!("did you mean {name}? "))
}
