//! Resolves the values of `-b`, `-k` and `-u` into the run's targets.

use std::collections::BTreeSet;

use anyhow::{Error, Result, ensure};

use super::{
    Absent, FunctionLookup, KernelFunction, KernelFunctions, KernelSpec, MAX_TARGETS, Spec, Target,
    TargetKind, ThreadFilter, UserSpec, outcome::Judge, user,
};
use crate::{
    base::{Process, ProgramId, Slot},
    model::Label,
    sys::{bpf::program_ids_after, tracefs},
};

const MOST_RETURN_SITES: usize = 4096;
/// The limit without tracefs, where each uprobe can take the kernel tens of milliseconds to remove.
const MOST_SINGLE_RETURN_SITES: usize = 32;

#[derive(Clone, Default, PartialEq)]
pub struct TargetSpecs {
    pub(super) programs: Vec<Spec>,
    pub(super) kernel: Vec<KernelSpec>,
    pub(super) user: Vec<UserSpec>,
    /// Whether a name or tag stands for all programs that have it, and need not be unique.
    pub takes_namesakes: bool,
}

#[derive(Default)]
pub struct Targets {
    /// The targets, each once: programs, then kernel and then user functions, in the order given.
    pub list: Vec<Target>,
    /// The function on which the probes for kernel functions are calibrated.
    pub idle_kernel_function: Option<KernelFunction>,
    pub notes: Vec<String>,
    /// Whether the run goes on without a target that the kernel refuses, and targets may come and
    /// go, as in `top` and `serve`.
    pub are_optional: bool,
    /// The programs that only globs matched. If one is refused, the run goes on and says so.
    pub globbed: BTreeSet<Slot>,
}

impl TargetSpecs {
    pub fn parse(programs: &[String], kernel: &[String], user: &[String]) -> Result<Self> {
        let programs = programs.iter().map(|list| Spec::parse_list(list));
        let kernel = kernel.iter().map(|list| KernelSpec::parse_list(list));
        let user = user.iter().map(|text| UserSpec::parse(text)).collect::<Result<Vec<_>>>()?;
        user.iter().try_for_each(UserSpec::require_function)?;
        Ok(Self {
            programs: programs.collect::<Result<Vec<_>>>()?.concat(),
            kernel: kernel.collect::<Result<Vec<_>>>()?.concat(),
            user,
            takes_namesakes: false,
        })
    }

    /// Splits the request into one for each kind of target that it has.
    pub fn by_kind(&self) -> Vec<Self> {
        let none = Self { takes_namesakes: self.takes_namesakes, ..Self::default() };
        let mut parts = vec![
            Self { programs: self.programs.clone(), ..none.clone() },
            Self { kernel: self.kernel.clone(), ..none.clone() },
            Self { user: self.user.clone(), ..none.clone() },
        ];
        parts.retain(|part| *part != none);
        parts
    }

    pub fn values(&self) -> usize {
        self.programs.len() + self.kernel.len() + self.user.len()
    }

    pub fn has_user_functions(&self) -> bool {
        !self.user.is_empty()
    }

    pub fn has_user_functions_of(&self, other: &Self) -> bool {
        other.user.iter().all(|spec| self.user.contains(spec))
    }

    /// The processes in whose mount namespaces files are looked up. Empty if the agent's will do.
    pub fn viewpoints(&self, filter: &ThreadFilter) -> Vec<Process> {
        if self.has_user_functions() { filter.viewpoints() } else { Vec::new() }
    }

    pub fn resolve(&self, filter: &ThreadFilter, force: bool) -> Result<Targets> {
        self.search(filter, force, &mut |_, result| result)
    }

