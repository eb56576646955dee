//! Which samples are wanted.

use std::{convert::Infallible, ops::RangeInclusive, str::FromStr};

use wildmatch::WildMatch;

use super::{ReplayContext, depth::Depth, site::CodeSite, tasks::Who};
use crate::{
    base::{CpuSet, Process, Thread, Time},
    model::UNKNOWN,
    symbol::Dso,
};

/// The conditions that a sample must meet. An empty list takes everything.
#[derive(Clone, Default)]
pub struct SampleFilter {
    pub comms: Patterns,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub cpus: Option<CpuSet>,
    pub files: Patterns,
    pub functions: Patterns,
    pub times: Vec<RangeInclusive<Time>>,
}

impl SampleFilter {
    pub(super) fn depth(&self) -> Depth {
        if !self.functions.0.is_empty() {
            Depth::Function
        } else if !self.files.0.is_empty() {
            Depth::File
        } else if self.comms.0.len() + self.processes.len() + self.threads.len() > 0 {
            Depth::Task
        } else {
            Depth::Sample
        }
    }

    pub fn takes_all(&self) -> bool {
        self.depth() == Depth::Sample && self.cpus.is_none() && self.times.is_empty()
    }

    #[inline]
    pub(super) fn takes_time(&self, time: Option<Time>) -> bool {
        self.times.is_empty()
            || time.is_some_and(|time| self.times.iter().any(|it| it.contains(&time)))
    }

    pub(super) fn takes_task(&self, context: ReplayContext<'_>, who: Who) -> bool {
        fn is_in<T: PartialEq>(list: &[T], value: Option<T>) -> bool {
            list.is_empty() || value.is_some_and(|value| list.contains(&value))
        }
        let comm = || who.comm.map_or(UNKNOWN, |comm| context.machine.tasks.name(comm));
        is_in(&self.processes, who.process)
            && is_in(&self.threads, who.thread)
            && self.cpus.as_ref().is_none_or(|cpus| who.cpu.is_some_and(|cpu| cpus.contains(cpu)))
            && (self.comms.0.is_empty() || self.comms.has(comm()))
    }

    pub(super) fn takes_site(&self, context: ReplayContext<'_>, site: CodeSite) -> bool {
        (self.files.0.is_empty() || self.has_file(context, site))
            && (self.functions.0.is_empty() || self.has_function(context, site))
    }

    fn has_file(&self, context: ReplayContext<'_>, site: CodeSite) -> bool {
        let Some(file) = site.file() else { return self.files.has(UNKNOWN) };
        self.files.has(context.machine.files.name(file))
            || matches!(context.machine.files.dso(file),
                Dso::File { path, .. } if self.files.has(&path.to_string_lossy()))
    }

    fn has_function(&self, context: ReplayContext<'_>, site: CodeSite) -> bool {
        let Ok((file, function)) = site.function() else {
            return self.functions.has(UNKNOWN);
        };
        let name = context.functions(file).name(function);
        // Nobody types a C++ function's parameters.
        self.functions.has(&name)
            || name.rmatch_indices('(').any(|(at, _)| self.functions.has(&name[..at]))
    }
}

/// Names, in which `*` and `?` are wildcards.
#[derive(Clone, Default)]
pub struct Patterns(Vec<WildMatch>);

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

/// Commas within brackets belong to a name, as in `map<int, int>::at`.
impl FromStr for Patterns {
    type Err = Infallible;

    fn from_str(list: &str) -> Result<Self, Infallible> {
        // `operator<<` opens nothing.
        let count = |brackets: [char; 3]| list.matches(brackets).count();
        let (is_balanced, mut depth) = (count(['(', '<', '[']) <= count([')', '>', ']']), 0_u32);
        let names = list.split(|character| {
            match character {
                '(' | '<' | '[' => depth += 1,
                ')' | '>' | ']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            character == ',' && (depth == 0 || !is_balanced)
        });
        Ok(Self(names.map(str::trim).filter(|name| !name.is_empty()).map(WildMatch::new).collect()))
    }
}

impl FromIterator<Self> for Patterns {
    fn from_iter<I: IntoIterator<Item = Self>>(lists: I) -> Self {
        Self(lists.into_iter().flat_map(|names| names.0).collect())
    }
}
