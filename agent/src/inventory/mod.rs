//! The tables of `spe-agent list`: a host's events, PMUs, functions, BPF programs and maps.

mod functions;
mod points;

use anyhow::Result;
pub use functions::functions;
use functions::verdict;
pub use points::{system_calls, tracepoints, usdt};

use crate::{
    event::{CpuTable, EventCode, Pmus, generic},
    model::BlindSpot,
    output::Listing,
    perf::is_supported,
    probe::{self, BpfMapRange},
    targets,
};

pub fn events(pmus: &Pmus) -> Vec<Listing> {
    let row = |code: EventCode, names: String| {
        let absent = is_supported(code.kind, code.config) == Some(false);
        vec![names, if absent { "not supported here" } else { "" }.to_owned()]
    };
    let named = |kind| {
        generic::named()
            .filter(move |(code, _)| code.kind == kind)
            .map(|(code, names)| row(code, names.join(" or ")))
    };
    let own = [
        ["calls", "how often the target ran"],
        ["lost-calls", "calls that were counted but not measured"],
        ["calls-in-flight", "calls that have begun and not yet ended"],
        ["duration_time", "wall time from entry to exit"],
    ];
    let mut listings = vec![
        Listing::new("Events of spe-agent", own.map(|row| row.map(String::from).into())),
        Listing::new("Hardware events", named(generic::HARDWARE)),
        Listing::new("Software events", named(generic::SOFTWARE)),
        Listing::new("Cache events", generic::caches().map(|(code, name)| row(code, name))),
        Listing::new(
            "Spellings in cache events (CACHE-OPERATION-RESULT)",
            generic::cache_parts().map(|names| vec![names.join(" or ")]),
        ),
    ];
    for pmu in pmus.iter().filter(|pmu| !pmu.is_shared()) {
        let rows = pmu.alias_names().into_iter().filter_map(|name| {
            Some(vec![format!("{name} or {}/{name}/", pmu.name), pmu.alias(&name)?.terms])
        });
        listings.push(Listing::new(format!("Events of {}", pmu.name), rows));
    }
    listings
}

/// The metrics of each kind of core, with their groups and formulas.
pub fn metrics(pmus: &Pmus) -> Vec<Listing> {
    let list = |table: &CpuTable, title: String| {
        let rows = table.definitions.iter().filter_map(|(name, it)| {
            let about = if it.about.is_empty() { "a part of other formulas" } else { &it.about };
            Some(vec![
                name.clone(),
                it.groups.join(","),
                it.unit.clone(),
                format!("{about}: {}", it.formula.as_ref()?),
            ])
        });
        Listing::new(title, rows)
    };
    let of_core = |pmu: &crate::event::Pmu| {
        list(pmu.table(), format!("Metrics of {}, for {}", pmu.name, pmu.table().name))
    };
    let mut listings: Vec<_> = pmus.cores().map(of_core).collect();
    listings.extend(listings.is_empty().then(|| {
        list(&CpuTable::of(None), "Metrics, which need a PMU that this host lacks".to_owned())
    }));
    listings
}

pub fn pmus(pmus: &Pmus) -> Listing {
    let rows = pmus.iter().map(|pmu| {
        let role = match pmu {
            _ if pmu.is_core => "core",
            _ if pmu.is_spe() => "memory levels",
            _ if pmu.is_shared() => "shared: not per call",
            _ => "",
        };
        let cpus = pmu.cpus.as_ref().map_or_else(|| "all".to_owned(), ToString::to_string);
        vec![
            pmu.name.clone(),
            pmu.kind.to_string(),
            cpus,
            role.to_owned(),
            pmu.field_names().join(","),
        ]
    });
    Listing::new("PMUs", rows).with_columns(&["NAME", "TYPE", "CPUS", "USE", "TERMS"])
}

pub fn programs() -> Result<Listing> {
    let tail_called = targets::tail_called_programs();
    let rows = targets::loaded_programs().map(|program| {
        let program = program?;
        let id = program.info.id;
        let probes = verdict(
            program.obstacle().or(tail_called.contains(&id).then_some(BlindSpot::TailCalled)),
        );
        let (kind, tag) =
            (format!("{:?}", program.info.kind), format!("{:016x}", program.info.tag));
        Ok(vec![id.to_string(), program.label.name, kind, tag, probes.to_owned()])
    });
    let listing = Listing::new("BPF programs", rows.collect::<Result<Vec<_>>>()?);
    Ok(listing.with_columns(&["ID", "NAME", "TYPE", "TAG", "CAN BE PROBED"]))
}

pub fn maps() -> Result<Listing> {
    let mut ranges = probe::map_ranges()?;
    ranges.sort_by_key(|piece| piece.id);
    let rows = ranges.into_iter().map(|BpfMapRange { name, id, range }| {
        let (start, bytes) = (range.start.0, range.end.0 - range.start.0);
        vec![id.to_string(), name, format!("{start:#x}"), bytes.to_string()]
    });
    Ok(Listing::new("BPF maps", rows).with_columns(&["ID", "NAME", "ADDRESS", "BYTES"]))
}
