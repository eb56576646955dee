//! Gives the names and formulas of `-M` their meaning on this host, and groups their events.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    Event, EventId, Metric, MetricObstacle, Modifiers, Operand, Pmu, Resolver, Selected, Selection,
    cpu_model,
    formula::{Formula, Operator},
    resolve::suggest,
    table::{CpuTable, MetricDefinition, TOPDOWN},
    vendor::group_name,
};

/// The most names that one formula may expand to. A cycle of definitions gets here too.
const MOST_NAMES: usize = 500;
const DEEPEST: usize = 32;
/// What `--topdown` shows as unknown on a CPU that has no formulas for it.
const LEVEL_1: [&str; 4] = ["retiring", "bad_speculation", "frontend_bound", "backend_bound"];

/// Whether some events can be on the counters at the same time.
pub type Fits<'a> = &'a dyn Fn(&[&Event]) -> bool;

/// One kind of core, with its table and the formulas that the user has added to it.
struct CoreMetrics<'a> {
    resolver: &'a Resolver<'a>,
    pmu: Option<&'a Pmu>,
    table: CpuTable,
}

/// The events of a formula that is being bound. Its operands are indices into these.
#[derive(Default)]
struct FormulaEvents {
    events: Vec<(Event, bool)>,
    names: usize,
}

impl Resolver<'_> {
    /// Each of `lists` is `NAME=FORMULA`, or names of metrics and of their groups.
    pub fn add_metrics(
        &self,
        selection: &mut Selection,
        lists: &[String],
        fits: Fits<'_>,
    ) -> Result<()> {
        if lists.is_empty() {
            return Ok(());
        }
        let cores: Vec<_> =
            self.pmus.cores().filter(|pmu| !pmu.serves(self.cpus).is_empty()).map(Some).collect();
        for pmu in if cores.is_empty() { vec![None] } else { cores } {
            let table = pmu.map_or_else(|| CpuTable::of(None), |pmu| pmu.table().clone());
            let mut core = CoreMetrics { resolver: self, pmu, table };
            for list in lists {
                let bad = || format!("bad -M {list:?}");
                for name in core.names_in(list).with_context(bad)? {
                    core.add(selection, &name, fits);
                    self.check_room(selection, &name)?;
                }
            }
        }
        Ok(())
    }
}

