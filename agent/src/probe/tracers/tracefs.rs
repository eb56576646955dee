//! Tracers that work through tracefs: ftrace's function tracers, and probes that are defined there,
//! as by `perf probe`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process,
};

use super::{TargetPlaces, Tracer, place::LinkPoint};
use crate::sys::{bpf::LinkTarget, tracefs};

/// A probe's hits by its event's name. A definition costs nothing unless these grow.
type Hits = BTreeMap<String, u64>;

/// The hits at the last scan, if it has looked.
#[derive(Default)]
pub struct DefinedProbes {
    kprobes: Option<Hits>,
    uprobes: Option<Hits>,
}

#[derive(Clone, Copy)]
enum ProbeKind {
    Kprobe,
    Uprobe,
}

impl DefinedProbes {
    pub(super) fn scan(&mut self, places: &TargetPlaces) -> Vec<Tracer> {
        let mut tracers = Vec::new();
        for (kind, last, matters) in [
            (ProbeKind::Kprobe, &mut self.kprobes, places.has_kernel()),
            (ProbeKind::Uprobe, &mut self.uprobes, places.has_user()),
        ] {
            let before = last.take();
            if matters {
                let (found, hits) = kind.scan(tracefs::likely_root(), places, before.as_ref());
                tracers.extend(found);
                *last = Some(hits);
            }
        }
        if places.has_kernel() {
            tracers.extend(function_tracers(tracefs::likely_root(), places));
        }
        tracers
    }
}

impl ProbeKind {
    /// The probes on targets that have been hit since `before`, and the hits to compare with next.
    fn scan(
        self,
        root: &Path,
        places: &TargetPlaces,
        before: Option<&Hits>,
    ) -> (Vec<Tracer>, Hits) {
        let (list, profile, name_column) = match self {
            Self::Kprobe => ("kprobe_events", "kprobe_profile", 0),
            Self::Uprobe => ("uprobe_events", "uprobe_profile", 1),
        };
        let on_target = |line| {
            let (event, probe) = self.parse(line)?;
            Some(Tracer { name: event.to_owned(), slots: places.under(&probe) })
                .filter(|it| !it.slots.is_empty())
        };
        let definitions = read(root, list);
        let mut tracers: Vec<_> = definitions.lines().filter_map(on_target).collect();
        let mut hits = Hits::new();
        if !tracers.is_empty() {
            for line in read(root, profile).lines() {
                let mut words = line.split_whitespace().skip(name_column);
                if let (Some(name), Some(Ok(count))) =
                    (words.next(), words.next().map(str::parse::<u64>))
                {
                    *hits.entry(name.to_owned()).or_default() += count;
                }
            }
        }
        tracers.retain(|tracer| {
            let name = tracer.name.rsplit('/').next().unwrap_or_default();
            let of = |hits: &Hits| hits.get(name).copied().unwrap_or(0);
            before.is_some_and(|before| of(before) != of(&hits))
        });
        (tracers, hits)
    }

    /// Reads `p:GROUP/NAME SYMBOL+OFFSET` or `p:GROUP/NAME PATH:0xOFFSET(0xSEMAPHORE)`, unless that
    /// is our own.
    fn parse(self, line: &str) -> Option<(&str, LinkTarget)> {
        let mut words = line.split_whitespace();
        let ((_, event), place) = (words.next()?.split_once(':')?, words.next()?);
        let agent = tracefs::definer(event);
        if agent.is_some_and(|agent| agent.0 == process::id()) {
            return None;
        }
        let probe = match self {
            Self::Kprobe => LinkTarget::Kprobes {
                addresses: vec![0],
                symbol: place.split('+').next().map(Into::into),
            },
            Self::Uprobe => {
                let (path, offset) = place.rsplit_once(":0x")?;
                let offset = u64::from_str_radix(offset.split('(').next()?, 16).ok()?;
                let path = agent.map_or_else(|| path.into(), |agent| agent.file_at(path.as_ref()));
                LinkTarget::Uprobes { path: Some(path), offsets: vec![offset] }
            }
        };
        Some((event, probe))
    }
}

/// The instances whose tracer runs on every call of a kernel target.
fn function_tracers(root: &Path, places: &TargetPlaces) -> Vec<Tracer> {
    let instances = fs::read_dir(root.join("instances")).into_iter().flatten().flatten();
    let of_instance = |instance: &Path| {
        let tracer = read(instance, "current_tracer");
        let name =
            format!("ftrace's {} tracer", tracer.starts_with("function").then(|| tracer.trim())?);
        let lists = ["set_ftrace_filter", "set_ftrace_notrace"].map(|list| read(instance, list));
        let [listed, excluded] = lists.each_ref().map(|list| functions_in(list));
        let slots = places.matching(|place| {
            let LinkPoint::Kernel { names, .. } = place else { return false };
            let is_in = |list: &BTreeSet<_>| names.iter().any(|name| list.contains(name.as_str()));
            (listed.is_empty() || is_in(&listed)) && !is_in(&excluded)
        });
        Some(Tracer { name, slots })
    };
    instances.map(|it| it.path()).chain([root.into()]).filter_map(|it| of_instance(&it)).collect()
}

/// An empty filter reads as a comment, and a module's name follows its function's.
fn functions_in(list: &str) -> BTreeSet<&str> {
    let names = list.lines().filter_map(|line| line.split_whitespace().next());
    names.filter(|name| !name.starts_with('#')).collect()
}

fn read(folder: &Path, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(file)).unwrap_or_default()).into_owned()
}