    /// Like [`Self::resolve`], but goes on past each failure for which `judge` returns `Ok`.
    pub fn search(&self, filter: &ThreadFilter, force: bool, judge: Judge) -> Result<Targets> {
        let mut targets = Targets::default();
        for spec in &self.programs {
            judge(format!("-b {spec}"), targets.add_programs(spec, force, self.takes_namesakes))?;
        }
        if !self.kernel.is_empty() {
            let kernel = KernelFunctions::of_host()?;
            for spec in &self.kernel {
                let added = targets.add_kernel_functions(&kernel, spec, force);
                judge(format!("-k {}", spec.without_address()), added)?;
            }
            targets.idle_kernel_function = kernel.idle_function();
        }
        let has_callers = self.has_user_functions() && filter.is_explicit();
        let lookup = FunctionLookup {
            processes: &self.viewpoints(filter),
            force,
            limit: MAX_TARGETS,
            counted: &if has_callers { filter.candidates() } else { Vec::new() },
            program: filter.program.as_deref(),
            is_for_command: filter.command,
            return_sites: if !self.has_user_functions() || tracefs::takes_uprobes() {
                MOST_RETURN_SITES
            } else {
                MOST_SINGLE_RETURN_SITES
            },
        };
        let explain = |error: Error| match error.downcast_ref() {
            Some(Absent(what)) if filter.has_hidden_viewpoints() => {
                Absent(format!("{what}; {}", ThreadFilter::HIDDEN_VIEWPOINTS)).into()
            }
            _ => error,
        };
        let mut judge = |value, result: Result<()>| judge(value, result.map_err(explain));
        let resolved = user::search(&self.user, &lookup, &mut judge)?;
        targets.notes.extend(resolved.notes);
        for function in resolved.functions {
            let label = Label::of_user(&function);
            targets.add(Target {
                label,
                reload_tracker: None,
                code: TargetKind::User(function),
            })?;
        }
        Ok(targets)
    }
}

impl Targets {
    fn add_programs(&mut self, spec: &Spec, force: bool, takes_namesakes: bool) -> Result<()> {
        let programs = spec.open(force, takes_namesakes, &mut self.notes)?;
        let mut newest = programs.iter().fold(ProgramId(0), |id, program| id.max(program.info.id));
        if programs.len() > MAX_TARGETS {
            // Matching programs beyond the limit were not opened, and must not pass for reloads.
            newest = program_ids_after(newest).last().unwrap_or(newest);
        }
        programs.into_iter().try_for_each(|program| {
            let (label, reload_tracker) =
                (program.label.clone(), spec.reload_tracker(&program, newest));
            let code = TargetKind::Program(program);
            let known = self.list.iter().position(|earlier| earlier.code.is_same(&code));
            let slot = Slot(known.unwrap_or(self.list.len()) as u32);
            self.add(Target { label, code, reload_tracker })?;
            if !spec.is_glob() {
                self.globbed.remove(&slot);
            } else if known.is_none() {
                self.globbed.insert(slot);
            }
            Ok(())
        })
    }

    fn add_kernel_functions(
        &mut self,
        kernel: &KernelFunctions,
        spec: &KernelSpec,
        force: bool,
    ) -> Result<()> {
        let (functions, notes) = kernel.resolve(spec, MAX_TARGETS, force)?;
        self.notes.extend(notes);
        functions.into_iter().try_for_each(|function| {
            let label = Label::of_kernel(&function);
            self.add(Target { label, reload_tracker: None, code: TargetKind::Kernel(function) })
        })
    }

    pub fn add(&mut self, mut target: Target) -> Result<()> {
        if self.list.iter().any(|earlier| earlier.code.is_same(&target.code)) {
            return Ok(());
        }
        ensure!(
            self.list.len() < MAX_TARGETS,
            "one run takes at most {MAX_TARGETS} targets; name fewer, or narrow the globs"
        );
        // Two files can have one name, and rows are told apart by their labels alone.
        let name = target.label.name.clone();
        for number in 2.. {
            if self.list.iter().all(|earlier| earlier.label != target.label) {
                break;
            }
            target.label.name = format!("{name}#{number}");
        }
        self.list.push(target);
        Ok(())
    }
}

impl TargetKind {
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Program(a), Self::Program(b)) => {
                (a.info.id, a.function()) == (b.info.id, b.function())
            }
            (Self::Kernel(a), Self::Kernel(b)) => {
                a.code == b.code
                    && (a.code.is_some() || (&a.name, &a.module) == (&b.name, &b.module))
            }
            (Self::User(a), Self::User(b)) => {
                (a.binary.real_inode(), a.start) == (b.binary.real_inode(), b.start)
            }
            _ => false,
        }
    }
}