impl CoreMetrics<'_> {
    fn names_in(&mut self, list: &str) -> Result<Vec<String>> {
        if let Some((name, formula)) = list.split_once('=') {
            let name = name.trim().to_lowercase();
            let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
            ensure!(
                name.starts_with(|first: char| first.is_ascii_alphabetic())
                    && name.chars().all(is_plain),
                "write NAME=FORMULA by itself, with letters, digits and _ in the name"
            );
            ensure!(
                name != "calls" && self.event(&name).is_err(),
                "{name} is an event; give the metric another name"
            );
            let definition = MetricDefinition {
                formula: Some(formula.to_owned()),
                ..MetricDefinition::default()
            };
            self.table.definitions.insert(name.clone(), definition);
            // A mistake in the user's own formula is an error, and no unknown figure.
            self.bind(&name, &mut FormulaEvents::default(), 0)?;
            return Ok(vec![name]);
        }
        let mut names = Vec::new();
        for typed in list.split(',').map(group_name).filter(|it| !it.is_empty()) {
            let members = self
                .table
                .metrics()
                .filter(|(_, it)| it.formula.is_some() && it.groups.contains(&typed));
            let members: Vec<_> = members.map(|(name, _)| name.clone()).collect();
            let spellings = [
                &*typed,
                typed.trim_start_matches("tma_"),
                if typed == "insn_per_cycle" { "ipc" } else { "" },
            ];
            match spellings.into_iter().find(|&it| self.table.metrics().any(|(name, _)| name == it))
            {
                Some(name) => names.push(name.to_owned()),
                None if !members.is_empty() => names.extend(members),
                None if typed == TOPDOWN => names.extend(LEVEL_1.map(str::to_owned)),
                None => {
                    let known =
                        self.table.metrics().flat_map(|(name, it)| it.groups.iter().chain([name]));
                    bail!(
                        "there is no metric {typed}; {}`spe-agent list metrics` shows them, and NAME=FORMULA defines one",
                        suggest(&typed, known.cloned())
                    );
                }
            }
        }
        ensure!(!names.is_empty(), "it names no metric; `spe-agent list metrics` shows them");
        Ok(names)
    }

    fn add(&self, selection: &mut Selection, name: &str, fits: Fits<'_>) {
        let (definition, mut found) = (&self.table.definitions[name], FormulaEvents::default());
        let is_topdown = definition.groups.iter().any(|it| it == TOPDOWN);
        let formula = match &definition.formula {
            Some(_) => self
                .bind(name, &mut found, 0)
                .map_err(|error| MetricObstacle::NotSupported(format!("{error:#}"))),
            None => Err(MetricObstacle::UnknownCpu(self.why_unknown(is_topdown))),
        };
        let is_of_core =
            formula.is_err() || found.events.iter().any(|(event, _)| event.can_be_multiplexed());
        let label = match self.pmu.filter(|_| is_of_core && self.resolver.is_hybrid()) {
            Some(pmu) => format!("{}/{name}/", pmu.name),
            None => name.to_owned(),
        };
        if selection.metrics.iter().any(|it| it.label == label) {
            return;
        }
        let events: Vec<_> = found.events.iter().map(|(event, _)| event).collect();
        let formula = formula.and_then(|formula| {
            let ids = place(selection, &events, fits).ok_or(MetricObstacle::Ungrouped)?;
            let operand = |&index: &Option<usize>| {
                Ok(Formula::Leaf(index.map_or(Operand::Calls, |at| Operand::Event {
                    id: ids[at],
                    is_never_zero: found.events[at].1,
                })))
            };
            let bound = formula.bind(&mut { operand }).expect("no leaf fails");
            Ok(Formula::of(
                Operator::Multiply,
                bound,
                Formula::Number(definition.scale.unwrap_or(1.0)),
            ))
        });
        let (name, unit) = (name.to_owned(), definition.unit.clone());
        selection.metrics.push(Metric { name, label, unit, is_topdown, formula });
    }

    fn why_unknown(&self, is_topdown: bool) -> String {
        match (&self.table.lacks_topdown, self.pmu) {
            (_, None) => "this host has no PMU".to_owned(),
            (Some(reason), _) if is_topdown => reason.clone(),
            _ if self.table.is_generic() => {
                "this CPU is in none of the tables; name its vendor's file with --event-file"
                    .to_owned()
            }
            _ => format!("{} has no events for it", self.table.name),
        }
    }

    /// A definition's formula, with `None` for `calls`, and with all other definitions written out.
    fn bind(
        &self,
        name: &str,
        found: &mut FormulaEvents,
        depth: usize,
    ) -> Result<Formula<Option<usize>>> {
        let definition = &self.table.definitions[name];
        let text = definition
            .formula
            .as_ref()
            .ok_or_else(|| anyhow!("{name}: {}", self.why_unknown(false)))?;
        let is_known = |name: &str| {
            let lower = name.to_lowercase();
            lower == "calls"
                || definition.aliases.contains_key(&lower)
                || self.table.definitions.contains_key(&lower)
                || self.event(name).is_ok()
        };
        Formula::parse(text, &is_known)?.bind(&mut |typed| {
            found.names += 1;
            ensure!(
                found.names <= MOST_NAMES && depth < DEEPEST,
                "{name} is defined by itself, or is too long"
            );
            let typed = definition.aliases.get(&typed.to_lowercase()).unwrap_or(typed);
            let lower = typed.to_lowercase();
            if let Some(constant) = self.constant(&lower) {
                return constant.map(Formula::Number);
            } else if lower == "calls" {
                return Ok(Formula::Leaf(None));
            } else if self.table.definitions.contains_key(&lower) {
                return self.bind(&lower, found, depth + 1);
            }
            let event = self.event(typed)?;
            let known = found.events.iter().position(|(it, _)| it.is_like(&event));
            found
                .events
                .extend(known.is_none().then(|| (event, self.table.never_zero.contains(&lower))));
            Ok(Formula::Leaf(Some(known.unwrap_or(found.events.len() - 1))))
        })
    }

    fn constant(&self, name: &str) -> Option<Result<f64>> {
        let smt = || f64::from(u8::from(cpu_model::has_smt()));
        Some(match name {
            "#slots" => {
                let slots = self.pmu.and_then(|pmu| pmu.capability("slots")).filter(|&it| it > 0);
                slots.map(|it| it as f64).context("the PMU does not say how many slots a cycle has")
            }
            "#smt_on" | "hyperthreading_on" => Ok(smt()),
            "threads_per_core" => Ok(1.0 + smt()),
            // A call has only its own thread's counts.
            "#core_wide" => Ok(0.0),
            _ => Ok(name.parse().ok()?),
        })
    }

    fn event(&self, name: &str) -> Result<Event> {
        let mut events =
            self.resolver.events(name).with_context(|| format!("bad event {name:?}"))?;
        events.retain(|event| self.pmu.is_none_or(|pmu| !pmu.serves(&event.cpus).is_empty()));
        let [event] =
            events.try_into().map_err(|_| anyhow!("{name} is not one event on each CPU"))?;
        Ok(event)
    }
}

/// Finds or makes a group that has all `wanted` events, and gives their ids. `None` if none can.
fn place(selection: &mut Selection, wanted: &[&Event], fits: Fits<'_>) -> Option<Vec<EventId>> {
    let all = &selection.events;
    let find =
        |event: &Event, group| all.iter().position(|it| it.group == group && it.is_like(event));
    let is_pinned = |event: &&Event| event.modifiers.contains(Modifiers::PINNED);
    // Software events count all calls, so by themselves they need no group.
    let takes_turns = wanted.iter().any(|event| event.can_be_multiplexed());
    let suits = |group: Option<usize>| {
        let members = all.iter().filter(|it| group.is_some() && it.group == group || is_pinned(it));
        let new =
            wanted.iter().copied().filter(|event| group.is_none() || find(event, group).is_none());
        let is_same_core = |it: &Event| {
            it.group != group
                || !it.can_be_multiplexed()
                || wanted.iter().any(|own| own.cpus == it.cpus && own.can_be_multiplexed())
        };
        let is_firm = |it: &Event| {
            it.group != group || !it.modifiers.intersects(Modifiers::WEAK | Modifiers::PINNED)
        };
        (group.is_none() || all.iter().all(|it| is_same_core(it) && is_firm(it)))
            && fits(&members.chain(new).collect::<Vec<_>>())
    };
    let groups = all.iter().filter_map(|it| it.group).collect::<std::collections::BTreeSet<_>>();
    let mut group = None;
    if takes_turns {
        group = groups.into_iter().map(Some).chain([None]).find(|&group| suits(group))?;
    }
    let mut ids = Vec::new();
    for &event in wanted {
        let all = &mut selection.events;
        let is_free = |it: &Event| !takes_turns || it.group == group || it.group.is_none();
        let is_free = |it: &Event| is_free(it) && !(takes_turns && is_pinned(&it));
        let id = all.iter().position(|it| it.is_like(event) && is_free(it)).unwrap_or_else(|| {
            let copies =
                all.iter().filter(|it| it.is_like(event) || it.label == event.label).count();
            let label = if copies == 0 {
                event.label.clone()
            } else {
                format!("{}#{}", event.label, copies + 1)
            };
            selection.order.push(Selected::Event(EventId(all.len())));
            all.push(Event { label, ..event.clone() });
            all.len() - 1
        });
        if takes_turns {
            all[id].group = Some(*group.get_or_insert(id));
        }
        ids.push(EventId(id));
    }
    Some(ids)
}
